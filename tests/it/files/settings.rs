//! The user's own settings files, of which a job gets copies.

use super::{DENIED, MOUNTED, all_refused, extended, work};
use crate::world::World;

/// The workspace holds the files that the home links to.
fn dotfiles() -> World {
    let world = World::new();
    world.write(
        "gitconfig",
        "[include]\npath = ~/.gitconfig-local\npath = ~/.gitconfig-more\n[core]\nexcludesFile = ~/.ignore\n",
    );
    world.write("../.gitconfig-local", "[user]\nname = Local\n");
    world.write("../.ssh/id", "s3cret\n");
    let links = "echo fund=false > npmrc; echo '*.o' > ignore; touch gitconfig-more hosts; mkdir bin ~/.local
        for f in gitconfig gitconfig-more npmrc ignore; do ln -s work/$f ~/.$f; done
        ln -s ~/work/hosts ~/.ssh/known_hosts; ln -s ~/work/bin ~/.local/bin";
    world.host(links).ok();
    world
}

const COPIES: &str = "cat ~/.npmrc ~/.ssh/known_hosts2 /.corral/gitconfig* 2>/dev/null || true";

#[test]
fn settings_that_the_home_links_into_the_workspace_are_copied_and_protected() {
    let world = dotfiles();
    let script = "git config user.name; cat ~/.npmrc $(git config core.excludesFile); touch bin/tool other";
    let ran = work(&world, script).ok();
    assert_eq!((&*ran.stdout, &*ran.warnings()), ("Local\nfund=false\n*.o\n", ""));
    for policy in ["workstation", &world.policy("")] {
        all_refused(
            &world,
            policy,
            DENIED,
            &["echo >> gitconfig", "echo >> gitconfig-more", "echo >> npmrc", "rm ignore"],
        );
        all_refused(&world, policy, MOUNTED, &["rm hosts", "mv bin x"]);
    }
    world.confined(&extended(&world, "filesystem.allow_write = ['./gitconfig']"), "echo >> gitconfig").ok();

    world
        .confined(&extended(&world, "filesystem.workspace = 'overlay'"), "ln -s ~/.ssh/id new; mv new npmrc")
        .fails(DENIED);
    world.host("rm npmrc").ok();
    work(&world, "ln -s ~/.ssh/id npmrc").fails(DENIED);
}

#[test]
fn no_link_or_setting_that_a_job_could_have_written_gets_another_file_copied() {
    let world = dotfiles();
    world.host("for f in npmrc ignore hosts; do ln -sf ~/.ssh/id $f; done; git config -f gitconfig core.attributesFile '~/.ssh/id'").ok();
    for policy in ["workstation", "readonly"] {
        let copies = world.confined(policy, COPIES).ok().stdout;
        assert!(copies.contains("Local") && !copies.contains("s3cret"), "{copies}");
    }
}

#[test]
fn a_denied_settings_file_is_not_copied() {
    let world = World::new();
    world.write("../.gitconfig", "[include]\npath = more\n[user]\nemail = shown@example.test\n");
    world.write("../more", "[user]\nname = private\n");
    world.write("../store/npmrc", "registry=https://private.test/\n");
    world.write("../.ssh/known_hosts", "private.test ssh-ed25519 AAAA\n");
    world.host("ln -s store/npmrc ~/.npmrc").ok();
    assert_eq!(work(&world, COPIES).ok().stdout.matches("private").count(), 3);
    for denied in ["'~/.npmrc', '~/.ssh', '~/more'", "'~/store', '~/**/known_*', '~/mo*'"] {
        let copies =
            world.confined(&extended(&world, &format!("filesystem.deny_read = [{denied}]")), COPIES).ok().stdout;
        assert!(copies.contains("shown@") && !copies.contains("private"), "{copies}");
    }
}
