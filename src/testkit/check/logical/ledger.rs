//! What a trial has written, and the rules that compare it with what the client was sent and kept.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::marker::Marker;
use super::store::StoredFile;
use super::traffic::Resumption;
use crate::replication::judge::{Breach, Rule};
use crate::testkit::check::trial_run::{Step, Stop};
use crate::wal::lsn::Lsn;

/// Whether a client must have a committed row's marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Always,
    /// The same, for a marker that stands twice at the end of a long value. A database file may split one.
    Tail,
    /// The client may ask the server to leave it out.
    IfSent,
    /// It was updated or deleted since, so a client that mirrors the table has it no more.
    Superseded,
}

/// Where a transaction lies in the WAL. The server may write records of its own at any time, so these
/// are bounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Commit {
    /// No later than its first change.
    pub began: Lsn,
    /// No later than the start of its commit record. A stream from here still has the transaction.
    pub start: Lsn,
    /// No earlier than the end of that record. A stream from here no longer has it.
    pub end: Lsn,
}

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub marker: Marker,
    pub table: &'static str,
    pub need: Need,
    pub commit: Commit,
}

#[derive(Default)]
pub struct Ledger {
    /// In the order of their commits.
    pub committed: Vec<Row>,
    pub rolled_back: Vec<Marker>,
    markers_used: u32,
}

impl Ledger {
    pub fn new_marker(&mut self) -> Marker {
        self.markers_used += 1;
        Marker(Marker::FIRST.0 + self.markers_used)
    }

    pub fn new_markers(&mut self, count: usize) -> Vec<Marker> {
        (0..count).map(|_| self.new_marker()).collect()
    }

    pub fn last_commit(&self) -> Commit {
        self.committed
            .last()
            .map(|it| it.commit)
            .unwrap_or_default()
    }

    pub fn supersede(&mut self, marker: Marker) {
        let rows = self.committed.iter_mut();
        rows.filter(|row| row.marker == marker)
            .for_each(|row| row.need = Need::Superseded);
    }

    /// The rows that the client must have, and that are not among `had`.
    pub fn missing(&self, sent: &HashSet<Marker>, had: &HashSet<Marker>) -> Vec<Row> {
        let is_needed = |row: &&Row| match row.need {
            Need::Always | Need::Tail => true,
            Need::IfSent => sent.contains(&row.marker),
            Need::Superseded => false,
        };
        let needed = self.committed.iter().filter(is_needed);
        needed
            .filter(|row| !had.contains(&row.marker))
            .copied()
            .collect()
    }

    /// How many rows the files hold more than once.
    pub fn duplicates(&self, files: &[StoredFile]) -> usize {
        let mut copies = HashMap::<Marker, usize>::new();
        for &(_, marker) in files.iter().flat_map(|file| &file.markers) {
            *copies.entry(marker).or_default() += 1;
        }
        let is_repeated =
            |row: &&Row| row.need == Need::Always && copies.get(&row.marker) > Some(&1);
        self.committed.iter().filter(is_repeated).count()
    }

    /// Returns whether the client passes on changes and their rollback alike, as `pg_recvlogical` does.
    pub fn check_rollbacks(&self, files: &[StoredFile]) -> Step<bool> {
        let rolled_back: HashSet<_> = self.rolled_back.iter().collect();
        let (mut relays, mut is_unclear) = (false, false);
        for file in files {
            let Some((_, kept)) = file.markers.iter().find(|it| rolled_back.contains(&it.1)) else {
                continue;
            };
            if file.has_free_space {
                is_unclear = true;
            } else if file.tells_of_rollback {
                relays = true;
            } else {
                let detail = format!("{file} holds {kept}, which was rolled back");
                let position = self.last_commit().began;
                return Err(Breach::new(Rule::AbortedChangeKept, position, detail).into());
            }
        }
        if is_unclear {
            return Err(Stop::CannotTell(
                "rows that were rolled back are in a database file, where they may be dead",
            ));
        }
        Ok(relays)
    }

    /// Each table's rows must be in a log in the order of their commits, once duplicates are left out.
    pub fn check_order(&self, files: &[StoredFile]) -> Result<(), Breach> {
        let tables: BTreeSet<_> = self.committed.iter().map(|row| row.table).collect();
        for file in files.iter().filter(|file| file.is_log()) {
            let present: HashSet<_> = file.markers.iter().map(|it| it.1).collect();
            for &table in &tables {
                let is_here = |row: &&Row| row.table == table && present.contains(&row.marker);
                let mut stored = file.markers.iter();
                let mut earlier = Marker::FIRST;
                for row in self.committed.iter().filter(is_here) {
                    if !stored.any(|it| it.1 == row.marker) {
                        let detail = format!(
                            "{file} has {} before {earlier}, but the server committed them the \
                             other way round",
                            row.marker
                        );
                        return Err(Breach::new(Rule::OutOfOrder, row.commit.end, detail));
                    }
                    earlier = row.marker;
                }
            }
        }
        Ok(())
    }
}

/// Says why a client lacks rows that it has confirmed. `lost` is not empty.
pub fn explain_loss(lost: &[Row], was_sent: bool, resumptions: &[Resumption]) -> Breach {
    let Row { marker, commit, .. } = lost[0];
    let rows = match lost.len() {
        1 => format!("the row {marker}"),
        count => format!("{count} rows, from {marker} on"),
    };
    let skips = |it: &&Resumption| it.confirmed.max(it.asked) > commit.start;
    let (rule, position, detail) = match resumptions.iter().find(skips) {
        Some(&Resumption {
            confirmed, sent, ..
        }) if confirmed > commit.start.max(sent) => (
            Rule::AckBeyondSent,
            confirmed,
            format!(
                "it confirmed this position when it had been sent only up to {sent}, and so lost {rows}"
            ),
        ),
        Some(&Resumption { asked, sent, .. }) if asked > commit.start.max(sent) => (
            Rule::ResumeTooLate,
            asked,
            format!(
                "it asked for this position when it had been sent only up to {sent}, and so lost {rows}"
            ),
        ),
        _ if was_sent => (
            Rule::ChangeLost,
            commit.end,
            format!("it confirmed this position, but had not stored {rows}"),
        ),
        _ => (
            Rule::ChangeLost,
            commit.end,
            format!(
                "it went on without {rows}, which the server never sent, as happens after a slot \
                 is made anew"
            ),
        ),
    };
    Breach::new(rule, position, detail)
}
