//! Files and tool calls.

use super::{KIB, MIB, check, script};
use crate::world::World;

#[test]
#[ignore = "scripts/test-slow runs it"]
#[rustfmt::skip]
fn files() {
    let file = [MIB, MIB + 1, 1 << 40];
    let large = "larger than 1 MiB";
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
            r#"mkdir -p trail; yes '{"v":1,"event":"notice","message":"'$(fill m 400)'"}' | head -n $n >trail/a.jsonl
            corral audit report --dir trail | grep -c mmm"#,
            [100_000, 100_001, 1_000_000], "100000\n", "at most 100000 records",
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
    let decided = "\"decision\"";
    let parts = "too many parts";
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
fn git_configuration() {
    let unsaved = "git could not read the change to its configuration, or it is too large";
    check(&World::new(), &[
        (
            r#"git init -q; { echo '[branch "b"]'; yes rebase | head -n $n; } >more
            corral run -- sh -c 'cat .git/config more >new; mv new .git/config'; git config branch.b.rebase && echo saved"#,
            [99_900, 100_001, 1_000_000], "saved", unsaved,
        ),
        (
            r#"git init -q; { printf '[branch "%s"]\n' $(fill b $n); yes rebase | head -n 4096; } >more
            corral run -- sh -c 'cat .git/config more >new; mv new .git/config'; grep -q rebase .git/config && echo saved"#,
            [4000, 4096, MIB], "saved", unsaved,
        ),
        (
            r#"git init -q; printf '[user]\nname = saved\n#' >more
            corral run -- sh -c "cat .git/config more >new; truncate -s $n new; mv new .git/config"; git config user.name"#,
            [4 * MIB, 4 * MIB + 1, 1 << 40], "saved", unsaved,
        ),
        (
            r#"git init -q; rm -f new; { printf '[user]\nname = '; fill '\377' $n; } >more
            corral run -- sh -c 'cat .git/config more >new; mv new .git/config'; corral run -- git config user.name >/dev/null && echo saved"#,
            [MIB, 5 * MIB, 15 * MIB], "saved", unsaved,
        ),
        (
            "git init -q; git config include.path more; echo -n '#' >.git/more; truncate -s $n .git/more; corral run -- echo ran",
            [16 * MIB, 16 * MIB + 1, 1 << 40], "ran", ".git/more is larger than 16 MiB",
        ),
    ]);
}

#[test]
fn includes_are_guarded_as_deep_as_git_reads_them_and_a_file_of_many_names_is_read_once() {
    let deep = r#"git init -q; git config include.path 1
        for i in $(seq 12); do printf '[include]\npath = %s\n' $((i + 1)) {hooks,info,refs,objects}/../$i >.git/$i; done
        corral run -- sh -c 'for i in 10 11; do touch -c .git/$i 2>/dev/null && echo $i is open; done' 2>/dev/null"#;
    let ran = script(&World::new(), 0, deep).ok();
    assert_eq!(ran.stdout, "11 is open\n");
}
