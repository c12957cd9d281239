//! Which settings vary among some runs, and the order of their values.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Cell;
use crate::results::setup::{Setup, declaration, distinct};
use crate::results::{RunResult, SweptAxes};
use crate::spec::{DECLARATIONS, Kind, split_key};
use crate::values::units::{Rate, Share, Size, Spelling};

pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
    ranks: HashMap<String, usize>,
}

impl Axis {
    pub fn rank(&self, setup: &Setup) -> usize {
        self.ranks.get(setup.get(&self.name)).copied().unwrap_or(0)
    }
}

/// In the order that the sweeps gave, and for other runs in the order of the declarations.
pub fn find(runs: &[RunResult], cells: &[Cell]) -> Vec<Axis> {
    let mut seen = HashSet::new();
    let mut lists: Vec<_> = runs
        .iter()
        .filter_map(|run| Some(&run.sweep.as_ref()?.axes))
        .collect();
    lists.dedup();
    let swept: Vec<_> = lists
        .into_iter()
        .flat_map(SweptAxes::iter)
        .filter(|&axis| seen.insert(axis))
        .collect();
    let present = runs
        .iter()
        .flat_map(|run| run.settings.keys().map(String::as_str));
    let names = swept
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(DECLARATIONS.iter().map(|setting| setting.name))
        .chain(present);
    let fixed = Setup::fixed_over_tcp(&cells.iter().map(|cell| &cell.setup).collect::<Vec<_>>());
    let axis = |name: &str| {
        let mut values = distinct(cells.iter().map(|cell| cell.setup.get(name)));
        let given = swept
            .iter()
            .filter(|(known, _)| known == name)
            .flat_map(|(_, values)| values);
        let given = distinct(given.map(String::as_str));
        let only_follows =
            fixed.contains(&name) || cells.iter().all(|cell| cell.setup.is_implied(name));
        if values.len() < 2 || (given.is_empty() && only_follows) {
            return None;
        }
        sort_naturally(name, &mut values);
        let place: HashMap<_, _> = given.into_iter().zip(0..).collect();
        values.sort_by_key(|value| place.get(value).copied().unwrap_or(usize::MAX));
        let values: Vec<_> = values.into_iter().map(str::to_owned).collect();
        Some(Axis {
            name: name.to_owned(),
            ranks: values.iter().cloned().zip(0..).collect(),
            values,
        })
    };
    distinct(names).into_iter().filter_map(axis).collect()
}

/// A default that is a word, then amounts from the least, then other words.
fn sort_naturally(name: &str, values: &mut [&str]) {
    let default = declaration(split_key(name).1).map(|setting| setting.default);
    let key = |value: &str| match magnitude(name, value)
        .map(|(amount, _)| amount)
        .or(value.parse().ok())
    {
        Some(amount) => amount,
        None if Some(value) == default => f64::NEG_INFINITY,
        None => f64::INFINITY,
    };
    values.sort_by(|a, b| key(a).total_cmp(&key(b)).then(a.cmp(b)));
}

/// A setting's value as a plain number, and that number's unit.
pub fn magnitude(name: &str, value: &str) -> Option<(f64, &'static str)> {
    match declaration(split_key(name).1)?.kind {
        Kind::Size | Kind::Records => Size::parse(value)
            .ok()
            .map(|size| (size.bytes() as f64, "bytes")),
        Kind::Time => Duration::parse(value)
            .ok()
            .map(|time| (time.as_nanos() as f64 / 1e6, "ms")),
        Kind::Rate => Rate::parse(value)
            .ok()
            .map(|rate| (rate.bits_per_second() as f64, "bits_per_second")),
        Kind::Share => Share::parse(value)
            .ok()
            .map(|share| (share.fraction(), "share")),
        _ => None,
    }
}
