//! A run's settings as text, in little memory.
//!
//! Every result names some ninety settings, and nearly all of them are the same in all the runs of a study. So each
//! name with its value is stored once in a process, and a result holds only pointers to those. The runs of one
//! cell differ only in their seed, so that is kept apart, and they can share the list of all the others.

use std::borrow::Cow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::spec::Texts;
use crate::values::fields::Fields;

const SEED: &str = "seed";

/// A name and its value. Equal ones are one in memory, so their addresses can stand for them.
#[derive(Debug, Clone, Eq)]
struct Entry(Arc<Pair>);

type Pair = (String, String);

impl Entry {
    fn new(name: &str, value: &str) -> Self {
        static KNOWN: LazyLock<Mutex<HashSet<Arc<Pair>>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = Arc::new((name.to_owned(), value.to_owned()));
        let shared = known.get(&entry).cloned().unwrap_or(entry);
        known.insert(Arc::clone(&shared));
        Self(shared)
    }

    fn texts(&self) -> (&String, &String) {
        (&self.0.0, &self.0.1)
    }

    fn name(&self) -> &str {
        &self.0.0
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        match self == other {
            true => Ordering::Equal,
            false => self.0.cmp(&other.0),
        }
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedTexts {
    /// In the order of the names.
    list: Arc<[Entry]>,
    seed: Option<Entry>,
}

impl SharedTexts {
    /// Of two entries with one name, the later counts.
    fn of(mut entries: Vec<Entry>) -> Self {
        if !entries.is_sorted_by(|a, b| a.name() < b.name()) {
            entries.reverse();
            entries.sort_by(|a, b| a.name().cmp(b.name()));
            entries.dedup_by(|a, b| a.name() == b.name());
        }
        let seed = place(&entries, SEED).ok().map(|at| entries.remove(at));
        let list = if entries.is_empty() {
            Arc::default()
        } else {
            entries.into()
        };
        Self { list, seed }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let (Ok(at) | Err(at)) = place(&self.list, SEED);
        self.list[..at]
            .iter()
            .chain(&self.seed)
            .chain(&self.list[at..])
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        let entry = match name {
            SEED => self.seed.as_ref()?,
            _ => &self.list[place(&self.list, name).ok()?],
        };
        Some(entry.texts().1)
    }

    /// In the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.entries().map(Entry::texts)
    }

    /// All that `other` does not have in the same place.
    pub fn unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a String, &'a String)> {
        let mut others = other.entries();
        self.entries()
            .filter(move |&it| Some(it) != others.next())
            .map(Entry::texts)
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.seed.is_none()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    pub fn insert(&mut self, name: &str, value: &str) {
        if self.get(name).is_none_or(|known| known != value) {
            *self = Self::of(
                self.entries()
                    .cloned()
                    .chain([Entry::new(name, value)])
                    .collect(),
            );
        }
    }

    /// Adds those of `defaults` whose names it lacks.
    pub fn complete(&mut self, defaults: &Self) {
        let mut own = self.entries().peekable();
        let lacks = |default: &&Entry| {
            while own
                .next_if(|it| it != default && it.name() < default.name())
                .is_some()
            {}
            own.next_if(|it| it == default || it.name() == default.name())
                .is_none()
        };
        let lacking: Vec<_> = defaults.entries().filter(lacks).cloned().collect();
        drop(own);
        if !lacking.is_empty() {
            *self = Self::of(self.entries().cloned().chain(lacking).collect());
        }
    }

    pub fn remove(&mut self, name: &str) {
        match name {
            SEED => self.seed = None,
            _ => {
                self.list = self
                    .list
                    .iter()
                    .filter(|it| it.name() != name)
                    .cloned()
                    .collect()
            }
        }
    }

    pub fn to_texts(&self) -> Texts {
        self.iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}

fn place(entries: &[Entry], name: &str) -> Result<usize, usize> {
    // Names mostly differ in their first letter, where a call of `memcmp` costs more than it saves.
    entries.binary_search_by(|entry| entry.name().bytes().cmp(name.bytes()))
}

/// The lists that have been seen, for later runs to share.
#[derive(Debug, Default)]
pub struct SharedLists(HashSet<Arc<[Entry]>>);

impl SharedLists {
    pub fn share(&mut self, texts: &mut SharedTexts) {
        match self.0.get(&texts.list) {
            Some(known) => texts.list = Arc::clone(known),
            None => drop(self.0.insert(Arc::clone(&texts.list))),
        }
    }
}

impl From<Texts> for SharedTexts {
    fn from(texts: Texts) -> Self {
        Self::of(
            texts
                .iter()
                .map(|(name, value)| Entry::new(name, value))
                .collect(),
        )
    }
}

impl Serialize for SharedTexts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for SharedTexts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TextsVisitor)
    }
}

struct TextsVisitor;

impl<'de> Visitor<'de> for TextsVisitor {
    type Value = SharedTexts;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of texts")
    }

    /// A run mostly repeats the settings of the one before it, which then need no copy and no lookup.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<SharedTexts, A::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        thread_local!(static LAST: RefCell<Vec<Entry>> = RefCell::default());
        LAST.with_borrow_mut(|last| {
            let mut entries = Vec::with_capacity(last.len());
            while let Some((Text(name), Text(value))) = map.next_entry()? {
                let is_same = |it: &&Entry| it.0.0 == name && it.0.1 == value;
                let known = last.get(entries.len()).filter(is_same).cloned();
                entries.push(known.unwrap_or_else(|| Entry::new(&name, &value)));
            }
            // The few settings of a piece of advice must not displace those of a run.
            if 2 * entries.len() > last.len() {
                last.clone_from(&entries);
            }
            Ok(SharedTexts::of(entries))
        })
    }
}

/// Each swept setting with its values, in the order given. All the runs of a sweep share one list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<(String, Vec<String>)>")]
pub struct SweptAxes(Arc<[(String, Vec<String>)]>);

impl Fields for SharedTexts {}
impl Fields for SweptAxes {}

impl SweptAxes {
    pub fn iter(&self) -> impl Iterator<Item = &(String, Vec<String>)> {
        self.0.iter()
    }
}

impl From<Vec<(String, Vec<String>)>> for SweptAxes {
    fn from(axes: Vec<(String, Vec<String>)>) -> Self {
        Self(axes.into())
    }
}

impl Serialize for SweptAxes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
