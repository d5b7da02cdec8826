//! Clients that use the proxy: HTTP, CONNECT and SOCKS5.

use super::{A_TEST, python};
use crate::world::Run;
use crate::world::net::Net;

/// curl's options for each way through the proxy.
const WAYS: [&str; 3] = ["", "--proxytunnel", "--socks5-hostname ${HTTP_PROXY#http://}"];

/// Fetches each URL in each way, and prints a line for each: the page, or `refused`.
fn fetch(urls: &str) -> String {
    WAYS.map(|way| format!("for url in {urls}; do curl -gsf --noproxy '' {way} $url || echo refused; done\n")).concat()
}

#[test]
fn an_empty_policy_reaches_nothing() {
    let net = Net::new();
    let urls = "www.a.test 192.0.2.10 localhost:8080";
    assert_eq!(net.run("", &fetch(urls)).ok().stdout, "refused\n".repeat(9));
    assert_eq!(net.log(), "");
    assert_eq!(net.world.host(&format!("curl -sf {urls}")).ok().stdout.lines().count(), 3);
}

#[test]
fn a_name_is_allowed_by_domain_and_port_and_a_denial_wins() {
    let net = Net::new();
    let policy = "allowed_domains = ['*.a.test', 'b.test:8080']\ndenied_domains = ['bad.a.test']";
    let ran = net.run(policy, &fetch("www.a.test BAD.a.test. b.test:8080 b.test nota.test")).ok();
    assert_eq!(ran.stdout, "hello www.a.test\nrefused\nhello b.test:8080\nrefused\nrefused\n".repeat(3));
    let expected = [
        "allow www.a.test:80 *.a.test",
        "deny bad.a.test:80 bad.a.test",
        "allow b.test:8080 b.test:8080",
        "deny b.test:80 network.allowed_domains",
        "deny nota.test:80 network.allowed_domains",
    ];
    assert_eq!(net.records(), expected.repeat(3));
    assert!(!net.log().contains("bad.a.test") && !net.log().contains("nota.test"), "{}", net.log());
    assert_eq!(net.world.events("network")[0]["address"], "192.0.2.10");
}

#[test]
fn a_refusal_names_its_rule_and_a_failure_its_cause() {
    let net = Net::new();
    let policy = format!("{A_TEST}\ndenied_domains = ['bad.a.test']");
    let ran = net.run(&policy, "curl -sw '%{http_code}\n' bad.a.test b.test missing.a.test www.a.test:81").ok();
    let lines: Vec<_> = ran.stdout.lines().collect();
    let expected = [
        "policy.toml:3",
        "403",
        "network.allowed_domains",
        "403",
        "missing.a.test:80",
        "502",
        "Connection refused",
        "502",
    ];
    assert!(lines.len() == 8 && lines.iter().zip(expected).all(|(line, part)| line.contains(part)), "{ran:#?}");
}

#[test]
fn a_wildcard_reaches_no_local_or_private_address() {
    let net = Net::new();
    let urls = "loopback.a.test private.a.test 10.9.0.1 127.0.0.1 0.0.0.0 localhost [::1] [::ffff:10.9.0.1]";
    assert_eq!(net.run("allowed_domains = ['*']", &fetch(urls)).ok().stdout, "refused\n".repeat(24));
    assert_eq!(net.run("allowed_domains = ['private.a.test']", &fetch("private.a.test")).stdout, "refused\n".repeat(3));
    assert!(!net.log().contains("web "), "{}", net.log());
    let first = &net.world.events("network")[0];
    assert!(first["decision"] == "deny" && first["address"] == "127.0.0.1", "{first}");

    let policy = "allowed_domains = ['*', '10.9.0.0/16']";
    let ran = net.run(policy, "curl -gsf private.a.test 10.9.0.1 [2001:db8::10]").ok();
    assert_eq!(ran.stdout, "hello private.a.test\nhello 10.9.0.1\nhello [2001:db8::10]\n");
    assert_eq!(net.run("allowed_domains = ['private.corp']", "curl -sf private.corp").stdout, "hello private.corp\n");
}

#[test]
fn the_address_that_was_checked_is_the_one_dialled() {
    let net = Net::new();
    let ran = net.run(A_TEST, "for name in mixed flip flip; do curl -sf $name.a.test || echo refused; done").ok();
    assert_eq!(ran.stdout, "hello mixed.a.test\nhello flip.a.test\nrefused\n");
    assert!(!net.log().contains("web 127.") && !net.log().contains("web 10."), "{}", net.log());
    let policy = format!("{A_TEST}\ndenied_domains = ['192.0.2.0/24']");
    assert_eq!(net.run(&policy, &fetch("www.a.test")).ok().stdout, "refused\n".repeat(3));
}

#[test]
fn each_request_on_a_connection_is_decided_and_its_url_names_the_host() {
    let net = Net::new();
    let script = "curl -sw '%{num_connects} %{http_code}\n' -H 'Host: b.test' -U me:pw www.a.test b.test www.a.test";
    let ran = net.run(A_TEST, &format!("{script} | grep -v corral:")).ok();
    assert_eq!(ran.stdout, "hello www.a.test\n1 200\n0 403\nhello www.a.test\n0 200\n");
    assert!(!net.log().contains("proxy-"), "{}", net.log());
}

#[test]
fn tls_passes_through_and_the_supervisors_own_is_verified() {
    let net = Net::new().with_certificate();
    assert_eq!(net.run(A_TEST, "curl -sf --cacert ca.pem https://www.a.test").ok().stdout, "hello www.a.test\n");
    // As axios and BusyBox's wget do, this leaves TLS to the proxy.
    let script = "curl -s --request-target https://www.a.test/ www.a.test";
    assert!(net.run(A_TEST, script).ok().stdout.contains("certificate"));
    net.world.admin("mount -n -t tmpfs certs /etc/ssl/certs");
    net.world.host("cp ca.pem /etc/ssl/certs/ca-certificates.crt").ok();
    assert_eq!(net.run(A_TEST, script).ok().stdout, "hello www.a.test\n");
}

#[test]
fn a_large_body_arrives_whole_in_both_directions() {
    let net = Net::new();
    net.world.host("head -c 8000000 /dev/urandom > big").ok();
    let script = WAYS.map(|way| format!("curl -sf {way} -H Expect: --data-binary @big www.a.test | cmp - big\n"));
    net.run(A_TEST, &script.concat()).ok();
}

#[test]
fn a_chunked_body_arrives_whatever_the_method() {
    let net = Net::new();
    let script = "for m in GET POST DELETE; do curl -sf -X $m -H Transfer-Encoding:chunked -d $m, www.a.test; done
        curl -sf www.a.test";
    assert_eq!(net.run(A_TEST, script).ok().stdout, "GET,POST,DELETE,hello www.a.test\n");
    assert_eq!(net.log().matches("transfer-encoding").count(), 3);
}

#[test]
fn a_malformed_request_is_refused_and_the_proxy_goes_on() {
    let net = Net::new();
    let script = python(
        r"import os
def reply(request):
    with socket.create_connection(('127.0.0.1', int(os.environ['HTTP_PROXY'].rpartition(':')[2]))) as proxy:
        try: proxy.sendall(request)
        except ConnectionError: pass
        return proxy.makefile('rb').read(12)
for line in [b'GET /', b'CONNECT www.a.test', b'GET ftp://www.a.test/', b'GET http://www.a.test:99999/', b'\0\1']:
    assert reply(line + b' HTTP/1.1\r\n\r\n') == b'HTTP/1.1 400', line
assert reply(b'GET http://www.a.test/ HTTP/1.1\r\nX: ' + b'x' * 600_000) == b'HTTP/1.1 431'
assert reply(b'\5\1\0\5\3\0\1' + bytes(6))[3] == 7
assert reply(b'\5\1\0\5\1\0\3\x11b.test\0www.a.test\0\x50')[3] == 2",
    );
    assert_eq!(net.run(A_TEST, &format!("{script}curl -sf www.a.test")).ok().stdout, "hello www.a.test\n");
    assert_eq!(net.log().matches("web ").count(), 1);
}

#[test]
fn the_callers_limit_on_open_files_binds_the_job_and_not_the_proxy() {
    let net = Net::new();
    let policy = net.world.policy("network.allowed_domains = ['db.test:5432']");
    let script = python(
        "held = [socket.create_connection(('db.test', 5432), 60) for _ in range(80)]
for each in held: each.send(b'x')
print(sum(len(each.recv(1)) for each in held))",
    );
    let mut command = net.world.command("prlimit");
    command.arg("--nofile=100:1000").arg(net.world.program("corral"));
    let ran = command.args(["run", "--policy", &policy, "--", "bash", "-ec", &format!("ulimit -n\n{script}")]).run();
    assert_eq!(ran.ok().stdout, "100\n80\n");
}

#[test]
fn with_nobody_to_ask_an_unlisted_host_is_refused() {
    let net = Net::new();
    assert_eq!(net.run("unlisted = 'ask'", &fetch("www.a.test")).ok().stdout, "refused\n".repeat(3));
    assert_eq!(net.world.events("network")[0]["decided_by"], "nobody");
    assert_eq!(net.log(), "");
}
