//! Each bound that input from outside can meet: within it, just past it and far past it, under a memory cap.

use crate::world::{Run, World};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// What the scripts below may use. Each of Corral's processes gets 256 MiB.
const PRELUDE: &str = r#"
corral() { timeout 120 prlimit --data=$((256 << 20)) --core=0 "$CORRAL" "$@"; }
rep() { yes "$1" | head -n $(($2)) | tr -d '\n'; }
fill() { head -c $(($2)) /dev/zero | tr '\0' "$1"; }
nest() { rep "$1" "$4"; printf %s "$2"; rep "$3" "$4"; }
pad() { { printf %s "$2"; fill ' ' $((n > 2 << 20 ? 0 : n - ${#2})); } >"$1"; truncate -s $n "$1"; }
call() { { printf '{"tool_name":"%s","input":{"%s":"' "$1" "$2"; cat; echo '"}}'; } | corral check --json; }
sh() { call Bash command; }
talk() { corral claude -- --input-format=stream-json --output-format=stream-json --verbose; }
prompt() { printf '{"type":"user","message":{"content":"x"},"more":'; cat; echo '}'; }
replay() { { printf '{"type":"other","more":'; cat; echo '}'; } >lines; corral claude -- -p x </dev/null; }
rm -rf .claude .mcp.json .git lines; mkdir .claude
"#;

/// A script that makes an input of size `$n`; three sizes; what it prints for the first, and for the other two.
type Row = (&'static str, [u64; 3], &'static str, &'static str);

fn check(world: &World, rows: &[Row]) {
    for (script, sizes, success, cause) in rows {
        for (place, size) in sizes.iter().enumerate() {
            let mut bash = world.command("bash");
            bash.args(["-c", &format!("exec 2>&1; n={size}{PRELUDE}{script}")]).env("CORRAL", world.program("corral"));
            let ran = bash.env("CORRAL_CLAUDE", world.home.join("agent")).env("ANTHROPIC_API_KEY", "dummy").run();
            let is_expected = match place {
                0 => {
                    ran.status == 0
                        && ran.stdout.contains(success)
                        && !ran.stdout.contains(cause)
                        && !ran.stdout.contains("was refused")
                }
                _ => [0, 1, 2, 125].contains(&ran.status) && ran.stdout.contains(cause) && ran.stdout.len() < 8192,
            };
            assert!(is_expected, "{script}\nwith n={size} exited with {}: {:.2000}", ran.status, ran.stdout);
        }
    }
}

#[test]
#[rustfmt::skip]
fn files() {
    let (file, large) = ([MIB, MIB + 1, 1 << 40], "larger than 1 MiB");
    check(&World::new(), &[
        ("pad p.toml ''; corral check -p ./p.toml Bash ls", file, "allow", large),
        ("pad .claude/settings.json {}; corral check Bash ls", file, "allow", large),
        ("pad .mcp.json '{\"mcpServers\":{}}'; corral policy import .mcp.json && echo read", file, "read", large),
        (
            "{ echo -n 'test = [{ tool_name = \"X\", expect = \"ask\", input = { a = '; nest [ 1 ] $n; echo ' } }]'; } >p.toml
            corral check -p ./p.toml Bash ls",
            [70, 81, 400_000], "allow", "more than 80 deep",
        ),
        (
            "for i in $(seq $n); do echo \"extends = './$((i + 1)).toml'\" >$i.toml; done; : >$n.toml
            corral check -p ./1.toml Bash ls",
            [16, 17, 1000], "allow", "more than 16 policies",
        ),
        (
            r#"mkdir -p trail; pad trail/a.jsonl '{"v":1,"event":"decision","tool_name":"Seen"}'; echo >>trail/a.jsonl
            corral audit list --all --json --dir trail"#,
            [2 * MIB, 4 * MIB, 1 << 40], "Seen", "longer than 4 MiB",
        ),
        (
            r#"echo "mcp.$(fill s $n).allow = [$(printf '"t%s",' $(seq 5000))]" >p.toml; corral check -p ./p.toml Bash ls"#,
            [400, 513, 400_000], "allow", "longer than 512 bytes",
        ),
        (
            r#"printf '{"mcpServers":{"%s":{"command":"x","env":{%s"A":""}}}}' $(fill s $n) $(printf '"A%s":"",' $(seq 5000)) >.mcp.json
            corral policy import .mcp.json | head -n 3"#,
            [512, 513, 400_000], "version", "at most 512 bytes",
        ),
        (
            r#"hook='{"type":"command","command":"x"}'
            echo '{"hooks":{"Stop":[{"matcher":"'$(fill m $n-4)'","hooks":['$(rep $hook, 5000)$hook']}]}}' >.claude/settings.json
            corral check Bash ls"#,
            [4096, 4097, 400_000], "allow", "at most 4 KiB",
        ),
    ]);
}

#[test]
#[rustfmt::skip]
fn calls() {
    let (decided, parts) = ("\"decision\"", "too many parts");
    check(&World::new(), &[
        ("{ printf 'ls #'; fill a $n-4; } | sh", [256 * KIB, 256 * KIB + 1, 4 * MIB], decided, "longer than 256 KiB"),
        ("nest 'echo $(' ls ')' $n | sh", [20, 25, 30_000], decided, "24 levels"),
        ("nest '{ ' ls '; }' $n | sh", [20, 25, 50_000], decided, "24 levels"),
        ("{ rep 'env ' $n; printf ls; } | sh", [20, 25, 1000], decided, "24 levels"),
        ("rep 'ls;' $n | sh", [2000, 2001, 80_000], decided, parts),
        ("{ printf 'echo '; rep '{a,b}' $n; } | sh", [8, 16, 50_000], decided, parts),
        ("{ printf cat; printf ' /%s' $(seq $n); } | sh", [4000, 4097, 30_000], decided, "too many files"),
        ("rep /a $n | call Read file_path", [2047, 2048, MIB], decided, "fewer than 4096 bytes"),
        ("{ printf https://a.test/; fill a $n-15; } | call WebFetch url", [64 * KIB, 64 * KIB + 1, 4 * MIB], decided, "64 KiB"),
        (": | call $(fill a $n) a", [512, 513, MIB], decided, "tool's name"),
        ("fill a $n | call Other a", [MIB, 16 * MIB, 300 * MIB], decided, "longer than 16 MiB"),
        (
            "{ printf '{\"tool_name\":\"X\",\"input\":{\"a\":['; rep 0, $n; echo '0]}}'; } | corral check --json",
            [999_990, 1_000_001, 8_000_000], decided, "1000000 values",
        ),
    ]);
}

#[test]
#[rustfmt::skip]
fn sessions() {
    let world = World::new();
    world.host(&format!("cc -o ../agent {}", world.project("tests/data/replaying_agent.c").display())).ok();
    let (depths, values) = ([126, 127, 900_000], [100_000, 1_000_001, 30_000_000]);
    check(&world, &[
        ("{ fill ' ' $n; echo -n 0; } | prompt | talk", [MIB, 64 * MIB, 1 << 40], "replayed", "limit of 64 MiB"),
        ("{ fill ' ' $n; echo -n 0; } | replay", [MIB, 64 * MIB, 300 * MIB], "replayed", "limit of 64 MiB"),
        ("nest [ 0 ] $n | prompt | talk", depths, "replayed", "recursion limit"),
        ("nest [ 0 ] $n | replay", depths, "replayed", "recursion limit"),
        ("{ printf [; rep 0, $n; printf 0]; } | prompt | talk", values, "replayed", "1000000 values"),
        ("{ printf [; rep 0, $n; printf 0]; } | replay", values, "replayed", "1000000 values"),
        ("fill a $n | corral claude -- -p", [MIB, 32 * MIB + 1, 1 << 40], "replayed", "limit of 32 MiB"),
        (
            r#"{ printf 'GET http://a.test/ HTTP/1.1\r\nConnection: close\r\nA: '; fill a $n; printf '\r\n\r\n'; } |
            corral run -p strict -- bash -c 'exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; cat >&3 2>&-; head -n 1 <&3'"#,
            [250 * KIB, 512 * KIB, 1 << 40], "403", "431 Request Header Fields Too Large",
        ),
    ]);
}

#[test]
#[rustfmt::skip]
fn git_configuration() {
    let unsaved = "not saved, because git could not read it or it is too large";
    check(&World::new(), &[
        (
            r#"git init -q; { echo '[branch "b"]'; yes rebase | head -n $n; } >more
            corral run -- sh -c 'cat more >>.git/config'; git config branch.b.rebase && echo saved"#,
            [9900, 10_001, 1_000_000], "saved", unsaved,
        ),
        (
            r#"git init -q; { printf '[branch "%s"]\n' $(fill b $n); yes rebase | head -n 4096; } >more
            corral run -- sh -c 'cat more >>.git/config'; grep -q rebase .git/config && echo saved"#,
            [4000, 4096, MIB], "saved", unsaved,
        ),
        (
            r#"git init -q; printf '[user]\nname = saved\n#' >more
            corral run -- sh -c "cat more >>.git/config; truncate -s $n .git/config"; git config user.name"#,
            [4 * MIB, 4 * MIB + 1, 1 << 40], "saved", unsaved,
        ),
        (
            r#"git init -q; { printf '[user]\nname = '; fill '\377' $n; } >more
            corral run -- sh -c 'cat more >>.git/config'; corral run -- git config user.name >/dev/null && echo saved"#,
            [MIB, 2 * MIB, 15 * MIB], "saved", "was not saved",
        ),
        (
            "git init -q; git config include.path more; echo -n '#' >.git/more; truncate -s $n .git/more; corral run -- echo ran",
            [16 * MIB, 16 * MIB + 1, 1 << 40], "ran", ".git/more is larger than 16 MiB",
        ),
    ]);
}

#[test]
fn includes_are_guarded_as_deep_as_git_reads_them_and_a_file_of_many_names_is_read_once() {
    let script = r#"git init -q; git config include.path 1
        for i in $(seq 12); do printf '[include]\npath = %s\n' $((i + 1)) {hooks,info,refs,objects}/../$i >.git/$i; done
        corral run -- sh -c 'for i in 10 11; do touch -c .git/$i 2>/dev/null && echo $i is open; done'"#;
    let world = World::new();
    let mut bash = world.command("bash");
    let ran = bash.args(["-c", &format!("{PRELUDE}{script}")]).env("CORRAL", world.program("corral")).run().ok();
    assert_eq!(ran.stdout, "11 is open\n");
}
