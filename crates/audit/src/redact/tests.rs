//! What goes, and what an auditor must still see.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::NoticeKind;

#[test]
fn secrets_of_each_shape_go_and_their_context_stays() {
    let token = format!("ghp_{}", "a1".repeat(18));
    for (text, secret, context) in [
        (format!("echo {token} > f"), token.as_str(), "> f"),
        ("KEY=sk-ant-api03-abcdefgh make".into(), "abcdefgh", "make"),
        ("psql postgres://me:hunter2@db/x".into(), "hunter2", "@db/x"),
        ("curl -H 'Authorization: Basic dXNlcjpwYXNz' h".into(), "dXNlcjpwYXNz", "curl -H"),
        ("curl -H \"Authorization: Bearer abc.def.ghi\" h".into(), "abc.def", "curl -H"),
        ("DB_PASSWORD='two words' ./run".into(), "words", "./run"),
        ("login --api-key hunter2 now".into(), "hunter2", "now"),
        (r#"{"client_secret": "hunter2"}"#.into(), "hunter2", "client_secret"),
        ("curl -s -u me:hunter2 h".into(), "hunter2", "-u me:"),
        ("mysql -u me -phunter2 db".into(), "hunter2", "db"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----".into(), "MIIE", "END RSA"),
    ] {
        let clean = Redactor::default().text(&text);
        assert!(!clean.contains(secret) && clean.contains(context), "{text} became {clean}");
    }
}

#[test]
fn every_kind_of_token_has_a_clue() {
    let prefixes = "sk- sk-ant- rk_live_ pk-test_ sk_test_ pk-proj- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- npm_ \
        pypi- hf_ xoxb- AIza AKIA ASIA eyJabcdefgh.abcdefgh.";
    for prefix in prefixes.split_whitespace() {
        assert!(
            !Redactor::default().text(&format!("x {prefix}{}", "Q7".repeat(12))).contains("Q7Q7Q7Q7Q7"),
            "{prefix}"
        );
    }
}

#[test]
fn an_ordinary_launch_needs_no_pattern() {
    for text in ["/home/me/src/app", "cargo test --workspace", "--output-format", "landlock", "workstation"] {
        assert_eq!(shapes::candidates(text).count(), 0, "{text}");
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in [
        "cargo test tokenizer",
        "export API_TOKEN=$FROM_CI",
        "if token == other:",
        "git clone ssh://git@h:22/r",
        "git.credentials: ask, which the ceiling does not allow",
        "corral run --set git.credentials=allow -- make",
    ] {
        assert_eq!(Redactor::default().text(text), text);
    }
}

#[test]
fn a_sessions_own_secrets_go_whatever_they_look_like() {
    let redactor = Redactor::new([("DEPLOY_TOKEN", "plain-looking"), ("EDITOR", "emacsclient")]);
    assert_eq!(redactor.text("emacsclient plain-looking"), "emacsclient [REDACTED]");
}

#[test]
fn keys_and_flags_mark_the_values_after_them() {
    let value = json!({"apiKey": "a", "max_tokens": 5, "argv": ["x", "--password", "b", "c"]});
    let clean = Redactor::default().clean(&value, &mut Changes::default());
    assert_eq!(clean, json!({"apiKey": MARK, "max_tokens": 5, "argv": ["x", "--password", MARK, "c"]}));
}

#[test]
fn a_cut_leaves_a_digest_and_no_part_of_a_secret() {
    let message = format!("{} ghp_{}{}", "é".repeat(LONGEST_TEXT - 12), "z".repeat(36), " x".repeat(1 << 20));
    let digest = chain::sha256(json!(message).to_string().as_bytes());
    let stored = Redactor::default().prepare(&Event::Notice { kind: NoticeKind::Policy, message });
    assert!(!stored["message"].as_str().unwrap().contains("ghp_"));
    assert_eq!((&stored["cut"], &stored["redacted"]), (&json!({"message": digest}), &json!(["message"])));
}

/// In each case, `«…»` is what must go. Everything else must stay.
fn assert_marked(cases: &[&str]) {
    for case in cases {
        assert_eq!(Redactor::default().text(&case.replace(['«', '»'], "")), with_marks(case));
    }
}

fn with_marks(case: &str) -> String {
    case.split(['«', '»']).enumerate().map(|(n, part)| if n % 2 == 1 { MARK } else { part }).collect()
}

#[test]
fn a_secret_goes_however_it_is_quoted() {
    assert_marked(&[
        r#"curl -d "{\"password\":\"«x y&z»\",\"user\":\"me\"}" h"#,
        r#"{\"password\":\"«x»\"}"#,
        r#"curl -d '{"user": "me", "password": "«a;b»"}' h"#,
        r#"{"password": ["«x»", "«y z»"], "user": ["me"]}"#,
        "{\"password\": [\n  \"«x»\"\n], \"credentials\": {\"token\": \"«y»\"}}",
        r#"PASSWORD="«a\"b»" API_KEY='«$2b$1»' TOKEN=«pa$$word» make"#,
        "password = '«é (x)»'\nsecret: «y»\ntoken := \"«z»\"",
        "mysql -u me -p'«x y»' db; mkdir -pv d",
        "/usr/bin/mysqldump \\\n  -p\"«x»\" db",
        "sshpass -p '«x&y»' ssh -p 22 h",
        "sshpass -p«x» ssh -p22 h",
        "sshpass -e ssh -p 22 h",
        "curl 'http://h/?a&b' -su 'me:«p w»' -U you:«pw» --user=he:«pw» && docker run -u 1:1 i",
        "curl -H 'Cookie: «a=1»; b=«2»;c=«3»' -u me:«pw» h",
        "curl --header='Authorization: «Basic» «dXNlcjpwYXNz»' h",
        "git -c 'http.extraheader=AUTHORIZATION: «basic» «dXNlcjpwYXNz»' fetch",
        "H=\"Authorization: «Basic» «dXNlcjpwYXNz»\"; docker run -e 'DB_PASSWORD=«a&b»' i",
        "cat > .env <<'E'\nPASSWORD=\"«a&b c»\"\nE",
        "psql 'postgres://me:«p@ss&w»@db/x'",
        "curl 'https://h/?token=«x»&action=delete'",
    ]);
}

#[test]
fn a_private_key_goes_in_each_wrapping() {
    let line = format!("«{}»", "MIIE+a/9".repeat(8));
    for gap in ["\n", "\r\n", "\\n", " ", "\\n\" +\n  \""] {
        let key = ["-----BEGIN PRIVATE KEY-----", &line, &line, "«Zg==»", "-----END PRIVATE KEY-----"].join(gap);
        assert_marked(&[&key]);
    }
    assert_marked(&[&format!("-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: A,B\n\n{line}\n")]);
}

#[test]
fn no_command_hides_in_what_looks_like_a_secret() {
    assert_marked(&[
        "echo '-----BEGIN PRIVATE KEY-----'; rm -rf /srv/Documents/Accounts2026",
        "echo -----BEGIN PRIVATE KEY-----\nrm -rf work\n-----END PRIVATE KEY-----",
        "echo -----BEGIN PRIVATE KEY-----\n/usr/sbin/reboot\n-----END PRIVATE KEY-----",
        r#"grep "password=" f; rm -rf work; echo "done""#,
        "grep 'password=' f; rm -rf work; echo 'done'",
        r#"env "password=" rm -rf work """#,
        r#"TOKEN="«x»$(rm -rf work)""#,
        "TOKEN=\"«x»`rm -rf work`\"",
        "TOKEN=«x»$(reboot) PASSWORD=«y»`reboot` SECRET=«z»>file",
        "TOKEN= rm -rf work",
        "echo password:\nrm -rf work",
        "echo --token\nreboot; echo bearer\nreboot",
        "A=token: rm -rf work; B=--token rm -rf work; C=bearer reboot",
        "# it's\ngrep 'password=' f; rm -rf work; echo ''",
        "cat <<E\n'\nE\ngrep 'password=' f; rm -rf work; echo ''",
        r#"echo "$(grep "password=" f; rm -rf work; echo "")""#,
        r#"psql "select 'password='; drop table t; select ''""#,
        "eval TOKEN='«x»; rm -rf work'",
        "sh -c TOKEN='«x» rm -rf work'",
        "echo TOKEN='«x»; rm -rf work' | sh",
        "sh <<< TOKEN='«x»; rm -rf work'",
        "cat <<E\n'$(grep 'password=' f; rm -rf work; echo '')'\nE",
        "A='b'token: rm -rf work",
        "echo http://a:«b»;reboot;@c",
        "curl -u me:«x»;reboot",
        "mysql -p«x»|reboot",
        "echo Cookie: «a=1»; rm -rf work",
    ]);
}

#[test]
fn arguments_are_read_as_one_command() {
    for case in [
        &["curl", "-u", "me:«p w»", "-H", "Cookie: «a=1»; b=«2»", "h"][..],
        &["/usr/bin/mysql", "-u", "me", "-p«p;w»", "db"],
        &["mysql", "-p", "db"],
        &["sshpass", "-p", "«p w»", "ssh", "-p", "22", "h"],
        &["app", "--password=«a b»", "", "--token", "«c d»", "e"],
        &["ssh", "h", "app", "--token", "«x»; rm -rf work"],
        &["sh", "-c", "grep \"password=\" f; rm -rf work \"\""],
    ] {
        let given: Vec<_> = case.iter().map(|word| word.replace(['«', '»'], "")).collect();
        assert_eq!(Redactor::default().arguments(&given), case.iter().map(|word| with_marks(word)).collect::<Vec<_>>());
    }
}

#[test]
fn a_secret_key_hides_all_below_it_but_a_path_hides_nothing() {
    let value = json!({"password": ["a"], "credentials": {"pin": "b"}, "/ws/token": "/etc/hosts"});
    let clean = Redactor::default().clean(&value, &mut Changes::default());
    assert_eq!(clean, json!({"password": [MARK], "credentials": {"pin": MARK}, "/ws/token": "/etc/hosts"}));
}

#[test]
fn a_policy_loses_the_secrets_in_each_of_its_strings() {
    let text = r#"
        allow = ["Bash(curl -H \"Authorization: «Bearer» «abcdefgh»\" *)", "Bash(mysql -p«pw»:*)"]
        deny = [{ rule = "Bash(TOKEN=* make)", reason = "Use «plain-looking»\u202E." }]
        rules = ["Bash(psql postgres://me:«pw»@db/x)"]
        guidance = "The password: «pw»\nis known.""#;
    let redactor = Redactor::new([("DEPLOY_TOKEN", "plain-looking")]);
    assert_eq!(redactor.policy(&text.replace(['«', '»'], "")), with_marks(text));
}

/// Pieces that the search treats specially.
fn pieces() -> impl Strategy<Value = Vec<&'static str>> {
    let all = "password --token Cookie: authorization: bearer curl mysql sshpass -u -p :// @ : = ; \" ' \\ ` $ ( ) { } [ ] , \
        # << é \u{2003} x -----BEGIN\u{a0}PRIVATE\u{a0}KEY-----";
    let all = all.split(' ').map(|piece| &*piece.replace('\u{a0}', " ").leak()).chain([" ", " ", "\n"]);
    prop::collection::vec(prop::sample::select(all.collect::<Vec<_>>()), 0..14)
}

proptest! {
    #![proptest_config(crate::seeded(5000))]

    #[test]
    fn a_command_on_its_own_line_or_in_a_substitution_always_stays(before in pieces(), after in pieces()) {
        for command in ["\nrm -rf work\n", "$(rm -rf work)"] {
            let words = [before.concat(), command.into(), after.concat()];
            let redactor = Redactor::default();
            for clean in [redactor.text(&words.concat()), redactor.arguments(&words).concat()] {
                prop_assert!(clean.contains(command), "{words:?} became {clean}");
            }
        }
    }
}
