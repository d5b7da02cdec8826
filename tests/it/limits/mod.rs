//! Each bound that input from outside can meet: within it, just past it and far past it, under a memory cap.

mod inputs;
mod peers;
mod sessions;

use crate::world::{Ran, Run, World};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// What the scripts below may use. Each of Corral's processes gets 256 MiB.
const PRELUDE: &str = r#"
corral() { timeout 120 prlimit --data=$((256 << 20)) --core=0 "$CORRAL" "$@"; }
rep() { yes -- "$1" | head -n $(($2)) | tr -d '\n'; }
fill() { head -c $(($2)) /dev/zero | tr '\0' "$1"; }
nest() { rep "$1" "$4"; printf %s "$2"; rep "$3" "$4"; }
pad() { { printf %s "$2"; fill ' ' $((n > 2 << 20 ? 0 : n - ${#2})); } >"$1"; truncate -s $n "$1"; }
call() { { printf '{"tool_name":"%s","input":{"%s":"' "$1" "$2"; cat; echo '"}}'; } | corral check --json; }
sh() { call Bash command; }
talk() { corral claude -- --input-format=stream-json --output-format=stream-json --verbose; }
prompt() { printf '{"type":"user","message":{"content":"x"},"more":'; cat; echo '}'; }
replay() { { printf '{"type":"other","more":'; cat; echo '}'; } >lines; corral claude -- -p x </dev/null; }
rm -rf .claude .mcp.json .git early wait lines request; mkdir .claude
"#;

/// A script that makes an input of size `$n`; three sizes; what it prints for the first, and for the other two.
type Row<'a> = (&'a str, [u64; 3], &'a str, &'a str);

fn script(world: &World, n: u64, script: &str) -> Ran {
    let mut bash = world.command("bash");
    bash.args(["-c", &format!("exec 2>&1; n={n}{PRELUDE}{script}")]).env("CORRAL", world.program("corral"));
    // Nothing listens at the model's address.
    let model = [("ANTHROPIC_API_KEY", "dummy"), ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")];
    bash.env("CORRAL_CLAUDE", world.home.join("agent")).envs(model).run()
}

fn check(world: &World, rows: &[Row<'_>]) {
    for (text, sizes, success, cause) in rows {
        for (place, size) in sizes.iter().enumerate() {
            let ran = script(world, *size, text);
            let is_expected = match place {
                0 => {
                    ran.status == 0
                        && ran.stdout.contains(success)
                        && !ran.stdout.contains(cause)
                        && !ran.stdout.contains("was refused")
                }
                _ => [0, 1, 2, 125].contains(&ran.status) && ran.stdout.contains(cause) && ran.stdout.len() < 8192,
            };
            assert!(is_expected, "{text}\nwith n={size} exited with {}: {:.2000}", ran.status, ran.stdout);
        }
    }
}
