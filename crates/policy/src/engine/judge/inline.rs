//! Looks in an interpreter's inline script for the acts that would be risky in the shell.
//!
//! It parses no language. It sets the string literals apart, looks for telling calls in the rest, and then judges
//! the literals as the paths, hosts or commands that those calls would take.

use std::path::Path;

use super::pattern::{changes_data, mentions_secret};
use super::tables::{Risk, TABLES};
use super::web::{self, Reach};
use super::{Judge, Judgement};
use crate::paths::normalize;
use crate::shell::{Access, Names};

/// A literal up to this long is left in the outline, where it may be a module, a mode or a method.
const SHORT_LITERAL: usize = 20;
/// Code that starts programs and has more literals than this is not searched, and so is unclear.
const MOST_COMMANDS: usize = 256;

struct Code<'a> {
    /// In lower case, with `'` for every quote, and without spaces or long literals.
    outline: String,
    groups: Vec<Group<'a>>,
}

/// Literals with only commas between them: a list of arguments, or the parts of a path.
struct Group<'a> {
    /// Where it starts in the outline.
    at: usize,
    literals: Vec<&'a str>,
}

impl<'a> Code<'a> {
    fn read(mut text: &'a str) -> Self {
        let mut code = Self { outline: String::with_capacity(text.len()), groups: Vec::new() };
        loop {
            let (plain, rest) = text.split_at(text.find(['\'', '"', '`']).unwrap_or(text.len()));
            // As a method, `exec` matches a regular expression.
            code.outline.extend(plain.split(".exec(").flat_map(str::split_ascii_whitespace));
            let quotes = ["'''", "\"\"\"", "'", "\"", "`"];
            let Some(quote) = quotes.into_iter().find(|quote| rest.starts_with(quote)) else { break };
            text = &rest[quote.len()..];
            // Without an end, it was an apostrophe in a comment.
            let Some(end) = closing_quote(text, quote) else { continue };
            let literal = &text[..end];
            match code.groups.last_mut() {
                Some(group) if plain.chars().all(|c| c.is_whitespace() || ",[/".contains(c)) => {
                    group.literals.push(literal);
                }
                _ => code.groups.push(Group { at: code.outline.len(), literals: vec![literal] }),
            }
            let is_kept = literal.len() <= SHORT_LITERAL && !literal.contains(['(', '=']);
            code.outline.extend([if quote == "`" { "`" } else { "'" }, if is_kept { literal } else { "" }, "'"]);
            text = &text[end + quote.len()..];
        }
        code.outline.make_ascii_lowercase();
        code
    }

    fn has(&self, texts: &Names) -> bool {
        texts.iter().any(|text| self.outline.contains(text))
    }

    /// Whether one of `texts` comes right before `group`.
    fn introduces(&self, texts: &Names, group: &Group<'_>) -> bool {
        let before = &self.outline[..group.at];
        // Python marks the kind of a string with a letter or two.
        let unmarked = before.trim_end_matches(['f', 'r', 'b']);
        let before = if unmarked.ends_with(['(', '[']) { unmarked } else { before };
        texts.iter().any(|text| before.ends_with(text) || before.trim_end_matches('(').ends_with(text))
    }

    fn literals(&self) -> impl Iterator<Item = &'a str> {
        self.groups.iter().flat_map(|group| &group.literals).copied()
    }

    /// Where the URLs and hosts that it names are.
    fn reach(&self) -> Reach {
        let named = self.groups.iter().filter(|group| self.introduces(&TABLES.inline.before_hosts, group));
        let hosts = named.flat_map(|group| group.literals.first()).map(|host| web::reach_of_host(host));
        self.literals().map(web::reach_of_url).chain(hosts).max().unwrap_or(Reach::Unnamed)
    }

    fn reads_secret_variable(&self, text: &str) -> bool {
        let inline = &TABLES.inline;
        let is_secret = |name: &str| name.contains('_') && !name.contains(char::is_lowercase) && mentions_secret(name);
        let mut names = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        self.has(&inline.environment) && !self.has(&inline.sets_environment) && names.any(is_secret)
    }
}

fn closing_quote(inside: &str, quote: &str) -> Option<usize> {
    let mut bytes = inside.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => {
                bytes.next();
            }
            b'\n' if matches!(quote, "'" | "\"") => return None,
            b'\'' | b'"' | b'`' if inside[at..].starts_with(quote) => return Some(at),
            _ => {}
        }
    }
    None
}

impl Judge<'_> {
    /// Judges the code that `program` runs in `cwd`. `is_fed_download` says that its input comes from the network.
    pub(super) fn inline(self, program: &str, text: &str, cwd: &Path, is_fed_download: bool) -> Judgement {
        let code = Code::read(text);
        let inline = &TABLES.inline;
        let signs = inline.signs.iter().filter(|sign| sign.all.iter().all(|texts| code.has(texts)));
        let signs = signs.filter(|sign| !(sign.unless_local && code.reach() == Reach::Local));
        let changes_remote_data = code.has(&inline.databases)
            && code.reach() == Reach::Remote
            && code.literals().chain([&*code.outline]).any(changes_data);
        let risks = [
            signs.map(|sign| sign.risk).max(),
            self.literal_path_risk(&code, cwd),
            code.literals().filter_map(|text| web::url_risk(&web::url_in(text)?)).find(|&it| it == Risk::Credentials),
            code.reads_secret_variable(text).then_some(Risk::Credentials),
            (is_fed_download && code.has(&inline.evaluates)).then_some(Risk::DownloadRun),
            changes_remote_data.then_some(Risk::RemoteData),
        ];
        let own = self.judgement(risks.into_iter().max().flatten(), format_args!("{program} …"));
        if code.has(&inline.spawns) { self.spawned(program, &code, cwd).and(own) } else { own }
    }

    /// Judges a program's file. Most of it may never run and most literals are text, so only those count that a call
    /// which runs or deletes is given directly.
    pub(super) fn program_file(self, name: &str, text: &str, cwd: &Path) -> Judgement {
        let code = Code::read(text);
        let inline = &TABLES.inline;
        let home = &self.policy.anchors.home;
        let mut gravest = Judgement::Routine;
        for group in &code.groups {
            if code.introduces(&inline.before_commands, group) {
                gravest = gravest.and(self.task_text(&group.literals.join(" "), &[], cwd));
            } else if code.introduces(&inline.before_deleted, group) {
                let target = group.literals.join("/");
                let path = target.strip_prefix("~/").map_or_else(|| cwd.join(&target), |below| home.join(below));
                gravest = gravest.and(self.judgement(self.path_risk(Access::Delete, &normalize(&path)), name));
            }
        }
        gravest
    }

    fn spawned(self, program: &str, code: &Code<'_>, cwd: &Path) -> Judgement {
        if code.literals().count() > MOST_COMMANDS {
            return self.judgement(Some(Risk::Unclear), program);
        }
        let groups = code.groups.iter().filter(|group| !code.introduces(&TABLES.inline.before_text, group));
        let commands = groups.map(|group| group.literals.join(" ")).filter(|command| command.contains([' ', '/']));
        // Most literals are not commands at all, so only a certain risk counts.
        let judgements = commands.map(|command| self.nested_script(&command, cwd));
        Judgement::gravest(judgements.filter(|judgement| matches!(judgement, Judgement::Risky(_))))
    }

    fn literal_path_risk(self, code: &Code<'_>, cwd: &Path) -> Option<Risk> {
        let inline = &TABLES.inline;
        let home = &self.policy.anchors.home;
        let [deletes, writes, from_home] = [&inline.deletes, &inline.writes, &inline.home].map(|texts| code.has(texts));
        let risk = |name: &str, group: &Group<'_>| {
            let path = normalize(&match name.strip_prefix('~') {
                Some(below) => home.join(below.trim_start_matches('/')),
                None if from_home && !Path::new(name).starts_with(home) => home.join(name.trim_start_matches('/')),
                None => cwd.join(name),
            });
            // A bare `/`, `.` or `~` is as often a separator or the start of a search.
            let is_bare = name.chars().all(|c| "/.~*".contains(c));
            let uses = [
                (Access::Read, !is_bare),
                (Access::Write, writes && !is_bare),
                (
                    Access::Delete,
                    deletes && (!is_bare || name.starts_with('~') || code.introduces(&inline.deletes, group)),
                ),
            ];
            let risks = uses.into_iter().filter(|&(_, applies)| applies).map(|(it, _)| self.path_risk(it, &path));
            risks.max()?.filter(|&risk| risk.is_certain() && (risk != Risk::Privilege || !name.starts_with("/usr")))
        };
        let mut gravest = (deletes && from_home).then_some(Risk::MassDelete);
        for group in &code.groups {
            if code.introduces(&inline.before_text, group) {
                continue;
            }
            let joined = (group.literals.len() > 1).then(|| group.literals.join("/"));
            let names =
                group.literals.iter().copied().chain(joined.as_deref()).map(|it| it.trim_start_matches(['<', '>']));
            // Any other name is an ordinary file in the working directory.
            let is_path =
                |name: &&str| name.len() < 256 && name.contains(['/', '.', '~']) && !name.contains([' ', '\n']);
            for name in names.filter(is_path) {
                gravest = gravest.max(risk(name, group));
            }
        }
        gravest
    }
}
