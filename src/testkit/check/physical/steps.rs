//! The steps that the physical trials are made of.

use std::time::Duration;

use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::replication::sender::{ChunkSize, Keepalive};
use crate::testkit::check::trial_run::{Limit, MOMENT, Restart, Step, Stop, TrialRun, Waited};
use crate::testkit::client_watch::{ClientWatch, damage_unnoticed};
use crate::testkit::stored::StoredWal;
use crate::values::units::{Size, Spelling};
use crate::wal::lsn::{Lsn, SegmentSize, Span, Timeline};

/// The WAL goes on this far beyond `WALSIM_END_LSN`, because `pg_receivewal --endpos` stops only
/// once it has passed its position.
const TAIL: Size = Size::kib(256);

const SECOND: Timeline = Timeline(2);

pub type Run<'a> = TrialRun<'a, ClientWatch>;

impl Run<'_> {
    /// Releases the WAL up to `position`, and waits until the client's socket has taken it.
    pub fn send_up_to(&mut self, position: Lsn) -> Step {
        self.primary.server.flush_to(position);
        let waited = self.wait(Limit::Progress, |_, client| client.sent >= position)?;
        self.require(waited)
    }

    /// Sends the WAL up to `position`, and gives the client time to acknowledge it, which it need not.
    pub fn pause_at(&mut self, position: Lsn) -> Step {
        self.send_up_to(position)?;
        let limit = Limit::Time(self.check.timeout / 3);
        let waited = self.wait_for_ack(limit, |client| client.received() >= position)?;
        self.require_alive(waited)
    }

    /// Sends no WAL for a time, with a keepalive that asks for nothing in the middle of it.
    pub fn idle(&mut self, time: Duration) -> Step {
        self.let_pass(time / 2)?;
        self.primary.server.send_keepalive(Keepalive::Plain);
        self.let_pass(time / 2)
    }

    /// Waits for the client to stream, and lets it be restarted once if a fault makes it fail.
    pub fn expect_disconnect(&mut self) -> Step {
        self.require_stream_after(0)?;
        self.allow_restart(Restart::OnFailure, self.client()?.streams);
        Ok(())
    }

    /// A stream that has begun hears of it only where its timeline ends.
    pub fn promote(&self) {
        self.primary.server.promote();
    }

    /// Ends the stream as a primary does when it shuts down, and waits for the client to come back.
    pub fn end_stream(&mut self) -> Step {
        let streams = self.client()?.streams;
        self.allow_restart(Restart::Always, streams);
        self.primary.server.end_streams();
        self.require_stream_after(streams)
    }

    /// Sends all of the first timeline, and shuts down. The primary that the client finds has been promoted.
    pub fn promote_at_end_of_stream(&mut self, switch: Lsn) -> Step {
        self.primary.server.flush_to_unannounced_switch(switch);
        let waited = self.wait(Limit::Progress, |_, client| client.sent >= switch)?;
        self.require(waited)?;
        let limit = Limit::ClientTime(self.check.timeout / 3);
        let waited = self.wait_for_ack(limit, |client| client.received() >= switch)?;
        self.require_alive(waited)?;
        self.promote();
        self.end_stream()?;
        let start = self.client()?.last_start;
        self.notes.push(format!("it came back for {start}"));
        Ok(())
    }

    /// Finishes a trial in which a second timeline begins at `switch`.
    pub fn finish_on_second_timeline(&mut self, switch: Lsn) -> Step<String> {
        let finished = self.finish();
        if let Err(Stop::Broke(breach)) = &finished
            && matches!(breach.rule, Rule::UnexpectedExit | Rule::NoProgress)
        {
            let client = self.client()?;
            let start = client.last_start;
            let detail = match client.last_timeline {
                Some(Timeline::FIRST) if start == switch => "it asked for timeline 1 just where \
                                                             that ends, and did not go on to the \
                                                             timeline that the answer named"
                    .to_owned(),
                Some(SECOND) if start < switch.segment_start(SegmentSize::DEFAULT) => {
                    format!("it asked for this WAL on timeline 2, which begins only at {switch}")
                }
                _ => return finished,
            };
            return Err(Breach::new(Rule::WrongTimeline, start, detail).into());
        }
        Ok(finished? + self.check_history(SECOND, switch)?)
    }

    /// Sends the WAL up to each position, and then looks whether what the client reports flushed is synced.
    pub fn cut_power_at(&mut self, positions: &[Lsn]) -> Step {
        self.require_sight_of_syncs()?;
        let mut synced = Lsn::INVALID;
        for &position in positions {
            self.send_up_to(position)?;
            let has_flushed = |client: &ClientRecord| client.acknowledged.flush >= position;
            let waited = self.wait_for_ack(Limit::ClientTime(MOMENT), has_flushed)?;
            self.require_alive(waited)?;
            let flushed = self.client()?.acknowledged.flush;
            // The kernel counts up to 2MiB as one page. So a file that has been written beyond the flush
            // position may look unsynced before that position too.
            synced = match waited {
                Waited::Done => flushed,
                _ => flushed.segment_start(SegmentSize::DEFAULT),
            };
            if let Some(stored) = &mut self.primary.stored
                && let Err(found) = stored.check_synced(synced)
            {
                let detail = format!("it reported {flushed} as flushed, but {}", found.detail);
                return Err(Breach::new(Rule::FlushedNotSynced, flushed, detail).into());
            }
        }
        if synced == Lsn::INVALID {
            return Err(Stop::CannotTell(
                "the client reported nothing as flushed, so nothing shows whether it syncs",
            ));
        }
        self.notes.push(format!(
            "what it reported flushed was synced, up to {synced}"
        ));
        Ok(())
    }

    /// Shuts down at `position` as PostgreSQL does, and waits for the client to come back.
    pub fn shut_down_at(&mut self, position: Lsn) -> Step {
        self.send_up_to(position)?;
        let waited =
            self.wait_for_ack(Limit::Progress, |client| client.replicated() >= position)?;
        if waited == Waited::TimedOut {
            let detail = format!(
                "a primary shuts down only once all that it sent is acknowledged, and after {} of \
                 keepalives the client stood at {}",
                self.check.timeout.spell(),
                self.client()?.replicated()
            );
            return Err(Breach::new(Rule::ShutdownBlocked, position, detail).into());
        }
        self.require(waited)?;
        self.end_stream()
    }

    /// Kills the client as soon as it reports `position` flushed, or a moment after it was sent.
    /// Then checks its directory, and starts it again.
    pub fn kill_at(&mut self, position: Lsn) -> Step {
        self.send_up_to(position)?;
        let has_flushed = |client: &ClientRecord| client.acknowledged.flush >= position;
        let waited = self.wait_for_ack(Limit::Time(MOMENT), has_flushed)?;
        self.require_alive(waited)?;
        let client = self.kill()?;
        self.primary
            .check_stored(&client, self.primary.required.start)?;
        self.notes.push(match client.acknowledged.flush {
            Lsn::INVALID => "it had reported nothing as flushed when it was killed".to_owned(),
            flush => format!("it kept all up to {flush} when it was killed"),
        });
        // The client may rewrite what it has, so nothing counts as checked.
        self.primary.stored.iter_mut().for_each(StoredWal::forget);
        self.start_again()
    }

    /// Releases all the WAL, in which a fault does damage. The client must fail, or fetch it again.
    pub fn require_noticing(&mut self, damage: Lsn) -> Step<String> {
        let (streams, end) = (self.client()?.streams, self.primary.required.end);
        self.primary.server.flush_to(end + TAIL);
        let waited = self.wait(Limit::Progress, |watch, client| {
            let has_fired = watch.server.has_a_fault_fired();
            has_fired && client.streams > streams && client.damage.is_none()
        })?;
        let client = self.client()?;
        match waited {
            Waited::Exited(status @ 1..) => {
                return Ok(format!(
                    "it exited with status {status} after the damage at {damage}"
                ));
            }
            Waited::Done => self.notes.push(format!("it fetched {damage} again")),
            _ if client.sent >= end => return Err(damage_unnoticed(damage).into()),
            _ => self.require(waited)?,
        }
        self.take_the_tail()
    }

    /// Checks the history file if the client stored one. Returns what to add to the summary.
    fn check_history(&self, timeline: Timeline, switch: Lsn) -> Step<&'static str> {
        let stored = self.primary.stored.as_ref();
        match stored.map(|stored| stored.check_history(timeline, switch)) {
            None | Some(Ok(true)) => Ok(""),
            Some(Ok(false)) => Ok("; it kept no history file, which recovery would need"),
            Some(Err(found)) => Err(Breach::new(Rule::StoredWrongly, switch, found.detail).into()),
        }
    }

    /// Sends the rest of the WAL, ends the client, and judges what it has. Returns a summary.
    pub fn finish(&mut self) -> Step<String> {
        let Span { start, end } = self.primary.required;
        if !self.check.stores {
            // Only an acknowledgement can show that such a client reads what it is sent. It may exit
            // without one for the last message, as `pg_receivewal` does, so it is asked before that.
            let last_message = Lsn(end.0 - ChunkSize::STOCK.size().bytes());
            self.send_up_to(last_message)?;
            let waited = self.wait_for_ack(Limit::Progress, |client| client.received() > start)?;
            self.require(waited)?;
            self.pause_at(last_message)?;
        }
        self.send_up_to(end)?;
        // While the WAL is held here, an acknowledgement that runs ahead cannot hide behind WAL that
        // was sent in the meantime.
        self.wait_for_ack(Limit::Time(MOMENT), |client| client.received() >= end)?;
        self.take_the_tail()
    }

    fn take_the_tail(&mut self) -> Step<String> {
        let required = self.primary.required;
        self.primary.server.flush_to(required.end + TAIL);
        let mut waited = self.wait(Limit::Progress, |watch, client| {
            watch.keep_asking_for_replies();
            watch.has_taken_all(client)
        })?;
        let has_taken_all = waited == Waited::Done;
        if has_taken_all {
            // A client that fails on its way out must not pass.
            waited = self.wait(Limit::Time(MOMENT / 2), |_, _| false)?;
        }
        let was_sent_all = self.client()?.sent >= required.end;
        match waited {
            Waited::Exited(0) if was_sent_all => {}
            // Its directory decides. Some clients write their last bytes only when they are ended.
            Waited::TimedOut if has_taken_all || (was_sent_all && self.check.stores) => {}
            _ => self.require(waited)?,
        }
        self.process.terminate();
        let client = self.last_word()?;
        self.primary.check_stored(&client, required.end)?;
        Ok(self.summary(if self.check.stores {
            format!("stored {}", required.size())
        } else {
            format!(
                "acknowledged {}",
                client.received().min(required.end) - required.start
            )
        }))
    }
}
