//! How much of some WAL was verified. Every command that reads WAL reports it in these words.

use std::fmt;
use std::ops::Add;

use crate::values::units::Size;
use crate::wal::lsn::Lsn;

/// Only a whole record has a CRC to check. The page headers are checked everywhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The records that were verified from their first byte to their last.
    pub records: u64,
    /// The bytes in records that begin before the WAL that was read, or end after it.
    pub cut_off: Size,
    pub abandoned: Option<Abandoned>,
}

/// Records that a crash cut short, and that recovery gave up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Abandoned {
    /// Where the first of them starts.
    pub first: Lsn,
    pub count: u64,
    pub size: Size,
}

impl Abandoned {
    pub fn join(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        earlier.into_iter().chain(later).reduce(|a, b| Self {
            first: a.first,
            count: a.count + b.count,
            size: a.size + b.size,
        })
    }
}

impl Coverage {
    /// The bytes that no CRC covers.
    pub fn unverified(&self) -> Size {
        self.cut_off + self.abandoned.map_or(Size::ZERO, |it| it.size)
    }
}

impl Add for Coverage {
    type Output = Self;

    fn add(self, later: Self) -> Self {
        Self {
            records: self.records + later.records,
            cut_off: self.cut_off + later.cut_off,
            abandoned: Abandoned::join(self.abandoned, later.abandoned),
        }
    }
}

/// Goes on from the word "verified".
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.records == 0 {
            f.write_str("page headers only")?;
        } else if self.unverified() == Size::ZERO {
            f.write_str("every byte: page headers, the record chain, CRCs")?;
        } else {
            f.write_str("page headers, and the chain and CRCs of all whole records")?;
        }
        let abandoned = self
            .abandoned
            .map(|Abandoned { first, count, size }| match count {
                1 => format!("{size} in the record at {first}, which a crash abandoned"),
                _ => format!(
                    "{size} in {count} records that crashes abandoned, the first at {first}"
                ),
            });
        let cut_off = (self.cut_off > Size::ZERO)
            .then(|| format!("{} in records whose start or end is missing", self.cut_off));
        let gaps: Vec<_> = abandoned.into_iter().chain(cut_off).collect();
        if gaps.is_empty() {
            return Ok(());
        }
        write!(f, "; no CRC covers {}", gaps.join(", or "))
    }
}
