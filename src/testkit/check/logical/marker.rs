//! The text by which a row is recognised on the wire and in a client's files, whatever their format.

use std::fmt;

use memchr::memmem;

const PREFIX: &str = "walsimrow";
const DIGITS: usize = 6;

/// Only letters and digits, which no format escapes. Its number is also its row's key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Marker(pub u32);

impl Marker {
    pub const FIRST: Self = Self(100_000);
    pub const LENGTH: usize = PREFIX.len() + DIGITS;

    /// Each whole marker in `bytes`, after its offset.
    pub fn find_all(bytes: &[u8]) -> impl Iterator<Item = (usize, Self)> {
        memmem::find_iter(bytes, PREFIX).filter_map(|at| {
            let digits = bytes.get(at + PREFIX.len()..at + Self::LENGTH)?;
            Some((at, Self(str::from_utf8(digits).ok()?.parse().ok()?)))
        })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.0)
    }
}
