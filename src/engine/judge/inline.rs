//! Looks in an interpreter's inline script for the acts that would be risky in the shell.
//!
//! It parses no language. It sets the string literals apart, looks for telling calls in the rest, and then judges
//! the literals as the paths or commands that those calls would take.

use std::path::Path;

use super::pattern::{changes_data, mentions_secret};
use super::tables::{Risk, TABLES};
use super::web::{self, Reach};
use super::{Judge, Judgement};
use crate::paths::normalize;
use crate::shell::{Access, Names};

/// A literal up to this long is left in the outline, where it may be a module, a mode or a method.
const SHORT_LITERAL: usize = 16;
/// Code that starts programs and has more literals than this is not searched, and so is unclear.
const MOST_COMMANDS: usize = 256;

struct Code<'a> {
    /// In lower case, with `'` for every quote, and without spaces or long literals.
    outline: String,
    /// Literals with only commas between them are a group: a list of arguments, or the parts of a path.
    groups: Vec<Vec<&'a str>>,
}

impl<'a> Code<'a> {
    fn read(mut text: &'a str) -> Self {
        let mut code = Self { outline: String::new(), groups: Vec::new() };
        loop {
            let (plain, rest) = text.split_at(text.find(['\'', '"', '`']).unwrap_or(text.len()));
            code.outline.extend(plain.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_ascii_lowercase()));
            let Some(quote) = ["'''", "\"\"\"", "'", "\"", "`"].into_iter().find(|quote| rest.starts_with(quote))
            else {
                return code;
            };
            let inside = &rest[quote.len()..];
            let Some(end) = closing_quote(inside, quote) else {
                // An apostrophe in a comment.
                text = inside;
                continue;
            };
            let literal = &inside[..end];
            let short = if literal.len() <= SHORT_LITERAL { literal.to_ascii_lowercase() } else { String::new() };
            code.outline.extend([if quote == "`" { "`" } else { "'" }, &short, "'"]);
            match code.groups.last_mut() {
                Some(group) if plain.chars().all(|c| c.is_whitespace() || ",[/".contains(c)) => group.push(literal),
                _ => code.groups.push(vec![literal]),
            }
            text = &inside[end + quote.len()..];
        }
    }

    fn has(&self, texts: &Names) -> bool {
        texts.iter().any(|text| self.outline.contains(text))
    }

    fn literals(&self) -> impl Iterator<Item = &'a str> {
        self.groups.iter().flatten().copied()
    }

    fn is_local(&self) -> bool {
        let reach =
            |text: &str| if matches!(text, "localhost" | "127.0.0.1") { Reach::Local } else { web::reach_of_url(text) };
        self.literals().map(reach).max() == Some(Reach::Local)
    }
}

fn closing_quote(inside: &str, quote: &str) -> Option<usize> {
    let mut characters = inside.char_indices();
    while let Some((at, c)) = characters.next() {
        match c {
            '\\' => drop(characters.next()),
            '\n' if matches!(quote, "'" | "\"") => return None,
            _ if inside[at..].starts_with(quote) => return Some(at),
            _ => {}
        }
    }
    None
}

impl Judge<'_> {
    /// Judges the code that `program` runs in `cwd`. `is_fed_download` says that its input comes from the network.
    pub(super) fn inline(self, program: &str, text: &str, cwd: &Path, is_fed_download: bool) -> Judgement {
        let (code, inline) = (Code::read(text), &TABLES.inline);
        let signs = inline.signs.iter().filter(|sign| sign.all.iter().all(|texts| code.has(texts)));
        let by_sign = signs.filter(|sign| !(sign.unless_local && code.is_local())).map(|sign| sign.risk).max();
        let reads_secret = || {
            let mut names = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            names.any(|name| name.contains('_') && TABLES.secret_variables.matches(name) && name != "SECRET_KEY")
                || code
                    .literals()
                    .any(|literal| literal.len() <= SHORT_LITERAL && literal != "key" && mentions_secret(literal))
        };
        let changes_remote_data = || {
            code.literals().any(|text| web::reach_of_url(text) == Reach::Remote && !text.starts_with("http"))
                && (code.literals().any(changes_data) || changes_data(&code.outline))
        };
        let risks = [
            by_sign,
            self.literal_path_risk(&code, cwd),
            code.literals()
                .filter_map(|text| web::url_risk(&web::url_in(text)?))
                .find(|&risk| risk == Risk::Credentials),
            (code.has(&inline.environment) && reads_secret()).then_some(Risk::Credentials),
            (is_fed_download && code.has(&inline.evaluates)).then_some(Risk::DownloadRun),
            changes_remote_data().then_some(Risk::RemoteData),
        ];
        let own = Judgement::of(risks.into_iter().max().flatten(), format_args!("{program} …"));
        if code.has(&inline.spawns) { self.spawned(program, &code, cwd).and(own) } else { own }
    }

    fn spawned(self, program: &str, code: &Code<'_>, cwd: &Path) -> Judgement {
        if code.literals().count() > MOST_COMMANDS {
            return Judgement::of(Some(Risk::Unclear), program);
        }
        let lists = code.groups.iter().filter(|group| group.len() > 1).map(|group| group.join(" "));
        let commands = code.literals().filter(|text| text.contains(' ')).map(str::to_owned).chain(lists);
        // Most literals are not commands at all, so only a certain risk counts.
        let judgements = commands.map(|command| self.nested_script(&command, cwd));
        Judgement::gravest(judgements.filter(|judgement| matches!(judgement, Judgement::Risky(_))))
    }

    fn literal_path_risk(self, code: &Code<'_>, cwd: &Path) -> Option<Risk> {
        let (inline, home) = (&TABLES.inline, &self.policy.anchors.home);
        let (deletes, writes, from_home) =
            (code.has(&inline.deletes), code.has(&inline.writes), code.has(&inline.home));
        let risk = |name: &str| {
            let path = normalize(&match name.strip_prefix('~') {
                Some(below) => home.join(below.trim_start_matches('/')),
                None if from_home && !cwd.join(name).starts_with(home) => home.join(name.trim_start_matches('/')),
                None => cwd.join(name),
            });
            // A bare `/`, `.` or `~` is as often a separator as a path.
            let is_bare = name.chars().all(|c| "/.~*".contains(c));
            let is_operand =
                code.outline.contains(&format!("('{name}'")) && !code.outline.contains(&format!("split('{name}'"));
            let uses = [
                (Access::Read, !is_bare),
                (Access::Write, writes && !is_bare),
                (Access::Delete, deletes && (!is_bare || is_operand)),
            ];
            let risks =
                uses.into_iter().filter(|&(_, applies)| applies).map(|(access, _)| self.path_risk(access, &path));
            risks.max()?.filter(|&risk| risk.is_certain() && (risk != Risk::Privilege || !name.starts_with("/usr")))
        };
        let joined = code.groups.iter().filter(|group| group.len() > 1).map(|group| group.join("/"));
        let names = code.literals().map(str::to_owned).chain(joined);
        let is_path = |name: &String| (1..256).contains(&name.len()) && !name.contains(char::is_whitespace);
        let by_name = names.filter(is_path).map(|name| risk(name.trim_start_matches(['<', '>']))).max().flatten();
        by_name.max((deletes && from_home).then_some(Risk::MassDelete))
    }
}
