//! What to sweep: a built-in scenario, a file of settings or one of results, with flags laid over it.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Phrasing, rerun};
use crate::results::setup::{distinct, flag_text, shell_word};
use crate::spec::{Choices, Declaration, Scope, Setting, SettingsFile, VARIANT_KEY};
use crate::values::failure::{Failure, Result};

macro_rules! built_in {
    ($($name:literal,)+) => { &[$(($name, include_str!(concat!("scenarios/", $name, ".toml")))),+] };
}

/// Each built-in scenario's name and text.
pub const BUILT_IN: &[(&str, &str)] = built_in![
    "default",
    "max-wal-send",
    "max-wal-send-full",
    "fidelity",
    "socket-buffer",
    "send-buffer",
    "unix-or-tcp",
    "wait-primitive",
    "compression",
    "receiver-flush",
    "send-from",
    "three-sites",
    "disaster",
];

pub struct Scenario {
    /// The settings outside any grid, flags included.
    pub common: Choices,
    /// The lists to cross, each complete. There is at least one.
    pub grids: Vec<Choices>,
    /// The settings in which variants differ. Each grid is of one variant.
    pub set_by_variants: Vec<String>,
    /// Repeats the whole sweep, wherever and in however many parts this one runs.
    pub command: String,
    pub phrasing: Phrasing,
}

impl Scenario {
    /// With no name, the flags are the sweep if any has several values; else they adjust the default one.
    pub fn load(name: Option<&str>, flags: &Choices) -> Result<Self> {
        let mut file = file_under(name, flags)?;
        // A scenario's own comparison gives way to variants that the user adds.
        if !flags.variants.is_empty() {
            file.choices.remove(Setting::Compare);
        }
        let overlaid = |grid: &Choices| {
            let mut choices = file.choices.clone();
            choices.overlay(grid.clone());
            choices.overlay(flags.clone());
            choices
        };
        let mut common = overlaid(&Choices::default());
        common
            .notices
            .extend(file.grids.iter().flat_map(|grid| grid.notices.clone()));
        common.notices.extend(unused_notices(&common, flags));
        // Spelt out where flags can say it all, the command needs no file.
        let needs_name = name.is_some() && (!file.grids.is_empty() || !has_list(&common));
        let command = if needs_name {
            command(name, flags)
        } else {
            command(None, &common)
        };
        let whole_grids = if file.grids.is_empty() {
            vec![common.clone()]
        } else {
            file.grids.iter().map(overlaid).collect()
        };
        let (mut grids, mut keys) = (Vec::new(), BTreeSet::new());
        let mut first_own = None;
        for grid in whole_grids {
            let (copies, set) = grid
                .for_each_variant()
                .map_err(|bad| Failure::input(bad.0))?;
            // Variants would hide the difference, and two grids' cells would be taken for one group.
            let own = (grid.keyed().into_iter()).filter(|(key, _)| set.contains(key));
            let own: BTreeSet<_> = own.collect();
            let first = first_own.get_or_insert_with(|| own.clone());
            if let Some((key, _)) = first.symmetric_difference(&own).next() {
                return Err(Failure::input(format!(
                    "{key} differs between grids, but a variant sets it; keep one of the two"
                )));
            }
            grids.extend(copies);
            keys.extend(set);
        }
        Ok(Self {
            set_by_variants: keys.into_iter().collect(),
            phrasing: Phrasing::new(name.map(|_| &file), flags, &grids),
            common,
            grids,
            command,
        })
    }

    /// The settings of one run: a scenario that sweeps nothing, if one is named, with flags laid over it. What
    /// only a sweep takes, such as `repeat`, is left out.
    pub fn load_run(name: Option<&str>, flags: &Choices) -> Result<(Choices, Phrasing)> {
        let Some(name) = name else {
            return Ok((
                flags.clone(),
                Phrasing::new(None, flags, std::slice::from_ref(flags)),
            ));
        };
        let Self {
            common,
            mut grids,
            phrasing,
            ..
        } = Self::load(Some(name), flags)?;
        let mut choices = grids.swap_remove(0);
        if !grids.is_empty() {
            return Err(Failure::input(format!(
                "{name} has several grids or variants; use `walsim sweep`"
            )));
        }
        choices.notices = common.notices;
        for (setting, _) in choices.of_the_sweep().iter() {
            choices.remove(setting.setting);
            choices.notices.push(format!(
                "{} is for sweeps, and one run leaves it out",
                setting.name
            ));
        }
        Ok((choices, phrasing))
    }

    /// The standbys that a scenario names, in any of its grids.
    pub fn standby_names(name: Option<&str>) -> Result<Vec<String>> {
        let file = name.map(read).transpose()?.unwrap_or_default();
        let names: Vec<_> = [&file.choices]
            .into_iter()
            .chain(&file.grids)
            .flat_map(Choices::standby_names)
            .collect();
        Ok(distinct(names.iter().map(String::as_str))
            .into_iter()
            .map(str::to_owned)
            .collect())
    }

    /// The TOML of a scenario that sweeps the same. Without flags it is the scenario's own, comments included.
    pub fn print_sweep(name: Option<&str>, flags: &Choices) -> Result<String> {
        let mut file = file_under(name, flags)?;
        if flags.is_empty() {
            let name = name.unwrap_or("default");
            if let Some(text) = built_in(name) {
                return Ok(text.to_owned());
            }
            if let Some(text) = own_text(Path::new(name)) {
                return Ok(text);
            }
        } else {
            // The flags may have made them untrue.
            (file.title, file.description) = (None, None);
        }
        let (for_top, for_grids) = flags.split_for_grids(&file.choices, &file.grids);
        file.choices.overlay(for_top);
        file.grids
            .iter_mut()
            .for_each(|grid| grid.overlay(for_grids.clone()));
        file.to_toml()
    }

    /// The TOML of a scenario with the settings that [`Self::load_run`] gave.
    pub fn print_run(choices: &Choices) -> Result<String> {
        let mut file = SettingsFile {
            choices: choices.clone(),
            ..SettingsFile::default()
        };
        // A file with no settings is refused as a mistake.
        if choices.keyed().is_empty() {
            let seed = Setting::Seed.declaration();
            file.choices.add(seed, seed.default)?;
        }
        file.to_toml()
    }
}

/// None for results, for text in UTF-16, and for a pipe, which has been read already. None too for text with a
/// control character, which could hide a setting on a terminal.
fn own_text(path: &Path) -> Option<String> {
    let is_toml = path.is_file() && !rerun::is_results_file(path);
    let text = is_toml.then(|| std::fs::read_to_string(path).ok())??;
    let hides = |c: char| c.is_control() && c != '\t';
    (!text.lines().any(|line| line.contains(hides))).then_some(text)
}

/// What the flags are laid over.
fn file_under(name: Option<&str>, flags: &Choices) -> Result<SettingsFile> {
    let Some(name) = name else {
        let is_own_sweep = has_list(flags) || !flags.standby_names().is_empty();
        return if is_own_sweep {
            Ok(SettingsFile::default())
        } else {
            default_for(flags)
        };
    };
    let mut file = read(name)?;
    if built_in(name).is_none() && rerun::is_results_file(Path::new(name)) {
        rerun::adapt_comparison(&mut file, flags)?;
    }
    Ok(file)
}

/// A flag or a list at the top is meant to change something, which it cannot where every standby overrides it.
fn unused_notices(choices: &Choices, flags: &Choices) -> Vec<String> {
    let is_unused = |(setting, values): &(&Declaration, &[String])| {
        (values.len() > 1 || flags.has(setting.setting))
            && choices.is_inherited_by_none(setting.setting)
    };
    let notice = |(Declaration { name, .. }, _): (&Declaration, _)| {
        format!(
            "{name} changes nothing, since every standby has its own; use --standby \
             NAME.{name}=VALUE"
        )
    };
    choices.iter().filter(is_unused).map(notice).collect()
}

fn has_list(choices: &Choices) -> bool {
    let is_swept =
        |(key, values): &(String, Vec<String>)| values.len() > 1 && key != Setting::Seed.name();
    choices.keyed().iter().any(is_swept) || !choices.variants.is_empty()
}

fn built_in(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    BUILT_IN
        .iter()
        .find(|(known, _)| *known == name)
        .map(|&(_, text)| text)
}

fn read(name: &str) -> Result<SettingsFile> {
    match built_in(name) {
        Some(text) => SettingsFile::parse(text, Scope::Sweep),
        None if rerun::is_results_file(Path::new(name)) => rerun::read(Path::new(name)),
        None if Path::new(name).exists() => {
            match SettingsFile::read(Path::new(name), Scope::Sweep)? {
                file if file.grids.is_empty() && file.choices.is_empty() => Err(Failure::input(
                    format!("{name} holds no settings; `walsim sweep --print` shows an example"),
                )),
                file => Ok(file),
            }
        }
        None => {
            let names: Vec<_> = BUILT_IN.iter().map(|&(name, _)| name).collect();
            Err(Failure::input(format!(
                "{name} is neither a file nor a built-in scenario ({})",
                names.join(", ")
            )))
        }
    }
}

/// Nobody asked for the default scenario, so it gives way where the flags could not obey it.
fn default_for(flags: &Choices) -> Result<SettingsFile> {
    let mut file = read("default")?;
    let is_local = |link: &String| matches!(link.as_str(), "loopback" | "unix");
    if flags.values(Setting::Link).iter().any(is_local) {
        // Where a CPU is the limit, many repeats might still not decide.
        for setting in [Setting::Rtt, Setting::Bandwidth, Setting::Repeat] {
            file.choices.remove(setting);
        }
    }
    if flags.has(Setting::Profile) {
        file.choices.remove(Setting::Bandwidth);
    }
    if flags.has(Setting::WalDir) || flags.has(Setting::Loss) {
        file.choices.remove(Setting::Duration);
    }
    if [Setting::Postgres, Setting::Rows, Setting::Connections]
        .into_iter()
        .any(|setting| flags.has(setting))
    {
        file.choices.remove(Setting::MaxWalSend);
        file.choices.remove(Setting::Repeat);
    }
    Ok(file)
}

fn command(name: Option<&str>, choices: &Choices) -> String {
    let shapes_no_sweep = [
        Setting::Jobs,
        Setting::Shard,
        Setting::Output,
        Setting::Resume,
    ]
    .map(Setting::name);
    let mut words = vec!["walsim sweep".to_owned()];
    words.extend(name.map(shell_word));
    let kept = choices
        .keyed()
        .into_iter()
        .filter(|(key, _)| !shapes_no_sweep.contains(&key.as_str()));
    words.extend(kept.map(|(key, values)| {
        let argument = |value: &String| choices.as_argument(&key, value).to_owned();
        flag_text(&key, &values.iter().map(argument).collect::<Vec<_>>())
    }));
    let variants = choices.variants.iter();
    words.extend(variants.map(|it| format!("--{VARIANT_KEY} {}", shell_word(&it.spell()))));
    words.join(" ")
}
