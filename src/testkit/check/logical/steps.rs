//! The steps that the logical trials are made of.

use std::time::Instant;

use super::Publisher;
use super::database::{Database, ITEMS, Transaction};
use super::ledger::{Need, explain_loss};
use super::marker::Marker;
use super::store::Durability;
use super::traffic::Hold;
use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::testkit::check::trial_run::{Limit, MOMENT, Primary, Step, Stop, TrialRun, Waited};
use crate::values::units::{Size, Spelling};
use crate::wal::lsn::Lsn;

/// Long enough for [`super::store::Store::durability`] to tell.
const SYNCED_ROW: Size = Size::mib(8);

pub type Run<'a> = TrialRun<'a, Publisher>;

impl Run<'_> {
    pub fn database(&mut self) -> &mut Database {
        &mut self.primary.database
    }

    /// Waits for the client to stream, and to take a first row.
    pub fn open(&mut self) -> Step {
        self.require_stream_after(0)?;
        self.database().write(ITEMS, 1)?;
        self.settle()
    }

    /// Waits until the client has taken all that was committed.
    pub fn settle(&mut self) -> Step {
        let end = self.database().ledger.last_commit().end;
        loop {
            let mut waited = self.wait(Limit::Progress, |primary, client| {
                primary.keep_asking_for_replies();
                primary.has_taken_all(client) || client.acknowledged.flush >= end
            })?;
            if waited == Waited::Done {
                // Rows that are only late are for `kill` to find, so that a verdict does not hang on chance.
                waited = self.wait(Limit::ClientTime(MOMENT), Publisher::has_taken_all)?;
            }
            if waited == Waited::Done {
                return Ok(());
            }
            // Only the files of a client that has ended can be read without a race.
            let failure = self.require(waited);
            let client = self.kill()?;
            self.check_stored_up_to(client.acknowledged.flush)?;
            if !self.primary.has_taken_all(&client) || waited != Waited::TimedOut {
                return failure;
            }
            self.start_again()?;
            self.require_stream_after(client.streams)?;
        }
    }

    /// The client, which has ended, must have every transaction that ends by `position`.
    fn check_stored_up_to(&mut self, position: Lsn) -> Step {
        self.primary.look()?;
        let mut lost = self.primary.missing();
        lost.retain(|row| row.commit.end <= position);
        if lost.is_empty() {
            return Ok(());
        }
        Err(explain_loss(&lost, &self.primary.traffic()).into())
    }

    /// Waits until the client has confirmed the last commit. Some confirm one only when the next comes.
    pub fn require_confirmation(&mut self) -> Step {
        let end = self.database().ledger.last_commit().end;
        let has_confirmed = |client: &ClientRecord| client.acknowledged.flush >= end;
        let mut waited = self.wait_for_ack(Limit::ClientTime(MOMENT), has_confirmed)?;
        if waited == Waited::TimedOut {
            self.database().write(ITEMS, 1)?;
            waited = self.wait_for_ack(Limit::Progress, has_confirmed)?;
        }
        if waited == Waited::TimedOut && self.client()?.sent >= end {
            let detail = format!(
                "it was sent a commit that ends at {end}, and after {} had confirmed only {}",
                self.check.timeout.spell(),
                self.client()?.acknowledged.flush
            );
            return Err(Breach::new(Rule::SlotNotAdvanced, end, detail).into());
        }
        self.require(waited)
    }

    /// Commits a row, and leaves the client frozen at the instant of confirming it. Returns its marker.
    fn freeze_at_confirmation(&mut self, size: Size) -> Step<Marker> {
        // The row is held back until its commit's position is known.
        let marker = self.database().ledger.new_marker();
        self.primary.traffic().hold = Some(Hold::Before(marker));
        let end = self.database().write_large_row(marker, size)?.end;
        self.await_hold()?;
        self.primary.traffic().tripwire = Some((end, self.process.freezer()));
        self.primary.traffic().release();
        let confirmed = self.require_confirmation();
        self.primary.traffic().tripwire = None;
        confirmed.map(|()| marker)
    }

    /// Kills the client as it confirms a row of `size`.
    pub fn kill_at_confirmation(&mut self, size: Size) -> Step {
        self.freeze_at_confirmation(size)?;
        self.kill_and_restart(|_| Ok(()))
    }

    /// The client must have all that it had confirmed. More is written while it is away.
    pub fn kill_and_restart(&mut self, meanwhile: impl FnOnce(&mut Self) -> Step) -> Step {
        let client = self.kill()?;
        self.primary.traffic().release();
        self.check_stored_up_to(client.acknowledged.flush)?;
        meanwhile(self)?;
        self.database().write(ITEMS, 2)?;
        self.start_again()?;
        self.require_stream_after(client.streams)
    }

    /// Looks whether a row is synced at the instant of its confirmation.
    pub fn cut_power(&mut self) -> Step {
        self.require_sight_of_syncs()?;
        if self
            .primary
            .store
            .as_ref()
            .is_some_and(|it| it.is_standard_output())
        {
            return Err(Stop::CannotTell(
                "the client writes its rows to standard output",
            ));
        }
        let marker = self.freeze_at_confirmation(SYNCED_ROW)?;
        let end = self.client()?.acknowledged.flush;
        let store = self.primary.store.as_mut();
        match store.map(|store| store.durability(marker)).transpose()? {
            Some(Durability::Synced) => {
                self.process.freezer().thaw();
                self.settle()
            }
            Some(Durability::Unsynced { size, file }) => {
                let detail =
                    format!("it confirmed {end}, but {size} of {file} had not reached the disk");
                Err(Breach::new(Rule::FlushedNotSynced, end, detail).into())
            }
            _ => {
                self.kill()?;
                self.check_stored_up_to(end)?;
                Err(Stop::CannotTell(
                    "the page that holds the row is not synced, but the client keeps too little \
                     of a row to show whether it was synced once",
                ))
            }
        }
    }

    /// Commits, and waits until the stream has got to `hold` in that transaction.
    pub fn commit_and_hold(&mut self, open: Transaction, hold: Hold) -> Step {
        self.primary.traffic().hold = Some(hold);
        self.database().commit(open)?;
        self.await_hold()
    }

    fn await_hold(&mut self) -> Step {
        let waited = self.wait(Limit::Progress, |primary, _| primary.traffic().is_held)?;
        self.require(waited)
    }

    pub fn release(&mut self) {
        self.primary.traffic().release();
    }

    /// Gives the client the chance to confirm what it should not, which it need not take.
    pub fn invite_replies(&mut self) -> Step {
        for _ in 0..2 {
            let replies = self.client()?.replies;
            let limit = Limit::ClientTime(MOMENT / 2);
            let waited = self.wait_for_ack(limit, |client| client.replies > replies)?;
            self.require_alive(waited)?;
            self.let_pass(MOMENT / 10)?;
        }
        Ok(())
    }

    /// Holds the stream between two commit records with nothing between them, until the first is confirmed.
    /// A position that is one byte too far then lies inside the second.
    pub fn hold_between_commits(&mut self) -> Step {
        let first = loop {
            let database = self.database();
            let (first, _) = database.begin_with(ITEMS, 2)?;
            let (second, rows) = database.begin_with(ITEMS, 2)?;
            let start = database.next_position(&first)?;
            self.primary.traffic().hold = Some(Hold::AfterCommit(start, rows[0]));
            let first = self.database().commit(first)?;
            let second = self.database().commit(second)?;
            self.await_hold()?;
            if first.end == second.start {
                break first;
            }
            self.release();
            self.settle()?;
        };
        let limit = Limit::ClientTime(self.check.timeout);
        let position = first.start.min(self.client()?.sent);
        let waited = self.wait_for_ack(limit, |client| client.acknowledged.flush >= position)?;
        self.require_alive(waited)?;
        self.invite_replies()
    }

    /// The WAL grows, and none of it is for the client, which must confirm it all the same.
    ///
    /// A server asks for a reply only once the client has been silent for half of `wal_sender_timeout`. So
    /// here only a client that has been silent for a whole timeout is asked.
    pub fn require_advance(&mut self) -> Step {
        let target = self.database().work_elsewhere()?;
        let mut worked_at = Instant::now();
        for _ in 0..2 {
            let replies = self.client()?.replies;
            let limit = Limit::ClientTime(self.check.timeout);
            let mut waited = self.wait(limit, |primary, client| {
                if worked_at.elapsed() >= MOMENT / 2 {
                    if let Err(failure) = primary.database.work_elsewhere() {
                        primary.traffic().failure = Some(failure);
                    }
                    worked_at = Instant::now();
                }
                client.acknowledged.flush >= target
            })?;
            if waited == Waited::TimedOut && self.client()?.replies == replies {
                let has_advanced = |client: &ClientRecord| client.acknowledged.flush >= target;
                waited = self.wait_for_ack(Limit::ClientTime(MOMENT), has_advanced)?;
            }
            if waited != Waited::TimedOut {
                return self.require(waited);
            }
        }
        let client = self.client()?;
        let detail = format!(
            "keepalives told it of {}, with nothing in between for it, and after {} it had \
             confirmed no more than this",
            client.sent,
            (2 * self.check.timeout).spell()
        );
        Err(Breach::new(Rule::SlotNotAdvanced, client.acknowledged.flush, detail).into())
    }

    /// Commits a small transaction and waits until it is sent. A client that asked for unfinished
    /// transactions has by then been sent those that are open.
    pub fn pass_open_transactions(&mut self) -> Step {
        let row = self.database().write(ITEMS, 1)?[0];
        let is_sent = |primary: &mut Publisher, _: &_| primary.traffic().sent.contains(&row);
        let waited = self.wait(Limit::Progress, is_sent)?;
        self.require(waited)?;
        let primary = &self.primary;
        let committed = &primary.database.ledger.committed;
        let is_open = |row: &Marker| committed.iter().all(|it| it.marker != *row);
        if primary.traffic().sent.iter().any(is_open) {
            self.notes
                .push("it took rows before their transaction ended".to_owned());
        }
        Ok(())
    }

    /// Commits a last row, ends the client, and judges what it has. Returns a summary.
    pub fn finish(&mut self) -> Step<String> {
        self.database().write(ITEMS, 1)?;
        self.settle()?;
        if !self.check.stores {
            // A library may acknowledge a row before its caller fails at it.
            self.let_pass(MOMENT / 4)?;
        }
        self.process.terminate();
        self.last_word()?;
        self.check_stored_up_to(Lsn::MAX)?;
        let ledger = &self.primary.database.ledger;
        let rows = ledger
            .committed
            .iter()
            .filter(|row| row.need != Need::Tail)
            .count();
        let Some(store) = &self.primary.store else {
            return Ok(self.summary(format!("read {rows} rows")));
        };
        ledger.check_order(&store.files)?;
        if ledger.check_rollbacks(&store.files)? {
            self.notes.push("it passed the rollback on".to_owned());
        }
        let verb = if store.is_standard_output() {
            "printed"
        } else {
            "stored"
        };
        let summary = match ledger.duplicates(&store.files) {
            0 => format!("{verb} {rows} rows"),
            twice => format!("{verb} {rows} rows, {twice} of them more than once"),
        };
        Ok(self.summary(summary))
    }
}
