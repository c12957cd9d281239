//! What the user gave: a list of values for each setting.

use std::collections::BTreeMap;
use std::path::Path;

use super::clock::has_clock_times;
use super::cluster::{self, NodeName, STANDBY_KEY, split_key, standby_key};
use super::standby_names;
use super::trace::Trace;
use super::{Declaration, Kind, Scope, Setting, Texts};
use crate::network::topology::NodeId;
use crate::replication::sender::ChunkSize;
use crate::values::failure::{Failure, Result};
use crate::values::units::{BadValue, Size, Spelling, TimeOfDay, has_lower_case_bytes};

/// One value for each setting that was given.
pub type Given = Texts;

/// Giving the first of a pair removes the second from the choices that it is laid over.
const DISPLACES: [(Setting, Setting); 3] = [
    (Setting::Volume, Setting::Duration),
    (Setting::Duration, Setting::Volume),
    (Setting::Profile, Setting::Rtt),
];

/// The values given for each setting, in the order given and in the spelling that results use.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Choices {
    lists: Vec<(&'static Declaration, Vec<String>)>,
    /// What the user should know about how the values were read.
    pub notices: Vec<String>,
    /// For the steps of each trace, the `trace:FILE` that they were read from.
    traces: BTreeMap<String, String>,
    /// For the steps of each trace that has times of day, the first of those.
    trace_starts: BTreeMap<String, TimeOfDay>,
    /// For a setting's name and a value, how that was typed, where results spell it otherwise.
    typed: BTreeMap<(&'static str, String), String>,
    /// The `[[standby]]` tables, each with its name.
    standbys: Vec<(String, Choices)>,
    pub variants: Vec<super::Variant>,
}

impl Choices {
    /// Adds a value, a list or a doubling range.
    pub fn add(&mut self, setting: &'static Declaration, text: &str) -> Result<(), BadValue> {
        refuse_decimal_comma(setting, text)?;
        for item in split_list(setting, text) {
            for value in expand_range(setting, item)? {
                self.push(setting, &value)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, setting: &'static Declaration, text: &str) -> Result<(), BadValue> {
        let earlier_notices = self.notices.len();
        let value = match text.trim().strip_prefix("trace:") {
            Some(path) if setting.setting == Setting::WalRate => {
                let trace = Trace::read(path)?;
                let steps = trace.wal_rate.spell();
                self.notices.extend(trace.notices);
                self.trace_starts
                    .extend(trace.start.map(|start| (steps.clone(), start)));
                self.traces.insert(steps.clone(), text.trim().to_owned());
                steps
            }
            _ => setting.canonical(text)?,
        };
        if setting.kind == Kind::Rate
            && has_lower_case_bytes(text)
            && !self.traces.contains_key(&value)
        {
            self.notices.push(format!(
                "{} {} is taken for bytes: {value}; for bits, write it like 100Mbit",
                setting.name,
                text.trim()
            ));
        }
        if setting.setting == Setting::MaxWalSend && !ChunkSize::is_whole_pages(text) {
            self.notices.push(format!(
                "max_wal_send {} is rounded down to whole 8KiB pages: {value}",
                text.trim()
            ));
        }
        // A spelling that needed a notice would mislead a reader too.
        if self.notices.len() == earlier_notices && setting.is_spelling_of(text.trim(), &value) {
            let key = (setting.name, value.clone());
            self.typed.entry(key).or_insert(text.trim().to_owned());
        }
        match self
            .lists
            .iter_mut()
            .find(|(known, _)| known.name == setting.name)
        {
            Some((_, values)) if values.contains(&value) => {}
            Some((_, values)) => values.push(value),
            None => self.lists.push((setting, vec![value])),
        }
        Ok(())
    }

    /// Adds exactly one value, under its key among [`Texts`].
    pub fn add_keyed(&mut self, key: &str, value: &str) -> Result<(), BadValue> {
        if key == STANDBY_KEY {
            let mut names = value.split(',');
            return names.try_for_each(|name| self.add_standby(Some(name), Self::default()));
        }
        let (Some(name), setting) = split_key(key) else {
            return self.push(Declaration::find(key)?, value);
        };
        let unknown = cluster::unknown(name, &self.standby_names());
        self.standby_mut(name)
            .ok_or(unknown)?
            .push(Declaration::find_for_standby(setting)?, value)
    }

    /// Adds a standby, with what it does not inherit.
    pub fn add_standby(&mut self, name: Option<&str>, mut own: Self) -> Result<(), BadValue> {
        let numbered = || Ok(NodeName::numbered(NodeId::standby(self.standbys.len())));
        let name = name.map_or_else(numbered, NodeName::of_standby)?;
        if self.standby_mut(&name).is_some() {
            return Err(cluster::duplicate(&name));
        }
        cluster::check_room(self.standbys.len())?;
        self.notices.append(&mut own.notices);
        self.standbys.push((name, own));
        Ok(())
    }

    /// Takes the values of `--standby`, each of which is `NAME,NAME` or `NAME.SETTING=VALUES`. The first form adds
    /// standbys. So does the second, unless there are any, since then a new name is more likely a slip.
    pub fn add_standby_flags(
        &mut self,
        flags: &[String],
        scenario: &[String],
    ) -> Result<(), BadValue> {
        for names in flags.iter().filter(|flag| !flag.contains('=')) {
            names
                .split(',')
                .try_for_each(|name| self.add_standby(Some(name), Self::default()))?;
        }
        let known = [scenario, &self.standby_names()].concat();
        for (key, text) in flags.iter().filter_map(|flag| flag.split_once('=')) {
            let (Some(name), setting) = split_key(key.trim()) else {
                return Err(BadValue::new(
                    key,
                    "is not NAME.SETTING, as in virginia.rtt=86ms",
                ));
            };
            if !known.is_empty() && !known.iter().any(|it| it.eq_ignore_ascii_case(name)) {
                return Err(cluster::unknown(name, &known));
            }
            if self.standby_mut(name).is_none() {
                self.add_standby(Some(name), Self::default())?;
            }
            let own = self.standby_mut(name).expect("it was just added");
            own.add(Declaration::find_for_standby(setting)?, text)?;
            let notices = std::mem::take(&mut own.notices);
            self.notices.extend(notices);
        }
        Ok(())
    }

    fn standby_mut(&mut self, name: &str) -> Option<&mut Self> {
        let found = self
            .standbys
            .iter_mut()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, own)| own)
    }

    /// Each standby's name, with what it does not inherit.
    pub fn standbys(&self) -> &[(String, Self)] {
        &self.standbys
    }

    pub fn standby_names(&self) -> Vec<String> {
        self.standbys.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Whether there are standbys, and none of them takes `setting` from the top.
    pub fn is_inherited_by_none(&self, setting: Setting) -> bool {
        let is_distance = |it| matches!(it, Setting::Rtt | Setting::Profile);
        let has_own = |own: &Self| {
            own.iter().any(|(it, _)| {
                it.setting == setting || is_distance(setting) && is_distance(it.setting)
            })
        };
        !self.standbys.is_empty() && self.standbys.iter().all(|(_, own)| has_own(own))
    }

    /// All the values by their keys among [`Texts`], those of the standbys included.
    pub fn keyed(&self) -> Vec<(String, Vec<String>)> {
        let mut keyed: Vec<_> = self
            .iter()
            .map(|(setting, values)| (setting.name.to_owned(), values.to_vec()))
            .collect();
        if !self.standbys.is_empty() {
            keyed.push((STANDBY_KEY.to_owned(), vec![self.standby_names().join(",")]));
        }
        for (name, own) in &self.standbys {
            keyed
                .extend(own.iter().map(|(setting, values)| {
                    (standby_key(name, setting.setting), values.to_vec())
                }));
        }
        let start = self.start_of_the_trace().filter(|_| self.has_clock_times());
        keyed.extend(start.map(|start| (Setting::StartsAt.name().to_owned(), vec![start])));
        keyed
    }

    fn has_clock_times(&self) -> bool {
        let has_one = |(setting, values): (&Declaration, &[String])| {
            values.iter().any(|it| has_clock_times(setting.setting, it))
        };
        self.iter().any(has_one) || self.standbys.iter().any(|(_, own)| own.has_clock_times())
    }

    /// The value that a trace gives `starts_at`, unless the user has. Loads that start at different times have none.
    pub(super) fn start_of_the_trace(&self) -> Option<String> {
        let loads = self.values(Setting::WalRate).iter();
        let mut starts: Vec<_> = loads.map(|it| self.trace_starts.get(it).copied()).collect();
        starts.dedup();
        match starts[..] {
            _ if self.has(Setting::StartsAt) => None,
            [] | [None] => None,
            [start] => Some(start.spell()),
            _ => Some(None::<TimeOfDay>.spell()),
        }
    }

    /// Says what clock times are counted from, where the user has not.
    pub fn clock_notice(&self) -> Option<String> {
        let start = match self.start_of_the_trace() {
            Some(start) => format!("the trace starts at {start} (in UTC if it names a zone)"),
            None => "the load is taken to start at midnight".to_owned(),
        };
        (self.has_clock_times() && !self.has(Setting::StartsAt))
            .then(|| format!("{start}; starts_at changes that"))
    }

    /// The settings at the top, without those of the standbys.
    pub fn iter(&self) -> impl Iterator<Item = (&'static Declaration, &[String])> {
        self.lists
            .iter()
            .map(|(setting, values)| (*setting, values.as_slice()))
    }

    /// Empty for a setting that was not given.
    pub fn values(&self, setting: Setting) -> &[String] {
        let found = self.iter().find(|(given, _)| given.setting == setting);
        found.map_or(&[], |(_, values)| values)
    }

    /// A value as a command line should give it. A long trace would not fit in one, so its file is named.
    pub fn as_argument<'a>(&'a self, key: &str, value: &'a str) -> &'a str {
        const LONGEST: usize = 200;
        let file = self.traces.get(value).filter(|_| value.len() > LONGEST);
        file.map_or(self.as_typed(key, value), String::as_str)
    }

    /// How the user wrote a value of the setting with this key among [`Texts`].
    pub fn as_typed<'a>(&'a self, key: &str, value: &'a str) -> &'a str {
        let (standby, name) = split_key(key);
        let own = self.standbys.iter().find(|it| Some(&*it.0) == standby);
        let typed = &own.map_or(self, |(_, own)| own).typed;
        let found = Declaration::find(name)
            .ok()
            .and_then(|it| typed.get(&(it.name, value.to_owned())));
        found.map_or(value, String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.keyed().is_empty() && self.variants.is_empty()
    }

    pub fn has(&self, setting: Setting) -> bool {
        !self.values(setting).is_empty()
    }

    pub fn remove(&mut self, setting: Setting) {
        self.lists.retain(|(given, _)| given.setting != setting);
    }

    /// Lets `later` override these, as flags override a file.
    pub fn overlay(&mut self, later: Self) {
        for (given, displaced) in DISPLACES {
            if later.has(given) {
                self.remove(displaced);
            }
        }
        for (setting, values) in later.lists {
            match self
                .lists
                .iter_mut()
                .find(|(known, _)| known.name == setting.name)
            {
                Some((_, earlier)) => *earlier = values,
                None => self.lists.push((setting, values)),
            }
        }
        for (name, own) in later.standbys {
            match self.standby_mut(&name) {
                Some(earlier) => earlier.overlay(own),
                None => self.standbys.push((name, own)),
            }
        }
        if !later.variants.is_empty() {
            self.variants = later.variants;
        }
        self.notices.extend(later.notices);
        self.traces.extend(later.traces);
        self.trace_starts.extend(later.trace_starts);
        self.typed.extend(later.typed);
    }

    fn displaces(&self, setting: Setting) -> bool {
        DISPLACES
            .iter()
            .any(|&(given, displaced)| displaced == setting && self.has(given))
    }

    /// Divides flags into those that may stand at the `top` of a scenario, and those that must be in each of its
    /// `grids`: a grid would override them, or they are a new axis, which comes after the grid's own.
    pub fn split_for_grids(&self, top: &Self, grids: &[Self]) -> (Self, Self) {
        let is_for_grids = |&(declared, _): &(&Declaration, Vec<String>)| {
            // Settings that displace each other must stay in one table.
            let pairs = DISPLACES
                .iter()
                .map(|&(a, b)| [a, b])
                .filter(|pair| pair.contains(&declared.setting));
            let tied: Vec<_> = pairs.flatten().chain([declared.setting]).collect();
            let is_new_axis = |setting| {
                self.values(setting).len() > 1 && (!top.has(setting) || self.displaces(setting))
            };
            let belongs = |&setting: &Setting| {
                grids
                    .iter()
                    .any(|grid| grid.has(setting) || is_new_axis(setting))
            };
            declared.applies_to(Scope::Run) && tied.iter().any(belongs)
        };
        let (mut for_top, mut for_grids) = (self.clone(), Self::default());
        for_grids.typed = self.typed.clone();
        (for_grids.lists, for_top.lists) = self.lists.iter().cloned().partition(is_for_grids);
        if grids.iter().any(|grid| !grid.standbys.is_empty()) {
            for_grids.standbys = std::mem::take(&mut for_top.standbys);
        }
        (for_top, for_grids)
    }

    /// Only the settings that are not those of a run.
    pub fn of_the_sweep(&self) -> Self {
        let lists = self
            .lists
            .iter()
            .filter(|(it, _)| !it.applies_to(Scope::Run));
        Self {
            lists: lists.cloned().collect(),
            ..Self::default()
        }
    }

    /// For the commands that take no lists.
    pub fn single(&self) -> Result<Given> {
        let only_value = |(key, values): (String, Vec<String>)| match values.as_slice() {
            [value] => Ok((key, value.clone())),
            _ if Declaration::find(&key).is_ok_and(|it| !it.applies_to(Scope::Run)) => Err(
                Failure::input(format!("{key} takes one value, not {}", values.join(", "))),
            ),
            _ => Err(Failure::input(format!(
                "{key} has several values ({}); give one, or use `walsim sweep`",
                values.join(", ")
            ))),
        };
        self.keyed().into_iter().map(only_value).collect()
    }
}

fn split_list<'a>(setting: &Declaration, text: &'a str) -> Vec<&'a str> {
    if setting.kind == Kind::Path && Path::new(text).exists() {
        return vec![text];
    }
    if setting.kind == Kind::StandbyNames {
        return standby_names::split_values(text);
    }
    let mut quoted = false;
    let (mut items, mut start) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        quoted ^= c == '\'' && setting.kind == Kind::ServerSettings;
        // No value starts with %, so that is the rest of a trace's format of dates, as in `%b %d, %Y`.
        if c == ',' && !quoted && !text[at + 1..].trim_start().starts_with('%') {
            items.push(&text[start..at]);
            start = at + 1;
        }
    }
    items.push(&text[start..]);
    items
}

/// `0,1%` would otherwise pass for the list of 0 and 1%, and `0,5ms` for 0 and 5ms.
fn refuse_decimal_comma(setting: &Declaration, text: &str) -> Result<(), BadValue> {
    if !matches!(
        setting.kind,
        Kind::Share | Kind::Time | Kind::Rate | Kind::Size
    ) {
        return Ok(());
    }
    let items: Vec<_> = text.split(',').collect();
    for pair in items.windows(2) {
        let (whole, rest) = (pair[0].trim_start(), pair[1]);
        let fraction = rest.trim_end_matches(|c: char| !c.is_ascii_digit());
        let is_digits =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) || fraction.len() == rest.trim_end().len() {
            continue;
        }
        // Nobody writes 0.80ms, so `0,80ms` is a list; and so are longer ones such as `0,5ms,20ms`.
        let is_plain_list = whole == "0"
            && !fraction.starts_with('0')
            && (items.len() > 2 || (setting.kind != Kind::Share && fraction.len() > 1));
        if !is_plain_list {
            let unit = rest[fraction.len()..].trim();
            return Err(BadValue::new(
                text,
                format_args!(
                    "looks like a decimal comma; write {whole}.{rest} for one value, or \
                     {whole}{unit},{rest} for two"
                ),
            ));
        }
    }
    Ok(())
}

/// `128KiB..1MiB` stands for each doubling from the first size, and the last.
fn expand_range(setting: &Declaration, text: &str) -> Result<Vec<String>, BadValue> {
    let Some((low, high)) = text
        .split_once("..")
        .filter(|_| matches!(setting.kind, Kind::Size | Kind::Records))
    else {
        return Ok(vec![text.to_owned()]);
    };
    let size = |end: &str| Size::parse(&setting.canonical(end)?);
    let (low, high) = (size(low)?, size(high)?);
    if low > high || low == Size::ZERO {
        return Err(BadValue::new(
            text,
            "is not a rising range of sizes, as in 128KiB..16MiB",
        ));
    }
    let doublings =
        std::iter::successors(Some(low), |&size| Some(size + size)).take_while(|&size| size < high);
    Ok(doublings.chain([high]).map(|size| size.spell()).collect())
}
