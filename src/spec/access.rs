//! What a setting lets its value do to this machine, and what a file may therefore not set unasked.

use std::collections::BTreeSet;

use super::{Choices, Declaration, Kind, split_key};
use crate::replication::primary::Script;
use crate::values::units::Spelling;

/// Every setting that names a file, or is handed to a server, is declared with one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Reads,
    Writes,
    /// SQL and `postgresql.conf` count, since both can start any program.
    RunsCode,
}

impl Declaration {
    /// What this value would do beyond reading, as a message says it.
    fn act(&self, value: &str) -> Option<&'static str> {
        let is_built_in = match self.kind {
            Kind::Script => !matches!(Script::parse(value), Ok(Script::File(_))),
            _ => value == self.default,
        };
        match self.access.filter(|_| !is_built_in)? {
            Access::Reads => None,
            Access::Writes => Some("is written to"),
            Access::RunsCode => Some("can run code"),
        }
    }
}

/// A line for each value in `choices` that runs code or is written to, unless `flags` gave it.
pub fn acts_of_a_file(choices: &[Choices], flags: &Choices) -> BTreeSet<String> {
    // A file's variant overrides a flag, so only the very value that was typed is the user's own.
    let of_variants = flags.variants.iter().flat_map(|it| it.settings.keyed());
    let typed: Vec<_> = flags.keyed().into_iter().chain(of_variants).collect();
    let mut acts = BTreeSet::new();
    for (key, values) in choices.iter().flat_map(Choices::keyed) {
        // The list of the standbys' names is no setting.
        let Ok(setting) = Declaration::find(split_key(&key).1) else {
            continue;
        };
        if typed
            .iter()
            .any(|(flag, own)| *flag == key && *own == values)
        {
            continue;
        }
        let describe = |value: &String| Some(format!("{key} = {value:?} {}", setting.act(value)?));
        acts.extend(values.iter().filter_map(describe));
    }
    acts
}

#[cfg(test)]
mod tests {
    use crate::spec::{DECLARATIONS, Scope};

    use super::*;

    /// The compiler checks the kinds that are known to name files. This catches a new type that does.
    #[test]
    fn a_setting_that_takes_a_path_says_what_becomes_of_it() {
        let takes_path = |setting: &&Declaration| {
            let paths = ["/a/b", "script:/a/b", "file:/a/b", "a=/b"];
            paths.iter().any(|path| setting.canonical(path).is_ok())
        };
        let settings: Vec<_> = DECLARATIONS.iter().filter(takes_path).collect();
        assert!(settings.len() >= 7);
        for setting in settings {
            assert!(setting.access.is_some(), "{}", setting.name);
            // `sender --config` has no --allow-programs.
            let only_reads = setting.access == Some(Access::Reads);
            assert!(only_reads || !setting.applies_to(Scope::Sender));
        }
    }
}
