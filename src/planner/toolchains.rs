//! Presets: the parts of the real home that a toolchain needs, read-only and without credentials. Caches are private.

use std::path::Path;

use super::guards::Guards;
use super::layout::Layout;
use super::{Environment, Machine};
use crate::policy::Toolchain;
use crate::sandbox::{Access, GuardKind};

pub(super) const ALL: [Toolchain; 5] =
    [Toolchain::Git, Toolchain::Rust, Toolchain::Node, Toolchain::Python, Toolchain::Go];
pub(super) const KNOWN_HOSTS: &str = ".ssh/known_hosts";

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
        let Preset { trees, moved_by, .. } = preset(toolchain);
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

/// The settings files of a preset, relative to the home.
pub(super) fn settings(toolchain: Toolchain) -> &'static [&'static str] {
    preset(toolchain).settings
}

/// Pins what any preset would show or copy, wherever this job can write it, as in a repository of dotfiles. A link in
/// its place would show a later job whatever it leads to.
pub(super) fn pin(guards: &mut Guards<'_>, home: &Path) {
    let names = ALL.into_iter().flat_map(|toolchain| preset(toolchain).trees).chain(SHARED).chain([&KNOWN_HOSTS]);
    for path in names.map(|name| home.join(name)).filter(|path| path.exists()) {
        guards.add(&path, GuardKind::Pinned);
    }
}
