//! The workspace's structure, as docs/architecture.md gives it.

use std::collections::{BTreeMap, BTreeSet};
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
        assert_eq!(text.matches("corral_sandbox").count(), text.matches("corral_sandbox::{glob, paths};").count());
    }
}

/// The files and directories in `directory` that the one called `name` imports from.
fn imported_siblings(directory: &Path, name: &str, siblings: &BTreeSet<String>) -> BTreeSet<String> {
    let mut imported = BTreeSet::new();
    for file in [sources(directory.join(name)), sources(directory.join(format!("{name}.rs")))].concat() {
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let depth = file.strip_prefix(directory).unwrap().iter().count() - usize::from(file.ends_with("mod.rs"));
        let start = format!("\nuse {}", "super::".repeat(depth));
        for import in text.split(&start).skip(1).filter_map(|rest| rest.split(';').next()) {
            let names = import.trim_start_matches('{').split(',').filter_map(|path| path.trim().split("::").next());
            let count = if import.starts_with('{') { usize::MAX } else { 1 };
            imported.extend(names.take(count).filter(|name| siblings.contains(*name)).map(str::to_owned));
        }
    }
    imported
}

#[test]
fn the_files_of_a_module_import_each_other_in_no_cycle() {
    let files = ["src", "crates"].into_iter().flat_map(|root| sources(Path::new(PROJECT).join(root)));
    let directories: BTreeSet<_> = files.map(|file| file.parent().unwrap().to_owned()).collect();
    let mut imports = 0;
    for directory in directories {
        let stem = |entry: fs::DirEntry| entry.path().file_stem().unwrap().to_str().unwrap().to_owned();
        let names: BTreeSet<_> = fs::read_dir(&directory).unwrap().flatten().map(stem).collect();
        let mut left: BTreeMap<_, _> =
            names.iter().map(|name| (name, imported_siblings(&directory, name, &names))).collect();
        left.retain(|name, _| !["mod", "lib"].contains(&name.as_str()));
        imports += left.values().map(BTreeSet::len).sum::<usize>();
        while let Some(name) = names
            .iter()
            .find(|name| left.get(name).is_some_and(|imported| imported.iter().all(|other| !left.contains_key(other))))
        {
            left.remove(name);
        }
        assert!(left.is_empty(), "a cycle in {}: {left:?}", directory.display());
    }
    assert!(imports > 100, "{imports}");
}
