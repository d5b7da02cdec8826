//! `corral policy validate`

use std::io::{self, Write};
use std::path::Path;

use super::{Outcome, report, status};
use crate::policy::{Effective, Error, Note, Places, Source, Sources, Stack};
use crate::printing::printable;

#[derive(clap::Args)]
pub struct Validate {
    /// Each policy's path or name
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Read each file as an administrator's ceiling, as is done for one named ceiling.toml or with a ceiling's keys
    #[arg(long)]
    ceiling: bool,
    /// Exit with status 1 on a warning too
    #[arg(long)]
    fail_on_warnings: bool,
}

impl Validate {
    pub fn run(self, places: &Places) -> Outcome {
        let mut passed = true;
        for file in &self.files {
            match self.warnings(file, places) {
                Ok(warnings) => {
                    report(&warnings)?;
                    let count = match warnings.len() {
                        0 => String::new(),
                        1 => ", with 1 warning".to_owned(),
                        many => format!(", with {many} warnings"),
                    };
                    writeln!(io::stdout(), "{}: valid{count}", printable(file))?;
                    passed &= warnings.is_empty() || !self.fail_on_warnings;
                }
                Err(error) => {
                    writeln!(io::stderr(), "{}", error.render())?;
                    passed = false;
                }
            }
        }
        Ok(status(passed))
    }

    fn warnings(&self, file: &str, places: &Places) -> Result<Vec<Note>, Error> {
        let sources = self.sources(file, places)?;
        let Effective { policy, mut notes } = Stack::new(&sources, places.anchors())?.resolve()?;
        notes.extend(policy.shadowed());
        // Overriding an entry of a shipped policy that it extends is what a policy is for.
        let inherited: Vec<&Source> = sources.chain.iter().skip(1).filter(|source| source.is_shipped()).collect();
        notes.retain(|note| inherited.iter().all(|source| *source.name != *note.origin.file));
        notes.sort_by(|a, b| (&a.origin.file, a.origin.line).cmp(&(&b.origin.file, b.origin.line)));
        Ok(notes)
    }

    /// A ceiling is checked over the empty policy, for a member of all its groups.
    fn sources(&self, file: &str, places: &Places) -> Result<Sources, Error> {
        let sources = Sources::alone(file, places)?;
        let Some(source) = sources.chain.first() else { return Ok(sources) };
        let layer = source.parse()?;
        let is_drop_in = Path::new(file).parent().is_some_and(|directory| directory.ends_with("ceiling.d"));
        if self.ceiling || is_drop_in || layer.has_ceiling_keys() || Path::new(file).ends_with("ceiling.toml") {
            let groups = layer.document.group.into_keys().collect();
            return Ok(Sources { ceilings: vec![source.clone()], groups, ..Sources::default() });
        }
        Ok(sources)
    }
}
