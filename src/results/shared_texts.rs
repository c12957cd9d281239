//! A run's settings as text, in little memory.
//!
//! Every result names some eighty settings, and nearly all of them are the same in all the runs of a study. So each
//! name with its value is stored once in a process, and a result holds only pointers to those.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::spec::Texts;

type Entry = Arc<(String, String)>;

/// In the order of the names.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedTexts(Vec<Entry>);

fn intern(entry: (String, String)) -> Entry {
    static KNOWN: LazyLock<Mutex<HashSet<Entry>>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(shared) = known.get(&entry) {
        return Arc::clone(shared);
    }
    let shared = Arc::new(entry);
    known.insert(Arc::clone(&shared));
    shared
}

impl SharedTexts {
    fn place(&self, name: &str) -> Result<usize, usize> {
        // Names mostly differ in their first letter, where a call of `memcmp` costs more than it saves.
        self.0
            .binary_search_by(|entry| entry.0.bytes().cmp(name.bytes()))
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.place(name).ok().map(|place| &self.0[place].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().map(|entry| (&entry.0, &entry.1))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    pub fn insert(&mut self, name: &str, value: &str) {
        let entry = intern((name.to_owned(), value.to_owned()));
        match self.place(name) {
            Ok(place) => self.0[place] = entry,
            Err(place) => self.0.insert(place, entry),
        }
    }

    /// Adds those of `defaults` whose names it lacks.
    pub fn complete(&mut self, defaults: &Self) {
        let mut place = 0;
        for default in &defaults.0 {
            while self
                .0
                .get(place)
                .is_some_and(|own| !Arc::ptr_eq(own, default) && own.0 < default.0)
            {
                place += 1;
            }
            if self
                .0
                .get(place)
                .is_none_or(|own| !Arc::ptr_eq(own, default) && own.0 != default.0)
            {
                self.0.insert(place, Arc::clone(default));
            }
            place += 1;
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|entry| entry.0 != name);
    }

    pub fn to_texts(&self) -> Texts {
        self.0.iter().map(|entry| (**entry).clone()).collect()
    }
}

impl From<Texts> for SharedTexts {
    fn from(texts: Texts) -> Self {
        Self(texts.into_iter().map(intern).collect())
    }
}

impl Serialize for SharedTexts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for SharedTexts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Texts::deserialize(deserializer).map(Self::from)
    }
}

/// Each swept setting with its values, in the order given. All the runs of a sweep share one list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<(String, Vec<String>)>")]
pub struct SweptAxes(Arc<[(String, Vec<String>)]>);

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
