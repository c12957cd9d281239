use std::fmt;
use std::ops::RangeInclusive;

use crate::values::units::{BadValue, Size, Spelling, choose};

/// The records that synthetic WAL is made of.
///
/// It is parsed as `--records` is: `oltp`, `bulk`, `boundary`, or a length such as `8KiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mix {
    /// Small records and full-page images, as pgbench writes them.
    Oltp,
    /// Records of about a page, as a data load writes them.
    Bulk,
    /// Every awkward way for a record to meet a page or a segment. With segments of 16MiB, the first 128MiB
    /// have them all. The pages between a switch record and its segment's end are all zeros, with no header.
    Boundary,
    /// Records of one length in bytes, header included: from 32 bytes to 1020MiB.
    Fixed(u32),
}

impl Mix {
    /// The upper end is the largest record that PostgreSQL writes.
    pub(crate) const FIXED_LENGTHS: RangeInclusive<u32> = 32..=1020 << 20;
}

impl Spelling for Mix {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if !text
            .trim()
            .starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
        {
            return choose(
                text,
                &[
                    ("oltp", Self::Oltp),
                    ("bulk", Self::Bulk),
                    ("boundary", Self::Boundary),
                ],
            )
            .map_err(|_| {
                BadValue::new(text, "is not oltp, bulk, boundary or a size such as 8KiB")
            });
        }
        let length = u32::try_from(Size::parse(text)?.bytes()).ok();
        length
            .filter(|length| Self::FIXED_LENGTHS.contains(length))
            .map(Self::Fixed)
            .ok_or_else(|| BadValue::new(text, "is not a record size from 32B to 1020MiB"))
    }

    fn spell(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Oltp => f.pad("oltp"),
            Self::Bulk => f.pad("bulk"),
            Self::Boundary => f.pad("boundary"),
            Self::Fixed(length) => f.pad(&Size((*length).into()).spell()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_is_a_name_or_a_possible_record_size() {
        assert_eq!(Mix::parse(" OLTP"), Ok(Mix::Oltp));
        assert_eq!(
            Mix::parse("8kB").map(|mix| mix.spell()),
            Ok("8KiB".to_owned())
        );
        for bad in ["", "olap", "0", "31", "1GiB", "-64"] {
            assert!(Mix::parse(bad).is_err(), "{bad}");
        }
    }
}
