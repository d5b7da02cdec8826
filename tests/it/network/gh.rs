//! The real `gh`, with the user's login.

use serde_json::json;

use super::LENDS;
use crate::terminal::Screen;
use crate::world::forge::Forge;
use crate::world::{Run, bash};

fn logged_in() -> Forge {
    let forge = Forge::new().with_repositories();
    forge.world.write("../.config/gh/hosts.yml", "github.com:\n    oauth_token: gho_s3cret0123456789\n    user: zoe\n");
    forge
}

/// The names of the GraphQL mutations, and the other writes, that have reached the forge.
fn changes(forge: &Forge) -> Vec<String> {
    let mut changes = Vec::new();
    for request in forge.requests().iter().filter(|it| it["host"] == "api.github.com" && it["method"] != "GET") {
        match request["body"].as_str().unwrap().split_once("mutation ") {
            Some((_, rest)) => changes.push(rest.split('(').next().unwrap().to_owned()),
            None if request["path"] != "/graphql" => changes.push(request["path"].as_str().unwrap().into()),
            None => {}
        }
    }
    changes
}

#[test]
fn an_agent_reads_the_repository_and_opens_and_comments() {
    let forge = logged_in();
    let model = forge.world.model(json!([
        bash("read", "gh pr list; gh api repos/zoe/private/commits"),
        bash("open", "git push -q origin main:topic && gh pr create --head topic --title 'It works' --body \"$(cat <<'EOF'\nIt's done.\nEOF\n)\""),
        bash("more", "gh pr comment 1 -b one && gh issue comment 1 -b two && gh issue create -t three -b four"),
    ]));
    let policy = forge.world.policy(&format!("extends = 'workstation'\n{LENDS}\npermissions.allow = ['Bash']"));
    let ran = forge.world.claude(&policy, &model, &["-p", "MAIN"]).envs(forge.env()).run().ok();
    let told = ["read", "open", "more"].map(|id| model.told(id));
    assert!(told[0].contains("First") && told[0].contains("\"login\"") && told[1].contains("/pull/2"), "{told:#?}");
    assert_eq!(changes(&forge), ["PullRequestCreate", "CommentCreate", "CommentCreate", "IssueCreate"], "{told:#?}");
    assert!(!model.heard().contains("s3cret"));
    forge.assert_no_secret_in(&ran);
}

#[test]
fn a_script_can_read_and_not_write() {
    let forge = logged_in();
    forge.world.write("script", "gh pr list; gh issue comment 1 -b hello");
    let ran = forge.run(LENDS, "sh script; gh --version").fails("Run `gh` as a command of its own");
    assert!(ran.stdout.contains("First") && changes(&forge).is_empty(), "{ran:?}");
    // The placeholder of a command is worth nothing once that has ended.
    forge.world.write("keep", "printenv GH_TOKEN > kept");
    forge.world.write(
        "use",
        r#"curl -s -H "Authorization: token $(cat kept)" -d {} https://api.github.com/repos/zoe/private/issues"#,
    );
    let model = forge.world.model(json!([bash("keep", "GH_BROWSER='sh keep' gh browse"), bash("use", "sh use"),]));
    let policy = forge.world.policy(&format!("extends = 'workstation'\n{LENDS}\npermissions.allow = ['Bash']"));
    forge.world.claude(&policy, &model, &["-p", "MAIN"]).envs(forge.env()).run().ok();
    assert!(forge.world.read("kept").unwrap().starts_with("corral"));
    assert!(model.told("use").contains("only for reading") && changes(&forge).is_empty(), "{}", model.told("use"));
}

#[test]
fn other_changes_and_other_repositories_need_a_person() {
    let forge = logged_in();
    for command in [
        "gh pr merge 1 --squash",
        "gh api repos/zoe/private/releases -f tag_name=v1",
        "gh api repos/zoe/private/actions/secrets",
        "gh api gists -f description=x",
        "gh issue comment 1 -R zoe/other -b hello",
        "gh api graphql -f query='mutation { addComment(input: {subjectId: \"I_other\", body: \"x\"}) { clientMutationId } }'",
    ] {
        forge.run(LENDS, command).fails("needs a person");
    }
    assert!(changes(&forge).is_empty());
    forge.forget_requests();
    assert!(forge.run(LENDS, "gh api repos/zoe/public").ok().stdout.contains("anonymous"));
    assert_eq!(forge.heard(), ["GET api.github.com/repos/zoe/public"]);

    let screen = Screen::new(&forge.world);
    screen.enter(&format!(
        "{}; corral trust --git; clear; corral run -- gh api gists -f description=shown --silent; echo status $?",
        forge.exports()
    ));
    screen.shows("POST /gists needs a person");
    screen.approve();
    screen.shows("status 0");
    assert_eq!(changes(&forge), ["/gists"]);
}

#[test]
fn gh_obeys_the_key_for_gits_credentials() {
    let forge = logged_in();
    forge.run("", "gh pr list").fails("nobody approved it");
    forge.run("git.credentials = 'deny'", "gh pr list").fails("gh auth login");
    assert_eq!(forge.heard(), [""; 0]);
}

#[test]
fn every_page_of_a_list_is_read() {
    let forge = logged_in();
    forge.run(LENDS, "gh api --paginate repos/zoe/private/tags; ! gh api repositories/8/tags").ok();
    assert!(forge.heard()[1].starts_with("GET api.github.com/repositories/7/tags?page=2 token"), "{:?}", forge.heard());
}
