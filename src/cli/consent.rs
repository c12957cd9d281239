//! `--allow-programs`: a file is data, and runs or writes nothing until the user says so.

use crate::spec::{Choices, acts_of_a_file};
use crate::values::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Consent {
    /// Obey the settings of a scenario or results file that can run code (postgres, postgres_conf, init_sql and
    /// a workload's script) or are written to (directory and output). Flags do not need this
    #[arg(long)]
    allow_programs: bool,
}

impl Consent {
    /// `choices` are those of `file`, with `flags` laid over them.
    pub fn check(&self, file: Option<&str>, choices: &[Choices], flags: &Choices) -> Result<()> {
        let acts = acts_of_a_file(choices, flags);
        if self.allow_programs || acts.is_empty() {
            return Ok(());
        }
        let list: String = acts.iter().map(|act| format!("  {act}\n")).collect();
        Err(Failure::input(format!(
            "{} has settings that are not obeyed from a file unasked:\n{list}Give your own values \
             as flags, or add --allow-programs if you trust the file",
            file.unwrap_or("the scenario")
        )))
    }
}
