//! What a client, an agent or a job sends. The agent is `tests/data/replaying_agent.c`, since the real one never floods.

use super::{KIB, MIB, check, script};
use crate::world::World;

fn with_agent() -> World {
    let world = World::new();
    world.host(&format!("cc -o ../agent {}", world.project("tests/data/replaying_agent.c").display())).ok();
    world
}

#[test]
#[rustfmt::skip]
fn lines_and_requests() {
    let depths = [126, 127, 900_000];
    let values = [100_000, 1_000_001, 30_000_000];
    check(&with_agent(), &[
        ("{ fill ' ' $n; echo -n 0; } | prompt | talk", [MIB, 64 * MIB, 1 << 40], "replayed", "limit of 64 MiB"),
        ("{ fill ' ' $n; echo -n 0; } | replay", [MIB, 64 * MIB, 300 * MIB], "replayed", "limit of 64 MiB"),
        ("nest [ 0 ] $n | prompt | talk", depths, "replayed", "recursion limit"),
        ("nest [ 0 ] $n | replay", depths, "replayed", "recursion limit"),
        ("{ printf [; rep 0, $n; printf 0]; } | prompt | talk", values, "replayed", "1000000 values"),
        ("{ printf [; rep 0, $n; printf 0]; } | replay", values, "replayed", "1000000 values"),
        ("fill a $n | corral claude -- -p", [MIB, 32 * MIB + 1, 1 << 40], "replayed", "limit of 32 MiB"),
        ("seq -f ' @f%.0f' $n | corral claude -- -p", [256, 257, 2_000_000], "replayed", "there are more than 256"),
        ("rep -@ $n | corral claude -- -p", [100, 300, 15_000_000], "replayed", "there are more than 256"),
        (
            r#"printf 'POST /v1/messages HTTP/1.1\r\nConnection: close\r\nContent-Length: %s\r\n\r\n' $n >request
            truncate -s +$n request; corral claude -- -p x </dev/null"#,
            [64 * MIB, 64 * MIB + 1, 1 << 40], "names no one model", "limit of 64 MiB",
        ),
        (
            r#"printf 'POST /v1/messages HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n' $n >request
            truncate -s +$n request; printf '\r\n0\r\n\r\n' >>request; corral claude -- -p x </dev/null"#,
            [MIB, 64 * MIB + 1, 1 << 40], "names no one model", "limit of 64 MiB",
        ),
        (
            r#"printf 'GET /v1/models HTTP/1.1\r\nConnection: close\r\nA: %s\r\n\r\n' $(fill a $n) >request
            corral claude -- -p x </dev/null"#,
            [60 * KIB, 128 * KIB, 4 * MIB], "cannot connect to 127.0.0.1:9", "431 Request Header Fields Too Large",
        ),
        (
            r#"{ printf 'GET http://a.test/ HTTP/1.1\r\nConnection: close\r\nA: '; fill a $n; printf '\r\n\r\n'; } |
            corral run -p strict -- bash -c 'exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; cat >&3 2>&-; head -n 1 <&3'"#,
            [250 * KIB, 512 * KIB, 1 << 40], "403", "431 Request Header Fields Too Large",
        ),
    ]);
}

/// `requests TOOL INPUT` writes `$n` permission requests, and `prompts` as many prompts of 1 MiB.
const FLOODS: &str = r#"
numbered() { cat >item; awk -v n=$n -F% '{ for (i = 0; i < n; i++) print $1 i $2 }' item; }
requests() {
    echo '{"type":"control_request","request_id":"%","request":{"subtype":"can_use_tool","tool_name":"'$1'","input":'$2'}}' | numbered
}
prompts() { { printf '"'; fill a 1048576; printf '%%"'; } | prompt | numbered; }
"#;

#[test]
#[rustfmt::skip]
fn messages_that_wait() {
    let world = with_agent();
    let full = "128 MiB of messages, or 4096 requests, waiting";
    let unanswered = r#": >out; : >p.toml; { echo -n 0 | prompt; until grep -qE 'replayed|waiting|Abort' out; do sleep 0.1; done; } |
        corral claude --policy ./p.toml -- --input-format=stream-json --output-format=stream-json --verbose --permission-prompt-tool=stdio >out 2>&1
        grep -oE '"replayed"|^corral: .*' out"#;
    let rows = [
        // The agent does not read the answers.
        ("requests Other {} >lines; corral claude -- -p x </dev/null", [4000, 8000, 1_000_000]),
        // The client does not give them.
        (&format!("requests Other {{}} >lines; {unanswered}"), [4000, 4097, 1_000_000]),
        (&format!(r#"requests Other '{{"a":"'$(fill a 1048576)'"}}' >lines; {unanswered}"#), [12, 14, 200]),
        // The model's calls never reach the gate.
        (
            r#"echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"%","input":"'$(fill a 1048576)'"}]}}' | numbered >lines
            corral claude -- -p x </dev/null"#,
            [120, 130, 400],
        ),
    ];
    for (flood, sizes) in rows {
        check(&world, &[(&format!("{FLOODS}{flood}"), sizes, "replayed", full)]);
    }
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn a_fast_client_is_held_back_unless_it_owes_an_answer() {
    let world = with_agent();
    let held_back = "touch wait; { sleep 8; rm wait; } & prompts | talk 2>&1 | grep -c replayed";
    assert_eq!(script(&world, 300, &format!("{FLOODS}{held_back}")).ok().stdout, "300\n");
    let owing = r#"echo '{"type":"control_request","request_id":"a","request":{}}' >early; touch wait; prompts | talk"#;
    let ran = script(&world, 300, &format!("{FLOODS}{owing}"));
    assert!(ran.status == 125 && ran.stdout.contains("the client has more than 128 MiB"), "{ran:?}");
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn an_agent_that_keeps_saying_it_is_idle_is_asked_about_that_once() {
    let idle = r#"yes '{"type":"result","subtype":"success"}' | head -n 1 >lines
        yes '{"type":"system","subtype":"session_state_changed","state":"idle"}' | head -n $n >>lines
        corral claude -- -p x </dev/null"#;
    assert!(script(&with_agent(), 400_000, idle).ok().stdout.ends_with("replayed\n"));
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn a_transcript_may_be_longer_than_the_memory() {
    let count = r#"echo '{"type":"other","text":"%'$(fill a 1048576)'"}' | numbered >lines
        corral claude -- -p x --output-format=json --verbose </dev/null 2>/dev/null |
        python3 -c 'import json, sys; messages = json.load(sys.stdin); print(len(messages), messages[-1]["result"])'"#;
    let world = with_agent();
    for n in [0, 300] {
        assert_eq!(script(&world, n, &format!("{FLOODS}{count}")).ok().stdout, format!("{} replayed\n", n + 1));
    }
}

#[test]
fn records_that_wait_for_a_full_log_end_the_session_before_they_fill_the_memory() {
    let world = with_agent();
    let late = "trap '' XFSZ; ulimit -f 512; corral claude -- -p x --output-format=stream-json --verbose </dev/null";
    let notices = r#"echo '{"type":"result","usage":['$(rep 0, 20000)'%]}' | numbered >lines"#;
    let ran = script(&world, 1000, &format!("{FLOODS}{notices}; ({late}) 2>&1 | grep -oE 'replayed|^corral: .*'"));
    assert!(ran.stdout.contains("File too large") && !ran.stdout.contains("replayed"), "{ran:?}");
}

#[test]
fn a_name_past_the_last_address_is_refused_on_the_record() {
    let look_up = r#"echo "network.allowed_domains = ['*.a.test']" >p.toml
        corral run -p ./p.toml -- getent ahostsv4 $(seq -f n%.0f.a.test $n) | grep -c STREAM"#;
    let world = World::new();
    assert!(script(&world, 4097, look_up).stdout.ends_with("\n4096\n"));
    let refusal = world.events("network").remove(0);
    assert!(refusal["host"] == "n4097.a.test" && refusal["reason"].as_str().unwrap().contains("4096 names"));
}

#[test]
fn connections_past_the_most_wait_for_earlier_ones_to_end() {
    let crowd = r#"ulimit -n 4096; corral run -p strict -- python3 -c 'import select, socket
clients = [socket.create_connection(("127.0.0.1", 880)) for _ in range(1025)]
def is_answered(client, seconds):
    watched = select.poll()
    watched.register(client, select.POLLIN)
    return bool(watched.poll(1000 * seconds))
for client in clients:
    client.sendall(b"GET / HTTP/1.1\r\n\r\n")
print(all(is_answered(client, 60) for client in clients[:-1]), is_answered(clients[-1], 1))
clients[0].close()
print(is_answered(clients[-1], 60))'"#;
    assert_eq!(script(&World::new(), 0, crowd).ok().stdout, "True False\nTrue\n");
}
