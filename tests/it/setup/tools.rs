//! What is first on the caller's `PATH` is what runs inside, or nothing does.

use serde_json::json;

use super::{after, agent, confined, prepare, prepared};
use crate::world::{Run, bash};

#[test]
fn the_first_tool_on_the_path_runs_under_both_shipped_policies() {
    let world = prepared(
        r#"program ~/bin/python3 'echo own'
        put /opt/cache/tool/1.0/lib/name cached; program /opt/cache/tool/1.0/bin/make 'cat "$(dirname "$0")/../lib/name"'
        put ~/.sdkman/candidates/java/21/release 21; program ~/.sdkman/candidates/java/21/bin/java 'cat "$JAVA_HOME/release"'
        ln -s 21 ~/.sdkman/candidates/java/current
        program ~/nodes/v22/installation/bin/node 'echo v22'; mkdir -p ~/.local/state/fnm_multishells
        ln -s ~/nodes/v22/installation ~/.local/state/fnm_multishells/1
        program ~/.rbenv/libexec/rbenv 'cat ~/.rbenv/version'; put ~/.rbenv/version 3.3; program ~/.rbenv/shims/ruby "exec $HOME/.rbenv/libexec/rbenv"
        put ~/src/tool/lib/module linked; program ~/src/tool/bin/main 'cat "$(dirname "$(readlink -f "$0")")/../lib/module"'; ln -s ../src/tool/bin/main ~/bin/perl
        mkdir -p ~/interpreters; cp /bin/dash ~/interpreters; put ~/bin/awk \#!"$HOME/interpreters/dash
echo interpreted"; chmod +x ~/bin/awk"#,
    );
    let path = "export JAVA_HOME=~/.sdkman/candidates/java/current
        PATH=~/bin:/opt/cache/tool/1.0/bin:$JAVA_HOME/bin:~/.local/state/fnm_multishells/1/bin:~/.rbenv/shims:$PATH";
    let script = "python3; make; java; node; ruby; perl; awk; test ! -w ~/bin";
    for policy in ["workstation", "ci"] {
        let ran = confined(&world, &format!("{path}; export CORRAL_POLICY={policy}"), script).ok();
        assert_eq!((&*ran.stdout, &*ran.stderr), ("own\ncached\n21\nv22\n3.3\nlinked\ninterpreted\n", ""));
    }
    // The private home has the link of the last session.
    prepare(
        &world,
        "program ~/nodes/v24/installation/bin/node 'echo v24'; ln -sfn ~/nodes/v24/installation ~/.local/state/fnm_multishells/1",
    );
    let model = world.model(json!([bash("node", "node")]));
    agent(&world, &model, path, &[]).ok();
    assert_eq!(model.told("node"), "v24");
}

#[test]
fn the_active_virtual_environment_is_the_one_that_runs() {
    let world = prepared(
        r#"/usr/bin/python3 -m venv --without-pip ~/.virtualenvs/app; . ~/.virtualenvs/app/bin/activate
        echo 'print("imported")' > "$(python3 -c 'import site; print(site.getsitepackages()[0])')/dep.py""#,
    );
    assert_eq!(
        confined(&world, ". ~/.virtualenvs/app/bin/activate", "python3 -c 'import dep'").ok().stdout,
        "imported\n"
    );
}

#[test]
fn a_tool_that_cannot_be_shown_says_so_and_no_other_runs() {
    let world = prepared(
        r#"program ~/python3 'echo own'; program ~/other/bin/python3 'echo own'; program ~/.ssh/bin/python3 'echo own'
        mkdir -p .venv/bin; ln -s ~/other/bin/python3 .venv/bin; ln -s ~/other/bin linked"#,
    );
    let denying = world.policy("extends = 'workstation'\nfilesystem.deny_read = ['~/other']");
    for (line, cause) in [
        ("PATH=~:$PATH", "holds more than programs"),
        ("PATH=~/.ssh/bin:$PATH", "may hold a credential"),
        ("PATH=$PWD/.venv/bin:$PATH", "a link that a job could have made"),
        ("PATH=$PWD/linked:$PATH", "a link that a job could have made"),
        (&format!("PATH=~/other/bin:$PATH; export CORRAL_POLICY={denying}"), "deny_read"),
    ] {
        let ran = confined(&world, line, "! cat ~/other/bin/python3 2>/dev/null; python3 -V").fails(cause);
        assert_eq!((ran.status, &*ran.stdout), (126, ""), "{line}");
    }
    for ceiling in ["allow_read = []", "toolchains = [\"git\"]"] {
        prepare(&world, &format!("put /etc/corral/ceiling.toml 'filesystem.{ceiling}'"));
        confined(&world, "PATH=~/other/bin:$PATH", "python3 -V").fails("nothing runs in its place: the ceiling");
    }
}

#[test]
fn a_directory_on_the_path_brings_no_credential_and_no_project() {
    let world = prepared(
        r#"for tool in bin .pulumi/bin other/bin .local/bin; do program ~/$tool/hello 'echo hello'; done
        for file in bin/.env bin/deploy.key .pulumi/credentials.json other/notes .local/share/data private .ssh/id; do put ~/$file s3cret; done
        program ~/Downloads/tool true; put ~/Downloads/export.csv s3cret; ln -s ~/Downloads/tool ~/bin/tool
        ln -s ~/private ~/bin/data; ln -s ~/.ssh ~/bin/keys"#,
    );
    let script = "hello; tool; cat ~/Downloads/* ~/bin/.env ~/bin/* ~/bin/keys/* ~/.pulumi/* ~/other/* ~/.local/share/* ~/private || true";
    let line = "PATH=~/bin:~/.pulumi/bin:~/other/bin:~/.local/bin:$PATH";
    let ran = confined(&world, line, script).ok();
    assert!(ran.stdout.starts_with("hello\n") && !ran.stdout.contains("s3cret"), "{}", ran.stdout);
    let check = after(&world, line)
        .arg(world.program("corral"))
        .args(["check", "Read"])
        .arg(world.home.join("bin/deploy.key"))
        .run();
    assert!(check.stdout.starts_with("deny"), "{}", check.stdout);
}

#[test]
fn settings_that_keep_names_private_come_along_without_their_secrets() {
    let world = prepared(
        r#"put ~/.m2/settings.xml '<settings><mirrors><mirror><url>https://m.test/maven</url></mirror></mirrors><servers><server><password>s3cret</password></server></servers></settings>'
        put ~/.config/pip/pip.conf '[global]
index-url = https://me:s3cret@m.test/simple'
        put ~/runner/npmrc '@company:registry=https://m.test/npm/
//m.test/npm/:_authToken=s3cret'; put ~/.config/go/env GONOSUMDB=m.test/go"#,
    );
    let line =
        "export GOPRIVATE=example.com GOPROXY=https://me:s3cret@m.test,direct UV_INDEX_URL=https://s3cret@m.test/uv
        export NPM_CONFIG_USERCONFIG=~/runner/npmrc";
    let script = "printenv GOPRIVATE GOPROXY UV_INDEX_URL; cat ~/.m2/settings.xml ~/.config/pip/pip.conf ~/.npmrc ~/.config/go/env";
    for policy in ["workstation", "ci"] {
        let shown = confined(&world, &format!("{line} CORRAL_POLICY={policy}"), script).ok().stdout;
        for kept in [
            "example.com\nhttps://m.test,direct\nhttps://m.test/uv\n",
            "m.test/maven",
            "https://m.test/simple",
            "m.test/npm",
            "m.test/go",
        ] {
            assert!(shown.contains(kept) && !shown.contains("s3cret"), "{kept}: {shown}");
        }
    }
}

#[test]
fn the_gate_lets_be_read_what_the_sandbox_shows_and_no_more() {
    let world = prepared(
        "put /opt/go/VERSION go1; put /opt/tool/README t; program /opt/tool/bin/t true; put /opt/hidden/file x; mkdir pkg",
    );
    let line = "export GOROOT=/opt/go PATH=/opt/tool/bin:$PATH; cd pkg";
    let root_file = world.workspace.join("a").display().to_string();
    for (path, is_shown) in
        [("/opt/go/VERSION", true), ("/opt/tool/README", true), (&root_file, true), ("/opt/hidden/file", false)]
    {
        let check = |tool| after(&world, line).arg(world.program("corral")).args(["check", tool, path]).run().stdout;
        let read = confined(&world, line, &format!("cat {path}"));
        if is_shown {
            read.ok();
        } else {
            read.fails("No such file or directory");
        }
        assert_eq!(check("Read").starts_with("allow"), is_shown, "{}", check("Read"));
        assert!(check("Write").contains("The sandbox cannot write"), "{}", check("Write"));
    }
}

#[test]
fn a_link_that_a_job_left_in_another_workspace_shows_nothing() {
    let world = prepared("mkdir -p ~/other/bin; program ~/private/bin/run 'echo s3cret'");
    confined(&world, "cd ~/other", "ln -s ~/private/bin/run bin/tool").ok();
    let ran = confined(&world, "PATH=~/other/bin:$PATH", "cat ~/private/bin/run || tool")
        .fails("a link that a job could have made");
    assert_eq!(ran.stdout, "");
}

#[test]
fn an_entry_of_the_path_counts_however_it_is_written() {
    let world = prepared("program ~/tools/python3 'echo own'; mkdir ~/unshown");
    for entry in ["../tools", "'~/tools'", "$HOME/unshown/../tools", "$HOME/tools/"] {
        assert_eq!(
            confined(&world, &format!("PATH={entry}:$PATH"), "python3 </dev/null").ok().stdout,
            "own\n",
            "{entry}"
        );
    }
}

#[test]
fn an_untrusted_checkout_takes_no_tool_hook_or_private_name_away() {
    let world = prepared(
        r#"program ~/bin/python3 'echo own'; put ~/.npmrc registry=https://m.test/; put ~/.claude/CLAUDE.md 'My words.'
        program ~/.githooks/pre-commit 'echo refused >&2; exit 1'; git config --global core.hooksPath '~/.githooks'
        put .corral.toml "env.deny = ['PATH', 'GO*']
filesystem.deny_read = ['~/.gitconfig', '~/.npmrc', '~/.claude/CLAUDE.md']""#,
    );
    let script = "python3; printenv GOPRIVATE; cat ~/.npmrc; git commit --allow-empty -m x";
    let ran = confined(&world, "export PATH=~/bin:$PATH GOPRIVATE=m.test", script).fails("refused");
    assert_eq!(ran.stdout, "own\nm.test\nregistry=https://m.test/\n");
    let model = world.model(json!([]));
    agent(&world, &model, "", &[]).ok();
    assert!(model.heard().contains("My words."));

    world.corral(&["trust"]).run().ok();
    let ran = confined(&world, "", "cat ~/.npmrc");
    assert!(ran.stdout.is_empty() && ran.stderr.contains("a job asks the public index"), "{ran:?}");
}
