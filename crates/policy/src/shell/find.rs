//! Reads the arguments of `find`, which follow no other program's conventions.

use super::options::Value;
use super::programs::Program;
use super::{Access, Word};

/// Stands in a guess for a file name that is not known.
pub const SOME_FILE: &str = "{}";

const NAME_TESTS: &[&str] = &["-name", "-iname", "-path", "-ipath", "-wholename"];
const OTHER_TESTS: &[&str] = &["-regex", "-iregex", "-empty", "-size", "-xtype", "-lname"];

fn roots(words: &[Word]) -> impl Iterator<Item = &Word> {
    let words = words.iter().skip_while(|word| matches!(&*word.text, "-H" | "-L" | "-P" | "--"));
    words.take_while(|word| !word.text.starts_with(['-', '(', '!']))
}

pub fn named_files<'a>(program: &Program, words: &'a [Word], files: &mut Vec<(Access, Value<'a>)>) {
    files.extend(roots(words).map(|root| (Access::List, Value::whole(root))));
    for pair in words.windows(2) {
        let lists = [(&program.writes, Access::Write), (&program.reads, Access::Read)];
        let named = lists.into_iter().filter(|(options, _)| options.matches(&pair[0].text));
        files.extend(named.map(|(_, access)| (access, Value::whole(&pair[1]))));
    }
}

/// Patterns for the files that `find` with these arguments would pick. Empty if a starting point is unknown.
pub fn likely_matches(words: &[Word]) -> Vec<String> {
    let mut names = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let text = |at: Option<usize>| at.and_then(|at| words.get(at)).map_or("", |word| word.text.as_str());
        let is_negated = matches!(text(index.checked_sub(1)), "!" | "-not");
        let is_skipped = text(Some(index + 2)) == "-prune" && text(Some(index + 3)) == "-o";
        if NAME_TESTS.contains(&&*word.text) && !is_negated && !is_skipped {
            names.push(text(Some(index + 1)).trim_start_matches("./"));
        } else if OTHER_TESTS.contains(&&*word.text) {
            names.push(SOME_FILE);
        }
    }
    if names.is_empty() {
        names.push("*");
    }
    let roots: Vec<_> = roots(words).cloned().collect();
    let roots = if roots.is_empty() { vec![".".to_owned()] } else { Word::any_of(&roots).guesses };
    roots.iter().flat_map(|root| names.iter().take(16).map(move |name| format!("{root}/{name}"))).collect()
}

/// The commands after `-exec` and its like, each with whether it runs in the directory of the file found.
pub fn commands(mut words: &[Word]) -> Vec<(&[Word], bool)> {
    let mut commands = Vec::new();
    while let Some(at) = words.iter().position(|word| matches!(&*word.text, "-exec" | "-execdir" | "-ok" | "-okdir")) {
        let rest = &words[at + 1..];
        let ends = |end: &usize| rest[*end].text == ";" || (rest[*end].text == "+" && words[at + end].text == "{}");
        let end = (0..rest.len()).find(ends).unwrap_or(rest.len());
        commands.push((&rest[..end], words[at].text.ends_with("dir")));
        words = &rest[end..];
    }
    commands
}
