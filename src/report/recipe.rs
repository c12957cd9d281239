//! How to repeat a study, for a reader who has nothing but the report.

use super::document::Document;
use crate::answers::analysis::Study;
use crate::lab::sweep::{BUILT_IN, scenario_of};
use crate::results::pasted::recipe_words;
use crate::results::setup::{distinct, flag_words};
use crate::spec::{Choices, Setting, SettingsFile, StoredSettings, VARIANT_KEY};
use crate::values::words::list;

/// Linux refuses an argument of 128KiB.
const LONGEST_ARGUMENT: usize = 100_000;
/// A scenario of more grids is no use in a mail.
const MOST_GRIDS: usize = 100;

pub fn add(document: &mut Document, study: &Study) {
    if let Some(words) = as_it_was_typed(study) {
        document
            .fact("To repeat", with_own_files(study, "Run this"))
            .command(words);
        return;
    }
    let scenario = scenario_of(study.runs)
        .ok()
        .filter(|it| it.grids.len() <= MOST_GRIDS);
    // The report has them already.
    let scenario = scenario.map(|it| SettingsFile {
        title: None,
        description: None,
        ..it
    });
    let words = scenario.as_ref().and_then(|it| as_flags(study, it));
    match (words, scenario.and_then(|it| it.to_toml().ok())) {
        (Some(words), _) => document
            .fact("To repeat", with_own_files(study, "Run this"))
            .command(words),
        (None, Some(toml)) => {
            let step = "Save this as study.toml, and run walsim sweep study.toml";
            document
                .fact("To repeat", with_own_files(study, step))
                .toml(toml)
        }
        (None, None) => document.fact("To repeat", "Give the file of results to walsim sweep."),
    };
}

/// The sweep's own command covers the cells that a shard or an interrupted sweep lacks. But it may name a
/// scenario or a trace, which the reader does not have.
fn as_it_was_typed(study: &Study) -> Option<Vec<String>> {
    let commands = study
        .runs
        .iter()
        .map(|run| run.sweep.as_ref().map_or("", |it| &it.command));
    let [command] = distinct(commands)[..] else {
        return None;
    };
    let words = recipe_words(command)?;
    let first = words.get(2)?;
    let names_no_scenario = first.starts_with("--") || BUILT_IN.iter().any(|it| it.0 == first);
    (names_no_scenario && !command.contains("trace:")).then_some(words)
}

/// None where flags cannot say it all.
fn as_flags(study: &Study, scenario: &SettingsFile) -> Option<Vec<String>> {
    let mut choices: Choices = scenario.choices.clone();
    if choices.values(Setting::Seed) == [Setting::Seed.declaration().default] {
        choices.remove(Setting::Seed);
    }
    let verb = match (study.runs.len(), study.cells.len()) {
        (1, _) => {
            for (setting, _) in scenario.choices.of_the_sweep().iter() {
                choices.remove(setting.setting);
            }
            "run"
        }
        // With no list among them, the flags would only adjust the default scenario.
        (_, 1) => return None,
        _ => "sweep",
    };
    let flags = choices.keyed().into_iter();
    let flags = flags.flat_map(|(key, values)| {
        let typed = values
            .iter()
            .map(|it| choices.as_typed(&key, it).to_owned());
        flag_words(&key, &typed.collect::<Vec<_>>())
    });
    let words: Vec<_> = ["walsim", verb]
        .map(String::from)
        .into_iter()
        .chain(flags)
        .chain(
            choices
                .variants
                .iter()
                .flat_map(|it| [format!("--{VARIANT_KEY}"), it.spell()]),
        )
        .collect();
    let fits = words.iter().all(|word| word.len() <= LONGEST_ARGUMENT);
    (scenario.grids.is_empty() && fits).then_some(words)
}

/// Builds, WAL and SQL cannot be put in a report.
fn with_own_files(study: &Study, step: &str) -> String {
    let is_file = |setting: Setting, value: &str| match setting {
        Setting::Workload => value.starts_with("script:"),
        _ => value != setting.declaration().default,
    };
    let is_needed = |setting: &Setting| {
        study
            .cells
            .iter()
            .any(|cell| is_file(*setting, cell.setup.text(*setting)))
    };
    let settings = [
        Setting::Postgres,
        Setting::WalDir,
        Setting::InitSql,
        Setting::Workload,
    ];
    let needed = settings.into_iter().filter(is_needed);
    let needed: Vec<_> = needed.map(|setting| setting.name().to_owned()).collect();
    match needed.is_empty() {
        true => format!("{step}:"),
        false => format!("{step}, with your own paths for {}:", list(&needed)),
    }
}
