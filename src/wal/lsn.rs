//! Positions in WAL, and the page and segment arithmetic on them.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

use crate::values::units::{BadValue, Size, Spelling};

pub const PAGE_SIZE: Size = Size::kib(8);

/// A byte position in WAL.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    /// PostgreSQL's "no position".
    pub const INVALID: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn page_offset(self) -> Size {
        Size(self.0 % PAGE_SIZE.0)
    }

    pub const fn page_start(self) -> Self {
        Self(self.0 - self.page_offset().0)
    }

    pub const fn is_page_start(self) -> bool {
        self.page_offset().0 == 0
    }

    pub const fn segment_offset(self, segment: SegmentSize) -> Size {
        Size(self.0 & (segment.size().0 - 1))
    }

    pub const fn segment_start(self, segment: SegmentSize) -> Self {
        Self(self.0 - self.segment_offset(segment).0)
    }

    /// The end of the segment that holds the byte at this position.
    pub fn segment_end(self, segment: SegmentSize) -> Self {
        self.segment_start(segment) + segment.size()
    }
}

/// Stops at [`Lsn::MAX`], since a peer may send any position.
impl Add<Size> for Lsn {
    type Output = Self;

    fn add(self, size: Size) -> Self {
        Self(self.0.saturating_add(size.0))
    }
}

impl AddAssign<Size> for Lsn {
    fn add_assign(&mut self, size: Size) {
        *self = *self + size;
    }
}

/// Stops at zero.
impl Sub for Lsn {
    type Output = Size;

    fn sub(self, earlier: Self) -> Size {
        Size(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Spelling for Lsn {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let half = |digits: &str| {
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|_| !digits.starts_with('+'))
        };
        let halves = text
            .trim()
            .split_once('/')
            .and_then(|(high, low)| half(high).zip(half(low)));
        let (high, low) =
            halves.ok_or_else(|| BadValue::new(text, "is not a WAL position such as 0/1000000"))?;
        Ok(Self(u64::from(high) << 32 | u64::from(low)))
    }

    fn spell(&self) -> String {
        self.to_string()
    }
}

/// The WAL from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: Lsn,
    pub end: Lsn,
}

impl Span {
    pub const ALL: Self = Self {
        start: Lsn::INVALID,
        end: Lsn::MAX,
    };
    pub fn size(self) -> Size {
        self.end - self.start
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timeline(pub u32);

impl Timeline {
    pub const FIRST: Self = Self(1);
}

impl Spelling for Timeline {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let number = text.parse().ok().filter(|&number| number > 0);
        number
            .map(Self)
            .ok_or_else(|| BadValue::new(text, "is not a timeline's number, such as 1"))
    }

    fn spell(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The size of a cluster's segment files: a power of two from 1MiB to 1GiB. The default is 16MiB.
///
/// It is parsed from text such as `64MiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SegmentSize(Size);

impl SegmentSize {
    pub(crate) const DEFAULT: Self = Self(Size::mib(16));

    pub(crate) fn new(size: Size) -> Option<Self> {
        (size.0.is_power_of_two() && (Size::mib(1)..=Size::mib(1024)).contains(&size))
            .then_some(Self(size))
    }

    pub(crate) const fn size(self) -> Size {
        self.0
    }
}

impl Default for SegmentSize {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Spelling for SegmentSize {
    fn parse(text: &str) -> Result<Self, BadValue> {
        Self::new(Size::parse(text)?)
            .ok_or_else(|| BadValue::new(text, "is not a power of two from 1MiB to 1GiB"))
    }

    fn spell(&self) -> String {
        self.0.spell()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_read_and_print_as_in_postgres() {
        assert_eq!(Lsn::parse("1a/0300b028"), Ok(Lsn(0x1A_0300_B028)));
        assert_eq!(Lsn(0x1A_0300_B028).to_string(), "1A/300B028");
        for bad in ["", "1000000", "0/", "0/100000000", "+0/1", "g/0"] {
            assert!(Lsn::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn pages_and_segments_bracket_a_position() {
        let at = Lsn(0x300_B028);
        assert_eq!(at.page_start(), Lsn(0x300_A000));
        assert_eq!(at.segment_start(SegmentSize::DEFAULT), Lsn(0x300_0000));
        assert_eq!(at.segment_end(SegmentSize::DEFAULT), Lsn(0x400_0000));
        assert_eq!(Lsn::MAX.segment_end(SegmentSize::DEFAULT), Lsn::MAX);
    }
}
