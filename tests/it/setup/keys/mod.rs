//! Each flag of Claude Code, and each key of its settings, servers and front matter, has the same effect with Corral as
//! without, or Corral names it and says why not.

use serde_json::{Value, json};

use super::{after, prepared};
use crate::world::{Run, call};

/// Declares a test for each case, and `cases()`, which lists them.
macro_rules! cases {
    ($($name:ident: $case:expr;)*) => {
        $(#[test] fn $name() { $case.compare() })*

        fn cases() -> Vec<Case> {
            vec![$($case),*]
        }
    };
}

mod flags;
mod front_matter;
mod servers;
mod settings;

/// Makes `~/tools/serve`, an MCP server.
const SERVER: &str = r#"program ~/tools/serve "exec node $PROJECT/tests/support/mcp_server.mjs"
    put ~/.config/corral/policies/workstation.toml "extends = 'workstation'
filesystem.allow_read = ['$PROJECT']""#;
/// Adds that as the user's `mine`.
const USERS_SERVER: &str = r#"put ~/.claude.json '{"mcpServers": {"mine": {"command": "'$HOME'/tools/serve"}}}'"#;
/// Installs a plugin with a guard and a skill.
const PLUGIN: &str =
    r#"put ~/market/safety/skills/s/SKILL.md $'---\ndescription: PLUGINS-SKILL\n---\nText'; installed"#;

/// One run. `$HOME` in its arguments, its settings and its script stands for the home.
struct Case {
    /// Shell, with the functions of the prelude.
    setup: String,
    /// A program of `tests/support` that runs meanwhile: its interpreter, its file and an argument. `$SERVED` is the line
    /// that it prints.
    server: Option<[&'static str; 3]>,
    before: String,
    arguments: Vec<String>,
    script: Value,
    afterwards: &'static str,
    /// What both runs show, and what neither does: in their output, in the model's requests, or by `afterwards`.
    signs: Vec<&'static str>,
    absent: Vec<&'static str>,
    /// What only the plain run shows, and what Corral says in its place.
    refusal: Option<(&'static str, &'static str)>,
}

/// The prompt is `MAIN`, unless the arguments start with another.
fn run(arguments: &[&str]) -> Case {
    let prompt = arguments.first().is_none_or(|first| first.starts_with('-')).then_some(&"MAIN");
    Case {
        setup: String::new(),
        server: None,
        before: String::new(),
        arguments: prompt.into_iter().chain(arguments).map(|word| word.to_string()).collect(),
        script: json!([]),
        afterwards: "true",
        signs: Vec::new(),
        absent: Vec::new(),
        refusal: None,
    }
}

/// The main agent starts the subagent `helper`, which makes these calls.
fn delegating(calls: Value) -> Value {
    let start = json!({"subagent_type": "helper", "description": "d", "prompt": "INNER", "run_in_background": false});
    json!({"INNER": calls, "MAIN": [call("start", "Agent", start)]})
}

impl Case {
    fn given(mut self, script: &str) -> Self {
        self.setup += &format!("{script}\n");
        self
    }

    /// A line of shell that runs before the launch, with the model's variables.
    fn before(mut self, line: &str) -> Self {
        self.before += &format!("{line}\n");
        self
    }

    fn file(self, path: &str, text: impl ToString) -> Self {
        let text = text.to_string().replace('\'', r"'\''").replace("$HOME", r#"'"$HOME"'"#);
        self.given(&format!("put {path} '{text}'"))
    }

    fn users(self, settings: Value) -> Self {
        self.file("~/.claude/settings.json", settings)
    }

    fn managed(self, settings: Value) -> Self {
        self.file("/etc/claude-code/managed-settings.json", settings)
    }

    fn model(self, script: Value) -> Self {
        Self { script, ..self }
    }

    fn afterwards(self, afterwards: &'static str) -> Self {
        Self { afterwards, ..self }
    }

    fn shows(mut self, signs: &[&'static str]) -> Self {
        self.signs.extend(signs);
        self
    }

    fn hides(mut self, absent: &[&'static str]) -> Self {
        self.absent.extend(absent);
        self
    }

    fn but_refused(self, plains_sign: &'static str, cause: &'static str) -> Self {
        Self { refusal: Some((plains_sign, cause)), ..self }
    }

    /// Everything that one run shows.
    fn shown(&self, is_confined: bool) -> String {
        let world = prepared(&self.setup);
        let at_home = |text: &str| text.replace("$HOME", world.home.to_str().unwrap());
        let model = world.model(serde_json::from_str(&at_home(&self.script.to_string())).unwrap());
        let programs = [("CLAUDE", world.project("target/agent/claude")), ("CORRAL", world.program("corral"))];
        let mut command = after(&world, &self.before);
        let mut server = self.server.map(|[interpreter, file, argument]| {
            world.command(interpreter).arg(world.project("tests/support").join(file)).arg(argument).background()
        });
        command.envs(server.as_mut().map(|server| ("SERVED", server.line())));
        if is_confined {
            command.arg(world.program("corral")).args(["claude", "--"]);
        } else {
            command.arg(world.project("target/agent/claude"));
        }
        command
            .arg("-p")
            .args(self.arguments.iter().map(|word| at_home(word)))
            .envs(model.env())
            .envs(programs.clone());
        command.env("PROJECT", world.project("")).env("CLAUDE_CODE_TMPDIR", &world.root);
        let ran = command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").run();
        let later = world.command("/bin/bash").args(["-c", self.afterwards]).envs(programs).run();
        let requests = model.requests();
        format!(
            "{}\n{}\n{}\nstatus {}, {} requests\n{}",
            json!(requests),
            ran.stdout,
            ran.stderr,
            ran.status,
            requests.len(),
            later.stdout
        )
    }

    fn compare(&self) {
        assert!(!self.signs.is_empty() || self.refusal.is_some(), "a run that failed would pass");
        for is_confined in [false, true] {
            let shown = self.shown(is_confined);
            let (mut signs, mut absent) = (self.signs.clone(), self.absent.clone());
            match self.refusal {
                Some((plains_sign, cause)) if is_confined => {
                    signs.push(cause);
                    absent.push(plains_sign);
                }
                Some((plains_sign, _)) => signs.push(plains_sign),
                None => {}
            }
            signs.retain(|sign| !shown.contains(sign));
            absent.retain(|sign| shown.contains(sign));
            let output = shown.split_once('\n').unwrap().1;
            assert!(
                signs.is_empty() && absent.is_empty(),
                "confined: {is_confined}, lacks {signs:?}, has {absent:?}\n{output}"
            );
        }
    }
}

/// The keys at the top level of a type that the pinned SDK declares, each with the start of its own type.
fn declared(start: &str) -> Vec<(String, String)> {
    let file = "/target/agent/node_modules/@anthropic-ai/claude-agent-sdk/sdk.d.ts";
    let text = std::fs::read_to_string(env!("CARGO_MANIFEST_DIR").to_owned() + file).unwrap();
    let lines = text.lines().skip_while(|line| !line.starts_with(start)).take_while(|line| !line.starts_with('}'));
    let members = lines.filter_map(|line| line.strip_prefix("    ")?.split_once(": "));
    let members = members.filter(|(key, _)| key.starts_with(char::is_alphabetic));
    members.map(|(key, kind)| (key.trim_end_matches('?').to_owned(), kind.to_owned())).collect()
}

/// Fails unless each of `keys` is a word in the set-up or the arguments of one of `cases`.
#[track_caller]
fn assert_tried<'a>(keys: impl IntoIterator<Item = &'a str>, cases: &[Case]) {
    let text: String =
        cases.iter().map(|case| format!("{} {} {} ", case.setup, case.before, case.arguments.join(" "))).collect();
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).collect();
    let untried: Vec<_> = keys.into_iter().filter(|key| !words.contains(key)).collect();
    assert!(untried.is_empty(), "no case tries {untried:?}");
}
