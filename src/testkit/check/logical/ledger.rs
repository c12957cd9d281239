//! What a trial has written, and the rules that compare it with what the client was sent and kept.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::marker::Marker;
use super::store::StoredFile;
use super::traffic::{Resumption, Traffic};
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
pub fn explain_loss(lost: &[Row], traffic: &Traffic) -> Breach {
    let now = traffic.resumption(Lsn::INVALID);
    let mut resumptions = traffic.resumptions.iter().chain([&now]);
    let Row { marker, commit, .. } = lost[0];
    let rows = match lost.len() {
        1 => format!("the row {marker}"),
        count => format!("{count} rows, from {marker} on"),
    };
    let skips = |it: &&Resumption| it.confirmed.max(it.asked) > commit.start;
    let (rule, position, detail) = match resumptions.find(skips) {
        Some(&Resumption {
            confirmed, sent, ..
        }) if confirmed > commit.start.max(sent) => (
            Rule::AckBeyondSent,
            confirmed,
            format!(
                "it confirmed {confirmed} when it had been sent only up to {sent}, and so lost \
                 {rows}"
            ),
        ),
        Some(&Resumption { asked, sent, .. }) if asked > commit.start.max(sent) => (
            Rule::ResumeTooLate,
            asked,
            format!(
                "it asked for {asked} when it had been sent only up to {sent}, and so lost {rows}"
            ),
        ),
        _ if traffic.sent.contains(&marker) => (
            Rule::ChangeLost,
            commit.end,
            format!(
                "it confirmed {}, but had not stored {rows}{}",
                commit.end,
                shared_position(lost, &traffic.positions)
            ),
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

/// A client that takes a position for a row's identity drops such rows as duplicates.
fn shared_position(lost: &[Row], positions: &HashMap<Marker, Lsn>) -> String {
    let mut rows_at = HashMap::<Lsn, usize>::new();
    for &position in positions.values() {
        *rows_at.entry(position).or_default() += 1;
    }
    let shared = |row: &Row| positions.get(&row.marker).filter(|at| rows_at[at] > 1);
    let shared: Option<BTreeSet<_>> = lost.iter().map(shared).collect();
    match Vec::from_iter(shared.unwrap_or_default())[..] {
        [] => String::new(),
        [at] => format!(
            "; all that it lost is among {} rows that share the position {at}",
            rows_at[at]
        ),
        _ => "; each of them shares its position with other rows".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_says_when_its_rows_share_a_position() {
        let markers = Ledger::default().new_markers(6);
        let mut traffic = Traffic::default();
        traffic.sent.extend(&markers);
        let positions = [1, 1, 1, 2, 2, 3].map(Lsn);
        traffic
            .positions
            .extend(markers.iter().copied().zip(positions));
        let row = |index: usize| Row {
            marker: markers[index],
            table: "items",
            need: Need::Always,
            commit: Commit::default(),
        };
        let detail = |lost: [usize; 2]| explain_loss(&lost.map(row), &traffic).detail;
        assert!(detail([1, 2]).ends_with("3 rows that share the position 0/1"));
        assert!(detail([1, 4]).ends_with("shares its position with other rows"));
        assert!(!detail([1, 5]).contains("share"));
    }
}
