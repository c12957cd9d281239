//! The walsender's loop.
//!
//! A sender holds at most one chunk. It reads the next only when the socket has taken all of the last,
//! and it never waits for an acknowledgement: a chunk is not a window. It sleeps when it is caught up or
//! when the socket is full, and after *every* wake-up it offers the socket what is pending. That matters:
//! Linux calls a socket writable only once a third of its buffer is free, so a standby's replies, which
//! wake the sender earlier, keep the buffer fuller than the kernel alone would.
//!
//! With `send_from = written` it also sends WAL that the primary is still flushing. Each message says how far
//! that flush has got, and if there is no WAL to send, a keepalive does.
//!
//! A stream ends when both sides have said CopyDone, when the standby has been silent for
//! `wal_sender_timeout`, or when the sender is asked to stop.

mod send_path;

use std::time::Duration;

pub use crate::wal::chunk::{Boundary, ChunkRule, ChunkSize};
pub use send_path::{Outlet, SendBuffer, SendPath};

use crate::network::topology::NodeId;
use crate::protocol::wire::stream::{Message, Reply};
use crate::replication::primary::{Primary, Records, SendFrom, SenderSlot};
use crate::replication::streaming::{
    Action, Break, Cascade, Clock, Journal, Latch, Leapt, Shared, Stopwatch, deadline, wait,
};
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, Span};

/// Endless WAL has no flush position, so messages give one that stays this far ahead of what is sent.
const BACKLOG_LEAD: Size = Size::mib(1024);
/// How often a sender that has caught up looks for new WAL in segment files, which cannot wake it.
/// Looking more often would cost more than the lag that it saves.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// How much WAL a source holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Endless,
    /// No more will ever be written.
    EndsAt(Lsn),
    /// More may be written.
    SoFar(Lsn),
    /// The rest is on another timeline.
    TimelineEndsAt(Lsn),
}

/// The WAL to send, and the socket to send it on. Nothing here blocks but `ready`.
pub trait Downstream: Records {
    fn extent(&mut self, sent: Lsn) -> Result<Extent>;
    fn next_reply(&mut self) -> Result<Option<Reply>, Break>;
    /// Adds a message to the output buffer, reading a WAL message's whole payload into it.
    fn queue(&mut self, message: Message) -> Result<()>;
    /// The time that compressing a payload takes, where [`Self::queue`] does not really spend it.
    fn time_to_compress(&self, _payload: Size) -> Duration {
        Duration::ZERO
    }
    fn has_pending(&self) -> bool;
    /// What the output buffer holds.
    fn pending(&self) -> Size;
    /// Offers the socket all that is pending, until it would block.
    fn send_pending(&mut self) -> Result<(), Break>;
    /// When to offer the pending bytes again, if a stall or a rate limit holds them back.
    fn held_until(&self) -> Option<Moment> {
        None
    }
    /// A keepalive that a test wants sent now.
    fn take_keepalive_request(&mut self) -> Option<Keepalive> {
        None
    }
    /// The stream is about to end, because the standby has been silent for `timeout`.
    fn note_timeout(&mut self, _timeout: Duration) {}
    fn leapt(&self) -> Leapt {
        Leapt::default()
    }

    /// When a real sender would learn that this connection is gone, if that is later than this one has.
    fn unnoticed_until(&self) -> Moment {
        Moment::START
    }
    /// Waits until the socket is readable, or writable if bytes are pending.
    async fn ready(&mut self);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keepalive {
    Plain,
    WantsReply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    pub rule: ChunkRule,
    pub read_latency: Duration,
    pub timeout: Duration,
}

/// The settings that a client chose for itself. They override the sender's, even after a reload.
#[derive(Debug, Clone, Copy, Default)]
pub struct Asked {
    pub size: Option<ChunkSize>,
    pub boundary: Option<Boundary>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub reading: Stopwatch,
    /// Waiting for room in the socket.
    pub blocked: Stopwatch,
    /// Waiting for new WAL.
    pub caught_up: Stopwatch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Both sides said CopyDone.
    Done,
    Stopped,
}

/// What a sender works with. It outlives any one stream.
#[derive(Clone)]
pub struct Sender {
    /// Read anew for each message, so that a change applies from the next.
    pub config: Shared<Config>,
    pub asked: Asked,
    /// The primary that writes the WAL as time passes. A backlog, whose WAL is all there, has none.
    pub primary: Option<Shared<Primary>>,
    /// The node that it serves. None for a client of a stand-alone sender, whose lag is not tracked.
    pub standby: Option<NodeId>,
    /// Set for a sender that runs on a standby.
    pub cascade: Option<Cascade>,
    pub latch: Latch,
    pub stats: Shared<Stats>,
    pub journal: Journal,
}

impl Sender {
    pub fn config(&self) -> Config {
        let (config, asked) = (*self.config.lock(), self.asked);
        let rule = ChunkRule {
            size: asked.size.unwrap_or(config.rule.size),
            boundary: asked.boundary.unwrap_or(config.rule.boundary),
        };
        Config {
            rule,
            timeout: asked.timeout.unwrap_or(config.timeout),
            ..config
        }
    }

    /// When a crash of the primary ends this sender, in the time of the run. A sender on a standby outlives that.
    fn dies_at(&self, now: Moment) -> Moment {
        let primary = self.primary.as_ref().filter(|_| self.cascade.is_none());
        primary.map_or(Moment::NEVER, |it| it.lock().next_crash(now))
    }

    pub fn check_server_is_up(&self, now: Moment) -> Result<(), Break> {
        check_alive(self.dies_at(now), now)
    }

    pub async fn stream(
        &self,
        start: Lsn,
        downstream: &mut impl Downstream,
        clock: &impl Clock,
    ) -> Result<Ending, Break> {
        let now = downstream.leapt().run_time(clock.now());
        self.check_server_is_up(now)?;
        match (&self.cascade, &self.primary) {
            (Some(cascade), _) => cascade.attach(&self.latch),
            (None, Some(primary)) => primary.lock().attach(&self.latch, now),
            (None, None) => {}
        }
        let tracked = self.primary.as_ref().zip(self.standby);
        let tracked =
            tracked.map(|(primary, standby)| (primary, primary.lock().connect(standby, now)));
        let (last_reply, config) = (clock.now(), self.config());
        // A standby may resume from WAL that is not flushed yet, so nothing is vouched for before a look at the primary.
        let sends_early = self.cascade.is_none()
            && self
                .primary
                .as_ref()
                .is_some_and(|it| it.lock().send_from() == SendFrom::Written);
        let is_finite = tracked.is_some_and(|(primary, _)| primary.lock().pg_wal().is_some());
        let state = LoopState {
            sent: start,
            flushed: sends_early.then_some(Lsn::INVALID),
            last_reply,
            dies_at: self.dies_at(now),
            began: is_finite.then_some(now),
            ..LoopState::default()
        };
        let mut sender_loop = SenderLoop {
            sender: self,
            tracked,
            downstream,
            clock,
            config,
            state,
        };
        let ending = sender_loop.run().await;
        if let Some((primary, slot)) = tracked {
            let noticed = sender_loop.downstream.unnoticed_until();
            let ends = noticed.min(sender_loop.gives_up_at());
            primary
                .lock()
                .disconnect(slot, sender_loop.downstream.leapt().run_time(ends));
        }
        ending
    }
}

fn check_alive(dies_at: Moment, now: Moment) -> Result<(), Break> {
    match now < dies_at {
        true => Ok(()),
        false => Err(Break::Lost("the primary has crashed".to_owned())),
    }
}

#[derive(Default)]
struct LoopState {
    sent: Lsn,
    /// The primary's flush position, where this sender may send beyond it.
    flushed: Option<Lsn>,
    /// The furthest flush position that the standby has been told of.
    announced: Lsn,
    last_reply: Moment,
    /// When the stream began, if the primary may remove WAL that it needs.
    began: Option<Moment>,
    dies_at: Moment,
    /// The standby was asked for a reply, and has not given one.
    pinged: bool,
    /// A keepalive waits in the output buffer. One is enough, however often a standby asks.
    keepalive_pending: bool,
    /// It has once sent all the WAL that there was.
    has_caught_up: bool,
    said_done: bool,
    heard_done: bool,
}

/// Whether more WAL can be sent at once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    More,
    CaughtUp { look_again: Moment },
}

struct SenderLoop<'a, D, C> {
    sender: &'a Sender,
    /// The primary that keeps the standby's lag, and this stream's slot there.
    tracked: Option<(&'a Shared<Primary>, SenderSlot)>,
    downstream: &'a mut D,
    clock: &'a C,
    config: Config,
    state: LoopState,
}

impl<D: Downstream, C: Clock> SenderLoop<'_, D, C> {
    async fn run(&mut self) -> Result<Ending, Break> {
        loop {
            self.config = self.sender.config();
            self.check_wal_is_kept()?;
            self.read_replies()?;
            let mut supply = Supply::More;
            if !self.downstream.has_pending() {
                self.state.keepalive_pending = false;
                if self.state.heard_done {
                    return Ok(Ending::Done);
                }
                if self.sender.latch.is_stopping() {
                    return Ok(Ending::Stopped);
                }
                supply = self.queue_chunk().await?;
            }
            self.send_pending()?;
            if self.state.dies_at < Moment::NEVER {
                // What the primary flushed last has just been sent, as far as the socket had room.
                check_alive(self.state.dies_at, self.run_time())?;
            }
            if !self.state.has_caught_up && supply != Supply::More && !self.downstream.has_pending()
            {
                self.state.has_caught_up = true;
                self.tracked
                    .inspect(|(primary, slot)| primary.lock().caught_up(*slot));
            }
            self.check_timeout()?;
            if let Some(keepalive) = self.downstream.take_keepalive_request() {
                self.queue_keepalive(keepalive)?;
                self.send_pending()?;
            }
            if supply != Supply::More || self.downstream.has_pending() {
                self.sleep(supply).await?;
            }
        }
    }

    fn send_pending(&mut self) -> Result<(), Break> {
        let journal = &self.sender.journal;
        if !journal.is_open() || !self.downstream.has_pending() {
            return self.downstream.send_pending();
        }
        let (began, offered) = (self.clock.now(), self.downstream.pending());
        self.downstream.send_pending()?;
        let taken = offered - self.downstream.pending();
        journal.note(Action::Send, began, self.clock.now(), taken);
        Ok(())
    }

    fn check_wal_is_kept(&self) -> Result<(), Break> {
        let (Some(began), Some((primary, _)), Some(standby)) =
            (self.state.began, self.tracked, self.sender.standby)
        else {
            return Ok(());
        };
        let sent = self.state.sent + self.downstream.leapt().flushed;
        (primary.lock().pg_wal()).map_or(Ok(()), |it| it.serves(standby, sent, began))
    }

    fn read_replies(&mut self) -> Result<(), Break> {
        while !self.state.heard_done
            && let Some(reply) = self.downstream.next_reply()?
        {
            self.state.last_reply = self.clock.now();
            self.state.pinged = false;
            (self.sender.journal).note_moment(Action::Reply, self.state.last_reply, Size::ZERO);
            match reply {
                Reply::Status {
                    positions,
                    wants_reply,
                } => {
                    tracing::debug!(write = %positions.write, flush = %positions.flush, apply = %positions.apply, "reply");
                    if let Some((primary, slot)) = self.tracked {
                        let positions = self.downstream.leapt().run_positions(positions);
                        primary
                            .lock()
                            .acknowledge(slot, positions, self.run_time())?;
                    }
                    if wants_reply && !self.state.keepalive_pending {
                        self.queue_keepalive(Keepalive::Plain)?;
                    }
                }
                Reply::Feedback => {}
                Reply::Done => {
                    self.state.heard_done = true;
                    self.say_done()?;
                }
            }
        }
        Ok(())
    }

    async fn queue_chunk(&mut self) -> Result<Supply> {
        let start = self.state.sent;
        if self.state.said_done {
            return Ok(Supply::CaughtUp {
                look_again: Moment::NEVER,
            });
        }
        let extent = self.downstream.extent(start)?;
        if matches!(extent, Extent::TimelineEndsAt(end) if end <= start) {
            self.say_done()?;
            return Ok(Supply::CaughtUp {
                look_again: Moment::NEVER,
            });
        }
        let sendable = self.sendable(extent)?;
        let end = self
            .config
            .rule
            .chunk_end(start, sendable, |at| self.downstream.record_at(at))?;
        if end > start {
            let flushed = self.state.flushed.unwrap_or(sendable);
            self.read_chunk(Span { start, end }, flushed).await?;
        } else if self.state.flushed.is_some() && self.sent_and_flushed() > self.state.announced {
            self.queue_keepalive(Keepalive::Plain)?;
        }
        Ok(match extent {
            _ if start < end && end < sendable => Supply::More,
            Extent::TimelineEndsAt(last) if last == end => Supply::More,
            Extent::SoFar(_) => Supply::CaughtUp {
                look_again: self.clock.now() + LOOK_AGAIN,
            },
            _ => Supply::CaughtUp {
                look_again: Moment::NEVER,
            },
        })
    }

    fn sendable(&mut self, extent: Extent) -> Result<Lsn> {
        let leapt = self.downstream.leapt();
        let written = match (&self.sender.cascade, &self.sender.primary) {
            (Some(cascade), _) => Some(leapt.own_position(cascade.flushed()).max(self.state.sent)),
            (None, Some(primary)) => {
                let mut primary = primary.lock();
                let flushed = leapt.own_position(primary.advance(self.run_time())?);
                self.state.flushed = self.state.flushed.and(Some(flushed));
                Some(leapt.own_position(primary.sendable()))
            }
            (None, None) => None,
        };
        Ok(match extent {
            Extent::Endless => written.unwrap_or((self.state.sent + BACKLOG_LEAD).page_start()),
            Extent::EndsAt(end) | Extent::SoFar(end) | Extent::TimelineEndsAt(end) => {
                end.min(written.unwrap_or(end))
            }
        })
    }

    /// The time as the primary counts it.
    fn run_time(&self) -> Moment {
        self.downstream.leapt().run_time(self.clock.now())
    }

    /// The position in a keepalive, which a standby takes for flushed.
    fn sent_and_flushed(&self) -> Lsn {
        self.state.sent.min(self.state.flushed.unwrap_or(Lsn::MAX))
    }

    async fn read_chunk(&mut self, span: Span, flushed: Lsn) -> Result<()> {
        let (journal, began) = (&self.sender.journal, self.clock.now());
        self.sender.stats.lock().reading.start(began);
        let takes = self.config.read_latency + self.downstream.time_to_compress(span.size());
        self.clock.sleep(takes).await;
        let queued = self.downstream.queue(Message::Wal { span, flushed });
        let ended = self.clock.now();
        self.sender.stats.lock().reading.stop(ended);
        queued?;
        if journal.is_open() {
            journal.note(Action::Read, began, ended, span.size());
            journal.note_moment(Action::Message, ended, self.downstream.pending());
        }
        let (start, size) = (span.start, span.size().bytes());
        tracing::debug!(%start, "sending a WAL payload of {size} bytes");
        (self.state.sent, self.state.announced) = (span.end, flushed);
        if let Some((primary, slot)) = self.tracked {
            let sent = span.end + self.downstream.leapt().flushed;
            primary.lock().note_sent(slot, sent, self.run_time());
        }
        Ok(())
    }

    fn check_timeout(&mut self) -> Result<(), Break> {
        let now = self.clock.now();
        // A reply may have come while a slow read kept this loop from looking.
        if now >= self.gives_up_at() {
            self.read_replies()?;
        }
        if now >= self.gives_up_at() {
            self.downstream.note_timeout(self.config.timeout);
            return Err(Break::Lost("no reply within wal_sender_timeout".to_owned()));
        }
        if now >= self.pings_at() {
            self.state.pinged = true;
            self.queue_keepalive(Keepalive::WantsReply)?;
            self.send_pending()?;
        }
        Ok(())
    }

    fn gives_up_at(&self) -> Moment {
        deadline(self.state.last_reply, self.config.timeout)
    }

    fn pings_at(&self) -> Moment {
        if self.state.pinged {
            Moment::NEVER
        } else {
            deadline(self.state.last_reply, self.config.timeout / 2)
        }
    }

    async fn sleep(&mut self, supply: Supply) -> Result<()> {
        let mut until = self
            .gives_up_at()
            .min(self.pings_at())
            .min(self.downstream.held_until().unwrap_or(Moment::NEVER));
        if let Supply::CaughtUp { look_again } = supply {
            until = until.min(look_again);
        }
        let is_blocked = self.downstream.has_pending();
        if let (None, Some(primary)) = (&self.sender.cascade, &self.sender.primary) {
            // New WAL wakes a walsender even when its socket is full.
            let mut primary = primary.lock();
            if is_blocked {
                primary.advance(self.run_time())?;
            }
            until = until.min(self.downstream.leapt().own_time(primary.next_event()));
        }
        let (action, stopwatch): (_, fn(&mut Stats) -> &mut Stopwatch) = if is_blocked {
            (Action::WaitForRoom, |stats| &mut stats.blocked)
        } else {
            (Action::WaitForWal, |stats| &mut stats.caught_up)
        };
        let slept = self.clock.now();
        stopwatch(&mut self.sender.stats.lock()).start(slept);
        wait(
            self.downstream.ready(),
            &self.sender.latch,
            self.clock,
            until,
        )
        .await;
        let woke = self.clock.now();
        stopwatch(&mut self.sender.stats.lock()).stop(woke);
        self.sender.journal.note(action, slept, woke, Size::ZERO);
        Ok(())
    }

    fn queue_keepalive(&mut self, keepalive: Keepalive) -> Result<()> {
        if self.state.said_done {
            return Ok(());
        }
        self.state.keepalive_pending = true;
        let sent = self.sent_and_flushed();
        self.state.announced = self.state.announced.max(sent);
        self.downstream.queue(Message::Keepalive {
            sent,
            wants_reply: keepalive == Keepalive::WantsReply,
        })
    }

    fn say_done(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.state.said_done, true) {
            Ok(())
        } else {
            self.downstream.queue(Message::Done)
        }
    }
}
