//! Runs commands, and asserts on how they ended.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Ran {
    /// As a shell would report it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts a failure whose message holds `text`.
    #[track_caller]
    pub fn fails(self, text: &str) -> Self {
        assert!(self.status != 0 && self.stderr.contains(text), "expected a failure with {text:?}, got {self:#?}");
        self
    }

    /// Standard error, without the line that says how many files the session changed.
    pub fn warnings(&self) -> String {
        self.stderr.split_inclusive('\n').filter(|line| !line.starts_with("corral: this session changed ")).collect()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

/// A process that is killed when the test is over.
pub struct Background {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Background {
    /// The next line of its output, or nothing at the end.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub trait Run {
    fn run(&mut self) -> Ran;
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Ran;
    fn background(&mut self) -> Background;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        let output = self.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        Ran { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        self.stdin(file).run()
    }

    fn background(&mut self) -> Background {
        let mut child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Background { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}
