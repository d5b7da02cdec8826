//! Git LFS, whose servers hand out logins of their own.

use serde_json::json;

use super::LENDS;
use crate::world::forge::Forge;
use crate::world::{Run, bash};

const TRACKED: &str = "git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo large > a.bin; git add -A; git commit -qm large";

#[test]
fn a_public_repositorys_objects_are_downloaded() {
    let forge = Forge::new().with_repositories();
    forge.host(&format!("{TRACKED}; git push -q https://github.com/zoe/public.git main")).ok();
    let ran = forge.run("", "GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git clone -q https://github.com/zoe/public.git /tmp/c; cat /tmp/c/a.bin").ok();
    assert_eq!(ran.stdout, "large\n");
    forge.assert_no_secret_in(&ran);
}

#[test]
fn the_users_own_are_pushed_and_fetched_over_both_transports() {
    for forge in [Forge::new().with_repositories(), Forge::new().with_repositories().with_ssh()] {
        forge.host(&format!(r#"{TRACKED}; cat > $FORGE/git-lfs-authenticate <<'END'
echo '{{"href": "https://github.com/zoe/private.git/info/lfs", "header": {{"Authorization": "RemoteAuth ssh-s3cret-0123"}}}}'
END
            chmod +x $FORGE/git-lfs-authenticate"#)).ok();
        let script = "export GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1; git push -q origin main:topic; rm -r a.bin .git/lfs/objects; git checkout -q a.bin; cat a.bin";
        let ran = forge.run(LENDS, script).ok();
        assert!(ran.stdout.ends_with("large\n"), "{ran:?}");
        forge.assert_no_secret_in(&ran);
        assert_eq!(forge.denials(), [""; 0]);
        // From now on LFS asks for a login before it sends anything.
        forge.host("rm -r .git/lfs/objects; git lfs fetch; git config lfs.https://github.com/zoe/private.git/info/lfs.access basic").ok();
        assert!(forge.run(LENDS, script).ok().stdout.ends_with("large\n"));
    }
}

#[test]
fn a_job_pushes_with_a_login_of_its_own() {
    let forge = Forge::new().with_repositories();
    // Without the user's own, Corral has no login to lend.
    forge.host(&format!("{TRACKED}; git config --global --unset-all credential.helper; rm -f ~/.git-credentials")).ok();
    let policy = "network.allowed_domains = ['github.com', 'media.githubusercontent.com']\nenv.pass = ['OWN']";
    let script = "git push -q https://$OWN@github.com/zoe/public.git main";
    forge.command(policy, script).env("OWN", "zoe:git-s3cret-0123").run().ok();
    assert_eq!(forge.host("cat $FORGE/objects/*").ok().stdout, "large\n");
}

#[test]
fn the_links_that_a_command_of_its_own_sandbox_gets_for_a_lent_credential_serve_it_alone() {
    let forge = Forge::new().with_repositories();
    let upload = "curl -s -X PUT -d large -w ' %{http_code}' https://media.githubusercontent.com/objects/$oid";
    let oid = "oid=$(printf large | sha256sum | cut -c-64)";
    let batch = r#"curl -s -u "zoe:$LENT" -d '{"operation": "upload", "objects": [{"oid": "'$oid'"}]}' \
        https://github.com/zoe/private.git/info/lfs/objects/batch"#;
    forge.world.write("own.sh", [oid, batch, upload].join("\n"));
    forge.world.write("other.sh", [oid, upload].join("\n"));
    let policy = forge.world.policy(
        "permissions.allow = ['Bash']\nnetwork.allowed_domains = ['media.githubusercontent.com']
        credentials.forge = { hosts = ['github.com'], env = 'LENT' }
        commands.own = { rules = ['Bash(sh own.sh)'], network.allowed_domains = ['github.com'] }",
    );
    let model = forge.world.model(json!([bash("own", "sh own.sh"), bash("other", "sh other.sh")]));
    forge.world.claude(&policy, &model, &["-p", "MAIN"]).envs(forge.env()).env("LENT", "git-s3cret-0123").run().ok();
    let [own, other] = ["own", "other"].map(|id| model.told(id));
    assert!(own.ends_with("large 200") && !own.contains("s3cret") && other.ends_with("403"), "{own}\n{other}");
}
