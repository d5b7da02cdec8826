//! Reads what a project's files say of its registries, services and variables. None of them is trusted.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use crate::audit::secret_names::mentions_secret;
use crate::policy::{Allowance, AllowanceKind};
use crate::rule::{Host, glob_matches};

/// How deep and how far the project is searched, and how long a list may get.
const DEPTH: usize = 3;
const MOST_ENTRIES: usize = 20_000;
const MOST_FINDINGS: usize = 60;
const NOT_SEARCHED: [&str; 7] = ["node_modules", "target", "vendor", "build", "dist", "venv", "third_party"];

/// Each language, its files, and the words that mark a line of those which names a source of packages.
#[rustfmt::skip]
const LANGUAGES: [(&str, &str, &str); 9] = [
    ("JavaScript", "package.json package-lock.json yarn.lock pnpm-lock.yaml bun.lock .npmrc .yarnrc .yarnrc.yml", "resolved tarball registry"),
    ("Python", "pyproject.toml requirements*.txt uv.lock poetry.lock Pipfile Pipfile.lock pip.conf", "index-url find-links registry url="),
    ("Rust", "Cargo.lock .cargo/config.toml", "source= index= registry="),
    ("Go", "go.mod", ""),
    ("Java", "pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts gradle-wrapper.properties", "<url> url uri( maven("),
    ("Ruby", "Gemfile Gemfile.lock", "source remote:"),
    (".NET", "*.csproj *.fsproj nuget.config NuGet.Config NuGet.config", "value="),
    ("C or C++", "CMakeLists.txt meson.build conanfile.txt vcpkg.json", "git_repository"),
    ("conda", "environment.yml environment.yaml", "-http"),
];
const COMPOSE_FILES: &str = "compose*.y*ml docker-compose*.y*ml";
const ENV_EXAMPLES: &str = ".env.example .env.sample .env.template";
const SECRET_FILES: &str = ".env .env.local .env.production .env.*.local";
const USUAL_PORTS: [(&str, u16); 5] =
    [("postgres", 5432), ("mysql", 3306), ("redis", 6379), ("mongodb", 27017), ("amqp", 5672)];

pub struct Finding {
    pub allowance: Allowance,
    /// The first that has it.
    pub file: String,
}

#[derive(Default)]
pub struct Survey {
    pub languages: BTreeSet<&'static str>,
    pub findings: Vec<Finding>,
    pub secret_files: Vec<String>,
}

/// Its regular files, relative to `top`.
fn files(top: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut waiting = std::collections::VecDeque::from([PathBuf::new()]);
    while let Some(directory) = waiting.pop_front().filter(|_| found.len() + waiting.len() < MOST_ENTRIES) {
        for entry in std::fs::read_dir(top.join(&directory)).into_iter().flatten().flatten().take(MOST_ENTRIES) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_searched = (!name.starts_with('.') || name == ".cargo") && !NOT_SEARCHED.contains(&&*name);
            match entry.file_type() {
                Ok(kind) if kind.is_file() => found.push(directory.join(name)),
                Ok(kind) if kind.is_dir() && is_searched && directory.iter().count() + 1 < DEPTH => {
                    waiting.push_back(directory.join(name))
                }
                _ => {}
            }
        }
    }
    found.sort_by_key(|path| (path.iter().count(), path.clone()));
    found
}

fn is_among(path: &Path, names: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    names.split(' ').any(|pattern| glob_matches(pattern, &name) || path.ends_with(pattern))
}

fn addresses(line: &str) -> impl Iterator<Item = url::Url> {
    let words = line.split(|c: char| c.is_whitespace() || "\"'<>(),=+{}".contains(c));
    words.filter(|word| word.contains("://")).filter_map(|word| url::Url::parse(word).ok())
}

/// Cuts YAML at its outermost keys.
fn blocks<'a>(lines: &[&'a str]) -> Vec<Vec<&'a str>> {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut all: Vec<Vec<&str>> = Vec::new();
    for line in lines.iter().filter(|line| !line.trim().is_empty()) {
        match all.last_mut() {
            Some(block) if depth(line) > depth(block[0]) || line.trim_start().starts_with("- ") => block.push(line),
            _ => all.push(vec![line]),
        }
    }
    all
}

fn blocks_under<'a>(lines: &[&'a str], key: &str) -> Vec<Vec<&'a str>> {
    blocks(lines).into_iter().filter(|block| block[0].trim_start().starts_with(key)).collect()
}

impl Survey {
    pub fn of(top: &Path) -> Self {
        let mut survey = Self::default();
        for path in files(top) {
            let file = path.display().to_string();
            let text = || {
                let bytes = crate::git::read(&top.join(&path)).unwrap_or_default();
                String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
            };
            if let Some((language, _, marks)) = LANGUAGES.iter().find(|(_, names, _)| is_among(&path, names)) {
                survey.languages.insert(language);
                survey.read_sources(&text(), marks, &file);
            } else if is_among(&path, COMPOSE_FILES) {
                survey.read_services(&text(), &file);
            } else if is_among(&path, ENV_EXAMPLES) {
                survey.read_variables(&text(), &file);
            } else if is_among(&path, SECRET_FILES) && survey.secret_files.len() < MOST_FINDINGS {
                survey.secret_files.push(format!("./{file}"));
            }
        }
        survey
    }

    fn add(&mut self, kind: AllowanceKind, value: impl ToString, file: &str) {
        let allowance = Allowance::new(kind, value);
        if self.findings.len() < MOST_FINDINGS && self.findings.iter().all(|known| known.allowance != allowance) {
            self.findings.push(Finding { allowance, file: file.into() });
        }
    }

    /// Only its host and port are kept, so no password in it is.
    fn add_address(&mut self, address: &url::Url, is_source: bool, file: &str) {
        let Some(Ok(host)) = address.host_str().map(Host::parse) else { return };
        let usual = USUAL_PORTS.iter().find(|(scheme, _)| address.scheme().starts_with(scheme));
        match address.port().or(usual.map(|(_, port)| *port)) {
            Some(port @ 1..) if host.is_loopback() => self.add(AllowanceKind::Port, port, file),
            _ if host.is_loopback() || !is_source || !address.scheme().starts_with("http") => {}
            Some(port) => self.add(AllowanceKind::Download, format!("{host}:{port}"), file),
            None => self.add(AllowanceKind::Download, host, file),
        }
    }

    fn read_sources(&mut self, text: &str, marks: &str, file: &str) {
        // Elsewhere a POM names its home page and its licence.
        let mut counts = !file.ends_with("pom.xml");
        for line in text.lines() {
            let plain = line.to_lowercase().replace(' ', "");
            if plain.contains("repository>") && file.ends_with("pom.xml") {
                counts = !plain.contains("</") || plain.contains("<url>");
            }
            if counts && !plain.starts_with(['#', ';']) && marks.split_whitespace().any(|mark| plain.contains(mark)) {
                for address in addresses(&line.replace("\\:", ":")) {
                    self.add_address(&address, true, file);
                }
            }
        }
    }

    /// The host's side of each TCP port of a service, as in `- "127.0.0.1:5432:5432"` or `published: 5432`. A service
    /// that is built from the project is its own server, which a job must be free to start.
    fn read_services(&mut self, text: &str, file: &str) {
        let lines: Vec<_> = text.lines().map(|line| line.split('#').next().unwrap_or_default()).collect();
        for service in blocks_under(&lines, "services:").into_iter().flat_map(|services| blocks(&services[1..])) {
            if service.iter().any(|line| line.trim_start().starts_with("build:")) {
                continue;
            }
            for line in blocks_under(&service[1..], "ports:").concat() {
                let is_gap = |c: char| c.is_whitespace() || "\"'[]{},".contains(c);
                let words: Vec<_> = line.split(is_gap).filter(|word| !word.is_empty()).collect();
                let published = words.windows(2).filter(|pair| pair[0] == "published:").map(|pair| pair[1]);
                let mapped = words.iter().filter(|word| !word.ends_with("/udp")).filter_map(|it| it.rsplit(':').nth(1));
                for port in published.chain(mapped).filter_map(|port| port.trim_matches('-').parse::<NonZeroU16>().ok())
                {
                    self.add(AllowanceKind::Port, port, file);
                }
            }
        }
    }

    fn read_variables(&mut self, text: &str, file: &str) {
        for (name, value) in text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('=')) {
            let has_login = addresses(value).any(|address| address.password().is_some());
            let is_name =
                name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if is_name && !mentions_secret(name) && !has_login {
                self.add(AllowanceKind::Variable, name, file);
            }
            // An address for the web is most often the project's own server.
            for address in addresses(value).filter(|address| is_name && !address.scheme().starts_with("http")) {
                self.add_address(&address, false, file);
            }
        }
    }
}
