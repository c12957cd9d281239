//! Which settings vary among some runs, and the order of their values.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Cell;
use crate::results::setup::{Setup, Spellings, declaration, distinct};
use crate::results::{RunResult, SweptAxes};
use crate::spec::{DECLARATIONS, Kind, split_key};
use crate::values::units::{Rate, Share, Size, Spelling};

/// A path of more letters is named by the part in which it differs from the others.
const LONGEST_PATH: usize = 16;

/// A setting that tells cells apart.
pub struct Axis {
    pub name: String,
    /// Amounts from the least. Words stay in the order given.
    pub values: Vec<String>,
    /// What people read for each value.
    pub names: Vec<String>,
    pub is_of_amounts: bool,
    /// For each value, its rank and its place in the order given.
    places: HashMap<String, (usize, usize)>,
}

impl Axis {
    /// The index of a set-up's value.
    pub fn rank(&self, setup: &Setup) -> usize {
        self.places_of(setup).0
    }

    /// The value that was given first makes the baseline.
    pub(super) fn place_as_given(&self, setup: &Setup) -> usize {
        self.places_of(setup).1
    }

    pub fn shown(&self, cell: &Cell) -> &str {
        &self.names[self.rank(&cell.setup)]
    }

    fn places_of(&self, setup: &Setup) -> (usize, usize) {
        let places = self.places.get(setup.get(&self.name));
        places.copied().unwrap_or_default()
    }
}

/// In the order that the sweeps gave, and for other runs in the order of the declarations.
pub fn find(runs: &[RunResult], cells: &[Cell], spellings: &Spellings) -> Vec<Axis> {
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
    let first = cells.first().map(|cell| cell.setup.texts());
    let differing = first
        .iter()
        .flat_map(|first| cells.iter().flat_map(|it| it.setup.texts().unlike(first)));
    let present = first.iter().flat_map(|first| first.iter()).chain(differing);
    let present = present.map(|(name, _)| name.as_str());
    let names = swept
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(DECLARATIONS.iter().map(|setting| setting.name))
        .chain(present);
    let fixed = Setup::fixed_over_tcp(&cells.iter().map(|cell| &cell.setup).collect::<Vec<_>>());
    let axis = |name: &str| {
        if cells
            .iter()
            .all(|it| it.setup.get(name) == cells[0].setup.get(name))
        {
            return None;
        }
        let mut values = distinct(cells.iter().map(|cell| cell.setup.get(name)));
        let given = swept
            .iter()
            .filter(|(known, _)| known == name)
            .flat_map(|(_, values)| values);
        let given = distinct(given.map(String::as_str));
        let only_follows =
            fixed.contains(&name) || cells.iter().all(|cell| cell.setup.is_implied(name));
        if given.is_empty() && only_follows {
            return None;
        }
        values.sort_unstable();
        sort_naturally(name, &mut values);
        let place: HashMap<_, _> = given.into_iter().zip(0..).collect();
        tiny_sort::stable::sort_by_key(&mut values, |value| {
            place.get(value).copied().unwrap_or(usize::MAX)
        });
        let as_given: HashMap<_, _> = values.iter().copied().zip(0..).collect();
        let amounts = values
            .iter()
            .filter_map(|value| amount(name, value))
            .count();
        if amounts > 1 {
            sort_naturally(name, &mut values);
        }
        let places = values.iter().enumerate();
        Some(Axis {
            name: name.to_owned(),
            names: names_of(name, &values, spellings),
            is_of_amounts: amounts == values.len(),
            places: places
                .map(|(rank, &it)| (it.to_owned(), (rank, as_given[it])))
                .collect(),
            values: values.into_iter().map(str::to_owned).collect(),
        })
    };
    distinct(names).into_iter().filter_map(axis).collect()
}

/// A default that is a word, then amounts from the least, then other words.
fn sort_naturally(name: &str, values: &mut [&str]) {
    let default = declaration(split_key(name).1).map(|setting| setting.default);
    let key = |value: &str| match amount(name, value) {
        Some(amount) => amount,
        None if Some(value) == default => f64::NEG_INFINITY,
        None => f64::INFINITY,
    };
    let mut keyed: Vec<_> = values.iter().map(|&value| (key(value), value)).collect();
    tiny_sort::stable::sort_by(&mut keyed, |a, b| a.0.total_cmp(&b.0));
    values
        .iter_mut()
        .zip(keyed)
        .for_each(|(place, (_, value))| *place = value);
}

fn amount(name: &str, value: &str) -> Option<f64> {
    let with_unit = magnitude(name, value).map(|(amount, _)| amount);
    with_unit.or(value.parse().ok())
}

fn names_of(name: &str, values: &[&str], spellings: &Spellings) -> Vec<String> {
    let is_path = declaration(name).is_some_and(|setting| setting.kind == Kind::Path);
    if !is_path || values.iter().all(|value| value.len() <= LONGEST_PATH) {
        return values
            .iter()
            .map(|value| spellings.shown(name, value))
            .collect();
    }
    let mut paths: Vec<Vec<_>> = values.iter().map(|it| it.split('/').collect()).collect();
    // From the front, and then from the back.
    for _ in 0..2 {
        paths.iter_mut().for_each(|parts| parts.reverse());
        while paths
            .iter()
            .all(|it| it.len() > 1 && it.last() == paths[0].last())
        {
            paths
                .iter_mut()
                .for_each(|parts| parts.truncate(parts.len() - 1));
        }
    }
    paths.iter().map(|parts| parts.join("/")).collect()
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
