//! Presets: the parts of the real home that a toolchain needs, read-only and without credentials. Caches are private.

use std::path::{Path, PathBuf};

use super::layout::Layout;
use crate::policy::{Places, Policy, Toolchain};
use crate::sandbox::Access;

pub(super) const ALL: [Toolchain; 10] = {
    use Toolchain::*;
    [Git, Rust, Node, Python, Go, Java, Ruby, Dotnet, C, Path]
};
/// The presets that `path` brings along, within the ceiling's bounds on paths and variables.
pub(super) const WITH_PATH: [Toolchain; 4] = [Toolchain::Java, Toolchain::Ruby, Toolchain::Dotnet, Toolchain::C];
pub(super) const KNOWN_HOSTS: &str = ".ssh/known_hosts";
/// Variables that name an installation which a tool uses whatever is on `PATH`.
pub(super) const INSTALLATION_VARIABLES: [&str; 7] =
    ["JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "DOTNET_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "GEM_HOME"];

#[derive(Default)]
struct Preset {
    /// Relative to the home.
    trees: &'static [&'static str],
    /// A variable that moves an installation, and the part of that place to show. It is passed on if that is all of it.
    moved_by: &'static [(&'static str, &'static str)],
    /// Files that a job gets without their secrets, relative to the home.
    settings: &'static [&'static str],
    /// The variables that choose a version or an index, or keep names private. They are passed on without secrets.
    variables: &'static str,
    /// Further ones, which list files or directories. Those are shown.
    search_paths: &'static str,
}

/// The variables that move a settings file: each with the file's name below that place, and its usual place.
const MOVED_SETTINGS: &[(&str, &str, &str)] = &[
    ("CARGO_HOME", "config.toml", ".cargo/config.toml"),
    ("CARGO_HOME", "config", ".cargo/config"),
    ("NPM_CONFIG_USERCONFIG", "", ".npmrc"),
    ("npm_config_userconfig", "", ".npmrc"),
    ("PIP_CONFIG_FILE", "", ".config/pip/pip.conf"),
    ("UV_CONFIG_FILE", "", ".config/uv/uv.toml"),
    ("CONDARC", "", ".condarc"),
    ("GOENV", "", ".config/go/env"),
    ("GRADLE_USER_HOME", "gradle.properties", ".gradle/gradle.properties"),
];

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
        Toolchain::Git => Preset { trees: &[".config/git/ignore", ".config/git/attributes"], ..Preset::default() },
        Toolchain::Rust => Preset {
            trees: &[".rustup", ".cargo/bin", ".cargo/env"],
            moved_by: &[("RUSTUP_HOME", ""), ("CARGO_HOME", "bin")],
            settings: &[".cargo/config.toml", ".cargo/config"],
            variables: "RUSTUP_TOOLCHAIN RUSTUP_DIST_SERVER CARGO_REGISTRY_DEFAULT CARGO_REGISTRIES_*_INDEX \
                CARGO_NET_OFFLINE",
            search_paths: "",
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
            settings: &[".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".bunfig.toml"],
            variables: "NODENV_VERSION NPM_CONFIG_*REGISTRY npm_config_*registry YARN_REGISTRY YARN_NPM_REGISTRY_SERVER \
                COREPACK_NPM_REGISTRY BUN_CONFIG_REGISTRY NPM_CONFIG_IGNORE_SCRIPTS npm_config_ignore_scripts",
            search_paths: "",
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
            settings: &[".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc"],
            variables: "PYENV_VERSION PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_NO_INDEX PIP_FIND_LINKS PIP_TRUSTED_HOST \
                PIP_REQUIRE_VIRTUALENV UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_INDEX_STRATEGY \
                UV_NO_INDEX UV_PYTHON",
            search_paths: "",
        },
        Toolchain::Go => Preset {
            trees: &["go/bin", "sdk", ".goenv"],
            moved_by: &[("GOROOT", "")],
            settings: &[".config/go/env"],
            variables: "GOPRIVATE GOPROXY GONOPROXY GOSUMDB GONOSUMDB GOINSECURE GOVCS GOFLAGS GOTOOLCHAIN GOENV_VERSION",
            search_paths: "",
        },
        Toolchain::Java => Preset {
            trees: &[".sdkman/candidates", ".jenv/versions", ".jdks", ".gradle/jdks"],
            settings: &[".m2/settings.xml", ".m2/toolchains.xml", ".gradle/gradle.properties"],
            variables: "JENV_VERSION",
            search_paths: "JAVA_HOME MAVEN_HOME GRADLE_HOME CLASSPATH",
            ..Preset::default()
        },
        Toolchain::Ruby => Preset {
            trees: &[
                ".rbenv",
                ".rubies",
                ".rvm/rubies",
                ".rvm/gems",
                ".gem/ruby",
                ".local/share/gem/ruby",
                "/var/lib/gems",
            ],
            settings: &[".gemrc", ".bundle/config"],
            variables: "RBENV_VERSION BUNDLE_MIRROR__*",
            search_paths: "GEM_HOME GEM_PATH",
            ..Preset::default()
        },
        Toolchain::Dotnet => Preset {
            trees: &[".dotnet/tools"],
            settings: &[".nuget/NuGet/NuGet.Config"],
            variables: "DOTNET_NOLOGO DOTNET_CLI_TELEMETRY_OPTOUT DOTNET_ROLL_FORWARD DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
            search_paths: "DOTNET_ROOT",
            ..Preset::default()
        },
        Toolchain::C => Preset {
            trees: &[".local/include", ".local/share/cmake", ".local/share/pkgconfig"],
            variables: "CC CXX AR LD CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CMAKE_GENERATOR CMAKE_BUILD_TYPE ASAN_OPTIONS \
                UBSAN_OPTIONS NIX_CC NIX_CFLAGS_COMPILE NIX_LDFLAGS NIX_*_WRAPPER_TARGET_*",
            search_paths: "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH CMAKE_PREFIX_PATH CMAKE_TOOLCHAIN_FILE",
            ..Preset::default()
        },
        Toolchain::Path => Preset {
            settings: &[".config/mise/config.toml"],
            variables: "ASDF_*_VERSION MISE_*_VERSION CONDA_DEFAULT_ENV",
            search_paths: "ASDF_DATA_DIR MISE_DATA_DIR LOCALE_ARCHIVE",
            ..Preset::default()
        },
    }
}

/// The policy's presets, with those that they bring along.
pub(super) fn of(policy: &Policy) -> Vec<Toolchain> {
    let files = &policy.filesystem;
    let mut all: Vec<_> = files.toolchains.iter().map(|toolchain| toolchain.value).collect();
    if files.has_toolchain(Toolchain::Path) {
        all.extend(WITH_PATH.into_iter().filter(|toolchain| !files.has_toolchain(*toolchain)));
    }
    all
}

/// The names of a preset's variables that list paths.
pub(super) fn search_paths(toolchain: Toolchain) -> impl Iterator<Item = &'static str> {
    preset(toolchain).search_paths.split_whitespace()
}

/// The trees of a preset alone, whether or not they exist.
pub(super) fn own_trees(toolchain: Toolchain, home: &Path) -> impl Iterator<Item = PathBuf> {
    preset(toolchain).trees.iter().map(move |tree| home.join(tree))
}

/// A link or a variable that leads to the home itself must not show that.
fn is_tool(path: &Path, home: &Path) -> bool {
    path.exists() && !home.starts_with(crate::paths::resolve(path))
}

/// What some presets show on this machine, each tree with the position of the first preset that has it.
pub(super) fn trees(toolchains: impl IntoIterator<Item = Toolchain>, places: &Places) -> Vec<(usize, PathBuf)> {
    let mut found = Vec::new();
    let mut shared = SHARED;
    for (position, toolchain) in toolchains.into_iter().enumerate() {
        let Preset { trees, moved_by, .. } = preset(toolchain);
        let shared = if toolchain == Toolchain::Git { &[] } else { std::mem::take(&mut shared) };
        for tree in trees.iter().chain(shared) {
            found.push((position, places.home.join(tree)));
        }
        for (name, part) in moved_by {
            found.extend(places.path_in(name).map(|place| (position, place.join(part))));
        }
    }
    found.retain(|(_, tree)| is_tool(tree, &places.home));
    found
}

pub(super) fn show(layout: &mut Layout, toolchains: impl IntoIterator<Item = Toolchain>, places: &Places) {
    for (_, tree) in trees(toolchains, places) {
        layout.show(&tree, Access::Read);
    }
}

/// Patterns for the names of the caller's variables that a preset passes on.
pub(super) fn variables(toolchain: Toolchain, places: &Places) -> Vec<&'static str> {
    let Preset { moved_by, variables, .. } = preset(toolchain);
    let mut names: Vec<_> = variables.split_whitespace().chain(search_paths(toolchain)).collect();
    for (name, part) in moved_by {
        if part.is_empty() && places.path_in(name).is_some_and(|place| is_tool(place, &places.home)) {
            names.push(name);
        }
    }
    if toolchain == Toolchain::Path {
        names.extend(INSTALLATION_VARIABLES);
    }
    names
}

/// The settings files of a preset, relative to the home.
pub(super) fn settings(toolchain: Toolchain) -> &'static [&'static str] {
    preset(toolchain).settings
}

/// Where the user's tools read the settings file that is usually at `name`.
pub fn settings_file(name: &str, places: &Places) -> PathBuf {
    for (variable, below, usual) in MOVED_SETTINGS {
        if *usual == name
            && let Some(place) = places.path_in(variable)
        {
            return if below.is_empty() { place.to_owned() } else { place.join(below) };
        }
    }
    match (name.strip_prefix(".config/"), places.path_in("XDG_CONFIG_HOME")) {
        (Some(below), Some(directory)) => directory.join(below),
        _ => places.home.join(name),
    }
}

/// What any preset would show or copy. It is pinned wherever this job can write it, as in a repository of dotfiles,
/// because a link in its place would show a later job whatever it leads to.
pub(super) fn paths_to_pin(home: &Path) -> impl Iterator<Item = PathBuf> {
    let names = ALL.into_iter().flat_map(|toolchain| preset(toolchain).trees).chain(SHARED).chain([&KNOWN_HOSTS]);
    names.map(|name| home.join(name)).filter(|path| path.exists())
}
