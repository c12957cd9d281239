//! The names of segment and history files.

use std::fmt;
use std::path::Path;

use crate::wal::lsn::{Lsn, SegmentSize, Timeline};

pub const PARTIAL: &str = ".partial";
const COMPRESSED: [&str; 10] = [
    ".gz", ".bz2", ".lz4", ".zstd", ".zst", ".xz", ".lzma", ".br", ".snappy", ".sz",
];
/// Files that are about a segment: backup labels, archive status, checksums and wal-g's metadata.
const NOT_WAL: [&str; 11] = [
    ".backup", ".done", ".ready", ".ok", ".error", ".json", ".md5", ".sha1", ".sha256", "_delta",
    "_part",
];
/// pgBackRest adds a dash and the segment's SHA-1 to its name.
const SHA1_DIGITS: usize = 40;

/// The three numbers in a segment's name. What position they mean depends on the segment size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub timeline: Timeline,
    high: u32,
    low: u32,
}

impl SegmentName {
    /// The segment that holds the byte `at`.
    pub fn new(timeline: Timeline, at: Lsn, size: SegmentSize) -> Self {
        Self {
            timeline,
            high: (at.0 >> 32) as u32,
            low: at.0 as u32 / size.size().0 as u32,
        }
    }

    /// The same segment on another timeline.
    pub fn on(self, timeline: Timeline) -> Self {
        Self { timeline, ..self }
    }

    pub fn group(self) -> SegmentGroup {
        SegmentGroup(u64::from(self.timeline.0) << 32 | u64::from(self.high))
    }

    /// `None` if no segment of this size has this name.
    pub fn start(self, size: SegmentSize) -> Option<Lsn> {
        let low = self.low.checked_mul(size.size().0 as u32)?;
        Some(Lsn(u64::from(self.high) << 32 | u64::from(low)))
            .filter(|start| start.segment_end(size) < Lsn::MAX)
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:08X}{:08X}{:08X}",
            self.timeline.0, self.high, self.low
        )
    }
}

pub fn history_name(timeline: Timeline) -> String {
    format!("{:08X}.history", timeline.0)
}

/// The first 16 digits of a segment's name. pgBackRest and barman name a subdirectory by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentGroup(u64);

impl SegmentGroup {
    pub fn of_directory(path: &Path) -> Option<Self> {
        let name = path
            .file_name()?
            .to_str()
            .filter(|name| name.len() == 16 && is_hex(name))?;
        u64::from_str_radix(name, 16).ok().map(Self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Segment { name: SegmentName, partial: bool },
    History(Timeline),
}

/// What follows the name of a segment or a history file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suffix {
    /// Nothing but `.partial`, a checksum or a compression's suffix.
    Known,
    Unknown,
    /// An archiver is still writing the file, and will rename it.
    Temporary,
}

impl FileName {
    /// `None` for all else that lies among WAL, such as backup labels and notes.
    pub fn classify(text: &str) -> Option<(Self, Suffix)> {
        // rsync writes to `.NAME.Ab12Cd`.
        let Some(hidden) = text.strip_prefix('.') else {
            return Self::classify_visible(text);
        };
        let (name, _) = Self::classify_visible(hidden.rsplit_once('.')?.0)?;
        Some((name, Suffix::Temporary))
    }

    fn classify_visible(text: &str) -> Option<(Self, Suffix)> {
        let text = text.to_ascii_lowercase();
        let number = |index: usize| {
            let digits = text
                .get(8 * index..8 * index + 8)
                .filter(|digits| is_hex(digits))?;
            u32::from_str_radix(digits, 16).ok()
        };
        let timeline = Timeline(number(0).filter(|&timeline| timeline > 0)?);
        if let Some(rest) = text[8..].strip_prefix(".history") {
            return Some((Self::History(timeline), Suffix::of(rest)?));
        }
        let name = SegmentName {
            timeline,
            high: number(1)?,
            low: number(2)?,
        };
        let rest = &text[24..];
        let partial = rest.contains(PARTIAL);
        Some((Self::Segment { name, partial }, Suffix::of(rest)?))
    }

    /// Whether two files hold the same segment or history, finished or not.
    pub fn is_same_wal(self, other: Self) -> bool {
        match (self, other) {
            (Self::Segment { name, .. }, Self::Segment { name: other, .. }) => name == other,
            _ => self == other,
        }
    }

    pub fn is_partial(self) -> bool {
        matches!(self, Self::Segment { partial: true, .. })
    }
}

impl Suffix {
    /// `None` if the file is no WAL.
    fn of(mut text: &str) -> Option<Self> {
        // More digits make it another kind of name, such as that of a WAL summary.
        if text.starts_with(|c: char| c.is_ascii_hexdigit())
            || NOT_WAL.iter().any(|it| text.contains(it))
        {
            return None;
        }
        while let Some(rest) = after_known_suffix(text) {
            text = rest;
        }
        Some(match text {
            "" => Self::Known,
            _ if text.contains(".tmp") => Self::Temporary,
            _ => Self::Unknown,
        })
    }
}

fn after_known_suffix(text: &str) -> Option<&str> {
    let after_checksum = || {
        let (digits, rest) = text.strip_prefix('-')?.split_at_checked(SHA1_DIGITS)?;
        is_hex(digits).then_some(rest)
    };
    let mut suffixes = COMPRESSED.iter().chain(&[PARTIAL]);
    suffixes
        .find_map(|suffix| text.strip_prefix(suffix))
        .or_else(after_checksum)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_archives_spell_them() {
        let name = SegmentName::new(Timeline(2), Lsn(0x1A_FF00_0010), SegmentSize::DEFAULT);
        assert_eq!(name.to_string(), "000000020000001A000000FF");
        assert_eq!(name.start(SegmentSize::DEFAULT), Some(Lsn(0x1A_FF00_0000)));
        let checksum = format!("-{}.zst", "3c".repeat(20));
        for (suffix, partial) in [
            ("", false),
            (".GZ", false),
            (&checksum, false),
            (".lz4.partial", true),
            (".partial.zst", true),
            (&format!(".partial{checksum}"), true),
        ] {
            let parsed = FileName::classify(&format!("000000020000001a000000ff{suffix}"));
            assert_eq!(
                parsed,
                Some((FileName::Segment { name, partial }, Suffix::Known)),
                "{suffix}"
            );
        }
        assert_eq!(
            FileName::classify("0000000A.history.gz"),
            Some((FileName::History(Timeline(10)), Suffix::Known))
        );
    }

    #[test]
    fn other_files_are_not_wal() {
        for other in [
            "",
            "archive_status",
            "000000010000000000000002.done",
            "0000000100000000010000280000000001500000.summary",
            "000000010000000000000002.00000028.backup",
            "0000000é0000000000000002",
        ] {
            assert_eq!(FileName::classify(other), None, "{other}");
        }
    }
}
