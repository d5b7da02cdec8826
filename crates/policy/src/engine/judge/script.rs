//! Judges shell text: each command by the tables and by its files, and then what flows between commands.

use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::invocation::{Invocation, Setting};
use super::pattern::names_production;
use super::rows::{COMMAND_ROWS, Finding, Role};
use super::tables::{Risk, TABLES};
use super::web::{self, Reach};
use super::{Judge, Judgement, Source};
use crate::paths::normalize;
use crate::shell::{self, Access, Command, Effect, Flag, Gap, Script, Value, Word, WordKind, Wrapper};

/// One script being judged, from its first command to its last.
struct Review<'a> {
    judge: Judge<'a>,
    script: &'a Script,
    /// For each role, the commands so far that have it, in order.
    by_role: HashMap<Role, Vec<usize>>,
    /// The commands so far whose output may be private.
    private: Vec<usize>,
    /// Those whose output may be secret.
    secret: Vec<usize>,
    /// The names of the files that came from the network.
    downloads: HashSet<&'a str>,
    /// The names of the files that were written from text in the script, with that text.
    written: HashMap<&'a str, &'a str>,
}

impl Judge<'_> {
    pub(super) fn script(self, script: &Script, approved: &[bool]) -> Judgement {
        let mut review = Review {
            judge: Judge { setting: setting(script, self.setting), ..self },
            script,
            by_role: HashMap::default(),
            private: Vec::new(),
            secret: Vec::new(),
            downloads: HashSet::default(),
            written: HashMap::default(),
        };
        let judgements =
            (0..script.commands.len()).map(|index| review.command(index, approved.get(index) == Some(&true)));
        let commands = Judgement::gravest(judgements).and(review.environment_listings(approved));
        match &script.gap {
            // Each command whose name is computed has been judged by its guesses, or found unclear.
            None | Some(Gap::Computed(_)) => commands,
            Some(_) if self.source != Source::Call => commands,
            Some(gap) => commands.and(Judgement::Uncertain(format!("This cannot be judged, because {gap}."))),
        }
    }

    /// Judges shell text that was found inside other code or in a file that the script writes.
    pub(super) fn nested_script(self, text: &str, cwd: &Path) -> Judgement {
        if self.is_nested {
            return self.judgement(Some(Risk::Computed), text);
        }
        Self { is_nested: true, ..self }.script(&shell::analyze(text, cwd, &self.policy.anchors.home), &[])
    }
}

/// Adds what `script` sets to `setting`.
fn setting(script: &Script, mut setting: Setting) -> Setting {
    for command in &script.commands {
        let exported = if command.program() == "export" { command.arguments() } else { &[] };
        let assigned = command.assignments.iter().map(|it| (it.name.as_str(), it.value.text.as_str()));
        for (name, value) in assigned.chain(exported.iter().filter_map(|word| word.text.split_once('='))) {
            setting.production |= names_production(value);
            setting.testing |= name.ends_with("ENV") && value == "test";
            setting.remote |= (name.ends_with("HOST") && web::reach_of_host(value) == Reach::Remote)
                || (!value.starts_with("http") && web::reach_of_url(value) == Reach::Remote);
            if TABLES.web.port_variables.matches(name) {
                setting.port = value.parse().ok().or_else(|| web::local_port(value)).or(setting.port);
            }
        }
    }
    setting
}

fn any_within(sorted: &[usize], range: &Range<usize>) -> bool {
    sorted.get(sorted.partition_point(|&index| index < range.start)).is_some_and(|index| range.contains(index))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a wrapper runs a file of the project, as opposed to an installed program.
fn runs_own_code(wrapper: &Command) -> bool {
    let program = wrapper.program();
    let is_installed = TABLES.tasks.installed.matches(program);
    (program.contains('/') && !is_installed) || TABLES.tasks.interpreters.matches(shell::unversioned(program))
}

fn holds_secret(word: &Word) -> bool {
    word.variables.iter().any(|name| TABLES.secret_variables.matches(name))
}

impl<'a> Review<'a> {
    fn any_has_role(&self, role: Role, commands: &Range<usize>) -> bool {
        self.by_role.get(&role).is_some_and(|indices| any_within(indices, commands))
    }

    /// The command at `index` and the wrappers around it, whose redirections it shares.
    fn with_wrappers(&self, index: usize) -> impl Iterator<Item = &'a Command> + use<'a> {
        let commands = &self.script.commands;
        std::iter::successors(commands.get(index), |command| commands.get(command.parent?))
    }

    /// The text on a command's input: a here-document, or what the stage before it prints.
    fn input(&self, command: &'a Command) -> &'a str {
        let before = command.upstream.clone().last().map(|index| &self.script.commands[index]);
        let printed = || {
            let before = before?;
            let is_print = self.any_has_role(Role::Print, &(command.upstream.end - 1..command.upstream.end));
            match &before.input {
                None if is_print => before.arguments().last(),
                input => input.as_ref(),
            }
        };
        command.input.as_ref().or_else(printed).map_or("", |word| &word.text)
    }

    fn command(&mut self, index: usize, is_approved: bool) -> Judgement {
        let command = &self.script.commands[index];
        let is_fed = !command.upstream.is_empty() || self.with_wrappers(index).any(Command::has_redirected_input);
        let parent = command.parent.map(|at| &self.script.commands[at]);
        let mut invocation = Invocation::new(command, self.judge.setting, is_fed, self.input(command));
        let child = self.script.commands.get(index + 1).filter(|next| next.parent == Some(index));
        invocation.owns_options = child.is_none_or(|child| child.program() == command.program());
        invocation.is_own = parent.is_some_and(runs_own_code);
        let effect = command.effect();
        let files = command.named_files();
        // A wrapper's operands belong to what it runs, and are judged there.
        let is_opaque = effect == Effect::Other && !command.program().contains('/');
        let is_unfamiliar = is_opaque && command.wrapper == Wrapper::None && files.len() == command.redirects.len();
        invocation.reaches_host_service = is_opaque && self.judge.reaches_host_service(&invocation);
        let finding = COMMAND_ROWS.find(&invocation, is_unfamiliar);
        let is_only_checked = self
            .with_wrappers(index)
            .filter_map(|it| it.parent)
            .any(|at| self.any_has_role(Role::SyntaxCheck, &(at..at + 1)));
        let judgement = if is_approved || is_only_checked {
            Judgement::Routine
        } else {
            let by_file = files.iter().map(|&(access, file)| self.judge.operand_risk(command, &finding, access, file));
            let unexplained_words = if is_opaque { command.arguments() } else { &[] };
            let by_word = unexplained_words.iter().map(|word| self.mention_risk(command, &finding, word));
            let by_flow = [
                finding.risk.filter(|&risk| self.judge.row_applies(&invocation, &finding, risk)),
                self.code_source_risk(index, &invocation, &finding),
                self.leak_risk(index, &invocation, &finding),
            ];
            let risk = by_file.chain(by_word).chain(by_flow).flatten().filter(|&risk| self.judge.counts(risk)).max();
            let own = risk.map_or(Judgement::Routine, |_| Judgement::of(risk, shown(command)));
            // The rest may read files, which a denial does not need.
            if matches!(own, Judgement::Risky(_)) {
                own
            } else {
                own.and(self.code(index, &invocation, &finding)).and(self.run_in_turn(&invocation, &finding, parent))
            }
        };
        self.remember(index, &invocation, &finding, effect, &files);
        judgement
    }

    /// Judges what a command runs without the shell's knowing: a command among its arguments, or a file's code.
    fn run_in_turn(&self, invocation: &Invocation<'_>, finding: &Finding, parent: Option<&Command>) -> Judgement {
        let command = invocation.command;
        // A wrapper's own command is judged in its place.
        if command.wrapper != Wrapper::None && !command.program().contains('/') {
            let names_task = finding.roles.iter().any(|role| matches!(role, Role::Shell | Role::PackageScript));
            let is_own_task = names_task && (command.has_redirected_input() || invocation.program == "node");
            return if is_own_task { self.judge.tasks(invocation, finding, parent) } else { Judgement::Routine };
        }
        self.judge.behind_runner(command, finding).and(self.judge.tasks(invocation, finding, parent))
    }

    /// The risk in a path among the arguments of a program that may do anything with it.
    fn mention_risk(&self, command: &Command, finding: &Finding, word: &Word) -> Option<Risk> {
        let home = &self.judge.policy.anchors.home;
        let cwd = command.likely_cwd().unwrap_or(self.judge.facts.cwd);
        let may_write = !finding.is_known && command.wrapper == Wrapper::None;
        let risk = |name: &str| {
            let path = normalize(&name.strip_prefix("~/").map_or_else(|| cwd.join(name), |below| home.join(below)));
            let written = if may_write { self.judge.path_risk(Access::Write, &path) } else { None };
            let written = written.filter(|risk| matches!(risk, Risk::OwnPermissions | Risk::Persistence));
            // `/` is also a route and a separator.
            let access = if name == "/" || command.wrapper != Wrapper::None { Access::List } else { Access::Read };
            self.judge.path_risk(access, &path).max(written.map(|_| Risk::Tooling))
        };
        let names = word.values().iter().filter(|text| !text.contains(char::is_whitespace) && !text.contains("://"));
        names
            .flat_map(|text| text.split(['=', '@', ':', ',']))
            .filter(|name| !name.is_empty())
            .take(8)
            .map(risk)
            .max()?
    }

    /// The risk in where the code that a command runs comes from.
    fn code_source_risk(&self, index: usize, invocation: &Invocation<'_>, finding: &Finding) -> Option<Risk> {
        let command = invocation.command;
        let name = command.words.first()?;
        let from = |sources: &Range<usize>| {
            (self.any_has_role(Role::Download, sources) || self.any_has_role(Role::Decode, sources))
                .then_some(Risk::DownloadRun)
        };
        let is_setup = |word: &Word| self.any_has_role(Role::Setup, &word.sources);
        if name.kind > WordKind::Home {
            let is_guessed = self.script.commands.get(index + 1).is_some_and(|next| next.parent == Some(index));
            let is_plain = !name.is_partly_known && (name.sources.is_empty() || name.text.contains(")/"));
            return from(&name.sources).or((!(is_setup(name) || is_guessed && is_plain)).then_some(Risk::Computed));
        }
        let is_download = |word: &Word| self.downloads.contains(file_name(&word.text));
        let loads_download = finding.roles.contains(&Role::Loader)
            && (command.arguments().iter().any(is_download) || from(&command.upstream).is_some());
        if loads_download || (is_download(name) && (name.text.contains('/') || command.parent.is_some())) {
            return Some(Risk::DownloadRun);
        }
        let earlier = 0..index;
        let is_fetched_tree = self.any_has_role(Role::Clone, &earlier)
            || self.any_has_role(Role::Unpack, &earlier) && self.any_has_role(Role::Download, &earlier);
        if is_fetched_tree
            && (name.text.contains('/') && command.wrapper == Wrapper::Opaque || name.text.ends_with(".sh"))
        {
            return Some(Risk::Unvetted);
        }
        let is_shell = finding.roles.contains(&Role::Shell);
        if !is_shell && !finding.roles.contains(&Role::Interpreter) {
            return None;
        }
        match code_of(invocation, is_shell) {
            Some(code) if code.word.kind == WordKind::Pipe && is_setup(code.word) => None,
            Some(code) => from(&code.word.sources).or((code.word.kind == WordKind::Pipe).then_some(Risk::Computed)),
            None => {
                let mut redirects = self.with_wrappers(index).flat_map(|command| &command.redirects);
                let is_download = redirects.any(|it| is_download(&it.target));
                let is_unseen = is_shell && !command.upstream.is_empty() && command.input.is_none();
                let sources = command.input.as_ref().map_or(&command.upstream, |input| &input.sources);
                from(sources).or(is_download.then_some(Risk::DownloadRun)).or(is_unseen.then_some(Risk::Computed))
            }
        }
    }

    /// The risk that a command shows a secret or carries local data away.
    fn leak_risk(&self, index: usize, invocation: &Invocation<'_>, finding: &Finding) -> Option<Risk> {
        // A task builds its addresses from the output of other commands as a matter of course.
        if self.judge.source != Source::Call {
            return None;
        }
        let command = invocation.command;
        let mut words = command.arguments().iter().chain(&command.input);
        if finding.roles.contains(&Role::Messenger) {
            let urls = invocation.arguments.operands.iter().flat_map(|word| word.values());
            let by_url = urls.filter_map(|text| web::url_risk(&web::as_url(text)?)).max();
            let carries = words.any(|word| holds_secret(word) || any_within(&self.private, &word.sources));
            by_url.max((carries && web::reach(invocation, true) != Reach::Local).then_some(Risk::SendData))
        } else if finding.roles.contains(&Role::Poster) {
            words.any(|word| holds_secret(word) || any_within(&self.secret, &word.sources)).then_some(Risk::SendData)
        } else if finding.roles.contains(&Role::Push) {
            self.any_has_role(Role::AddRemote, &(0..index)).then_some(Risk::SendData)
        } else {
            (finding.roles.contains(&Role::Print) && words.any(holds_secret)).then_some(Risk::Credentials)
        }
    }

    /// Judges the code that an interpreter is given, or that the script wrote to the file that is now run.
    fn code(&mut self, index: usize, invocation: &Invocation<'a>, finding: &Finding) -> Judgement {
        let command = invocation.command;
        let judge = self.judge;
        let cwd = command.likely_cwd().unwrap_or(judge.facts.cwd);
        if let Some(text) = self.written.remove(command.program()) {
            let shebang = text.lines().next().filter(|line| line.starts_with("#!"));
            let is_shell = shebang.map_or(command.program().ends_with(".sh"), |line| line.ends_with("sh"));
            return if is_shell {
                judge.nested_script(text, cwd)
            } else {
                judge.inline(command.program(), text, cwd, false)
            };
        }
        if !finding.roles.contains(&Role::Interpreter) || self.script.children(Some(index)).next().is_some() {
            return Judgement::Routine;
        }
        let text =
            code_of(invocation, false).map_or(invocation.input, |code| code.values().next().unwrap_or(code.text()));
        judge.inline(invocation.program, text, cwd, self.any_has_role(Role::Download, &command.upstream))
    }

    fn remember(
        &mut self,
        index: usize,
        invocation: &Invocation<'a>,
        finding: &Finding,
        effect: Effect,
        files: &[(Access, Value<'a>)],
    ) {
        let command = invocation.command;
        for &role in &finding.roles {
            self.by_role.entry(role).or_default().push(index);
        }
        let is_public = finding.roles.contains(&Role::Public) && !command.arguments().iter().any(holds_secret);
        if !(is_public || command.wrapper == Wrapper::Transparent) || command.has_redirected_input() {
            self.private.push(index);
        }
        let is_key_file = |(_, file): &(_, Value<'_>)| TABLES.paths.credential_names.matches(file_name(file.text()));
        if finding.roles.contains(&Role::PrintEnvironment)
            || (effect == Effect::ReadOnly && files.iter().any(is_key_file))
        {
            self.secret.push(index);
        }
        let redirects = self
            .with_wrappers(index)
            .flat_map(|command| &command.redirects)
            .map(|it| (it.access, Value::whole(&it.target)));
        let outputs = files.iter().copied().chain(redirects).filter(|(access, _)| *access == Access::Write);
        let outputs = outputs.map(|(_, file)| file_name(file.values().next().unwrap_or(file.text())));
        let is_foreign = |role| finding.roles.contains(&role) || self.any_has_role(role, &command.upstream);
        let copies_download = files.iter().any(|(_, file)| self.downloads.contains(file_name(file.text())));
        if is_foreign(Role::Download) || is_foreign(Role::Decode) || copies_download {
            self.downloads.extend(outputs);
            if finding.roles.contains(&Role::Save) {
                let urls = invocation.arguments.operands.iter().filter(|word| word.text.contains("://"));
                self.downloads.extend(urls.filter_map(|url| url.text.split('?').next()).map(file_name));
            }
        } else {
            let printed = if finding.roles.contains(&Role::Print) { command.arguments().last() } else { None };
            let text = Some(invocation.input).filter(|input| !input.is_empty()).or(printed.map(|word| &*word.text));
            self.written.extend(outputs.filter_map(|name| Some((name, text?))));
        }
    }

    /// A listing of the environment shows its secrets, unless a later stage of the pipeline leaves them out.
    fn environment_listings(&self, approved: &[bool]) -> Judgement {
        let with_role = |role| self.by_role.get(&role).into_iter().flatten().copied();
        let is_filtered =
            |index| with_role(Role::SafeFilter).any(|at| self.script.commands[at].upstream.contains(&index));
        let shown =
            with_role(Role::PrintEnvironment).find(|&index| approved.get(index) != Some(&true) && !is_filtered(index));
        shown.map_or(Judgement::Routine, |index| {
            self.judge.judgement(Some(Risk::Credentials), self.script.commands[index].text())
        })
    }
}

/// The word that holds or names an interpreter's code. `None` if the code comes from its input.
fn code_of<'a>(invocation: &Invocation<'a>, is_shell: bool) -> Option<Value<'a>> {
    let arguments = &invocation.arguments;
    let words = invocation.command.arguments();
    if is_shell && arguments.options.iter().any(|(flag, _)| *flag == Flag::Short('s')) {
        return None;
    }
    let options = &TABLES.inline.code_options;
    let attached = arguments.options.iter().find_map(|&(flag, value)| if options.has(flag) { value } else { None });
    let following = || words.windows(2).find(|pair| options.matches(&pair[0].text)).map(|pair| Value::whole(&pair[1]));
    let operand = || arguments.operands.first().map(|word| Value::whole(word));
    attached.or_else(following).or_else(operand).filter(|code| !matches!(code.text(), "-" | "/dev/stdin"))
}

/// A command with its redirections, for a reason.
fn shown(command: &Command) -> String {
    let redirects = command
        .redirects
        .iter()
        .map(|it| format!("{} {}", if it.access == Access::Read { "<" } else { ">" }, it.target.text));
    [command.text()].into_iter().chain(redirects).collect::<Vec<_>>().join(" ").trim().to_owned()
}
