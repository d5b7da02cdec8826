//! A session's denials in the words of each reader. Their text comes from a job, and stays text.

use crate::printing::{abridged, counted, printable};
use crate::session::{Denial, Denials};

/// How many kinds of denial the terminal shows, and how many annotations of one level GitHub keeps for a step.
const MOST_SHOWN: usize = 10;
/// With the longest texts, this many rows stay under GitHub's 1 MiB for a step summary.
const MOST_ROWS: usize = 50;
const WHERE_THE_REST_IS: &str = "`corral audit list --denied` lists them all";

fn times(denial: &Denial) -> String {
    if denial.times > 1 { format!(" ({} times)", denial.times) } else { String::new() }
}

/// How many denials the first `most` kinds leave out, if any.
fn left_out(denials: &Denials, most: usize) -> Option<String> {
    let rest = denials.total - denials.kinds.iter().take(most).map(|denial| denial.times).sum::<u64>();
    if rest > 0 { Some(format!("and {rest} more; {WHERE_THE_REST_IS}")) } else { None }
}

pub fn for_terminal(denials: &Denials) -> String {
    if denials.total == 0 {
        return String::new();
    }
    let line = |denial: &Denial| {
        if denial.why().starts_with(&format!("{} is refused", denial.what.replacen(":443/", "/", 1))) {
            return format!("  {}{}", denial.why(), times(denial));
        }
        format!(
            "  {}{}: {}",
            abridged(&denial.what, if denial.is_file { 200 } else { 80 }),
            times(denial),
            denial.why()
        )
    };
    let lines = denials.kinds.iter().take(MOST_SHOWN).map(line);
    let lines = lines.chain(left_out(denials, MOST_SHOWN).map(|rest| format!("  {rest}")));
    let lines = [format!("{} in this session:", counted(denials.total, "denial"))].into_iter().chain(lines);
    // GitHub's runner takes `##[` for a command anywhere in a line.
    lines.map(|line| format!("corral: {}\n", printable(&line).replace("##[", "## ["))).collect()
}

pub fn annotations(denials: &Denials, fatal: bool) -> String {
    let level = if fatal { "error" } else { "warning" };
    let data = |text: &str| printable(text).replace('%', "%25");
    let annotation = |denial: &Denial| {
        let title = data(&abridged(&denial.what, 80)).replace(':', "%3A").replace(',', "%2C");
        format!("::{level} title=Corral denied {title}::{}\n", data(&(denial.why() + &times(denial))))
    };
    // The job's output may have stopped in the middle of a line, where a command does not count.
    let mut text = String::from(if denials.total > 0 { "\n" } else { "" });
    text.extend(denials.kinds.iter().take(MOST_SHOWN).map(annotation));
    text
}

pub fn markdown(denials: &Denials, corral_failed: bool) -> String {
    let mut text = String::new();
    if corral_failed {
        text += "\n### Corral failed\n\nThe job's log says why.\n";
    }
    if denials.total > 0 {
        text += &markdown_table(denials);
    }
    text
}

fn markdown_table(denials: &Denials) -> String {
    // As references, punctuation has no meaning in Markdown or HTML. In `code`, GitHub links no address or name.
    let code = |text: &str| {
        let plain = |c: char| if c.is_ascii_punctuation() { format!("&#{};", u32::from(c)) } else { c.into() };
        format!("<code>{}</code>", printable(text).chars().map(plain).collect::<String>())
    };
    let row = |denial: &Denial| {
        let rule = denial.rule.as_deref().map(code).unwrap_or_default();
        format!("| {} | {} | {rule} | {} |\n", code(&denial.what), denial.times, code(&denial.why()))
    };
    format!(
        "\n### Corral: {}\n\n| Denied | Times | Rule | Why |\n|---|--:|---|---|\n{}\n{}",
        counted(denials.total, "denial"),
        denials.kinds.iter().take(MOST_ROWS).map(row).collect::<String>(),
        left_out(denials, MOST_ROWS).map(|rest| format!("…{rest}.\n")).unwrap_or_default()
    )
}

/// One failed test for each kind of denial. Without any, one test says whether the session ran.
pub fn junit(denials: &Denials, corral_failed: bool) -> String {
    let xml = |text: &str| {
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    };
    let case = |name: &str, body: &str| {
        format!("    <testcase classname=\"corral\" name=\"{}\">{body}</testcase>\n", xml(name))
    };
    let failure =
        |kind: &str, why: &str| format!("<failure type=\"{}\" message=\"{1}\">{1}</failure>", xml(kind), xml(why));
    let denied = |denial: &Denial| {
        case(&denial.what, &failure(denial.rule.as_deref().unwrap_or("denied"), &(denial.why() + &times(denial))))
    };
    let mut cases: Vec<String> = denials.kinds.iter().map(denied).collect();
    cases.extend(left_out(denials, usize::MAX).map(|rest| case("further denials", &failure("denied", &rest))));
    let failures = cases.len();
    let errors = u8::from(corral_failed);
    if corral_failed {
        cases.push(case("the session ran", "<error message=\"Corral failed; the job's log says why\"/>"));
    } else if cases.is_empty() {
        cases.push(case("nothing was denied", ""));
    }
    let counts = format!("name=\"corral\" tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\"", cases.len());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite {counts}>\n{}  </testsuite>\n</testsuites>\n",
        cases.concat()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn denials(commands: impl IntoIterator<Item = String>) -> Denials {
        let mut denials = Denials::default();
        for command in commands {
            let event =
                json!({"decision": "deny", "tool_name": "Bash", "tool_input": {"command": command}, "reason": command});
            denials.count(event.as_object().unwrap());
        }
        denials
    }

    #[test]
    fn a_jobs_text_starts_no_command_and_no_markup() {
        let denials = denials(["a\n::add-mask::b, 100%0A ##[error]| [x](y) <b>\x1b".to_owned()]);
        assert_eq!(
            annotations(&denials, true).split_once("::a").unwrap().0,
            "\n::error title=Corral denied Bash a\\n%3A%3Aadd-mask%3A%3Ab%2C 100%250A ##[error]| [x](y) <b>\\u{1b}"
        );
        assert_eq!(annotations(&denials, false).trim().lines().count(), 1);
        let told = for_terminal(&denials);
        assert!(
            told.lines().all(|line| line.starts_with("corral: ")) && !told.contains("##[") && !told.contains('\x1b')
        );
        let row = markdown(&denials, false).lines().nth(5).unwrap().replace("<code>", "").replace("</code>", "");
        assert!(row.matches('|').count() == 5 && !row.contains(['<', '[', '(', ':', '\\']), "{row}");
    }

    #[test]
    fn many_denials_are_counted_and_stay_within_githubs_limits() {
        let denials = denials((0..1200).map(|n| format!("{n}{}", "\u{202e}".repeat(500))));
        assert!(for_terminal(&denials).contains("and 1190 more"));
        assert_eq!(annotations(&denials, true).trim().lines().count(), 10);
        let page = markdown(&denials, false);
        assert!(page.len() < 1 << 20 && page.contains("and 1150 more"), "{}", page.len());
        assert!(junit(&denials, false).contains("and 200 more"));
    }
}
