//! Presets: the parts of the real home that a toolchain needs, read-only and without credentials. Caches are private.

use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::{Environment, Machine};
use crate::git;
use crate::policy::Toolchain;
use crate::sandbox::{Access, OWN_DIR, Source};

struct Preset {
    /// Relative to the home.
    trees: &'static [&'static str],
    /// A variable that moves an installation, and the part of that place to show. It is passed on if that is all of it.
    moved_by: &'static [(&'static str, &'static str)],
    /// Files of `key = value` lines, of which a job gets those without secrets.
    settings: &'static [&'static str],
}

/// Version managers and shared installations, which serve several languages.
const SHARED: &[&str] = &[
    ".local/bin",
    ".asdf",
    ".tool-versions",
    ".local/share/mise",
    "/opt/hostedtoolcache",
    "/nix/store",
    "/home/linuxbrew/.linuxbrew",
];

fn preset(toolchain: Toolchain) -> Preset {
    match toolchain {
        Toolchain::Git => {
            Preset { trees: &[".config/git/ignore", ".config/git/attributes"], moved_by: &[], settings: &[] }
        }
        Toolchain::Rust => Preset {
            trees: &[".rustup", ".cargo/bin", ".cargo/env"],
            moved_by: &[("RUSTUP_HOME", ""), ("CARGO_HOME", "bin")],
            settings: &[".cargo/config.toml"],
        },
        Toolchain::Node => Preset {
            trees: &[
                ".nvm/versions",
                ".volta/bin",
                ".volta/tools",
                ".fnm",
                ".local/share/fnm",
                ".nodenv",
                ".npm-global/bin",
                ".npm-global/lib",
                ".bun/bin",
                ".deno/bin",
            ],
            moved_by: &[("NVM_DIR", "versions")],
            settings: &[".npmrc"],
        },
        Toolchain::Python => Preset {
            trees: &[
                ".pyenv",
                ".local/lib",
                ".local/pipx/venvs",
                ".local/share/pipx/venvs",
                ".local/share/uv/python",
                ".local/share/uv/tools",
                "miniconda3",
                "miniforge3",
                "anaconda3",
                "/opt/conda",
            ],
            moved_by: &[("PYENV_ROOT", "")],
            settings: &[".config/pip/pip.conf", ".pip/pip.conf"],
        },
        Toolchain::Go => Preset { trees: &["go/bin", "sdk", ".goenv"], moved_by: &[("GOROOT", "")], settings: &[] },
    }
}

/// Shows the toolchains, and adds the variables that they need to `env`.
pub(super) fn add(
    layout: &mut Layout,
    toolchains: impl Iterator<Item = Toolchain>,
    machine: &Machine<'_>,
    env: &mut Environment,
) {
    let home = &machine.places.home;
    let mut shared = Some(SHARED);
    for toolchain in toolchains {
        let Preset { trees, moved_by, settings } = preset(toolchain);
        if toolchain == Toolchain::Git {
            add_git(layout, machine, env);
        }
        for tree in trees.iter().chain(shared.take_if(|_| toolchain != Toolchain::Git).unwrap_or_default()) {
            show_tool(layout, &home.join(tree), home);
        }
        for (name, part) in moved_by {
            let Some(place) = machine.env.get(name).map(Path::new).filter(|place| place.is_absolute()) else {
                continue;
            };
            if show_tool(layout, &place.join(part), home) && part.is_empty() {
                env.set(name, place);
            }
        }
        for path in settings.iter().map(|name| home.join(name)) {
            if let Some(text) = git::read(&path).and_then(|bytes| String::from_utf8(bytes).ok()) {
                let is_toml = path.extension().is_some_and(|extension| extension == "toml");
                layout.put(
                    path,
                    Source::Text(if is_toml { toml_without_secrets(&text) } else { without_secrets(&text) }),
                );
            }
        }
    }
}

/// A link or a variable that leads to the home itself must not show that.
fn show_tool(layout: &mut Layout, path: &Path, home: &Path) -> bool {
    let is_tool = path.exists() && !home.starts_with(crate::paths::resolve(path));
    if is_tool {
        layout.show(path, Access::Read);
    }
    is_tool
}

fn is_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let key = text.split('=').next().unwrap_or_default();
    let has_user = text.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')));
    has_user
        || ["auth", "token", "password", "secret", "credential", "key", "proxy"].iter().any(|word| key.contains(word))
}

fn without_secrets(text: &str) -> String {
    let is_secret =
        |line: &&str| line.trim_start().starts_with(['#', ';']) || (line.contains(['=', '@']) && is_secret(line));
    text.lines().filter(|line| !is_secret(line)).flat_map(|line| [line, "\n"]).collect()
}

fn toml_without_secrets(text: &str) -> String {
    fn clean(table: &mut toml::Table) {
        table.retain(|key, value| key != "env" && !is_secret(&format!("{key}={}", value.as_str().unwrap_or_default())));
        table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(clean);
    }
    let mut table = text.parse().unwrap_or_default();
    clean(&mut table);
    table.to_string()
}

/// The files of the user's own git configuration, lowest rank first.
pub fn git_configuration(env: &Environment, home: &Path) -> Vec<PathBuf> {
    let base = env.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    env.get("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![base.join("git/config"), home.join(".gitconfig")], |file| vec![file.into()])
}

/// The records of worktrees that are out of sight are read-only, and `git gc` would fail when it came to tidy them.
const GIT_BASE: &str = "[include]
	path = /etc/gitconfig
[gc]
	reflogExpire = never
	reflogExpireUnreachable = never
	worktreePruneExpire = never
";

/// The user's settings stand in for the system's, which leaves `git config --global` to the private home.
fn add_git(layout: &mut Layout, machine: &Machine<'_>, env: &mut Environment) {
    let (home, mut copies) = (&machine.places.home, 0);
    let own = git_configuration(machine.env, home)
        .into_iter()
        .map(|file| shown_git_settings(layout, &file, home, &mut copies));
    let text = [GIT_BASE.to_owned()].into_iter().chain(own).collect();
    let path = format!("{OWN_DIR}/gitconfig");
    layout.put(&path, Source::Text(text));
    env.set("GIT_CONFIG_SYSTEM", path);
    env.extend(machine.env.matching(["GIT_AUTHOR_*", "GIT_COMMITTER_*"].into_iter()));
    if let Some(hosts) = git::read(&home.join(".ssh/known_hosts")) {
        layout.put(home.join(".ssh/known_hosts2"), Source::Text(String::from_utf8_lossy(&hosts).into_owned()));
    }
}

/// Each included file gets a copy of its own, so that git still tests the include's condition.
fn shown_git_settings(layout: &mut Layout, file: &Path, home: &Path, copies: &mut usize) -> String {
    const MOST_INCLUDES: usize = 32;
    let mut text = String::new();
    for mut entry in git::read(file).and_then(|bytes| git::config::parse(&bytes)).unwrap_or_default() {
        let path = entry.path(file.parent().unwrap_or(home), home);
        let names_file = entry.key.is("core", "excludesfile") || entry.key.is("core", "attributesfile");
        if (entry.key.is_include() || names_file) && *copies < MOST_INCLUDES {
            *copies += 1;
            entry.value = format!("{OWN_DIR}/gitconfig-{copies}");
            let copy = if names_file {
                String::from_utf8_lossy(&git::read(&path).unwrap_or_default()).into_owned()
            } else {
                shown_git_settings(layout, &path, home, copies)
            };
            layout.put(&entry.value, Source::Text(copy));
        } else if !git::keys::may_be_shown(&entry) {
            continue;
        }
        text += &entry.written();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_kept_and_its_credentials_are_not() {
        let npm = "registry=https://m.test/\r\n//m.test/:_authToken=s3\r\n# old s3\r\nextra = https://u:s3@m.test/\r\n";
        assert_eq!(without_secrets(npm), "registry=https://m.test/\n");
        let cargo =
            toml_without_secrets("[registries.a]\nindex = 'sparse+https://m.test/'\ntoken = 's3'\n[env]\nA = 's3'");
        assert!(cargo.contains("m.test") && !cargo.contains("s3"), "{cargo}");
    }
}
