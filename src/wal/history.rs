//! Timelines, and the history files that say where each branched off.

use crate::values::units::Spelling;
use crate::wal::lsn::{Lsn, Timeline};

/// A timeline and its ancestors.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History {
    /// Each ancestor and where it ended, oldest first.
    ancestors: Vec<(Timeline, Lsn)>,
    newest: Timeline,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "line {0} is not the next timeline and the position where it ended, such as \"1 0/3000158\""
)]
pub struct BadHistory(usize);

impl History {
    pub fn without_ancestors(newest: Timeline) -> Self {
        Self {
            ancestors: Vec::new(),
            newest,
        }
    }

    /// Reads the history file of `newest`.
    pub fn parse(newest: Timeline, file: &[u8]) -> Result<Self, BadHistory> {
        let mut history = Self::without_ancestors(newest);
        let text = String::from_utf8_lossy(file);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let mut words = line.split_whitespace();
            let Some(first) = words.next().filter(|word| !word.starts_with('#')) else {
                continue;
            };
            let entry = first
                .parse()
                .ok()
                .map(Timeline)
                .zip(words.next().and_then(|word| Lsn::parse(word).ok()));
            let parent = history
                .ancestors
                .last()
                .map_or(Timeline(0), |ancestor| ancestor.0);
            let entry = entry.filter(|&(timeline, _)| parent < timeline && timeline < newest);
            let (timeline, end) = entry.ok_or(BadHistory(number))?;
            // Recovery to a point before its own timeline began cuts the ancestors short too.
            history
                .ancestors
                .iter_mut()
                .for_each(|ancestor| ancestor.1 = ancestor.1.min(end));
            history.ancestors.push((timeline, end));
        }
        Ok(history)
    }

    pub fn newest(&self) -> Timeline {
        self.newest
    }

    pub fn has_ancestors(&self) -> bool {
        !self.ancestors.is_empty()
    }

    /// Where the newest timeline begins.
    pub fn start(&self) -> Lsn {
        self.ancestors
            .last()
            .map_or(Lsn::INVALID, |parent| parent.1)
    }

    /// Where the newest timeline begins, and its parent.
    pub fn fork(&self) -> Option<(Lsn, Timeline)> {
        self.ancestors.last().map(|&(parent, end)| (end, parent))
    }

    pub fn contains(&self, timeline: Timeline) -> bool {
        timeline == self.newest || self.end_of(timeline).is_some()
    }

    /// Where an ancestor ended, and the timeline that took over.
    pub fn end_of(&self, timeline: Timeline) -> Option<(Lsn, Timeline)> {
        let index = self
            .ancestors
            .iter()
            .position(|ancestor| ancestor.0 == timeline)?;
        Some((
            self.ancestors[index].1,
            self.ancestors
                .get(index + 1)
                .map_or(self.newest, |next| next.0),
        ))
    }

    /// The timeline that wrote the byte `at`.
    pub fn timeline_at(&self, at: Lsn) -> Timeline {
        let ended = self.ancestors.partition_point(|ancestor| ancestor.1 <= at);
        self.ancestors
            .get(ended)
            .map_or(self.newest, |ancestor| ancestor.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_file_gives_each_position_its_timeline() {
        let file = b"1\t0/3000158\tno recovery target specified\r\n\n# note\n3\t0/5000000\tat \xff";
        let history = History::parse(Timeline(4), file).unwrap();
        assert_eq!(
            history.end_of(Timeline(1)),
            Some((Lsn(0x300_0158), Timeline(3)))
        );
        assert_eq!(
            history.end_of(Timeline(3)),
            Some((Lsn(0x500_0000), Timeline(4)))
        );
        assert_eq!(
            [0x300_0157, 0x300_0158, 0x500_0000].map(|at| history.timeline_at(Lsn(at)).0),
            [1, 3, 4]
        );
        assert!(!history.contains(Timeline(2)));
    }

    #[test]
    fn a_bad_line_is_named() {
        for bad in ["1 0/1\n1 0/2", "1 0/1\n4 0/2", "1 0/1\n2", "\nx 0/1"] {
            assert_eq!(
                History::parse(Timeline(4), bad.as_bytes()),
                Err(BadHistory(2)),
                "{bad}"
            );
        }
    }
}
