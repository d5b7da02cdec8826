//! Commits and tags are signed with the user's key, which stays outside.

use crate::world::{Run, World};

const IDENTITY: &str = "git config --global user.name Zoë; git config --global user.email zoe@example.test; git init -q
    git config --global commit.gpgsign true; git config --global tag.gpgsign true";
const SSH: &str = r#"mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; echo "* $(cat ~/.ssh/key.pub)" > ~/signers
    git config --global gpg.format ssh; git config --global user.signingkey '~/.ssh/key'
    git config --global gpg.ssh.allowedSignersFile ~/signers"#;
const WORK: &str = "git commit -qm one --allow-empty; git commit -q --amend -m Ünï --allow-empty; git tag -m first v1; ! cat ~/.ssh/key ~/.gnupg/*/*";

/// A world whose user has an account, which ssh wants.
fn signer(setup: &str) -> World {
    let world = World::new();
    let account = format!("zoe:x:{0}:{0}::{1}:/bin/sh\n", world.uid, world.home.display());
    world.admin(&format!("mount -n --bind {} /etc/passwd", world.write("../passwd", account).display()));
    world.host(&format!("{IDENTITY}\n{setup}")).ok();
    world
}

#[test]
fn commits_and_tags_are_signed_with_an_ssh_key_or_through_its_agent() {
    let world = signer(SSH);
    world.confined("workstation", WORK).ok();
    world.host("git verify-commit HEAD; git verify-tag v1").ok();
    assert_eq!(world.events("notice").iter().filter(|notice| notice["kind"] == "signature").count(), 3);

    let socket = world.home.join("agent");
    let mut agent = world.command("ssh-agent").arg("-Da").arg(&socket).background();
    agent.line();
    world.host(r#"SSH_AUTH_SOCK=~/agent ssh-add -q ~/.ssh/key; rm ~/.ssh/key; git config user.signingkey "key::$(cat ~/.ssh/key.pub)""#).ok();
    world.corral(&["run", "git", "commit", "-m", "two", "--allow-empty"]).env("SSH_AUTH_SOCK", socket).run().ok();
    world.host("git verify-commit HEAD").ok();
}

#[test]
fn commits_and_tags_are_signed_with_gpg() {
    let world = signer("mkdir -m 700 ~/.gnupg");
    // It ends with its command, which ends with the test.
    let mut agent = world.command("gpg-agent").args(["--daemon", "sh", "-c", "echo ready; read line"]).background();
    agent.line();
    world.host("gpg -q --batch --passphrase '' --quick-generate-key zoe@example.test ed25519 sign").ok();
    world.confined("workstation", WORK).ok();
    world
        .confined("workstation", "git -c user.email=work@example.test commit -m two --allow-empty")
        .fails("Set user.signingkey");
    world.host("git verify-commit HEAD; git verify-tag v1; gpgconf --kill gpg-agent").ok();
}

#[test]
fn commits_and_tags_are_signed_with_an_x509_certificate() {
    let world = signer(
        "mkdir -m 700 ~/.gnupg; echo disable-crl-checks > ~/.gnupg/gpgsm.conf; git config --global gpg.format x509",
    );
    let mut agent = world.command("gpg-agent").args(["--daemon", "sh", "-c", "echo ready; read line"]).background();
    agent.line();
    world
        .host(
            r#"gpg -q --batch --passphrase '' --quick-generate-key key rsa2048 sign
        grip=$(gpg --with-colons --list-secret-keys | awk -F: '/^grp/ { print $10 }')
        printf '%s\n' 'Key-Type: RSA' "Key-Grip: $grip" 'Key-Usage: sign, cert' 'Serial: random' 'Name-DN: CN=Zoe' \
            'Name-Email: zoe@example.test' | gpgsm --batch --generate-key | gpgsm --import
        gpgsm --with-colons --list-keys | awk -F: '/^fpr/ { print $10 " S relax" }' > ~/.gnupg/trustlist.txt
        gpgconf --reload gpg-agent"#,
        )
        .ok();
    world.confined("workstation", WORK).ok();
    world.host("git verify-commit HEAD; git verify-tag v1; gpgconf --kill gpg-agent").ok();
}

#[test]
fn nothing_else_is_signed_and_nothing_is_left_unsigned() {
    let world = signer(SSH);
    world
        .confined("workstation", "echo I owe you > note; $(git config gpg.ssh.program) -Y sign -n file note")
        .fails("this is neither");
    assert_eq!(world.read("note.sig"), None);
    world.confined("ci", "git commit -m one --allow-empty").fails("does not lend your key here");
    world.host("mv ~/.ssh/key ~/.ssh/moved").ok();
    world.confined("workstation", "git commit -m one --allow-empty").fails("nothing was signed");
    world.host("printf '#!/bin/sh\ntouch ~/ran' > signer; chmod +x signer; git config --global gpg.ssh.program $PWD/signer").ok();
    world.confined("workstation", "git commit -m one --allow-empty").fails("a job could have written");
    assert!(world.host("git rev-parse HEAD").status != 0 && world.read("../ran").is_none());
}
