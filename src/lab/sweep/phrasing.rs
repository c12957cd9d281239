//! The user's own words for a study. Each result keeps them, so that any report can use them.

use std::collections::HashMap;

use crate::results::setup::shown;
use crate::results::{RunResult, SharedTexts, TargetOutcome};
use crate::spec::{Choices, SettingsFile};
use crate::values::words::list;

#[derive(Debug, Clone, Default)]
pub struct Phrasing {
    heading: SharedTexts,
    /// For each key, how each value was typed, where results spell it otherwise.
    typed: HashMap<String, HashMap<String, String>>,
}

impl Phrasing {
    /// `grids` are complete, with `flags` laid over them.
    pub(super) fn new(file: Option<&SettingsFile>, flags: &Choices, grids: &[Choices]) -> Self {
        let mut phrasing = Self::default();
        for grid in grids {
            for (key, values) in grid.keyed() {
                for value in values.iter().filter(|&it| grid.as_typed(&key, it) != it) {
                    let of_key = phrasing.typed.entry(key.clone()).or_default();
                    of_key.insert(value.clone(), grid.as_typed(&key, value).to_owned());
                }
            }
        }
        // Other variants ask another question than the scenario's words do.
        let is_its_own =
            |file: &&SettingsFile| flags.variants.is_empty() || file.choices.variants.is_empty();
        let Some(file) = file.filter(is_its_own) else {
            return phrasing;
        };
        if let Some(title) = &file.title {
            phrasing.heading.insert("title", title);
        }
        let description: Vec<_> = file
            .description
            .iter()
            .cloned()
            .chain(changes(file, flags))
            .collect();
        if file.title.is_some() || file.description.is_some() {
            phrasing
                .heading
                .insert("description", &description.join(" "));
        }
        phrasing
    }

    pub fn as_typed<'a>(&'a self, key: &str, value: &'a str) -> &'a str {
        let typed = self.typed.get(key).and_then(|values| values.get(value));
        typed.map_or(value, String::as_str)
    }

    pub fn added_to(&self, mut run: RunResult) -> RunResult {
        for (key, values) in &self.typed {
            if let Some(typed) = run.settings.get(key).and_then(|value| values.get(value)) {
                run.typed.insert(key, typed);
            }
        }
        // The judge knows a target only by its value.
        let of_standbys = run.standbys.iter_mut().filter_map(|it| it.answer.as_mut());
        for answer in of_standbys.chain(&mut run.answer) {
            for TargetOutcome { setting, value, .. } in &answer.targets {
                let [usual, typed] =
                    [value, self.as_typed(setting, value)].map(|it| format!("{setting} of {it}"));
                answer.reason = answer.reason.replace(&usual, &typed);
            }
        }
        run.scenario = self.heading.clone();
        run
    }
}

/// The scenario's words may no longer be true of the settings that flags override.
fn changes(file: &SettingsFile, flags: &Choices) -> Option<String> {
    let tables = [&file.choices].into_iter().chain(&file.grids);
    let own: Vec<_> = tables.flat_map(Choices::keyed).collect();
    let of_the_sweep = flags.of_the_sweep().keyed();
    let is_change = |flag: &(String, Vec<String>)| {
        own.iter().any(|it| it.0 == flag.0 && it.1 != flag.1) && !of_the_sweep.contains(flag)
    };
    let named = |(key, values): (String, Vec<String>)| {
        let values: Vec<_> = values
            .iter()
            .map(|it| shown(&key, flags.as_typed(&key, it)))
            .collect();
        format!("{key} {}", values.join(","))
    };
    let changes: Vec<_> = flags
        .keyed()
        .into_iter()
        .filter(is_change)
        .map(named)
        .collect();
    (!changes.is_empty()).then(|| format!("(Changed here: {}.)", list(&changes)))
}
