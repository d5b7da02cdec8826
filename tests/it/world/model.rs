//! The scripted model, and the real agent CLI and SDKs pointed at it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Background, Run, World};

pub const KEY: &str = "dummy-key-for-the-scripted-model";

/// A running `tests/support/mock_api.py`.
pub struct Model {
    _server: Background,
    log: PathBuf,
    cli: PathBuf,
    pub url: String,
}

/// A turn of a script. `id` is its `tool_use_id`.
pub fn call(id: &str, name: &str, input: Value) -> Value {
    json!({"id": id, "name": name, "input": input})
}

pub fn bash(id: &str, command: &str) -> Value {
    call(id, "Bash", json!({"command": command}))
}

impl Model {
    /// The variables with which Corral finds the CLI and this model.
    pub fn env(&self) -> [(&'static str, String); 3] {
        [
            ("ANTHROPIC_API_KEY", KEY.into()),
            ("ANTHROPIC_BASE_URL", self.url.clone()),
            ("CORRAL_CLAUDE", self.cli.display().to_string()),
        ]
    }

    /// Every request so far, with its `body`.
    pub fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// What the model was told about a call.
    #[track_caller]
    pub fn told(&self, id: &str) -> String {
        let results =
            self.requests().into_iter().flat_map(|request| request["tool_results"].as_array().unwrap().clone());
        let result = results.rev().find(|result| result["tool_use_id"] == id);
        result.unwrap_or_else(|| panic!("the model heard nothing of {id}"))["text"]
            .as_str()
            .unwrap()
            .split("\n\n<system-reminder>")
            .next()
            .unwrap()
            .to_owned()
    }

    /// The text of every request's body.
    pub fn heard(&self) -> String {
        self.requests().iter().map(|request| request["body"].to_string()).collect()
    }
}

impl World {
    /// Starts a model. A list of turns is what it does for a prompt that holds `MAIN`; an object maps such markers to lists.
    pub fn model(&self, script: Value) -> Model {
        self.model_with(script, &[])
    }

    pub fn model_with(&self, script: Value, flags: &[&str]) -> Model {
        let script = if script.is_array() { json!({"MAIN": script}) } else { script };
        let name = (0..).map(|n| self.root.join(format!("model-{n}"))).find(|path| !path.exists()).unwrap();
        let script = self.write(&name, script.to_string());
        let log = name.with_extension("log");
        let mut command = self.command("/usr/bin/python3");
        command
            .arg(self.project("tests/support/mock_api.py"))
            .arg(script)
            .arg("--bodies")
            .arg("--log")
            .arg(&log)
            .args(flags);
        let mut server = command.background();
        Model { url: server.line(), _server: server, log, cli: self.agent_cli() }
    }

    /// The guests of `scripts/test-kernels` have none. There each test is a process, whose status says that it is left out.
    fn agent_cli(&self) -> PathBuf {
        if std::env::var_os("CORRAL_TEST_WITHOUT_AGENT").is_some() {
            std::process::exit(77);
        }
        self.project("target/agent/claude")
    }

    /// Starts `tests/support/clouds.py`, with the key and certificate in `~/both.pem`.
    pub fn clouds(&self, script: Value) -> Model {
        let log = self.root.join("clouds.log");
        let mut command = self.command("/usr/bin/python3");
        command.arg("-B").arg(self.project("tests/support/clouds.py"));
        command.args([
            self.write(self.root.join("clouds"), script.to_string()),
            log.clone(),
            self.home.join("both.pem"),
        ]);
        let mut server = command.background();
        Model { url: server.line(), _server: server, log, cli: self.agent_cli() }
    }

    /// `corral claude` with these arguments for Claude Code.
    pub fn claude(&self, policy: &str, model: &Model, arguments: &[&str]) -> Command {
        let mut command = self.corral(&["claude", "--policy", policy, "--"]);
        command.args(arguments).envs(model.env());
        command
    }

    /// Runs the prompt `MAIN` to its end, and returns the result message.
    #[track_caller]
    pub fn prompt(&self, policy: &str, model: &Model) -> Value {
        self.claude(policy, model, &["-p", "MAIN", "--output-format=json"]).run().ok().json_lines().remove(0)
    }

    /// A program for the TypeScript SDK, which may use what `tests/support/sdk.mjs` exports.
    pub fn typescript(&self, policy: &str, model: &Model, program: &str) -> Command {
        let names = "assert, fs, sdk, z, run, converse, rejects, allow";
        let text = format!("import {{ {names} }} from {:?};\n{program}", self.project("tests/support/sdk.mjs"));
        self.sdk_program("node", self.write(self.root.join("program.mjs"), text), policy, model)
    }

    /// A program for the Python SDK.
    pub fn python(&self, policy: &str, model: &Model, program: &str) -> Command {
        self.sdk_program("/usr/bin/python3", self.write(self.root.join("program.py"), program), policy, model)
    }

    /// Runs a file of either language with its SDK at hand. `WRAPPER` holds the path of `corral-claude`.
    pub fn sdk_program(&self, interpreter: &str, file: PathBuf, policy: &str, model: &Model) -> Command {
        let mut command = self.command("/usr/bin/timeout");
        command
            .args(["300", interpreter])
            .arg(file)
            .envs(model.env())
            .env("CORRAL_POLICY", policy)
            .env("WRAPPER", self.program("corral-claude"));
        let packages = ["target/agent/sdk", "target/agent/python"].map(|path| self.project(path));
        command.env("PYTHONPATH", std::env::join_paths(packages).unwrap());
        command
    }

    /// The latest record of the decision on a call.
    #[track_caller]
    pub fn decision(&self, id: &str) -> Value {
        let record = self.events("decision").into_iter().rfind(|record| record["tool_use_id"] == id);
        record.unwrap_or_else(|| panic!("no decision on {id} was recorded"))
    }
}
