use std::fmt;

use crate::values::units::{BadValue, Spelling, choose};
use crate::wal::lsn::SegmentSize;

/// Every release with today's record header, oldest first, and the magic number of its WAL pages.
const RELEASES: [(&str, u16); 12] = [
    ("9.5", 0xD087),
    ("9.6", 0xD093),
    ("10", 0xD097),
    ("11", 0xD098),
    ("12", 0xD101),
    ("13", 0xD106),
    ("14", 0xD10D),
    ("15", 0xD110),
    ("16", 0xD113),
    ("17", 0xD116),
    ("18", 0xD118),
    ("19", 0xD121),
];

/// A major version of PostgreSQL, from 9.5 on. The default is 18.
///
/// It is parsed from text such as `9.6` or `18`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PgVersion(usize);

impl PgVersion {
    pub(crate) const OLDEST: Self = Self(0);
    pub(crate) const V14: Self = Self(6);
    pub(crate) const V18: Self = Self(10);
    pub(crate) const LATEST: Self = Self(RELEASES.len() - 1);

    /// 9 for 9.5 and 9.6.
    pub(crate) fn major(self) -> u32 {
        self.0.max(1) as u32 + 8
    }

    pub(crate) const fn magic(self) -> u16 {
        RELEASES[self.0].1
    }

    /// Before version 11, any size but 16MiB took a special build.
    pub(crate) fn has_segment_size(self, size: SegmentSize) -> bool {
        size == SegmentSize::DEFAULT || self.magic() >= 0xD098
    }

    /// 9.5 was out of support when `XLOG_OVERWRITE_CONTRECORD` came.
    pub(crate) fn marks_abandoned_records(self) -> bool {
        self > Self::OLDEST
    }

    /// The release that has this magic number or, for a development build, the last release before it.
    pub(crate) fn last_with_magic_up_to(magic: u16) -> Self {
        Self(
            RELEASES
                .iter()
                .rposition(|release| release.1 <= magic)
                .unwrap_or(0),
        )
    }

    /// `None` for a development build.
    pub(crate) fn from_magic(magic: u16) -> Option<Self> {
        RELEASES
            .iter()
            .position(|release| release.1 == magic)
            .map(Self)
    }
}

impl Default for PgVersion {
    fn default() -> Self {
        Self::V18
    }
}

impl Spelling for PgVersion {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let versions: Vec<_> = RELEASES
            .iter()
            .zip(0..)
            .map(|(release, i)| (release.0, Self(i)))
            .collect();
        choose(text, &versions)
    }

    fn spell(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for PgVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(RELEASES[self.0].0)
    }
}

impl fmt::Debug for PgVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
