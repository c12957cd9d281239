//! Spans of time in which the link carries nothing.

use std::time::Duration;

use crate::values::units::{BadValue, Spelling, TimeOfDay};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage {
    pub start: Duration,
    pub length: Duration,
}

impl Outage {
    pub fn end(self) -> Duration {
        self.start + self.length
    }

    /// How much of it lies between two times.
    pub fn overlap(self, from: Duration, to: Duration) -> Duration {
        self.end().min(to).saturating_sub(self.start.max(from))
    }

    /// In order of time, with those that overlap made one.
    pub fn joined(outages: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut outages: Vec<_> = outages.collect();
        tiny_sort::stable::sort_by_key(&mut outages, |outage| outage.start);
        outages.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end();
            if overlaps {
                earlier.length = earlier.end().max(later.end()) - earlier.start;
            }
            overlaps
        });
        outages
    }
}

/// The outages are in order of time, and no two overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outages {
    spans: Vec<Outage>,
    /// They start at times of day. Only settings hold such outages, and a run gets elapsed times.
    are_on_the_clock: bool,
}

impl FromIterator<Outage> for Outages {
    fn from_iter<I: IntoIterator<Item = Outage>>(outages: I) -> Self {
        Self {
            spans: Outage::joined(outages.into_iter()),
            are_on_the_clock: false,
        }
    }
}

impl Outages {
    pub const NONE: Self = Self {
        spans: Vec::new(),
        are_on_the_clock: false,
    };

    pub fn iter(&self) -> impl Iterator<Item = Outage> + '_ {
        self.spans.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn cover(&self, since_start: Duration) -> bool {
        self.covering(since_start).is_some()
    }

    /// When `work` that begins at `start` is done, if it stands still in each of these.
    pub fn end_of_work(&self, start: Duration, work: Duration) -> Duration {
        let coming = &self.spans[self.spans.partition_point(|it| it.end() <= start)..];
        let mut end = start.saturating_add(work);
        for outage in coming {
            if outage.start >= end {
                break;
            }
            end = end.saturating_add(outage.end() - outage.start.max(start));
        }
        end
    }

    pub fn covering(&self, since_start: Duration) -> Option<Outage> {
        let begun = self
            .spans
            .partition_point(|outage| outage.start <= since_start);
        self.spans[..begun]
            .last()
            .copied()
            .filter(|outage| since_start < outage.end())
    }
}

fn parse_one(text: &str, is_on_the_clock: bool) -> Result<Outage, BadValue> {
    let (start, length) = text.split_once('+').ok_or_else(|| {
        BadValue::new(
            text,
            "needs a start and a length, as in 5s+2s or 5s+2s/20s+1s",
        )
    })?;
    let outage = Outage {
        start: match is_on_the_clock {
            true => TimeOfDay::parse(start)?.since(TimeOfDay::MIDNIGHT),
            false => Duration::parse(start)?,
        },
        length: Duration::parse(length)?,
    };
    if outage.length.is_zero() {
        return Err(BadValue::new(
            text,
            "has no length; write none for no outage",
        ));
    }
    Ok(outage)
}

impl Spelling for Outages {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::NONE);
        }
        let are_on_the_clock = text.split('+').next().is_some_and(|it| it.contains(':'));
        let mut outages = text
            .split('/')
            .map(|outage| parse_one(outage, are_on_the_clock))
            .collect::<Result<Vec<_>, _>>()?;
        tiny_sort::stable::sort_by_key(&mut outages, |outage| outage.start);
        if outages.windows(2).any(|pair| pair[1].start < pair[0].end()) {
            return Err(BadValue::new(
                text,
                "has outages that overlap; join them into one",
            ));
        }
        Ok(Self {
            spans: outages,
            are_on_the_clock,
        })
    }

    fn spell(&self) -> String {
        if self.is_empty() {
            return "none".to_owned();
        }
        let spell_one = |outage: Outage| {
            let start = match self.are_on_the_clock {
                true => TimeOfDay::after_midnight(outage.start).spell(),
                false => outage.start.spell(),
            };
            format!("{start}+{}", outage.length.spell())
        };
        self.iter().map(spell_one).collect::<Vec<_>>().join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_are_sorted_and_half_open() {
        let outages = Outages::parse("20s+500ms / 5 s + 2s").unwrap();
        assert_eq!(outages.spell(), "5s+2s/20s+500ms");
        let covered =
            [4999, 5000, 6999, 7000, 20_100].map(|ms| outages.cover(Duration::from_millis(ms)));
        assert_eq!(covered, [false, true, true, false, true]);
    }

    #[test]
    fn bad_outages_name_the_cause() {
        for (text, cause) in [
            ("5s", "a length"),
            ("5s+0", "no length"),
            ("1s+3s/2s+1s", "overlap"),
            ("5+2", "unit"),
        ] {
            assert!(
                Outages::parse(text).unwrap_err().0.contains(cause),
                "{text}"
            );
        }
    }
}
