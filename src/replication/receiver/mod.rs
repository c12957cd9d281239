//! The walreceiver's loop.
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
//!
//! When the connection is lost it flushes what it has written. [`Reconnect`] says when it asks again, and from where.

mod flusher;
mod fsync;
mod recovery;
mod replay;
mod stalls;
mod stats;

use std::time::Duration;

pub use crate::wal::message_rules::MessageRules;
use flusher::Flusher;
pub use flusher::ReceiverFlush;
pub use fsync::Fsync;
pub use recovery::Recovery;
use replay::Replay;
pub use stalls::Stalls;
pub use stats::Stats;

use crate::protocol::wire::stream::{Message, Positions};
use crate::replication::primary::SendFrom;
use crate::replication::streaming::{Break, Cascade, Clock, Latch, Leapt, Shared, deadline, wait};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Moment, RateLimit, Size};
use crate::wal::CutPoint;
use crate::wal::lsn::{Lsn, SegmentSize, Span};

/// The socket that WAL comes from, and the sink that it goes to.
pub trait Upstream {
    /// Connects and starts streaming. `resume` is the flush position or lies before it, and is `None` until a
    /// stream has begun. The stream may start earlier, if the server's timeline has branched off.
    async fn connect(&mut self, resume: Option<Lsn>) -> Result<Connected, Break>;
    fn disconnect(&mut self);
    /// After [`Message::Done`], starts streaming the next timeline, and says from where.
    async fn next_timeline(&mut self) -> Result<Lsn, Break>;
    /// Reads until the socket is empty or the buffer is full.
    fn read_available(&mut self) -> Result<(), Break>;
    /// The next whole message of those that have been read.
    fn next_message(&mut self) -> Result<Option<Message>, Break>;
    fn send_status(&mut self, positions: Positions, wants_reply: bool) -> Result<(), Break>;
    /// Waits until the socket is readable.
    async fn ready(&mut self);
    fn leapt(&self) -> Leapt {
        Leapt::default()
    }

    /// Checks the payload of the last message, which holds `span`.
    fn verify(&mut self, span: Span) -> Result<Verified>;
    /// Writes a part of the last message that lies within one segment.
    fn write(&mut self, part: Span) -> Result<()>;
    /// Does the real part of an fsync, if there is one.
    fn sync(&mut self) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Connected {
    pub start: Lsn,
    pub segment_size: SegmentSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verified {
    /// Where the payload ends.
    pub place: CutPoint,
    /// Of all the WAL so far, if it was looked at.
    pub coverage: Option<crate::wal::Coverage>,
}

/// The last of write, flush and apply whose position is reported to the sender. A primary acts on these
/// positions: it lets synchronous commits return, and removes WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claims {
    Write,
    Flush,
    Apply,
}

/// How a receiver goes on after it has lost its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reconnect {
    /// It asks for the WAL after its flush position, and gives up an attempt at `wal_receiver_timeout`.
    AsArchiver,
    /// A standby's startup process starts a receiver only when it has no WAL left to replay, and has it ask for
    /// the whole of the current segment (`RequestXLogStreaming`). Only TCP ends an attempt to connect.
    AsStandby,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    pub rules: MessageRules,
    /// How long each simulated fsync takes, on top of the time to write its bytes at `disk_rate`.
    pub fsync_time: Duration,
    pub disk_rate: RateLimit,
    pub flush: ReceiverFlush,
    /// That of the primary.
    pub send_from: SendFrom,
    pub recycles_segments: bool,
    /// How long it takes to fill a new segment file with zeros.
    pub segment_fill: Duration,
    pub apply_rate: RateLimit,
    /// Commits wait for replay, so it is reported as it goes, not only when it has caught up.
    pub commits_wait_for_replay: bool,
    pub claims: Claims,
    pub timeout: Duration,
    pub status_interval: Duration,
    /// With `None`, the receiver fails when the connection is lost.
    pub retry_interval: Option<Duration>,
    pub reconnect: Reconnect,
    /// The receiver stops once the WAL before this position is flushed.
    pub end: Lsn,
}

pub struct Receiver {
    pub config: Config,
    pub latch: Latch,
    pub stats: Shared<Stats>,
    /// Set if other standbys stream from this one.
    pub cascade: Option<Cascade>,
    /// Set where a simulated primary removes WAL.
    pub recovery: Option<Recovery>,
    pub stalls: Stalls,
}

impl Receiver {
    /// Receives until `end` is flushed or the latch says stop, through any number of connections.
    pub async fn follow(&self, upstream: &mut impl Upstream, clock: &impl Clock) -> Result<()> {
        let mut state = None;
        let mut is_first_attempt = true;
        loop {
            let attempt = clock.now();
            let outcome = self.one_connection(&mut state, upstream, clock).await;
            upstream.disconnect();
            let reason = match outcome {
                Ok(()) => return Ok(()),
                Err(Break::Fatal(failure)) => return Err(failure),
                Err(Break::Lost(reason)) => reason,
            };
            self.stats.lock().is_disconnected = true;
            // As in PostgreSQL, the interval lies between attempts: after a long stream the next is at once.
            let next_attempt = match (self.config.retry_interval, self.config.reconnect, &state) {
                // A first attempt that fails is more likely a wrong address than an outage.
                (None, ..) | (_, Reconnect::AsArchiver, None) => {
                    return Err(Failure::failed(reason));
                }
                (Some(interval), Reconnect::AsArchiver, _) => attempt + interval,
                (Some(interval), Reconnect::AsStandby, _) => {
                    let replayed = state.as_mut().map_or(attempt, |it| {
                        it.replay.follow_pauses(clock.now(), upstream.leapt());
                        it.replay.catches_up_at()
                    });
                    // The startup process counts from its last failure, so the first costs no wait.
                    if std::mem::take(&mut is_first_attempt) {
                        replayed
                    } else {
                        replayed.max(attempt + interval)
                    }
                }
            };
            if let Some(resume) = self.resume_position(state.as_ref(), upstream.leapt()) {
                tracing::warn!("{reason}; will resume from {resume}");
            }
            tokio::select! {
                biased;
                () = self.latch.stopped() => return Ok(()),
                () = clock.sleep_until(next_attempt) => {}
            }
            if let Some((recovery, state)) = self.recovery.as_ref().zip(state.as_mut()) {
                let (from, leapt) = (state.flushed, upstream.leapt());
                let restored = recovery
                    .restore(from, &self.latch, clock.now(), leapt)
                    .await;
                state.skip_to(restored, leapt, clock.now());
            }
        }
    }

    fn resume_position(&self, state: Option<&StandbyState>, leapt: Leapt) -> Option<Lsn> {
        let state = state?;
        if self.config.reconnect == Reconnect::AsArchiver {
            return Some(state.flushed);
        }
        let flushed = state.flushed + leapt.flushed;
        let again = flushed - flushed.segment_start(state.segment_size).max(state.origin);
        Some(Lsn(state.flushed.0.saturating_sub(again.0)))
    }

    async fn one_connection(
        &self,
        state: &mut Option<StandbyState>,
        upstream: &mut impl Upstream,
        clock: &impl Clock,
    ) -> Result<(), Break> {
        let resume = self.resume_position(state.as_ref(), upstream.leapt());
        let gives_up_at = match self.config.reconnect {
            Reconnect::AsArchiver => deadline(clock.now(), self.config.timeout),
            Reconnect::AsStandby => Moment::NEVER,
        };
        let connected = tokio::select! {
            biased;
            () = self.latch.stopped() => return Ok(()),
            connected = upstream.connect(resume) => connected?,
            () = clock.sleep_until(gives_up_at) => {
                return Err(Break::Lost("no stream started within wal_receiver_timeout".to_owned()));
            }
        };
        let state = state.get_or_insert_with(|| StandbyState::new(connected, self));
        if let Some(recovery) = &self.recovery {
            recovery.is_served(connected.start, clock.now(), upstream.leapt())?;
        }
        if resume != Some(connected.start) {
            state.go_to(connected.start, clock.now());
        }
        self.stats.lock().connected(state.durable(), clock.now());
        let mut receiver_loop = ReceiverLoop {
            receiver: self,
            upstream,
            clock,
            state,
        };
        let outcome = receiver_loop.run(connected.start).await;
        if matches!(outcome, Err(Break::Lost(_))) {
            receiver_loop.sync().await?;
        }
        outcome
    }
}

/// What lasts from one connection to the next.
struct StandbyState {
    segment_size: SegmentSize,
    /// Where the first stream began.
    origin: Lsn,
    /// It lies before `flushed` while a segment comes again.
    written: Lsn,
    flushed: Lsn,
    /// The start of what has been written since the last fsync.
    dirty_from: Lsn,
    /// How far the primary is known to have flushed. [`Lsn::MAX`] if it sends nothing else.
    primary_flushed: Lsn,
    flusher: Flusher,
    /// The last write filled a segment, and there is no old one to reuse.
    needs_segment: bool,
    replay: Replay,
    last_message: Moment,
    /// A ping has been sent since `last_message`.
    pinged: bool,
    last_reply: Moment,
    replied: Positions,
}

impl StandbyState {
    fn new(
        Connected {
            start,
            segment_size,
        }: Connected,
        Receiver { config, stalls, .. }: &Receiver,
    ) -> Self {
        Self {
            segment_size,
            origin: start,
            dirty_from: start,
            written: start,
            flushed: start,
            primary_flushed: match config.send_from {
                SendFrom::Flushed => Lsn::MAX,
                SendFrom::Written => start,
            },
            flusher: Flusher::new(config.fsync_time, config.disk_rate),
            needs_segment: false,
            replay: Replay::new(
                start,
                config.apply_rate,
                config.commits_wait_for_replay,
                &stalls.replay,
            ),
            last_message: Moment::START,
            pinged: false,
            last_reply: Moment::START,
            replied: Positions::default(),
        }
    }

    /// The end of the WAL that neither this standby nor the primary can lose.
    fn durable(&self) -> Lsn {
        self.flushed.min(self.primary_flushed)
    }

    /// Forgets any WAL after `start`, which a timeline switch has abandoned.
    fn go_to(&mut self, start: Lsn, now: Moment) {
        if start < self.flushed {
            self.replay.rewind(start, now);
        }
        self.flushed = start;
    }

    /// The WAL before `restored` has come from the archive, and has been replayed.
    fn skip_to(&mut self, restored: Lsn, leapt: Leapt, now: Moment) {
        if restored > self.flushed {
            (self.flushed, self.primary_flushed) = (restored, self.primary_flushed.max(restored));
            self.replay.skip_to(leapt.replay_target(restored), now);
        }
    }

    /// WAL that has come again is synced only together with new WAL.
    fn unsynced(&self) -> Span {
        Span {
            start: if self.written > self.flushed {
                self.dirty_from
            } else {
                self.written
            },
            end: self.written,
        }
    }
}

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

/// The loop over one connection.
struct ReceiverLoop<'a, U, C> {
    receiver: &'a Receiver,
    upstream: &'a mut U,
    clock: &'a C,
    state: &'a mut StandbyState,
}

impl<U: Upstream, C: Clock> ReceiverLoop<'_, U, C> {
    async fn run(&mut self, start: Lsn) -> Result<(), Break> {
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
            self.upstream.write(part)?;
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
        self.receiver.stats.lock().syncing.stop(self.clock.now());
    }

    async fn flush(&mut self) -> Result<(), Break> {
        self.sync().await?;
        self.reply(ReplyKind::Routine)
    }

    /// Syncs all that is written, and reads nothing meanwhile.
    async fn sync(&mut self) -> Result<()> {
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

    fn note_synced(&mut self, up_to: Lsn, now: Moment) {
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
