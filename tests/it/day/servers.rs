//! A job's servers appear on the host's loopback.

use super::Job;
use crate::setup::{notices, prepare, prepared};
use crate::world::{Run, World, eventually, is_root};

fn serve(job: &mut Job, port: u16) {
    job.run(&format!("python3 -m http.server {port} >/dev/null 2>&1 &"));
    job.run(&format!("until curl -s localhost:{port}; do sleep 0.05; done"));
}

fn fetch(world: &World, port: impl std::fmt::Display) -> String {
    world.host(&format!("curl -s 127.0.0.1:{port}/a")).stdout
}

/// The host's port for one of the job's.
fn published(world: &World, port: u16) -> u16 {
    let start = format!("port {port} is at http://127.0.0.1:");
    eventually(&start, || notices(world, "grant").contains(&start));
    notices(world, "grant").split(&start).nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_server_appears_for_this_user_alone_and_goes_when_it_ends() {
    let world = prepared("");
    let mut job = Job::start(&world, "");
    serve(&mut job, 3000);
    assert_eq!((published(&world, 3000), fetch(&world, 3000)), (3000, "one\n".into()));
    if is_root() {
        let namespace = format!("--net=/proc/{}/ns/net", job.0.child.id());
        let mut other = std::process::Command::new("nsenter");
        other.args([&namespace, "setpriv", "--reuid=4243", "curl", "-s", "127.0.0.1:3000/a"]).env_clear();
        // The reset may come while curl connects, sends or receives.
        let ran = other.env("PATH", "/usr/bin").run();
        assert!([7, 55, 56].contains(&ran.status), "{ran:?}");
    }
    job.run("kill %1");
    eventually("the port is free", || world.host("curl -s 127.0.0.1:3000").status == 7);
}

#[test]
fn a_connection_outlives_its_listener() {
    let world = prepared("");
    let server = "import socket, time\nwith socket.create_server(('', 3000)) as s: c = s.accept()[0]
time.sleep(1.5); c.sendall(b'late')";
    world.write("server.py", server);
    let mut job = Job::start(&world, "");
    job.run("python3 server.py >/dev/null 2>&1 &");
    published(&world, 3000);
    assert_eq!(world.host("bash -c 'cat < /dev/tcp/127.0.0.1/3000'").stdout, "late");
}

#[test]
fn a_port_that_is_taken_or_that_the_users_programs_trust_gets_another() {
    let world = prepared(
        r#"put ~/.claude/settings.json '{"env": {"TRACING": "http://localhost:7001/x"}}'
        put ~/.m2/settings.xml '<proxy><host>localhost</host><port>7003</port></proxy>'"#,
    );
    let mut users = world
        .command("python3")
        .args(["-uc", "import socket; s = socket.create_server(('', 7000)); print(); input()"])
        .background();
    users.line();
    let mut job = Job::start(&world, "export HTTPS_PROXY=http://127.0.0.1:7002 PGPORT=7004");
    for port in [7000, 7001, 7002, 7003, 7004, 5432, 9229] {
        serve(&mut job, port);
        let other = published(&world, port);
        assert!(other != port && fetch(&world, other) == "one\n", "{port}");
    }
}

#[test]
fn ci_and_a_ceiling_publish_nothing_unlisted() {
    let world = prepared("");
    let mut locked = Job::start(&world, "export CORRAL_POLICY=ci");
    serve(&mut locked, 3001);
    prepare(&world, "echo 'network.publish_ports = [\"4000-4999\"]' > /etc/corral/ceiling.toml");
    let mut bounded = Job::start(&world, "");
    let mut ranged =
        Job::start(&world, &format!("export CORRAL_POLICY={}", world.policy("network.publish_ports = ['4100-4200']")));
    serve(&mut bounded, 3002);
    serve(&mut ranged, 4201);
    serve(&mut bounded, 4000);
    serve(&mut ranged, 4200);
    assert_eq!([published(&world, 4000), published(&world, 4200)], [4000, 4200]);
    assert_eq!([3001, 3002, 4201, 4000].map(|port| fetch(&world, port)), ["", "", "", "one\n"]);
}

#[test]
fn a_range_of_the_hosts_ports_and_one_named_with_localhost_are_reached() {
    let world = prepared("");
    let _servers = [7000, 7001, 7002]
        .map(|port| world.command("python3").args(["-m", "http.server", &port.to_string()]).background());
    eventually("they listen", || [7000, 7001, 7002].iter().all(|port| !fetch(&world, port).is_empty()));
    let policy = world.policy("[network]\nhost_ports = ['6990-7000']\nallowed_domains = ['localhost:7002']");
    let ran = world.confined(&policy, "for port in 7000 7001 7002; do curl -s localhost:$port/a || echo no; done");
    assert_eq!(ran.ok().stdout, "one\nno\none\n");
    world.confined(&world.policy("network.host_ports = ['9-1']"), "true").fails("a range such as");
}
