//! Clients that ignore the proxy variables.

use super::{A_TEST, python};
use crate::world::net::Net;
use crate::world::{Run, World, eventually};

#[test]
fn nodes_fetch_works_under_the_workstation_policy() {
    let net = Net::new().with_certificate();
    let policy = net.world.policy("extends = 'workstation'\nnetwork.allowed_domains = ['*.a.test']");
    let script = "for url in http://pypi.org https://www.a.test http://b.test; do
        NODE_EXTRA_CA_CERTS=ca.pem node -p 'fetch(process.argv[1]).then(r => r.text(), _ => `refused\n`)
            .then(text => process.stdout.write(text)), `--`' $url; done";
    assert_eq!(
        net.world.confined(&policy, script).ok().stdout,
        "--\nhello pypi.org\n--\nhello www.a.test\n--\nrefused\n"
    );
    assert!(!net.log().contains("b.test"), "{}", net.log());
}

#[test]
fn git_over_ssh_reaches_its_server() {
    let net = Net::new();
    // ssh checks who owns an included file. Under root's tests, this one is root's, as a distribution's would be.
    let included = net.world.root.join("ssh_config.d");
    std::fs::create_dir(&included).unwrap();
    std::fs::write(included.join("site.conf"), "Host forge\nHostName git.a.test\n").unwrap();
    net.world.admin(&format!("mount -n --bind {} /etc/ssh/ssh_config.d", included.display()));
    net.run(A_TEST, "GIT_SSH_COMMAND='ssh -v' git ls-remote git@forge:x").fails("software version TestServer");
    eventually("the server has heard ssh", || net.log().contains("ssh SSH-2.0-OpenSSH"));
    net.run(A_TEST, "git ls-remote git@b.test:x").fails("Could not resolve hostname b.test");
}

#[test]
fn a_driver_reaches_a_listed_port_by_name_or_by_address() {
    let net = Net::new();
    let script = python(
        "for host in ['db.test', '10.9.0.1']:
    with socket.create_connection((host, 5432)) as server:
        server.sendall(host.encode())
        server.shutdown(socket.SHUT_WR)
        print(server.makefile().read())",
    );
    assert_eq!(
        net.run("allowed_domains = ['db.test:5432', '10.9.0.1:5432']", &script).ok().stdout,
        "db.test\n10.9.0.1\n"
    );
    net.run("allowed_domains = ['db.test:5432', '10.9.0.1:5432']", "curl -sS --noproxy '*' db.test 10.9.0.1")
        .fails("curl");
    let expected = [
        "allow db.test:5432 db.test:5432",
        "allow 10.9.0.1:5432 10.9.0.1:5432",
        "deny db.test:80 network.allowed_domains",
        "deny 10.9.0.1:80 network.allowed_domains",
    ];
    assert_eq!(net.records(), expected);
    assert!(!net.log().contains("web "));
}

#[test]
fn a_socks_client_may_look_the_name_up_itself() {
    let net = Net::new();
    let ran = net.run(A_TEST, "curl -sf --socks5 ${HTTP_PROXY#http://} www.a.test:8080").ok();
    assert_eq!(ran.stdout, "hello www.a.test:8080\n");
}

#[test]
fn a_servers_reset_is_not_taken_for_the_end_of_its_data() {
    let net = Net::new();
    let script = python("server = socket.create_connection(('db.test', 5433))\nserver.send(b'x')\nserver.recv(1)");
    net.run("allowed_domains = ['db.test:5433']", &script).fails("ConnectionResetError");
}

#[test]
fn no_lookup_leaves_the_sandbox() {
    let net = Net::new();
    let ran =
        net.run(A_TEST, "getent ahostsv4 www.a.test | head -1; getent hosts 192.0.2.1 || getent ahosts secret.b.test");
    assert!(ran.status == 2 && ran.stdout.starts_with("127."), "{ran:?}");
    net.run("unlisted = 'ask'", "getent ahosts secret.b.test").ok();
    assert_eq!(net.log(), "");
    let mut records = net.records();
    records.dedup();
    assert_eq!(records, ["deny secret.b.test:null network.allowed_domains"]);
}

#[test]
fn no_packet_leaves_but_through_the_supervisor() {
    let net = Net::new();
    let script = python(
        "for kind, host, port in [(socket.SOCK_STREAM, '192.0.2.10', 80), (socket.SOCK_DGRAM, '192.0.2.53', 53)]:
    print(socket.socket(type=kind).connect_ex((host, port)))
print(socket.socket(socket.AF_INET6).connect_ex(('2001:db8::10', 80)))",
    );
    assert_eq!(net.run("allowed_domains = ['*']", &script).ok().stdout, format!("{}\n", libc::ENETUNREACH).repeat(3));
    assert_eq!(net.world.command("bash").args(["-c", &script]).run().ok().stdout, "0\n0\n0\n");
}

#[test]
fn lookups_work_where_resolv_conf_is_a_link_into_run() {
    let net = Net::new();
    let etc = net.world.root.join("etc").display().to_string();
    net.world.admin(&format!(
        "mkdir {etc}; cp /etc/nsswitch.conf /etc/passwd {etc}; cp /etc/resolv.conf /run/stub.conf; \
         ln -s ../run/stub.conf {etc}/resolv.conf; mount -n --bind {etc} /etc"
    ));
    assert_eq!(net.run(A_TEST, "curl -4sS --noproxy '*' www.a.test").ok().stdout, "hello www.a.test\n");
}

#[test]
fn what_a_job_sends_as_its_last_act_arrives() {
    let net = Net::new();
    net.run(A_TEST, "printf 'GET /last HTTP/1.0\r\nHost: h\r\n\r\n' > /dev/tcp/slow.a.test/80").ok();
    eventually("the server has it", || net.log().contains("GET /last"));
}

#[test]
fn an_allowed_name_that_has_no_address_is_on_record() {
    let world = World::new();
    let policy = world.policy("network.allowed_domains = ['*.a.test']");
    assert_ne!(world.confined(&policy, "curl -sf https://s3cret.a.test").status, 0);
    let [record] = &world.events("network")[..] else { panic!("{:?}", world.events("network")) };
    assert!(record["host"] == "s3cret.a.test" && record["decision"] == "allow" && record["address"].is_null());
}
