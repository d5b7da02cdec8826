//! Where a risk that the tables give for a command or a file does not hold.

use super::invocation::Invocation;
use super::rows::{Finding, Role};
use super::tables::Risk;
use super::web::{self, Reach};
use super::{Judge, Source};
use crate::shell::{Access, Command, Flag, Value, Word, WordKind};

impl Judge<'_> {
    /// Whether the risk that a row gives holds for this use of the command, under this policy.
    pub(super) fn row_applies(self, invocation: &Invocation<'_>, finding: &Finding, risk: Risk) -> bool {
        if invocation.owns_options && !finding.roles.contains(&Role::NoPreview) {
            let has_dry_run = risk.is_lasting() || !risk.is_certain();
            if invocation.asks_for_help() || (has_dry_run && invocation.is_dry_run()) {
                return false;
            }
        }
        if risk == Risk::Remote && self.is_contained() {
            return false;
        }
        if matches!(risk, Risk::SendData | Risk::RemoteData) && self.leaves_requests_to_broker(invocation) {
            return false;
        }
        self.source == Source::Call || self.is_plain_in_task(invocation, finding, risk)
    }

    /// A task's variables mostly name the project's own servers, and tests reset their own databases and containers.
    fn is_plain_in_task(self, invocation: &Invocation<'_>, finding: &Finding, risk: Risk) -> bool {
        let setting = self.setting;
        let mut values = invocation.command.arguments().iter().flat_map(Word::values);
        if finding.roles.contains(&Role::Download) {
            return values.any(|text| web::reach_of_url(text) == Reach::Remote) || invocation.program == "ssh";
        }
        let is_shared = setting.production
            || setting.remote
            || invocation.reaches_host_service
            || finding.roles.contains(&Role::Service)
            || web::reach(invocation, false) == Reach::Remote;
        self.source != Source::TestTask || is_shared || !matches!(risk, Risk::RemoteData | Risk::MassDelete)
    }

    /// The risk in a file that a command names.
    pub(super) fn operand_risk(
        self,
        command: &Command,
        finding: &Finding,
        access: Access,
        file: Value<'_>,
    ) -> Option<Risk> {
        if (self.source != Source::Call && !sweeps_known_place(command, file)) || is_bsd_sed_script(command, file) {
            return None;
        }
        if let Some(address) = file.text().strip_prefix("/dev/tcp/").or(file.text().strip_prefix("/dev/udp/")) {
            return (web::reach_of_host(address) == Reach::Remote).then_some(Risk::SendData);
        }
        // Moving sources within the project loses nothing.
        let is_move = command.program() == "mv" && access == Access::Delete;
        let is_remote = finding.roles.contains(&Role::Messenger) && file.text().contains(':');
        let risk = self.file_risk(command, access, file).filter(|_| !is_remote)?;
        let is_harmless = match risk {
            Risk::Sweeping => is_move || (self.has_undo() && removes_one_file(command, file)),
            // An empty directory configures nothing.
            Risk::OwnPermissions | Risk::Tooling => command.program() == "mkdir" && command.redirects.is_empty(),
            _ => false,
        };
        (!is_harmless).then_some(risk)
    }
}

/// Whether the command uses a whole tree or pattern at a place that is not guessed. In a task nothing less counts.
fn sweeps_known_place(command: &Command, file: Value<'_>) -> bool {
    let is_known =
        file.word.sources.is_empty() && (command.cwd.is_some() || file.values().any(|name| name.starts_with('/')));
    let mut options = command.sorted_arguments().options.into_iter();
    let is_recursive = options.any(|(flag, _)| matches!(flag, Flag::Short('r' | 'R') | Flag::Long("--recursive")));
    is_known && (is_recursive || file.values().any(|name| name.contains('*')))
}

/// Whether `file` is the script in `sed -i '' SCRIPT FILE`, as that is written for macOS.
fn is_bsd_sed_script(command: &Command, file: Value<'_>) -> bool {
    let is_script =
        |words: &[Word]| words[0].text == "-i" && words[1].text.is_empty() && std::ptr::eq(&words[2], file.word);
    command.program() == "sed" && command.arguments().windows(4).any(is_script)
}

/// Whether the command is an `rm` that cannot remove a directory, and `file` a variable that holds one name.
fn removes_one_file(command: &Command, file: Value<'_>) -> bool {
    let word = file.word;
    let mut options = command.sorted_arguments().options.into_iter();
    command.program() == "rm"
        && command.parent.is_none()
        && command.upstream.is_empty()
        && options.all(|(flag, _)| matches!(flag, Flag::Short('f' | 'v')))
        && word.kind == WordKind::Dynamic
        && word.sources.is_empty()
        && word.guesses.is_empty()
        && !word.text.contains(['*', '?', '[', '@'])
}
