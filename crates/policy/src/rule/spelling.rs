//! Reads a rule as its author plainly meant it, when it was pasted from a web page or typed in another syntax.
//!
//! Only deny and ask rules are read this way, and they keep their literal meaning too.

use std::path::Path;

use super::tool::{TOOLS, Tool, ToolKind, current_name};
use super::{Anchors, split};

/// The most rules that braces in one path may stand for.
const MOST_ALTERNATIVES: usize = 64;

const HOME_VARIABLES: &[&str] = &["$HOME", "${HOME}", "%USERPROFILE%"];
const WORKSPACE_VARIABLES: &[&str] =
    &["$PWD", "${PWD}", "$CLAUDE_PROJECT_DIR", "${CLAUDE_PROJECT_DIR}", "${workspaceFolder}"];

/// The other rules that `text` stands for, in the usual syntax.
pub fn meanings(text: &str, anchors: &Anchors) -> Vec<String> {
    let mut plain = vec![in_plain_characters(text, "--")];
    // Editors make a long dash of one hyphen as well as of two.
    if text.contains(is_long_dash) {
        plain.push(in_plain_characters(text, "-"));
    }
    let mut meanings = Vec::new();
    for spelling in &plain {
        let Ok((name, specifier)) = split(spelling.trim()) else { continue };
        let name = tool_name(name);
        let specifiers = match (specifier, Tool::named(&name)) {
            (None, _) => {
                meanings.push(name);
                continue;
            }
            (Some(specifier), Some(tool)) => specifiers_for(tool, specifier, anchors),
            (Some(specifier), None) => vec![specifier.to_owned()],
        };
        meanings.extend(specifiers.iter().map(|specifier| format!("{name}({specifier})")));
    }
    meanings.dedup();
    meanings.retain(|meaning| meaning != text);
    meanings
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
        || (c.is_control() && !c.is_whitespace())
}

fn is_long_dash(c: char) -> bool {
    matches!(c, '\u{2012}'..='\u{2015}')
}

/// The ASCII character that `c` looks like, if it is another.
fn lookalike(c: char) -> Option<char> {
    match c {
        ' ' | '\n' => None,
        '\u{2800}' | '\u{3164}' => Some(' '),
        _ if c.is_whitespace() => Some(' '),
        '\u{2018}'..='\u{201b}' | '\u{2032}' => Some('\''),
        '\u{201c}'..='\u{201f}' | '\u{2033}' | '«' | '»' => Some('"'),
        '\u{2010}' | '\u{2011}' | '\u{2212}' => Some('-'),
        '\u{2217}' | '\u{204e}' => Some('*'),
        '\u{2044}' | '\u{2215}' => Some('/'),
        '\u{2dc}' | '\u{223c}' => Some('~'),
        // The full-width forms, which follow ASCII's order.
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
        _ => None,
    }
}

fn in_plain_characters(text: &str, long_dash: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if is_long_dash(c) {
            plain.push_str(long_dash);
        } else if !is_invisible(c) {
            plain.push(lookalike(c).unwrap_or(c));
        }
    }
    plain
}

/// The first character that is there by accident, as far as that can be told. Quoted text and names may hold any.
pub fn stray_character(text: &str) -> Option<char> {
    let characters: Vec<char> = text.chars().collect();
    let mut quote = None;
    for (index, &c) in characters.iter().enumerate() {
        let before = if index == 0 { ' ' } else { characters[index - 1] };
        let after = characters.get(index + 1).copied().unwrap_or(' ');
        let is_stray = match c {
            _ if quote.is_some() => false,
            // macOS puts a narrow space in the names of screenshots.
            '\u{202f}' if before.is_ascii_digit() => false,
            '\t' => false,
            // Scripts and emoji that need these have them between letters of their own.
            _ if !before.is_ascii() && !before.is_whitespace() => false,
            _ if is_invisible(c) => true,
            _ if is_long_dash(c) => before == ' ' && after != ' ',
            _ => lookalike(c).is_some_and(|plain| plain != '\'' || !before.is_alphanumeric()),
        };
        if is_stray {
            return Some(c);
        }
        if quote == Some(c) {
            quote = None;
        } else if quote.is_none() && matches!(c, '\'' | '"') {
            quote = Some(c);
        }
    }
    None
}

fn tool_name(written: &str) -> String {
    if let Some(prefix) = written.get(..5)
        && prefix.eq_ignore_ascii_case("mcp__")
    {
        return format!("mcp__{}", &written[5..]);
    }
    let letters = written.replace(['_', '-', ' '], "");
    let mut names = TOOLS.iter().map(|tool| tool.name).chain(["Task"]);
    match names.find(|name| name.eq_ignore_ascii_case(&letters)) {
        Some(name) if current_name(written) != current_name(name) => name.to_owned(),
        _ => written.to_owned(),
    }
}

fn specifiers_for(tool: &Tool, written: &str, anchors: &Anchors) -> Vec<String> {
    let mut specifier = written;
    if let Some((field, value)) = written.split_once(':')
        && field.trim() == tool.subject
        && !tool.parameters.contains(&tool.subject)
        && value.trim() != "*"
    {
        specifier = value.trim();
    }
    let specifier = without_enclosing_quotes(specifier);
    match tool.kind {
        ToolKind::Shell => vec![command(specifier, tool)],
        ToolKind::Read | ToolKind::Search | ToolKind::Edit => {
            alternatives(specifier).iter().map(|alternative| path(alternative, anchors)).collect()
        }
        ToolKind::Fetch => domains(specifier),
        _ => vec![specifier.to_owned()],
    }
}

fn without_enclosing_quotes(text: &str) -> &str {
    for quote in ['"', '\'', '`'] {
        if let Some(inside) = text.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote))
            && !inside.contains(quote)
        {
            return inside.trim();
        }
    }
    text
}

fn command(written: &str, tool: &Tool) -> String {
    if written.split_once(':').is_some_and(|(field, _)| tool.parameters.contains(&field.trim())) {
        return written.to_owned();
    }
    let mut text = match [": *", ":**", " **"].iter().find_map(|ending| written.strip_suffix(ending)) {
        Some(stem) => format!("{stem} *"),
        None => written.to_owned(),
    };
    // `git:push` and `curl:* | sh`. No program has a colon in its name.
    if let Some((program, rest)) = text.split_once(':')
        && is_bare_name(program)
        && !matches!(rest, "" | "*")
    {
        text = format!("{program} {}", rest.trim_start());
    }
    // A denial already holds for a program under any path, so one that names a path holds for the bare name.
    for directory in ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/"] {
        if let Some(rest) = text.strip_prefix(directory)
            && rest.split([' ', ':']).next().is_some_and(is_bare_name)
        {
            return rest.to_owned();
        }
    }
    text
}

fn is_bare_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Expands `*.{pem,key}`. Empty if there would be too many.
fn alternatives(pattern: &str) -> Vec<String> {
    let mut finished = Vec::new();
    let mut pending = vec![pattern.to_owned()];
    while let Some(text) = pending.pop() {
        let Some((open, close)) = innermost_alternatives(&text) else {
            finished.push(text);
            continue;
        };
        for choice in text[open + 1..close].rsplit(',') {
            pending.push(format!("{}{}{}", &text[..open], choice.trim(), &text[close + 1..]));
            if finished.len() + pending.len() > MOST_ALTERNATIVES {
                return Vec::new();
            }
        }
    }
    finished
}

/// The positions of the first pair of braces that holds a comma and no other brace.
fn innermost_alternatives(text: &str) -> Option<(usize, usize)> {
    let mut open = None;
    for (position, c) in text.char_indices() {
        if c == '{' {
            open = Some(position);
        } else if c == '}'
            && let Some(start) = open.take()
            && text[start..position].contains(',')
        {
            return Some((start, position));
        }
    }
    None
}

fn path(written: &str, anchors: &Anchors) -> String {
    let mut text = with_forward_slashes(written);
    if let Some(stem) = text.strip_suffix(":*") {
        text = format!("{stem}*");
    }
    let unanchored = text.trim_start_matches('/');
    let (first, rest) = unanchored.split_once('/').unwrap_or((unanchored, ""));
    let first = without_enclosing_quotes(first);
    let is_own_home = first.strip_prefix('~').is_some_and(|user| anchors.home.file_name() == Some(user.as_ref()));
    if HOME_VARIABLES.contains(&first) || is_own_home || (first == "~" && text.starts_with('/')) {
        return format!("~/{rest}");
    }
    if WORKSPACE_VARIABLES.contains(&first) {
        return format!("/{}", if rest.is_empty() { "**" } else { rest });
    }
    // With a workspace at /app, `/app/x` may well mean its own `app/x`. A longer start is no coincidence.
    let starts_at = |anchor: &Path| anchor.components().count() > 2 && Path::new(&text).starts_with(anchor);
    if !text.starts_with("//") && (starts_at(&anchors.home) || starts_at(&anchors.workspace)) {
        return format!("/{text}");
    }
    text
}

/// Turns the backslashes that escape nothing into slashes.
fn with_forward_slashes(path: &str) -> String {
    let mut text = String::with_capacity(path.len());
    let mut rest = path;
    while let Some((before, after)) = rest.split_once('\\') {
        text.push_str(before);
        if let Some(after) = after.strip_prefix('\\') {
            text.push_str("\\\\");
            rest = after;
            continue;
        }
        let separates = after.starts_with("**") || after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        // In `*\.pem` it is a needless escape.
        let starts_hidden_name = after.starts_with('.') && !text.is_empty() && !text.ends_with(['*', '/']);
        text.push(if separates || starts_hidden_name { '/' } else { '\\' });
        rest = after;
    }
    text + rest
}

/// Nothing if the specifier names only some of a host's pages.
fn domains(written: &str) -> Vec<String> {
    let mut address = written;
    if let Some((field, value)) = written.split_once(':')
        && ["domain", "host"].iter().any(|name| field.trim().eq_ignore_ascii_case(name))
    {
        address = without_enclosing_quotes(value.trim());
    }
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = match address.split_once('/') {
        Some((host, "" | "*" | "**")) => host,
        _ => address,
    };
    match host.strip_prefix('.') {
        Some(name) => vec![format!("domain:{name}"), format!("domain:*.{name}")],
        None => vec![format!("domain:{host}")],
    }
}
