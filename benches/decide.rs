//! Times decisions under a policy of 1,000 rules: `cargo bench --bench decide [-- FILE.jsonl]`.
//!
//! Each line of the file has a `command`. None is run. `docs/performance.md` has the figures.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, fs};

use corral_policy::engine::bench::Decider;
use serde_json::{Value, json};

const RULES: usize = 1000;
const SAMPLES: usize = 100_000;

/// Programs that agents really run, so that the index cannot skip their rules.
const PROGRAMS: [&str; 16] = [
    "git", "cargo", "npm", "python", "python3", "pytest", "make", "go", "docker", "grep", "sed", "find", "cat", "ls",
    "rm", "curl",
];

/// Seven in ten are about commands, two about paths, and the rest about hosts and MCP tools.
fn rule(number: usize) -> String {
    let program = PROGRAMS[number / 20 % PROGRAMS.len()];
    match number % 20 {
        0..=7 => format!("Bash({program} task{number} *)"),
        8..=10 => format!("Bash(tool{number}:*)"),
        11 | 12 => format!("Bash({program} * --flag{number} *)"),
        13 => format!("Bash(*marker{number}*)"),
        14 => format!("Read(secret{number}/**)"),
        15 => format!("Read(**/*.key{number})"),
        16 => format!("Edit(/module{number}/**)"),
        17 => format!("Edit(~/.config/app{number}/*.toml)"),
        18 => format!("WebFetch(domain:*.host{number}.test)"),
        _ => format!("mcp__server{number}__get_*"),
    }
}

fn policy(mode: &str) -> String {
    let list = |third| (0..RULES).filter(|number| number % 3 == third).map(rule).collect::<Vec<_>>();
    format!("[permissions]\nmode = {mode:?}\nallow = {:?}\nask = {:?}\ndeny = {:?}\n", list(0), list(1), list(2))
}

fn inputs() -> Result<Vec<Value>, Box<dyn Error>> {
    let text = match env::args().skip(1).find(|argument| argument != "--bench") {
        Some(file) => fs::read_to_string(&file).map_err(|error| format!("{file}: {error}"))?,
        None => include_str!("commands.jsonl").to_owned(),
    };
    let input = |line| {
        Ok(json!({ "command": serde_json::from_str::<Value>(line)?["command"].as_str().ok_or("no `command`")? }))
    };
    text.lines().map(input).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().canonicalize()?;
    let (workspace, inputs) = (root.join("workspace"), inputs()?);
    fs::create_dir(&workspace)?;
    if inputs.is_empty() {
        return Err("the file has no commands".into());
    }
    println!("{} commands, {RULES} rules, {SAMPLES} decisions in each mode", inputs.len());
    for mode in ["default", "auto"] {
        let decider = Decider::new(policy(mode), workspace.clone(), root.join("home"))?;
        let time = |input| {
            let started = Instant::now();
            black_box(decider.allows("Bash", input));
            started.elapsed()
        };
        let mut times: Vec<Duration> = inputs.iter().cycle().take(SAMPLES).map(time).collect();
        times.sort_unstable();
        println!("{mode}: median {:.1?}, p99 {:.1?}", times[SAMPLES / 2], times[SAMPLES * 99 / 100]);
    }
    Ok(())
}
