//! A results file as a scenario, which runs the same cells again.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::results::RunResult;
use crate::results::file::Loaded;
use crate::results::setup::{Setup, Spellings, declaration, distinct, set_by_variants};
use crate::spec::{
    Choices, DECLARATIONS, STANDBY_KEY, Setting, SettingsFile, StoredSettings, VARIANT_KEY,
    Variant, split_key,
};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{BadValue, OrAuto};

/// No TOML starts with a brace. A pipe is never looked into, since it can be read only once.
pub fn is_results_file(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read = path.is_file()
        && File::open(path)
            .and_then(|file| file.take(64).read_to_end(&mut start))
            .is_ok();
    is_read && start.into_iter().find(u8::is_ascii_graphic) == Some(b'{')
}

pub fn read(path: &Path) -> Result<SettingsFile> {
    let loaded = Loaded::read(&[path.to_owned()])?;
    if loaded.runs.is_empty() {
        return Err(Failure::input(format!("{} holds no runs", path.display())));
    }
    let mut file = scenario_of(&loaded.runs).or_refuse(path.display())?;
    file.choices.notices.extend(loaded.notices);
    Ok(file)
}

/// Several builds are given in order to compare them, and one value leaves nothing to compare along.
pub fn adapt_comparison(file: &mut SettingsFile, flags: &Choices) -> Result<()> {
    let compared = file.choices.values(Setting::Compare).to_vec();
    let is_fixed = flags
        .keyed()
        .iter()
        .any(|(key, values)| compared.contains(key) && values.len() == 1);
    let has_builds = flags.values(Setting::Postgres).len() > 1;
    if is_fixed || has_builds {
        file.choices.remove(Setting::Compare);
    }
    if has_builds {
        file.choices
            .add(Setting::Compare.declaration(), Setting::Postgres.name())?;
    }
    Ok(())
}

/// Cells that are every combination of their values become lists. Others are gathered into grids.
pub fn scenario_of(runs: &[RunResult]) -> Result<SettingsFile, BadValue> {
    let mut setups = cells_in_order(runs);
    let spellings = Spellings::of(runs);
    let set_by_variants = set_by_variants(runs);
    let variants = variants_of(&setups, &set_by_variants, &spellings)?;
    // The baseline's cells stand for those of the other variants.
    if let Some(baseline) = variants.first() {
        setups.retain(|it| it.variant() == Some(&baseline.name));
    }
    let mut keys = keys_in_order(runs, &setups);
    keys.retain(|&key| key != VARIANT_KEY && !set_by_variants.iter().any(|it| it == key));
    let values = |key: &str| distinct(setups.iter().map(|setup| setup.get(key)));
    let chosen: Vec<_> = keys
        .into_iter()
        .filter(|key| setups.iter().any(|setup| is_chosen(setup, key)))
        .collect();
    let combinations = chosen
        .iter()
        .map(|key| values(key).len())
        .fold(1, usize::saturating_mul);
    let is_of_standbys = |key: &str| key == STANDBY_KEY || split_key(key).0.is_some();
    let has_same_standbys =
        values(STANDBY_KEY).len() == 1 && chosen.iter().all(|key| !values(key).contains(&""));
    let heading = |key| runs.iter().find_map(|run| run.scenario.get(key)).cloned();
    let mut file = SettingsFile {
        title: heading("title"),
        description: heading("description"),
        ..SettingsFile::default()
    };
    if combinations == setups.len() && has_same_standbys {
        file.choices = choices(&spellings, chosen.iter().map(|&key| (key, values(key))))?;
    } else {
        // These may displace or follow from one another, so they stay together.
        let is_tied =
            |key: &str| is_of_standbys(key) || ["rtt", "duration", "volume"].contains(&key);
        let (own, shared): (Vec<_>, Vec<_>) = chosen
            .iter()
            .partition(|key| values(key).len() > 1 || is_tied(key));
        file.choices = choices(&spellings, shared.into_iter().map(|key| (key, values(key))))?;
        let mut grids = Vec::new();
        for setup in &setups {
            let given = own.iter().filter(|key| {
                is_chosen(setup, key) || is_axis(runs, key) && !setup.get(key).is_empty()
            });
            grids.push(given.map(|&key| (key, vec![setup.get(key)])).collect());
        }
        for &key in own.iter().rev().filter(|&&key| key != STANDBY_KEY) {
            grids = merged_along(key, grids);
        }
        let grids = grids
            .into_iter()
            .map(|grid| choices(&spellings, grid.into_iter()));
        file.grids = grids.collect::<Result<_, _>>()?;
    }
    file.choices.variants = variants;
    add_repeats(&mut file.choices, runs)?;
    Ok(file)
}

fn variants_of(
    setups: &[Setup],
    keys: &[String],
    spellings: &Spellings,
) -> Result<Vec<Variant>, BadValue> {
    let mut variants: Vec<Variant> = Vec::new();
    for setup in setups {
        let own = keys.iter().filter(|key| is_chosen(setup, key));
        let own = choices(spellings, own.map(|key| (&**key, vec![setup.get(key)])))?;
        let known = variants
            .iter()
            .find(|it| Some(&*it.name) == setup.variant());
        match (setup.variant(), known) {
            (Some(name), None) => variants.push(Variant::new(name, own)?),
            (Some(_), Some(known)) if known.settings == own => {}
            (None, _) if keys.is_empty() => {}
            _ => {
                return Err(BadValue(
                    "its runs disagree on their variants, so no one scenario repeats them"
                        .to_owned(),
                ));
            }
        }
    }
    Ok(variants)
}

type Grid<'a> = Vec<(&'a str, Vec<&'a str>)>;

/// Grids that differ only in their values of `key` become one, with a list of those.
fn merged_along<'a>(key: &str, grids: Vec<Grid<'a>>) -> Vec<Grid<'a>> {
    let (mut merged, mut places) = (Vec::<Grid>::new(), HashMap::new());
    for mut grid in grids {
        let Some(at) = grid.iter().position(|(name, _)| *name == key) else {
            merged.push(grid);
            continue;
        };
        let values = std::mem::take(&mut grid[at].1);
        let place = *places.entry(grid.clone()).or_insert(merged.len());
        merged.extend((place == merged.len()).then_some(grid));
        merged[place][at].1.extend(values);
    }
    merged
}

/// A value that only follows from the others is left out, so that it follows a flag that changes them.
fn is_chosen(setup: &Setup, key: &str) -> bool {
    match declaration(key).map(|declared| declared.setting) {
        // In each of these cases, leaving the setting out would not give its default.
        Some(Setting::Duration) if setup.has(Setting::WalDir) => !setup.is_untimed(),
        Some(Setting::SynchronousCommit) if setup.has(Setting::SynchronousStandbyNames) => true,
        Some(Setting::ReturnBandwidth) if setup.has_named_standbys() && !setup.is_local() => {
            setup.return_bandwidth() != Some(OrAuto::Auto)
        }
        _ => !setup.get(key).is_empty() && !setup.is_implied(key),
    }
}

fn axes(runs: &[RunResult]) -> impl Iterator<Item = &(String, Vec<String>)> {
    runs.iter()
        .find_map(|run| run.sweep.as_ref())
        .into_iter()
        .flat_map(|place| place.axes.iter())
}

fn is_axis(runs: &[RunResult], key: &str) -> bool {
    axes(runs).any(|(name, _)| name == key)
}

/// A file has its runs shuffled, but the first value of the compared setting must stay the baseline.
fn cells_in_order(runs: &[RunResult]) -> Vec<Setup> {
    let mut seen = HashSet::new();
    let mut setups: Vec<_> = runs
        .iter()
        .map(Setup::of)
        .filter(|setup| seen.insert(setup.clone()))
        .collect();
    setups.sort_by_cached_key(|setup| {
        let rank = |(name, values): &(String, Vec<String>)| {
            values
                .iter()
                .position(|value| value == setup.get(name))
                .unwrap_or(usize::MAX)
        };
        axes(runs).map(rank).collect::<Vec<_>>()
    });
    setups
}

fn keys_in_order<'a>(runs: &'a [RunResult], setups: &'a [Setup]) -> Vec<&'a str> {
    let swept = axes(runs).map(|(name, _)| name.as_str());
    let declared = DECLARATIONS.iter().map(|setting| setting.name);
    let others = setups
        .iter()
        .flat_map(|setup| setup.texts().unlike(setups[0].texts()));
    let others = setups
        .iter()
        .take(1)
        .flat_map(|it| it.texts().iter())
        .chain(others);
    let others = others.map(|(key, _)| key.as_str());
    // The standbys must be named before their settings.
    distinct(
        [STANDBY_KEY]
            .into_iter()
            .chain(swept)
            .chain(declared)
            .chain(others),
    )
}

fn choices<'a>(
    spellings: &Spellings,
    lists: impl Iterator<Item = (&'a str, Vec<&'a str>)>,
) -> Result<Choices, BadValue> {
    let mut choices = Choices::default();
    for (key, values) in lists {
        for value in values {
            choices
                .add_keyed(key, spellings.as_typed(key, value))
                .map_err(|bad| BadValue(format!("{bad}; a newer walsim may have written this")))?;
        }
    }
    Ok(choices)
}

/// Each later repeat derives its seed from the first one's.
fn add_repeats(choices: &mut Choices, runs: &[RunResult]) -> Result<(), BadValue> {
    let places = || runs.iter().filter_map(|run| run.sweep.as_ref());
    let firsts = runs
        .iter()
        .filter(|run| run.sweep.as_ref().is_none_or(|place| place.repeat == 0));
    let seeds = distinct(
        firsts
            .filter_map(|run| run.settings.get(Setting::Seed.name()))
            .map(String::as_str),
    );
    let mut add = |setting: Setting, value: &str| choices.add_keyed(setting.name(), value);
    seeds
        .into_iter()
        .try_for_each(|seed| add(Setting::Seed, seed))?;
    if places().any(|place| place.stops_when_decided) {
        add(Setting::Repeat, "auto")?;
    } else if let Some(last) = places().map(|place| place.repeat).max() {
        add(Setting::Repeat, &last.saturating_add(1).to_string())?;
    }
    let Some(place) = places().next() else {
        return Ok(());
    };
    if let Some(slice) = places().find_map(|place| place.slice.as_ref()) {
        add(Setting::Slices, &slice.of.to_string())?;
    }
    // A sweep that was interrupted may have reached only one value of what it compared.
    let is_varied = |key: &&String| {
        runs.iter()
            .any(|run| run.settings.get(key) != runs[0].settings.get(key))
    };
    place
        .compare
        .iter()
        .filter(is_varied)
        .try_for_each(|key| add(Setting::Compare, key))?;
    place
        .metric
        .iter()
        .try_for_each(|metric| add(Setting::Metric, metric))
}
