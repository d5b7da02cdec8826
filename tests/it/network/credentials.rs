//! `[credentials]`, tokens that the policy passes in, and the user's registry tokens.

use serde_json::json;

use super::statuses;
use crate::agent::mcp::stdio_table;
use crate::world::forge::Forge;
use crate::world::{Run, bash, call};

const SECRET: &str = "ghp_s3cret/0123456789";
const TRACKER: &str = "network.allowed_domains = ['api.test', 'other.test']
    [credentials.tracker]\nhosts = ['api.test']\nenv = 'TRACKER_TOKEN'\n";

#[test]
fn the_secret_reaches_its_host_in_each_kind_of_header_and_never_comes_back() {
    let forge = Forge::new();
    let script = r#"env; cat /proc/*/environ 2>/dev/null | tr '\0' '\n'
        curl -si -H "Authorization: Bearer $TRACKER_TOKEN" https://api.test/echo
        curl -si --compressed -r 0-150 -u "me:$TRACKER_TOKEN" https://api.test/echo
        curl -si -H "X-Tracker: $TRACKER_TOKEN" -H "X-Other: $TRACKER_TOKEN" -d "$TRACKER_TOKEN" "https://api.test/echo""#;
    let more = format!("env.pass = ['TRACKER_*']\n{TRACKER}header = 'X-Tracker'");
    let ran = forge.command(&more, script).env("TRACKER_TOKEN", SECRET).run().ok();
    forge.assert_no_secret_in(&ran);
    assert!(ran.stdout.contains("TRACKER_TOKEN=ghp_corral") && ran.stdout.contains("\"login\": \"me:*****"), "{ran:?}");
    let requests = forge.requests();
    assert_eq!([&requests[0]["login"], &requests[1]["login"]], [&format!("Bearer {SECRET}"), &format!("me:{SECRET}")]);
    assert_eq!(requests[1]["headers"].get("range"), None);
    assert_eq!(
        (&requests[2]["headers"]["x-tracker"], requests[2].to_string().matches("s3cret").count()),
        (&json!(SECRET), 1)
    );
    assert_eq!(forge.world.events("network")[0]["credential"], "credentials.tracker");
    assert!(!ran.stdout.to_lowercase().contains("accept-ranges"), "{ran:?}");
    let packed = r#"curl -s -H X-Stored-Packed:1 -H "Authorization: Bearer $TRACKER_TOKEN" https://api.test/echo"#;
    let ran = forge.command(&more, packed).env("TRACKER_TOKEN", SECRET).run().ok();
    assert!(ran.stdout.contains("Content-Encoding that was not asked for"), "{ran:?}");
}

#[test]
fn the_launch_names_one_whose_variable_is_not_set() {
    let forge = Forge::new();
    assert!(forge.run(TRACKER, "true").ok().stderr.contains("is not lent, since TRACKER_TOKEN is not set"));
    assert_eq!(forge.command(TRACKER, "true").env("TRACKER_TOKEN", SECRET).run().ok().stderr, "");
}

#[test]
fn it_follows_no_redirect_and_goes_to_no_other_host_or_without_tls() {
    let forge = Forge::new();
    let calls = [
        "--location-trusted https://api.test/redirect?to=https://other.test/echo",
        "https://github.com/echo",
        "http://api.test/echo",
    ];
    let calls = calls.map(|call| format!("-H \"Authorization: Bearer $TRACKER_TOKEN\" {call}"));
    let ran = forge
        .command(TRACKER, &statuses(&calls.each_ref().map(String::as_str)))
        .env("TRACKER_TOKEN", SECRET)
        .run()
        .ok();
    assert_eq!(ran.stdout, "200 200 403 ");
    let has_secret: Vec<_> = forge.heard().iter().map(|line| line.contains("s3cret")).collect();
    assert_eq!(has_secret, [true, false, false]);
}

#[test]
fn a_file_or_a_command_can_be_the_source_and_neither_may_be_the_jobs() {
    let forge = Forge::new();
    forge.host("printf '\\xef\\xbb\\xbffile-s3cret\\r\\n' > ~/token; printf '#!/bin/sh\necho >> ~/runs; echo command-s3cret' | tee own > ~/helper
        chmod +x own ~/helper; ln -s ~/token link; mkdir ~/.config ~/bin; echo 'token: masked-s3cret' > ~/.config/tool; ln -s $PWD/own ~/bin/linked
        sed -i s/s3cret/other/ own").ok();
    let get = "curl -s https://api.test/echo >/dev/null; curl -s https://api.test/echo";
    let run = |source: &str, script| {
        forge.forget_requests();
        let mut command = forge.command(
            &format!("network.fetch_domains = ['api.test']\n[credentials.a]\nhosts = ['api.test']\n{source}"),
            script,
        );
        let ran = command
            .env(
                "PATH",
                format!("{}:{}/bin:/usr/bin:/bin", forge.world.workspace.display(), forge.world.home.display()),
            )
            .run()
            .ok();
        forge.assert_no_secret_in(&ran);
        (ran.stdout, forge.heard().pop().unwrap_or_default())
    };
    assert_eq!(run("file = '~/token'\nuser = 'me'", get).1, "GET api.test/echo me:file-s3cret");
    assert_eq!(run("command = ['~/helper']", get).1, "GET api.test/echo Bearer command-s3cret");
    assert_eq!(forge.world.read("../runs").unwrap(), "\n");
    let masked = "curl -s -H \"Authorization: $(cut -d' ' -f2 ~/.config/tool)\" https://api.test/echo";
    assert_eq!(
        run("file = '~/.config/tool'\nextract = 'token: (\\S+)'\nmask_file = true", masked).1,
        "GET api.test/echo masked-s3cret"
    );
    let own = format!("command = ['sh', '{}/own']", forge.world.workspace.display());
    for (source, cause) in [
        ("file = './link'", "a job could have made"),
        (&own, "a job could have written"),
        ("command = ['own']", "cannot run own"),
        ("command = ['linked']", "a job could have written"),
    ] {
        let (told, heard) = run(source, get);
        assert!(told.contains(cause) && heard.is_empty(), "{source}: {told}");
    }
}

#[test]
fn an_agents_commands_and_servers_borrow_it() {
    let forge = Forge::new();
    let script = "echo $TRACKER_TOKEN; curl -s -H \"Authorization: Bearer $TRACKER_TOKEN\" https://api.test/echo";
    let shell = |id, server| call(id, &format!("mcp__{server}__shell"), json!({"script": script}));
    let model = forge.world.model(json!([bash("command", script), shell("server", "own"), shell("stranger", "other")]));
    let policy = format!(
        "permissions.allow = ['Bash', 'mcp__own', 'mcp__other']\n{TRACKER}{}env.pass = ['TRACKER_TOKEN']\nnetwork.fetch_domains = ['api.test']\n{}",
        stdio_table(&forge.world, "own"),
        stdio_table(&forge.world, "other")
    );
    let ran = forge
        .world
        .claude(&forge.world.policy(&policy), &model, &["-p", "MAIN"])
        .envs(forge.env())
        .env("TRACKER_TOKEN", SECRET)
        .run()
        .ok();
    forge.assert_no_secret_in(&ran);
    assert_eq!(
        forge.heard(),
        [format!("GET api.test/echo Bearer {SECRET}"), format!("GET api.test/echo Bearer {SECRET}")]
    );
    assert!(
        !model.heard().contains("s3cret")
            && model.told("server").starts_with("ghp_corral")
            && !model.told("stranger").contains("ghp_")
    );
}

#[test]
fn a_token_that_the_policy_passes_still_logs_in_for_downloads() {
    let forge = Forge::new().with_repositories();
    let script = r#"curl -s -H "Authorization: Bearer $GH_TOKEN" https://pypi.org/echo >/dev/null
        curl -s -u "stranger:$COLORTERM" https://pypi.org/echo >/dev/null
        git ls-remote -q https://zoe:$GIT_TOKEN@github.com/zoe/other.git; gh api graphql -f query='{viewer{login}}'
        ! gh api graphql -f query='mutation{a}'"#;
    let mut command = forge.command("env.pass = ['*_TOKEN']", script);
    command
        .envs([("GH_TOKEN", "gho_s3cret0123456789"), ("GIT_TOKEN", "git-s3cret-0123"), ("COLORTERM", "truecolor")])
        .run()
        .ok();
    assert_eq!(forge.heard()[..2], ["GET pypi.org/echo Bearer gho_s3cret0123456789", "GET pypi.org/echo"]);
    assert_eq!(forge.denials(), ["POST api.github.com/graphql network.fetch_domains"]);
}

#[test]
fn a_registry_token_is_for_downloads_from_its_own_host_and_comes_from_the_home() {
    let forge = Forge::new().with_repositories();
    forge.world.write("../.npmrc", "//private.test/echo/npm/:_authToken=registry-s3cret-0123\n");
    forge.world.write("../.netrc", "machine github.com login a password netrc-s3cret\nmachine api.test login a password netrc-s3cret\ndefault login a password any-s3cret\n");
    forge.world.write(".npmrc", "//other.test/:_authToken=workspaces\n");
    let calls = [
        "https://private.test/echo/npm/a",
        "https://private.test/echo/other",
        "-X PUT https://private.test/echo/npm/a",
        "http://private.test/echo/npm/a",
    ];
    let script = statuses(&calls)
        + "curl -s https://private.test/echo/npm/a https://{github.com,other.test,api.test}/echo; cat ~/.npmrc";
    let ran = forge.run("network.allowed_domains = ['private.test', 'other.test', 'api.test']", &script).ok();
    forge.assert_no_secret_in(&ran);
    let has_login: Vec<_> = forge.requests().iter().map(|request| request["login"] != "").collect();
    assert_eq!(has_login, [true, false, false, false, true, false, false, true]);

    forge.forget_requests();
    assert_eq!(forge.run("", &statuses(&calls[..1])).ok().stdout, "000 ");
    forge
        .run("network.fetch_domains = ['private.test']\nfilesystem.deny_read = ['~/.npmrc']", &statuses(&calls[..1]))
        .ok();
    assert_eq!(forge.heard(), ["GET private.test/echo/npm/a"]);
}

#[test]
fn a_login_has_no_room_for_more_and_a_secret_that_cannot_be_kept_back_is_not_lent() {
    let forge = Forge::new();
    forge.world.write(".env", "KEY_TOKEN=project0123456789\n");
    let more = "env.pass = ['OWN_TOKEN']\nnetwork.allowed_domains = ['api.test']
        credentials.a = { hosts = ['pypi.org', 'api.test'], env = 'LENT' }\ncredentials.b = { hosts = ['api.test'], env = 'SHORT' }";
    let script = r#"for token in $OWN_TOKEN $LENT; do for user in $(printf %040d 0) project0123456789; do
            curl -so /dev/null -u $user:$token https://pypi.org/echo
        done; done
        curl -s -H "Authorization: $SHORT" https://api.test/echo
        curl -s -H Connection:upgrade -H Upgrade:websocket https://api.test/echo
        echo '{"project0123456789": ["1"]}' | gzip | curl -s -H Content-Encoding:gzip -H Content-Type:application/json \
            --data-binary @- https://registry.npmjs.org/-/npm/v1/security/advisories/bulk"#;
    let variables = [("OWN_TOKEN", "own-0123456789"), ("LENT", "lent-0123456789"), ("SHORT", "pw12345")];
    let told = forge.command(more, script).envs(variables).run().ok().stdout;
    assert!(["too short", "WebSocket", "one of your secrets"].iter().all(|cause| told.contains(cause)), "{told}");
    assert_eq!(forge.heard(), ["GET pypi.org/echo"; 4]);
}
