//! The host's loopback ports and Unix sockets, and ports that a sandbox publishes.

use super::python;
use crate::world::net::Net;
use crate::world::{Run, World};

#[test]
fn only_a_listed_port_of_the_host_is_reached() {
    let net = Net::new();
    let script = "curl -s localhost:8080 127.0.0.1:8080; curl -s --noproxy '' localhost:8080 localhost:80
        curl -s localhost:3128 || echo refused";
    let ran = net.run("host_ports = [8080]", script).ok();
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert_eq!(lines[..3], ["hello localhost:8080", "hello 127.0.0.1:8080", "hello localhost:8080"]);
    assert!(lines[3].contains("localhost:80 is not in network.host_ports") && lines[4] == "refused", "{ran:?}");
    assert_eq!(net.records()[2..], ["allow localhost:8080 network.host_ports", "deny localhost:80 network.host_ports"]);
}

#[test]
fn a_published_server_is_reached_from_the_hosts_loopback_alone() {
    let net = Net::new();
    let script = python(
        "servers = [socket.create_server(('', 3000)), socket.create_server(('::1', 3001), family=socket.AF_INET6)]
private = socket.create_server(('', 3002))
print('ready', flush=True)
for server in servers: server.accept()[0].sendall(b'inside')",
    );
    let mut job = net.command("publish_ports = [3000, 3001]", &script).background();
    assert_eq!(job.line(), "ready");
    net.world.host("cat < /dev/tcp/127.0.0.1/3002").fails("refused");
    net.world.host("cat < /dev/tcp/192.0.2.10/3000").fails("refused");
    assert_eq!(net.world.host("cat < /dev/tcp/127.0.0.1/3000").ok().stdout, "inside");
    // This is the job's last act, and must not be lost with the session.
    assert_eq!(net.world.host("cat < /dev/tcp/127.0.0.1/3001").ok().stdout, "inside");
    assert!(job.child.wait().unwrap().success());
    net.run("publish_ports = [3000]", "true").ok();
}

#[test]
fn a_listed_port_that_is_taken_gets_another_and_one_that_leads_to_itself_stops_the_launch() {
    let net = Net::new();
    assert!(net.run("publish_ports = [8080]", "true").ok().stderr.contains("port 8080 is at http://127.0.0.1:"));
    net.run("publish_ports = [3000]\nhost_ports = [3000]", "touch ran").fails("would lead to itself");
    assert_eq!(net.world.read("ran"), None);
}

#[test]
fn a_jobs_own_server_needs_no_grant() {
    let net = Net::new();
    let script = python(
        "import http.server, subprocess, threading
socket.gethostbyname('www.a.test')
server = http.server.HTTPServer(('', 8080), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(['curl', '-sf', 'localhost:8080/page', '0.0.0.0:8080/page', socket.gethostname() + ':8080/page'], check=True)",
    );
    net.world.write("page", "own\n");
    assert_eq!(net.run(super::A_TEST, &script).ok().stdout, "own\n".repeat(3));
    assert_eq!(net.records(), [""; 0]);
}

#[test]
fn only_a_listed_unix_socket_is_reached() {
    let world = World::new();
    let serve = python(
        "import os, select
os.mkdir('../services')
paths = ['../services/listed', '../services/other', 'in-workspace']
servers = [socket.create_server(path, family=socket.AF_UNIX) for path in paths]
print('ready', flush=True)
while True: select.select(servers, [], [])[0][0].accept()[0].sendall(b'served')",
    );
    let mut server = world.command("bash").args(["-c", &format!("exec {serve}")]).background();
    assert_eq!(server.line(), "ready");
    let connect =
        |path| python(&format!("s = socket.socket(socket.AF_UNIX)\ns.connect('{path}')\nprint(s.recv(9).decode())"));
    let policy = world.policy("network.unix_sockets = ['~/services/listed', './in-workspace']");
    for path in ["../services/listed", "in-workspace"] {
        assert_eq!(world.confined(&policy, &connect(path)).ok().stdout, "served\n");
    }
    world.confined(&policy, &connect("../services/other")).fails("FileNotFoundError");

    // A socket in a directory that the job can see: docs/kernels.md has this difference.
    let ran = world.confined(&world.policy("filesystem.allow_read = ['~/services']"), &connect("../services/other"));
    if world.events("session_start")[0]["landlock_abi"].as_u64().unwrap() >= 9 {
        ran.fails("PermissionError");
    } else {
        ran.ok();
    }
    let policy = world.policy("[filesystem]\nallow_read = ['~/services']\ndeny_read = ['~/services/other']");
    world.confined(&policy, &connect("../services/other")).fails("PermissionError");
}

#[test]
fn a_listed_unix_socket_that_is_missing_is_named() {
    let world = crate::world::World::new();
    let ran = world.confined(&world.policy("network.unix_sockets = ['~/absent.sock']"), "true").ok();
    assert!(ran.stderr.contains("absent.sock is granted and does not exist"), "{ran:?}");
}
