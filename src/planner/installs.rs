//! Sends what a job installs for its user to the private home, where the usual place is shown read-only.

use std::path::Path;

use super::Environment;
use super::layout::Layout;
use super::toolchains;
use crate::paths::resolve;
use crate::policy::{Policy, Toolchain};
use crate::sandbox::{Access, Source};

/// In the private home.
const PREFIX: &str = ".installed";

const NODE_VERSIONS: [&str; 4] =
    [".asdf/installs/nodejs", ".local/share/mise/installs/node", ".nodenv/versions", ".volta/tools/image/node"];

/// Each tool's usual places in the home, the variable that moves them, and what that names below [`PREFIX`].
const MOVES: [(Toolchain, &[&str], &str, &str); 7] = [
    (Toolchain::Rust, &[".cargo/bin"], "CARGO_INSTALL_ROOT", ""),
    (Toolchain::Go, &["go/bin"], "GOBIN", "/bin"),
    (Toolchain::Python, &[".local/bin", ".local/lib"], "PYTHONUSERBASE", ""),
    (Toolchain::Python, &[".local/bin"], "PIPX_BIN_DIR", "/bin"),
    (Toolchain::Python, &[".local/pipx/venvs", ".local/share/pipx/venvs"], "PIPX_HOME", "/pipx"),
    (Toolchain::Python, &[".local/bin"], "UV_TOOL_BIN_DIR", "/bin"),
    (Toolchain::Python, &[".local/share/uv/tools"], "UV_TOOL_DIR", "/uv"),
];

/// `env` has the job's variables so far. One that the policy passes or sets stays.
pub(super) fn add(layout: &mut Layout, policy: &Policy, env: &mut Environment) {
    let home = &policy.anchors.home;
    let prefix = home.join(PREFIX).display().to_string();
    let presets = toolchains::of(policy);
    if presets.iter().all(|preset| *preset == Toolchain::Git) {
        return;
    }
    let is_read_only = |path: &Path| matches!(layout.host_access(path), Some((_, Access::Read)));
    let mut own = Environment::default();
    for (toolchain, places, name, below) in MOVES {
        if presets.contains(&toolchain) && places.iter().any(|place| is_read_only(&home.join(place))) {
            own.set(name, format!("{prefix}{below}"));
        }
    }
    if presets.contains(&Toolchain::Ruby) && env.get("GEM_HOME").is_none_or(|gems| is_read_only(gems.as_ref())) {
        let earlier: Vec<_> = ["GEM_HOME", "GEM_PATH"].iter().filter_map(|name| env.get(name)).collect();
        if !earlier.is_empty() {
            // An empty entry at the end stands for the usual places.
            env.set("GEM_PATH", format!("{}:", earlier.join(":")));
        }
        env.set("GEM_HOME", &prefix);
    }
    let has_prefix = ["npm_config_prefix", "NPM_CONFIG_PREFIX"].iter().any(|name| env.get(name).is_some());
    if presets.contains(&Toolchain::Node) && !has_prefix {
        move_npm(layout, home, env.get("PATH").unwrap_or_default(), &mut own);
    }
    if own.get("PYTHONUSERBASE").is_some() {
        keep_users_packages(layout, home);
    }
    env.fill_from(own);
    // Last, so that nothing which a job installs stands in for one of the user's programs.
    if let Some(path) = env.get("PATH").filter(|_| !policy.env.set.contains_key("PATH")) {
        env.set("PATH", format!("{path}:{prefix}/bin"));
    }
}

/// npm finds the settings of its installation through the prefix, and must not lose their registry.
fn move_npm(layout: &mut Layout, home: &Path, search_path: &str, own: &mut Environment) {
    let mut programs = std::env::split_paths(search_path).map(|directory| directory.join("node"));
    let Some(node) = programs.find(|program| program.is_absolute() && program.exists()) else { return };
    let real = resolve(&node);
    if real.ends_with("bin/node") {
        let settings = real.ancestors().nth(2).map(|top| top.join("etc/npmrc"));
        if let Some(settings) = settings.filter(|file| file.exists()) {
            own.set("NPM_CONFIG_GLOBALCONFIG", settings);
        }
    } else {
        // A version manager chooses the installation later.
        let versions = NODE_VERSIONS.iter().flat_map(|name| std::fs::read_dir(home.join(name))).flatten();
        if versions.flatten().any(|version| version.path().join("etc/npmrc").exists()) {
            return;
        }
    }
    own.set("NPM_CONFIG_PREFIX", home.join(PREFIX));
    // npx fails without it.
    layout.put(home.join(PREFIX).join("lib"), Source::Directory);
}

/// Python has one directory for the user's packages, so the new one leads on to the old.
fn keep_users_packages(layout: &mut Layout, home: &Path) {
    for version in std::fs::read_dir(home.join(".local/lib")).into_iter().flatten().flatten() {
        let packages = version.path().join("site-packages");
        if packages.is_dir() {
            let line = format!("import site; site.addsitedir({})\n", serde_json::json!(packages.to_string_lossy()));
            let file = home.join(PREFIX).join("lib").join(version.file_name()).join("site-packages/users-own.pth");
            layout.put(file, Source::Text(line));
        }
    }
}
