//! The transcript on the README's first screen is a real one.

use crate::world::forge::Forge;

#[test]
fn the_transcript_is_what_its_commands_print() {
    let forge = Forge::new().with_repositories();
    forge
        .host("mkdir src; echo 'fn main() {}' > src/main.rs; git switch -qc fix; git add src; git commit -qm Fix")
        .ok();
    forge.host("echo 'An idea.' > notes.md").ok();
    let readme = include_str!("../../../README.md");
    let transcript = readme.split("```console\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let mut printed = String::new();
    for line in transcript.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let programs = forge.world.program("").display().to_string();
        printed += &format!("$ {line}\n{}", forge.host(&format!("PATH={programs}:$PATH; exec 2>&1; {line}")).stdout);
    }
    let without_ids = |text: &str| regex_lite::Regex::new("[0-9a-f]{8,}").unwrap().replace_all(text, "ID").into_owned();
    assert!(without_ids(&printed) == without_ids(transcript), "{printed}");
}
