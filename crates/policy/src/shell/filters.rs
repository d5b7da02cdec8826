//! Tells whether a sed or awk script only filters text, or may also open files and run commands.

use std::str::Chars;

/// Whether `script` is free of sed's `e`, `r` and `w`. What is not understood counts as one of them.
pub fn sed_only_filters(script: &str) -> bool {
    let mut rest = script.chars();
    while let Some(c) = rest.next() {
        let understood = match c {
            '/' => skip_delimited(&mut rest, '/', true),
            '\\' => rest.next().is_some_and(|delimiter| skip_delimited(&mut rest, delimiter, true)),
            's' | 'y' => rest.next().is_some_and(|delimiter| {
                let closed =
                    skip_delimited(&mut rest, delimiter, c == 's') && skip_delimited(&mut rest, delimiter, false);
                // Any other flag is read as a command, which `e` and `w` also are.
                rest = rest.as_str().trim_start_matches(|flag| "gpiImM0123456789 ".contains(flag)).chars();
                closed
            }),
            'a' | 'i' | 'c' => skip_delimited(&mut rest, '\n', false) || rest.as_str().is_empty(),
            '#' => {
                rest.find(|&c| c == '\n');
                true
            }
            ':' | 'b' | 't' | 'T' => {
                rest = rest.as_str().trim_start_matches(' ').trim_start_matches(char::is_alphanumeric).chars();
                true
            }
            _ => c.is_ascii_digit() || c.is_ascii_whitespace() || "$,~+!;{}=IMdDgGhHlnNpPqQxzF".contains(c),
        };
        if !understood {
            return false;
        }
    }
    true
}

/// Skips through the next unescaped `delimiter`. In a regular expression, one between brackets does not count.
fn skip_delimited(rest: &mut Chars<'_>, delimiter: char, is_regex: bool) -> bool {
    while let Some(c) = rest.next() {
        match c {
            _ if c == delimiter => return true,
            '\\' => {
                rest.next();
            }
            '[' if is_regex && !skip_brackets(rest) => return false,
            _ => {}
        }
    }
    false
}

fn skip_brackets(rest: &mut Chars<'_>) -> bool {
    let inside = rest.as_str();
    let inside = inside.strip_prefix('^').unwrap_or(inside);
    *rest = inside.strip_prefix(']').unwrap_or(inside).chars();
    while let Some(c) = rest.next() {
        match (c, rest.clone().next()) {
            (']', _) => return true,
            ('[', Some(kind @ (':' | '.' | '='))) => match rest.as_str()[1..].split_once(&format!("{kind}]")) {
                Some((_, after)) => *rest = after.chars(),
                None => return false,
            },
            _ => {}
        }
    }
    false
}

/// Whether `script` has none of awk's ways to reach a file, a command or the environment.
pub fn awk_only_filters(script: &str) -> bool {
    let redirects = script.split_once("print").is_some_and(|(_, after)| after.replace("||", "").contains(['>', '|']));
    !redirects && !["system", "getline", "ENVIRON", "ARGV", "@"].iter().any(|word| script.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sed_scripts_that_run_or_write_are_told_from_those_that_filter() {
        for script in
            ["1,20p", "s/we/er/g", "/^w/,/e$/{s|a|b|I;p}", "3a\\\nwrite\\\nrun", ":a;N;$!ba", "s/[[:alpha:]/]/w/"]
        {
            assert!(sed_only_filters(script), "{script}");
        }
        for script in ["1e id", "s/a/id/e", "s/a/b/gw f", "w f", "p;r f", "1a x\nw f", "bx;e id", "s/[/]/x/e", "s/a/b"]
        {
            assert!(!sed_only_filters(script), "{script}");
        }
    }

    #[test]
    fn awk_scripts_that_run_or_write_are_told_from_those_that_filter() {
        assert!(awk_only_filters("NR>3 || /a|b/ {print $1}"));
        for script in ["{system($0)}", "{print > \"f\"}", "{print | \"sh\"}", "BEGIN{\"id\" | getline}"] {
            assert!(!awk_only_filters(script), "{script}");
        }
    }
}
