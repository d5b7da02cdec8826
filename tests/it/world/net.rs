//! A world with a network of its own: `tests/support/servers.py`, on addresses that are added to its loopback.

use std::path::PathBuf;
use std::process::Command;

use super::{Background, Ran, Run, World};

/// Every name leads to 192.0.2.10, unless its first label is `loopback`, `private`, `mixed`, `flip` or `missing`.
/// One that starts with `slow` takes a while.
pub struct Net {
    _servers: Background,
    pub world: World,
    directory: PathBuf,
}

impl Net {
    pub fn new() -> Self {
        let world = World::new();
        let directory = world.root.join("net");
        for (name, text) in [("resolv.conf", "nameserver 192.0.2.53\n"), ("nsswitch.conf", "hosts: files dns\n")] {
            let own = world.write(directory.join(name), text);
            // Where the name is a link into /run, which is empty here, the file is made there.
            world.admin(&format!(
                "to=$(realpath -m /etc/{name}); [ -e $to ] || install -D /dev/null $to; mount -n --bind {} $to",
                own.display()
            ));
        }
        world.admin("echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start");
        world.admin("for own in 192.0.2.10 192.0.2.53 10.9.0.1 2001:db8::10; do ip address add $own dev lo; done");
        let script = world.project("tests/support/servers.py");
        let mut servers = world.command("/usr/bin/python3").args([&script, &directory]).background();
        assert_eq!(servers.line(), "ready");
        Self { _servers: servers, world, directory }
    }

    /// Gives the TLS server a certificate for `*.a.test`, and copies it to `ca.pem` in the workspace.
    pub fn with_certificate(self) -> Self {
        self.world.host(&format!(
            "cd {}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
             -subj /CN=test -addext 'subjectAltName=DNS:*.a.test' -addext basicConstraints=CA:false; cp cert.pem ~/work/ca.pem",
            self.directory.display()
        ))
        .ok();
        self
    }

    /// A shell script under a policy with these lines in `[network]`.
    pub fn command(&self, network: &str, script: &str) -> Command {
        let policy = self.world.policy(&format!("[network]\n{network}"));
        self.world.corral(&["run", "--policy", &policy, "--", "bash", "-ec", script])
    }

    pub fn run(&self, network: &str, script: &str) -> Ran {
        self.command(network, script).run()
    }

    /// What has reached the servers, a line each.
    pub fn log(&self) -> String {
        self.world.read(self.directory.join("log")).unwrap()
    }

    /// The network's audit records, as `decision host:port rule`.
    pub fn records(&self) -> Vec<String> {
        let line = |event: &serde_json::Value| {
            format!("{} {}:{} {}", event["decision"], event["host"], event["port"], event["rule"]).replace('"', "")
        };
        self.world.events("network").iter().map(line).collect()
    }
}
