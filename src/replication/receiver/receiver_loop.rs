//! The walreceiver's loop over one connection.
//!
//! A receiver takes whole messages only, and writes each until no whole one remains. Then it replies,
//! syncs, and replies again; it also syncs at the end of each segment. While it syncs it reads nothing,
//! so the TCP window closes behind it. With small messages that happens in every round trip, and with
//! large ones only once a message. This is the one way in which a larger chunk size can help.
//!
//! Two patches to PostgreSQL can be tried. With `receiver_flush = background` a [`Flusher`] syncs while the
//! receiver reads on, except at the end of a segment. With `send_from = written` WAL comes before the primary
//! has flushed it. The receiver then writes and syncs it as usual, but it reports as flushed, replays and
//! forwards only what the primary has said is flushed there too.

use super::state::StandbyState;
use super::{Claims, Receiver, ReceiverFlush, Upstream};
use crate::protocol::wire::stream::{Message, Positions};
use crate::replication::streaming::{Action, Break, Clock, deadline, wait};
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, Span};

/// When a status update is sent, and whether it asks for an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReplyKind {
    /// Sent only if a position has moved or the status interval has passed, and never if that is 0.
    Routine,
    /// Always sent.
    Forced,
    /// Always sent, and asks the sender for a keepalive.
    Ping,
}

pub struct ReceiverLoop<'a, U, C> {
    pub receiver: &'a Receiver,
    pub upstream: &'a mut U,
    pub clock: &'a C,
    pub state: &'a mut StandbyState,
}

impl<U: Upstream, C: Clock> ReceiverLoop<'_, U, C> {
    pub async fn run(&mut self, start: Lsn) -> Result<(), Break> {
        self.begin_at(start)?;
        while !self.is_finished() {
            let (mut was_silent, mut timeline_ended) = (true, false);
            while !(timeline_ended || self.is_finished())
                && let Some(message) = self.receive()?
            {
                was_silent = false;
                match message {
                    Message::Wal { span, flushed } => {
                        self.note_primary_flush(flushed);
                        self.write(span).await?;
                    }
                    Message::Keepalive { sent, wants_reply } => {
                        self.note_primary_flush(sent);
                        if wants_reply {
                            self.reply(ReplyKind::Forced)?;
                        }
                    }
                    Message::Done => timeline_ended = true,
                }
            }
            self.run_flusher();
            self.reply(ReplyKind::Routine)?;
            if self.receiver.config.flush == ReceiverFlush::Inline
                || timeline_ended
                || self.is_finished()
            {
                self.flush().await?;
            }
            if self.state.flushed == self.state.written {
                self.receiver.stats.lock().drained();
            }
            if timeline_ended {
                self.follow_timeline().await?;
            } else if !self.is_finished() {
                // A slow fsync can use up the timeout while messages wait in the socket. So the timeout
                // is checked only after a round that found no message.
                if was_silent {
                    self.check_timeout()?;
                }
                self.sleep().await?;
            }
        }
        self.reply(ReplyKind::Forced)
    }

    fn begin_at(&mut self, start: Lsn) -> Result<(), Break> {
        (self.state.written, self.state.dirty_from) = (start, start);
        (self.state.last_message, self.state.pinged) = (self.clock.now(), false);
        self.reply(ReplyKind::Forced)
    }

    fn is_finished(&self) -> bool {
        let (state, end) = (
            &self.state,
            self.upstream.leapt().own_end(self.receiver.config.end),
        );
        state.written.min(state.primary_flushed) >= end || self.receiver.latch.is_stopping()
    }

    fn note_primary_flush(&mut self, position: Lsn) {
        let before = self.state.durable();
        self.state.primary_flushed = self.state.primary_flushed.max(position);
        if self.state.durable() > before {
            self.release(self.clock.now());
        }
    }

    /// Lets replay and any cascading senders have the WAL that is durable.
    fn release(&mut self, now: Moment) {
        let durable = self.state.durable();
        let target = self.upstream.leapt().replay_target(durable);
        self.state.replay.follow_pauses(now, self.upstream.leapt());
        self.state.replay.advance_target(target, now);
        self.receiver.stats.lock().flush_position = durable;
        if let Some(cascade) = &self.receiver.cascade {
            cascade.advance(durable);
        }
    }

    /// Like libpq, this reads from the socket only when no whole message is left in the buffer.
    fn receive(&mut self) -> Result<Option<Message>, Break> {
        let mut message = self.upstream.next_message()?;
        if message.is_none() {
            self.upstream.read_available()?;
            message = self.upstream.next_message()?;
        }
        if message.is_some() {
            (self.state.last_message, self.state.pinged) = (self.clock.now(), false);
        }
        Ok(message)
    }

    async fn write(&mut self, span: Span) -> Result<(), Break> {
        let config = &self.receiver.config;
        config.rules.check_span(span, self.state.written)?;
        if span.size() == Size::ZERO {
            return Ok(());
        }
        let verified = self.upstream.verify(span)?;
        config.rules.check_end(span.end, verified.place)?;
        let end = span.end.min(self.upstream.leapt().own_end(config.end));
        let new = end - span.start.max(self.state.flushed);
        self.receiver
            .stats
            .lock()
            .received(span.size(), new, verified.coverage);
        // The verifier has seen the whole message, so all of it is written even if no reply can be sent.
        let mut replies = Ok(());
        self.run_flusher();
        while self.state.written < end {
            let segment_end = self.state.written.segment_end(self.state.segment_size);
            let part = Span {
                start: self.state.written,
                end: end.min(segment_end),
            };
            if std::mem::take(&mut self.state.needs_segment) {
                self.create_segment().await;
            }
            let began = self.clock.now();
            self.upstream.write(part)?;
            (self.receiver.journal).note(Action::Write, began, self.clock.now(), part.size());
            self.state.written = part.end;
            if part.end == segment_end {
                self.state.needs_segment = !config.recycles_segments;
                self.sync().await?;
                replies = replies.and_then(|()| self.reply(ReplyKind::Routine));
            }
        }
        self.run_flusher();
        replies
    }

    /// Ends the background fsyncs that are due, and begins the next. Call it before and after each write, so that
    /// an fsync covers just what was written when it began.
    fn run_flusher(&mut self) {
        if self.receiver.config.flush == ReceiverFlush::Inline {
            return;
        }
        let now = self.clock.now();
        let mut begins = now;
        loop {
            if self.state.flusher.wake(self.state.unsynced(), begins) {
                self.receiver.stats.lock().syncing.start(begins);
            }
            let Some(fsync) = self.state.flusher.take_ended(now) else {
                return;
            };
            self.note_synced(fsync.up_to, fsync.ends);
            // It covers whole messages, so throughput can be timed by it.
            self.receiver.stats.lock().drained();
            begins = fsync.ends;
        }
    }

    /// PostgreSQL fills each new segment file with zeros and makes it durable before it writes to it. A
    /// standby that is catching up has no old ones to recycle, so every segment costs this.
    async fn create_segment(&mut self) {
        let config = &self.receiver.config;
        self.receiver.stats.lock().syncing.start(self.clock.now());
        self.clock
            .sleep(config.segment_fill + config.fsync_time)
            .await;
        self.wait_for_the_disk().await;
        self.note_in_the_journal(Size::ZERO, self.clock.now());
        self.receiver.stats.lock().syncing.stop(self.clock.now());
    }

    async fn flush(&mut self) -> Result<(), Break> {
        self.sync().await?;
        self.reply(ReplyKind::Routine)
    }

    /// Syncs all that is written, and reads nothing meanwhile.
    pub async fn sync(&mut self) -> Result<()> {
        let unsynced = self.state.unsynced();
        if unsynced.size() == Size::ZERO {
            return Ok(());
        }
        self.receiver.stats.lock().syncing.start(self.clock.now());
        self.upstream.sync()?;
        let ends = self.state.flusher.end_of_fsync(unsynced, self.clock.now());
        if let Some(earlier) = self.state.flusher.take_ended(ends) {
            self.clock.sleep(earlier.ends - self.clock.now()).await;
            self.note_synced(earlier.up_to, self.clock.now());
            self.receiver.stats.lock().syncing.start(self.clock.now());
        }
        self.clock.sleep(ends - self.clock.now()).await;
        self.wait_for_the_disk().await;
        self.note_synced(unsynced.end, self.clock.now());
        Ok(())
    }

    /// No fsync ends while the disk stands still.
    async fn wait_for_the_disk(&mut self) {
        let now = self
            .upstream
            .leapt()
            .run_time(self.clock.now())
            .since_start();
        if let Some(stall) = self.receiver.stalls.disk.covering(now) {
            self.clock.sleep(stall.end() - now).await;
        }
    }

    /// Call before the stopwatch is stopped, since that knows when the fsync began.
    fn note_in_the_journal(&self, synced: Size, now: Moment) {
        let Receiver { journal, stats, .. } = self.receiver;
        if journal.is_open() {
            let began = stats.lock().syncing.running_since();
            journal.note(Action::Fsync, began.unwrap_or(now), now, synced);
        }
    }

    fn note_synced(&mut self, up_to: Lsn, now: Moment) {
        self.note_in_the_journal(up_to - self.state.flushed, now);
        self.receiver
            .stats
            .lock()
            .synced(up_to - self.state.flushed, now);
        (self.state.flushed, self.state.dirty_from) = (up_to, up_to);
        self.release(now);
    }

    fn reply(&mut self, kind: ReplyKind) -> Result<(), Break> {
        let (now, state, config) = (self.clock.now(), &mut *self.state, &self.receiver.config);
        let has_news =
            (state.written, state.durable()) != (state.replied.write, state.replied.flush);
        let is_due = has_news || now >= state.last_reply + config.status_interval;
        if kind == ReplyKind::Routine && (config.status_interval.is_zero() || !is_due) {
            return Ok(());
        }
        state.replay.follow_pauses(now, self.upstream.leapt());
        state.last_reply = now;
        state.replied = Positions {
            write: state.written,
            flush: state.durable(),
            apply: state.replay.position(now),
        };
        let claim = |stage, position| {
            if config.claims >= stage {
                position
            } else {
                Lsn::INVALID
            }
        };
        let (flush, apply) = (
            claim(Claims::Flush, state.replied.flush),
            claim(Claims::Apply, state.replied.apply),
        );
        (self.receiver.journal).note_moment(Action::Status, now, Size::ZERO);
        self.upstream.send_status(
            Positions {
                write: state.written,
                flush,
                apply,
            },
            kind == ReplyKind::Ping,
        )
    }

    fn check_timeout(&mut self) -> Result<(), Break> {
        let now = self.clock.now();
        if now < self.next_timeout() {
            Ok(())
        } else if std::mem::replace(&mut self.state.pinged, true) {
            Err(Break::Lost(
                "no whole message within wal_receiver_timeout".to_owned(),
            ))
        } else {
            self.reply(ReplyKind::Ping)
        }
    }

    /// When to ping the sender, which is halfway through the timeout, or after the ping when to give up.
    fn next_timeout(&self) -> Moment {
        let timeout = self.receiver.config.timeout;
        deadline(
            self.state.last_message,
            if self.state.pinged {
                timeout
            } else {
                timeout / 2
            },
        )
    }

    async fn sleep(&mut self) -> Result<(), Break> {
        let now = self.clock.now();
        self.state.replay.follow_pauses(now, self.upstream.leapt());
        if self.state.replay.take_reply(now) {
            self.reply(ReplyKind::Forced)?;
        }
        let next_status = deadline(self.state.last_reply, self.receiver.config.status_interval);
        let until = self
            .next_timeout()
            .min(next_status)
            .min(self.state.flusher.next_event())
            .min(self.state.replay.next_reply());
        self.receiver.stats.lock().waiting.start(now);
        wait(
            self.upstream.ready(),
            &self.receiver.latch,
            self.clock,
            until,
        )
        .await;
        self.receiver.stats.lock().waiting.stop(self.clock.now());
        Ok(())
    }

    async fn follow_timeline(&mut self) -> Result<(), Break> {
        let start = tokio::select! {
            biased;
            start = self.upstream.next_timeline() => start?,
            () = self.clock.sleep_until(deadline(self.clock.now(), self.receiver.config.timeout)) => {
                return Err(Break::Lost("the next timeline did not start within wal_receiver_timeout".to_owned()));
            }
        };
        self.state.go_to(start, self.clock.now());
        self.begin_at(start)
    }
}
