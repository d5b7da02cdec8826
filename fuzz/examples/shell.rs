//! Shell text, through the analysis. None of it is run.
#![no_main]

use std::path::Path;

use corral_policy::shell::{Script, analyze, analyze_runners};

fn check(script: &Script) {
    for (index, command) in script.commands.iter().enumerate() {
        command.effect();
        command.files();
        assert!(command.parent.is_none_or(|parent| parent < index));
        assert!(command.upstream.end <= index);
        assert!(command.words.iter().all(|word| word.sources.end <= index));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let cwd = Path::new("/ws");
    let home = Path::new("/home/u");
    let script = analyze(text, cwd, home);
    check(&script);
    if let Some(wider) = analyze_runners(&script, text, cwd, home, &|word| matches!(word, "rm" | "git")) {
        check(&wider);
    }
});
