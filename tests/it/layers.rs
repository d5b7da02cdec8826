//! The crate's structure, as docs/architecture.md gives it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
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
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in sources(root.clone()) {
        let module = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "bin"].contains(&module) {
            continue;
        }
        let own = layers.get(module).unwrap_or_else(|| panic!("docs/architecture.md lacks {module}"));
        let text = fs::read_to_string(&file).unwrap();
        for used in named_modules(&text).into_iter().filter(|used| *used != module) {
            assert!(layers.get(used).is_none_or(|layer| layer < own), "{} uses {used}", file.display());
        }
        assert!(module == "sys" || !text.contains("unsafe_code"), "{} lifts the ban on unsafe", file.display());
    }
}
