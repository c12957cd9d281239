//! What is read of a server only now and then: its settings, and the files in its `pg_wal`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::rows::seconds;
use crate::backends::postgres::Version;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Timeline};

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Facts {
    #[serde(skip)]
    pub version: Version,
    #[serde(skip)]
    pub refusals: Vec<Refusal>,
    pub user: String,
    /// Whether the user may see other users' processes, as `pg_monitor` allows.
    pub sees_all: bool,
    pub address: Option<IpAddr>,
    pub system_identifier: Option<String>,
    /// In the units of `pg_settings`, but sizes are in bytes, and a command is only `set` or empty.
    pub settings: BTreeMap<String, String>,
    pub wal_files: Option<WalFiles>,
    pub unarchived: Option<Unarchived>,
    pub source: Source,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            version: Version::OLDEST,
            refusals: Vec::new(),
            user: String::new(),
            sees_all: false,
            address: None,
            system_identifier: None,
            settings: BTreeMap::new(),
            wal_files: None,
            unarchived: None,
            source: Source::default(),
        }
    }
}

/// A figure that the server would not give.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub what: &'static str,
    pub message: String,
}

/// What `primary_conninfo` names. Each may be a list with commas.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Source {
    pub host: Option<String>,
    pub port: Option<String>,
}

/// A listing of `pg_wal`. Segments are given by the last 16 digits of their names.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct WalFiles {
    pub size: Option<u64>,
    /// The size of the files that are no segments.
    pub strays: u64,
    pub oldest: Option<String>,
    pub newest: Option<String>,
    /// The whole name of the first segment of the latest timeline.
    pub first_of_timeline: Option<String>,
    /// The latest timeline that has a history file.
    pub history: Option<String>,
}

/// The files that are ready to be archived.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Unarchived {
    pub count: u64,
    pub oldest: Option<String>,
    /// For how long the first of them has been ready.
    #[serde(deserialize_with = "seconds")]
    pub age: Option<Duration>,
}

impl Facts {
    /// A setting, unless it is empty or hidden.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let value = self.settings.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    /// The setting could be read, and is empty.
    pub fn is_unset(&self, name: &str) -> bool {
        self.settings.get(name).is_some_and(String::is_empty)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.setting(name)?.parse().ok()
    }

    /// A setting in milliseconds, unless it is turned off.
    pub fn time(&self, name: &str) -> Option<Duration> {
        let millis = self.number(name).filter(|&it| it > 0);
        millis.map(Duration::from_millis)
    }

    pub fn size(&self, name: &str) -> Option<Size> {
        self.number(name).map(Size)
    }

    pub fn segment_size(&self) -> Size {
        let sizes = Size::mib(1)..=Size::mib(1024);
        let size = self.size("wal_segment_size");
        size.filter(|it| sizes.contains(it))
            .unwrap_or(Size::mib(16))
    }

    /// Where a segment begins, from the last 16 digits of its name.
    pub fn segment_start(&self, digits: &str) -> Option<Lsn> {
        let (high, low) = digits.split_at_checked(8)?;
        let within = u64::from(hex(low)?) * self.segment_size().bytes();
        (u64::from(hex(high)?) << 32).checked_add(within).map(Lsn)
    }

    /// The oldest WAL that is still in `pg_wal`.
    pub fn oldest_wal(&self) -> Option<Lsn> {
        self.segment_start(self.wal_files.as_ref()?.oldest.as_ref()?)
    }

    /// The latest timeline of which it has WAL, and the start of the first segment that it has of it.
    pub fn timeline(&self) -> Option<(Timeline, Lsn)> {
        let name = self.wal_files.as_ref()?.first_of_timeline.as_ref()?;
        let (timeline, segment) = name.split_at_checked(8)?;
        Some((Timeline(hex(timeline)?), self.segment_start(segment)?))
    }

    /// The latest timeline that it has heard of.
    pub fn known_timeline(&self) -> Option<Timeline> {
        hex(self.wal_files.as_ref()?.history.as_ref()?).map(Timeline)
    }
}

fn hex(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok()
}
