//! Git with the user's login, over HTTPS and over ssh.

use serde_json::json;

use super::LENDS;
use crate::terminal::Screen;
use crate::world::forge::Forge;
use crate::world::{Run, bash};

fn both() -> [Forge; 2] {
    [Forge::new().with_repositories(), Forge::new().with_repositories().with_ssh()]
}

/// The forge's references in `zoe/NAME`.
fn references(forge: &Forge, name: &str) -> String {
    forge
        .host(&format!("git -C $FORGE/git/zoe/{name}.git for-each-ref --format='%(refname:short) %(subject)'"))
        .ok()
        .stdout
}

#[test]
fn a_public_repository_is_cloned_and_cannot_be_pushed_to() {
    let forge = Forge::new().with_repositories();
    // With many references to name, git packs its request.
    forge.host("cd $FORGE/git/zoe/public.git; for n in {1..40}; do git branch b$n $(git commit-tree -m $n HEAD^{tree}); done").ok();
    let script = "for v in 0 2; do git -c protocol.version=$v clone -q https://github.com/zoe/public.git c$v; done
        git clone -q --depth 1 --filter blob:none https://github.com/zoe/public.git shallow; git -C c2 push origin HEAD:new";
    forge.run(LENDS, script).fails("remote: corral: github.com is for downloads only");
    assert!(forge.heard().iter().all(|line| !line.contains("s3cret") && !line.contains("receive")));
    assert_eq!(forge.world.read("shallow/file").unwrap(), "one\n");
}

#[test]
fn a_script_fetches_and_pushes_a_branch_and_never_holds_the_login() {
    for forge in both() {
        forge.host("cd $FORGE/git/zoe/private.git; git branch theirs").ok();
        let script = r#"cat ~/.git-credentials ~/.ssh/id_* 2>&1 || true; git config --global credential.helper store
            git pull -q && git switch -qc topic && git commit -qm small --allow-empty && GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git push -qu origin topic
            head -c 3M /dev/urandom > big; git add big; git commit -qm large; sh -c 'git push -q'; git push -q; git rev-parse -q --verify origin/theirs"#;
        let ran = forge.run(LENDS, script).ok();
        forge.assert_no_secret_in(&ran);
        assert_eq!(references(&forge, "private"), "main first\ntheirs first\ntopic large\n");
        assert_eq!(forge.denials(), [""; 0]);
        assert!(forge.world.events("network").iter().any(|record| record["credential"] == "git.credentials"));
    }
}

#[test]
fn the_bytes_of_a_fetch_and_a_push_are_counted_and_those_of_a_refused_one_are_not() {
    for forge in both() {
        let commit = |size: &str| format!("head -c {size} /dev/urandom > big; git add big; git commit -qm large");
        forge
            .host(&format!(
                "git clone -q $FORGE/git/zoe/private.git ../other; cd ../other; {}; git push -q",
                commit("2000000")
            ))
            .ok();
        let script = format!(
            "git pull -q; {}; git push -q origin HEAD:topic; {}; ! git push -q origin HEAD:main",
            commit("1000000"),
            commit("4000000")
        );
        forge.run(LENDS, &script).ok();
        let traffic = forge.world.events("traffic");
        let sum = |key: &str| traffic.iter().map(|record| record[key].as_u64().unwrap()).sum::<u64>();
        assert!(
            sum("requests") >= 3 && [sum("bytes_received"), sum("bytes_sent")].map(|bytes| bytes / 100_000) == [20, 10],
            "{traffic:?}"
        );
    }
}

#[test]
fn git_does_not_wait_for_what_the_users_ssh_leaves_running() {
    let forge = Forge::new().with_repositories().with_ssh();
    let wrapper = r#"case "$*" in *git-upload-pack*) (sleep 20; touch ~/late) 2>/dev/null & esac; exec ssh "$@""#;
    forge.world.write("../wrapper", wrapper);
    forge.host("git config --global core.sshCommand 'sh ~/wrapper'").ok();
    assert!(forge.run(LENDS, "git ls-remote origin").ok().stdout.contains("refs/heads/main"));
    assert_eq!(forge.world.read("../late"), None);
}

#[test]
fn a_push_that_could_do_harm_needs_a_person_and_git_prints_why() {
    for forge in both() {
        forge.host("git commit -qm second --allow-empty; git push -q origin main:topic main:release/1; git -C $FORGE/git/zoe/private.git config receive.advertisePushOptions true").ok();
        let before = references(&forge, "private");
        let workflow = "mkdir -p .github/workflows; echo x > .github/workflows/a.yml; git add -A; git commit -qm ci";
        for (script, reason) in [
            ("git push origin main", "main is the default branch"),
            ("git push origin main:fine main", "main is the default branch"),
            (
                "git commit -qm third --allow-empty; git push origin main:release/1",
                "release/1 is in git.protected_branches",
            ),
            ("git tag v1; git push origin v1", "refs/tags/v1 is a tag"),
            ("git push origin :topic", "it deletes topic"),
            ("git push origin +main~2:topic", "it is a forced update of topic"),
            ("git push -o ci.skip origin main:topic", "the options ci.skip"),
            ("git push origin main:refs/for/main", "is no branch"),
            (
                "git clone -q . /tmp/c; git -C /tmp/c commit -qm x --allow-empty; git -C /tmp/c push $(git remote get-url origin) HEAD:new",
                "cannot be checked",
            ),
            (&format!("{workflow}; git push origin main:topic"), "it changes CI workflows on topic"),
            ("git push origin main:new", "it changes CI workflows on new"),
        ] {
            let ran = forge
                .run(&format!("{LENDS}\ngit.protected_branches = ['release/*']"), script)
                .fails("[remote rejected]");
            assert!(
                ran.stderr.lines().any(|line| line.contains("rejected") && line.contains(reason)),
                "{script}: {ran:?}"
            );
        }
        assert_eq!(references(&forge, "private"), before);
        // Workflows that the default branch has are no change, even once it has moved on.
        forge.host("git commit -q --amend -m mine; git push -q origin main; cd $FORGE/git/zoe/private.git; git branch -f main $(git commit-tree -p main -m ahead main^{tree})").ok();
        forge.run(LENDS, "git commit -qm work --allow-empty; git push -q origin main:new").ok();
    }
}

#[test]
fn a_person_is_asked_once_for_the_login_and_each_time_for_the_default_branch() {
    for forge in both() {
        let screen = Screen::new(&forge.world);
        forge.world.write("../job", "git fetch -q; git push -q origin main:topic; echo pushed $?
            for n in 1 2; do git commit -qm $n --allow-empty; git push -q origin main 2>/dev/null; echo main $n $?; done");
        screen.enter(&format!("{}; clear; corral run -- sh -c \"$(cat ~/job)\"", forge.exports()));
        screen.shows("github.com/zoe/private");
        screen.approve();
        screen.shows("pushed 0");
        screen.shows("main is the default branch");
        screen.approve();
        screen.shows("main 1 0");
        screen.refuse();
        screen.shows("main 2 1");
        assert_eq!(references(&forge, "private"), "main 1\ntopic first\n");
    }
}

#[test]
fn without_a_person_nothing_is_lent_until_the_user_has_it_remembered_and_never_under_ci() {
    for forge in both() {
        forge.run("", "git fetch").fails("nobody approved it. `corral trust --git`");
        assert_eq!(forge.host("corral trust --git").ok().stdout, "github.com/zoe/private is trusted.\n");
        forge.run("", "git fetch").ok();
        assert_ne!(forge.host("corral run -p ci -- git fetch").status, 0);
        assert_ne!(forge.host("corral run -p ci -- git push origin main:new").status, 0);
        forge.host("corral trust --revoke").ok();
        forge.run("", "git fetch").fails("nobody approved it");
        assert_eq!(references(&forge, "private"), "main first\n");
    }
}

#[test]
fn another_repository_a_remote_of_the_jobs_and_a_shell_get_nothing() {
    for forge in both() {
        let other = forge.host("git remote get-url origin").ok().stdout.trim().replace("private", "other");
        let not_own = "not one of this repository's own remotes";
        forge.run(LENDS, &format!("git ls-remote {other}")).fails(not_own);
        forge.run(LENDS, &format!("git remote add mine {other}; git fetch mine")).fails(not_own);
        // Nor in a later session, or in a repository that the job has made.
        forge.run(LENDS, "git push mine main:new").fails(not_own);
        forge.run(LENDS, &format!("git init -q made; git -C made remote add origin {other}")).ok();
        forge
            .host(&format!("cd made; corral run -p {}/policy.toml -- git fetch", forge.world.root.display()))
            .fails(not_own);
        forge.run(LENDS, "$GIT_SSH_COMMAND git@github.com id").fails("for no other command");
        forge.run(LENDS, "$GIT_SSH_COMMAND git@github.com \"git-upload-pack 'zoe/private.git'; id\"").fails(not_own);
        assert!(!forge.heard().iter().any(|line| line.contains("other") && line.contains("s3cret")));
        assert!(!forge.world.read(forge.directory.join("commands")).unwrap_or_default().contains("other"));

        assert!(forge.host("corral trust --git").ok().stdout.contains("zoe/other is trusted (a job added it)"));
        forge.run("", "git fetch mine").ok();
    }
}

#[test]
fn without_a_broker_a_new_repositorys_remote_gets_nothing_then_or_later() {
    let forge = Forge::new().with_repositories();
    forge.host("rm -rf .git").ok();
    let policy = forge.world.policy(&format!("extends = 'workstation'\n{LENDS}"));
    let listener = forge.world.project("tests/support/with_listener.py").display().to_string();
    let job = "git init -q; git remote add origin https://github.com/zoe/other.git; git fetch";
    forge
        .host(&format!("/usr/bin/python3 {listener} $(which corral) run -p {policy} -- sh -c '{job}'"))
        .fails("own remotes");
    forge.run(LENDS, "git fetch").fails("own remotes");
}

#[test]
fn the_users_submodules_are_fetched_and_one_that_a_job_declares_is_not() {
    for forge in both() {
        forge.host("git submodule -q add ../other.git lib; git commit -qm lib; git submodule -q deinit lib; rm -rf .git/modules").ok();
        forge.run(LENDS, "git submodule -q update --init; cat lib/file; git -C lib fetch").ok();
        forge.host("git clone -q --bare . $FORGE/git/zoe/third.git").ok();
        forge.run(LENDS, "git config -f .gitmodules submodule.new.url ../third.git; git commit -qam new").ok();
        forge.run(LENDS, "git ls-remote $(git remote get-url origin | sed s/private/third/)").fails("own remotes");
    }
}

#[test]
fn the_helper_and_ssh_are_the_users_own_and_never_the_workspaces() {
    for (forge, key) in both().iter().zip(["credential.helper", "core.sshCommand"]) {
        forge.host("printf '#!/bin/sh\ntouch ~/ran' > planted; chmod +x planted; for name in ssh git-credential-store; do cp planted $name; done").ok();
        let path = format!("{}:.:/usr/bin:/bin", forge.world.workspace.display());
        forge.host(&format!("git config {key} $PWD/planted")).ok();
        forge.command(LENDS, "/usr/bin/git fetch").env("PATH", path).run().ok();
        forge.host(&format!("git config --global {key} $PWD/planted")).ok();
        forge.run(LENDS, "git fetch").fails("a job could have written");
        assert_eq!(forge.world.read("../ran"), None);
    }
}

#[test]
fn settings_that_depend_on_the_directory_count_and_a_private_network_needs_no_grant() {
    let forge = Forge::new().with_repositories();
    forge.host(r#"git remote set-url origin work:zoe/private.git; git config --global --unset credential.helper
        git config --global includeIf.gitdir:~/work/.path work.inc; git config --global url.https://git.example.test/.insteadOf work:
        git config -f ~/work.inc credential.https://git.example.test.helper '!f() { echo username=zoe; echo password=git-s3cret-0123; }; f'"#).ok();
    let ran = forge.run(LENDS, "git fetch; git push -q origin main:new; ! curl -sf https://git.example.test/echo").ok();
    forge.assert_no_secret_in(&ran);
    forge.run(&format!("{LENDS}\nnetwork.denied_domains = ['git.example.test']"), "git fetch").fails("403");
}

#[test]
fn a_ceilings_bounds_on_hosts_and_reads_bind_the_login() {
    for forge in both() {
        let under = |ceiling: &str, script| {
            forge.host(&format!("umask 022; echo '{ceiling}' > /etc/corral/ceiling.toml")).ok();
            forge.run(LENDS, script)
        };
        under(r#"network.allowed_domains = ["pypi.org"]"#, "git fetch").fails("ceiling");
        let downloads = "[network]\nallowed_domains = []\nfetch_domains = [\"github.com\"]";
        under(downloads, "git fetch").ok();
        under(downloads, "git push origin main:new").fails("ceiling");
        assert_ne!(under("filesystem.allow_read = []", "git fetch").status, 0);
        under("filesystem.allow_read = []\ngit.credentials = \"allow\"", "git fetch").ok();
    }
}

#[test]
fn a_command_with_its_own_agent_pushes_as_the_manual_shows() {
    let forge = Forge::new().with_repositories().with_ssh();
    let socket = forge.directory.join("agent").display().to_string();
    let mut agent = forge.world.command("ssh-agent").args(["-D", "-a", &socket]).background();
    agent.line();
    forge.host(&format!("SSH_AUTH_SOCK={socket} ssh-add -q")).ok();
    let model = forge.world.model(json!([bash("push", "git push origin main:topic")]));
    let table = format!(
        "[commands.push]\nrules = ['Bash(git push *)']\nenv.pass = ['SSH_AUTH_SOCK']\nnetwork.unix_sockets = ['{socket}']"
    );
    let policy = forge.world.policy(&format!("extends = 'workstation'\n{table}"));
    forge.world.claude(&policy, &model, &["-p", "MAIN"]).env("SSH_AUTH_SOCK", &socket).run().ok();
    assert_eq!(references(&forge, "private"), "main first\ntopic first\n", "{}", model.told("push"));

    // Outside, the user's agent serves as well as their key.
    forge.host("rm ~/.ssh/id_ed25519").ok();
    forge.command(LENDS, "git fetch").env("SSH_AUTH_SOCK", &socket).run().ok();
}

#[test]
fn ssh_runs_nothing_of_a_jobs_from_any_file_and_other_hosts_keys_do_not_matter() {
    let forge = Forge::new().with_repositories().with_ssh();
    forge.host("printf '#!/bin/sh\ntouch ~/ran' > hop; chmod +x hop; mkdir ~/.ssh/more; echo 'Include more/*.conf' > ~/.ssh/config").ok();
    let with = |settings: &str| {
        forge.host(&format!("printf \"{settings}\n\" > ~/.ssh/more/a.conf")).ok();
        forge.run(LENDS, "git fetch")
    };
    with("Host vm\nIdentityFile $PWD/key").ok();
    for settings in
        ["ProxyCommand $PWD/hop", "Match exec=$PWD/hop", "Include $PWD/new/*", "UserKnownHostsFile $PWD/hosts"]
    {
        with(settings).fails("a job could have written");
    }
    assert_eq!(forge.world.read("../ran"), None);
    forge
        .host("rm ~/.ssh/config; mv ~/.ssh/id_ed25519 ~/.ssh/work; git config core.sshCommand 'ssh -i ~/.ssh/work'")
        .ok();
    forge.run(LENDS, "git fetch").fails("under an `includeIf`");
}

#[test]
fn a_login_in_netrc_is_lent_past_a_stale_header_and_a_push_address_is_respected() {
    let forge = Forge::new().with_repositories();
    forge.host("rm ~/.git-credentials; echo machine github.com login zoe password git-s3cret-0123 > ~/.netrc
        git push -q https://github.com/zoe/public.git main:größe; git config http.extraheader 'Authorization: Bearer old'").ok();
    forge.run(LENDS, "git fetch; git push -q origin main:new; git fetch https://github.com/zoe/public.git größe").ok();
    forge.host("git remote set-url --push origin DISABLED").ok();
    forge.run(LENDS, "git fetch; git push https://github.com/zoe/private.git main:other").fails("can only be fetched");
}

#[test]
fn trust_covers_a_fresh_clones_submodules() {
    let forge = Forge::new().with_repositories();
    forge.host("git submodule -q add ../other.git lib; git commit -qm lib; git submodule -q deinit lib; rm -rf .git/modules; corral trust --git").ok();
    forge.run("", "git submodule -q update --init; cat lib/file").ok();
    forge.run("", "git -C lib fetch; git -C lib push origin HEAD:refs/heads/new").fails("can only be fetched");
}

#[test]
fn a_whole_host_is_left_unread_where_git_checks_its_certificate_itself() {
    let forge = Forge::new().with_repositories();
    let issuer = || {
        forge
            .run("network.allowed_domains = ['github.com']", "curl -vs https://github.com/echo 2>&1 | grep issuer:")
            .ok()
            .stdout
    };
    assert!(issuer().contains("Corral"));
    forge.host("git config http.https://github.com.pinnedPubkey sha256//x").ok();
    assert!(issuer().contains("Company"));
}
