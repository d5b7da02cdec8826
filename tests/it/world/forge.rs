//! A world in which the shipped policies' hosts, and a few more, are `tests/support/forge.py` and a real sshd. A company's
//! authority signs for them, and the user's tools trust that.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Background, Ran, Run, World, eventually};

const NAMES: &str = "github.com api.github.com uploads.github.com media.githubusercontent.com registry.npmjs.org \
    registry.yarnpkg.com pypi.org api.osv.dev index.crates.io static.crates.io proxy.golang.org repo.maven.apache.org \
    private.test api.test other.test";
/// The forge has `zoe/private`, `zoe/public` and `zoe/other`, and the workspace is a clone of the first.
const REPOSITORIES: &str = r#"
    git config --global user.name Zoë; git config --global user.email zoe@example.test
    git config --global init.defaultBranch main; git config --global credential.helper store
    echo https://zoe:git-s3cret-0123@github.com > ~/.git-credentials
    git init -q; echo one > file; git add file; git commit -qm first
    for name in private public other; do git clone -q --bare . $FORGE/git/zoe/$name.git; done
    git remote add origin https://github.com/zoe/private.git; git fetch -q; git branch -qu origin/main"#;

pub struct Forge {
    servers: Vec<Background>,
    pub world: World,
    pub directory: PathBuf,
}

impl Forge {
    pub fn new() -> Self {
        Self::of(World::new())
    }

    pub fn of(world: World) -> Self {
        let directory = world.root.join("forge");
        let hosts = world.write(
            directory.join("hosts"),
            format!("127.0.0.1 localhost\n192.0.2.10 {NAMES} wrong.test\n10.9.0.1 git.example.test\n"),
        );
        world.add_to_etc(&["corral"]);
        world.admin(&format!(
            "mount -n --bind {} /etc/hosts; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start",
            hosts.display()
        ));
        world.admin("ip address add 192.0.2.10 dev lo; ip address add 10.9.0.1 dev lo");
        let mut forge = Self { servers: Vec::new(), world, directory };
        let names: Vec<_> = NAMES
            .split_whitespace()
            .chain(["localhost", "git.example.test"])
            .map(|name| format!("DNS:{name}"))
            .collect();
        forge.host(&format!(
            "cd $FORGE; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -keyout ca.key -out ca.pem -subj /CN=Company -addext keyUsage=keyCertSign
            $new -keyout key.pem -out cert.pem -subj /CN=forge -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName={}",
            names.join(",")
        )).ok();
        let mut server = forge
            .world
            .command("/usr/bin/python3")
            .arg(forge.world.project("tests/support/forge.py"))
            .arg(&forge.directory)
            .background();
        assert_eq!(server.line(), "ready");
        forge.servers.push(server);
        forge
    }

    pub fn with_repositories(self) -> Self {
        self.host(REPOSITORIES).ok();
        self.forget_requests();
        self
    }

    /// Makes `origin` an ssh address. The user's key opens a whole shell there.
    pub fn with_ssh(mut self) -> Self {
        let world = &self.world;
        let account =
            format!("root:x:0:0::/root:/bin/sh\ngit:x:{0}:{0}::{1}:/bin/sh\n", world.uid, world.home.display());
        world.admin(&format!(
            "mount -n --bind {} /etc/passwd",
            world.write(self.directory.join("passwd"), account).display()
        ));
        let sshd = world.project("target/agent/sshd/usr").display().to_string();
        self.host(&format!(r#"
            mkdir -m 700 ~/.ssh; for key in ~/.ssh/id_ed25519 $FORGE/host; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo "github.com $(cat $FORGE/host.pub)" > ~/.ssh/known_hosts
            echo 'echo "$SSH_ORIGINAL_COMMAND" >> '$FORGE'/commands; cd '$FORGE'/git; PATH=$PATH:'$FORGE'; eval "$SSH_ORIGINAL_COMMAND"' > $FORGE/shell
            printf '%s\n' "HostKey $FORGE/host" "AuthorizedKeysFile $HOME/.ssh/id_ed25519.pub" "ForceCommand sh $FORGE/shell" \
                'StrictModes no' 'PidFile none' 'AcceptEnv GIT_PROTOCOL' 'LogLevel ERROR' > $FORGE/sshd
            for part in Session Auth; do
                program={sshd}/lib/openssh/sshd-${{part,}}; [ ! -e $program ] || echo Sshd${{part}}Path $program >> $FORGE/sshd
            done
            git remote set-url origin git@github.com:zoe/private.git"#
        )).ok();
        let server = world
            .command(format!("{sshd}/sbin/sshd"))
            .args(["-D", "-e", "-f"])
            .arg(self.directory.join("sshd"))
            .background();
        self.servers.push(server);
        eventually("sshd listens", || self.host("git ls-remote").status == 0);
        self.host("rm $FORGE/commands").ok();
        self
    }

    /// The user's variables.
    pub fn env(&self) -> [(&'static str, String); 4] {
        let authority = self.directory.join("ca.pem").display().to_string();
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", self.world.root.join("bin").display());
        [
            ("FORGE", self.directory.display().to_string()),
            ("SSL_CERT_FILE", authority.clone()),
            ("GIT_SSL_CAINFO", authority),
            ("PATH", path),
        ]
    }

    /// The same, as a line for a shell.
    pub fn exports(&self) -> String {
        self.env().iter().fold("export".into(), |line, (name, value)| format!("{line} {name}={value}"))
    }

    /// Runs a script unconfined.
    pub fn host(&self, script: &str) -> Ran {
        self.world.command("/bin/bash").envs(self.env()).args(["-ec", script]).run()
    }

    /// A script under `workstation`, with these further lines of policy.
    pub fn command(&self, more: &str, script: &str) -> Command {
        let policy = self.world.policy(&format!("extends = 'workstation'\n{more}"));
        let mut command = self.world.corral(&["run", "--policy", &policy, "--", "bash", "-ec", script]);
        command.envs(self.env());
        command
    }

    pub fn run(&self, more: &str, script: &str) -> Ran {
        self.command(more, script).run()
    }

    /// What has reached the forge over HTTP.
    pub fn requests(&self) -> Vec<Value> {
        self.world
            .read(self.directory.join("log"))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The same, each as `METHOD HOST/PATH LOGIN`.
    pub fn heard(&self) -> Vec<String> {
        let line =
            |it: &Value| format!("{} {}{} {}", it["method"], it["host"], it["path"], it["login"]).replace('"', "");
        self.requests().iter().map(|request| line(request).trim_end().to_owned()).collect()
    }

    pub fn forget_requests(&self) {
        std::fs::write(self.directory.join("log"), "").unwrap();
    }

    /// The refused requests in the audit log, each as `METHOD HOST/PATH RULE`.
    pub fn denials(&self) -> Vec<String> {
        let denials = self.world.events("network").into_iter().filter(|record| record["decision"] == "deny");
        denials
            .map(|it| format!("{} {}{} {}", it["method"], it["host"], it["path"], it["rule"]).replace('"', ""))
            .collect()
    }

    /// Asserts that no secret of the forge's is in what a job printed, in the workspace, or in Corral's state.
    #[track_caller]
    pub fn assert_no_secret_in(&self, ran: &Ran) {
        assert!(!ran.stdout.contains("s3cret") && !ran.stderr.contains("s3cret"), "{ran:?}");
        assert_eq!(self.host("grep -rl s3cret . ~/.local/state/corral || true").stdout, "");
    }
}
