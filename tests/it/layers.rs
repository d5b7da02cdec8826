//! The workspace's structure, as docs/architecture.md gives it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path],
        Err(_) => Vec::new(),
    }
}

/// The modules that `text` names after `crate::`, alone or in braces.
fn named_modules(text: &str) -> Vec<&str> {
    let lists = text.split("crate::").skip(1).map(|rest| {
        rest.strip_prefix('{').map_or(rest.split([',', '\n']).next().unwrap(), |list| list.split('}').next().unwrap())
    });
    lists
        .flat_map(|list| list.split(','))
        .filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next())
        .collect()
}

#[test]
fn a_module_uses_only_lower_layers() {
    let rows = include_str!("../../docs/architecture.md").lines().filter_map(|line| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        Some((cells.next()?.parse::<u32>().ok()?, cells.next()?.trim_matches('`')))
    });
    let layers: BTreeMap<&str, u32> = rows.map(|(layer, module)| (module, layer)).collect();
    for root in ["src", "crates/policy/src"].map(|root| Path::new(PROJECT).join(root)) {
        for file in sources(root.clone()) {
            let top = file.strip_prefix(&root).unwrap().iter().next().unwrap();
            let module = top.to_str().unwrap().trim_end_matches(".rs");
            if ["lib", "bin"].contains(&module) {
                continue;
            }
            let own = layers.get(module).unwrap_or_else(|| panic!("docs/architecture.md lacks {module}"));
            let text = fs::read_to_string(&file).unwrap();
            for used in named_modules(&text).into_iter().filter(|used| *used != module) {
                assert!(layers.get(used).is_none_or(|layer| layer < own), "{} uses {used}", file.display());
            }
        }
    }
}

#[test]
fn only_sys_may_be_unsafe() {
    let sys = Path::new(PROJECT).join("crates/sandbox/src/sys");
    for file in ["src", "crates"].into_iter().flat_map(|root| sources(Path::new(PROJECT).join(root))) {
        let lifts_the_ban = fs::read_to_string(&file).unwrap().contains("unsafe_code");
        assert!(!lifts_the_ban || file.starts_with(&sys), "{} lifts the ban on unsafe", file.display());
    }
}

#[test]
fn the_policy_crate_has_no_processes_and_no_network() {
    for file in sources(Path::new(PROJECT).join("crates/policy/src")) {
        let text = fs::read_to_string(&file).unwrap();
        if file.ends_with("against_bash.rs") {
            continue;
        }
        for name in ["process::Command", "TcpStream", "UdpSocket", "ToSocketAddrs"] {
            assert!(!text.contains(name), "{} uses {name}", file.display());
        }
        assert_eq!(text.matches("corral_sandbox").count(), text.matches("corral_sandbox::paths").count());
    }
}
