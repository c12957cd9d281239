//! The sender loop's view of a connection. This is also where faults are injected, and where the
//! judge learns what a client was sent and what it answered.

use std::collections::VecDeque;
use std::time::Duration;

use super::Server;
use super::faults::{self, FaultKind, InjectedFault};
use super::throttle::Throttle;
use crate::backends::transport::channel::Channel;
use crate::backends::transport::clock::timestamp;
use crate::backends::transport::{Socket, Source};
use crate::protocol::wire::stream::{COPY_DATA, COPY_DONE, Message, Reply, WAL_HEADER};
use crate::protocol::wire::{Compressor, Start, Violation, frontend};
use crate::replication::judge::StreamJudge;
use crate::replication::primary::Records;
use crate::replication::sender::{Downstream, Extent, Keepalive};
use crate::replication::streaming::{Break, Clock};
use crate::values::failure::Result;
use crate::values::units::{Moment, Rate, Size, Spelling};
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};

/// A client that is judged is cut off only once it has been silent this long. The replies that are still on
/// their way say what it has flushed, and so where it must resume.
const SILENCE_BEFORE_DISCONNECT: Duration = Duration::from_millis(250);
const LONGEST_WAIT_BEFORE_DISCONNECT: Duration = Duration::from_secs(2);

/// A place in the stream's output, as the number of bytes before it.
type Offset = u64;

/// A stall or a disconnect whose place is still in the output buffer.
struct QueuedFault {
    offset: Offset,
    fault: InjectedFault,
}

/// The last chunk that was queued.
struct QueuedChunk {
    span: Span,
    end_offset: Offset,
    /// Its flips and gaps. They count as fired only once the socket has taken all of the chunk.
    damage: Vec<InjectedFault>,
}

/// One `START_REPLICATION` on a connection.
pub struct ClientStream<'a, S, C> {
    server: &'a Server,
    channel: &'a mut Channel<S>,
    source: &'a mut Source,
    slot: Option<&'a str>,
    clock: &'a C,
    compressor: Compressor,
    throttle: Option<Throttle>,
    judge: Option<StreamJudge>,
    /// How many bytes the socket has taken.
    taken: Offset,
    chunk: QueuedChunk,
    queued_faults: VecDeque<QueuedFault>,
    /// Where a keepalive that asks for a reply ends, until the socket has taken it.
    reply_request: Option<Offset>,
    /// A stall or the throttle holds the pending bytes back until then, although the socket has room.
    held_until: Option<Moment>,
    /// A disconnect is waiting for the client's last replies, and comes by this moment at the latest.
    disconnect_by: Option<Moment>,
}

impl<'a, S: Socket, C: Clock> ClientStream<'a, S, C> {
    pub fn new(
        server: &'a Server,
        channel: &'a mut Channel<S>,
        source: &'a mut Source,
        request: &'a Start,
        clock: &'a C,
        judge: Option<StreamJudge>,
        send_rate: Option<Rate>,
    ) -> Self {
        let throttle = send_rate.map(|rate| Throttle::new(rate, clock.now()));
        let compressor = Compressor::new(request.compression.given().unwrap_or(server.compression));
        let nothing_yet = QueuedChunk {
            span: Span {
                start: request.position,
                end: request.position,
            },
            end_offset: 0,
            damage: Vec::new(),
        };
        Self {
            server,
            channel,
            source,
            slot: request.slot.as_deref(),
            clock,
            compressor,
            throttle,
            judge,
            taken: 0,
            chunk: nothing_yet,
            queued_faults: VecDeque::new(),
            reply_request: None,
            held_until: None,
            disconnect_by: None,
        }
    }

    /// Where the next message to be queued will begin.
    fn next_offset(&self) -> Offset {
        self.taken + self.channel.outbox.pending().len() as u64
    }

    /// Queues a chunk as one message, or as several if faults leave pages out of it.
    fn queue_chunk(&mut self, span: Span, flushed: Lsn) -> Result<()> {
        let mut claimed = faults::claim(&mut self.server.faults.lock(), span);
        let mut start = span.start;
        for gap in claimed.iter().filter(|fault| fault.kind == FaultKind::Gap) {
            let end = gap.at.page_start();
            self.queue_message(Span { start, end }, flushed, &claimed)?;
            start = end + PAGE_SIZE;
        }
        if let Some(crash) = claimed.iter().find(|fault| fault.kind == FaultKind::Crash) {
            let end = crash.at;
            self.queue_message(Span { start, end }, flushed, &claimed)?;
            start = end;
        }
        self.queue_message(Span { start, ..span }, flushed, &claimed)?;
        claimed.retain(|fault| fault.damage().is_some());
        self.chunk = QueuedChunk {
            span,
            end_offset: self.next_offset(),
            damage: claimed,
        };
        Ok(())
    }

    fn queue_message(&mut self, span: Span, flushed: Lsn, faults: &[InjectedFault]) -> Result<()> {
        if span.size() == Size::ZERO {
            return Ok(());
        }
        let before = self.channel.outbox.pending().len();
        let payload_offset = self.next_offset() + WAL_HEADER.bytes();
        let payload = Message::Wal { span, flushed }.encode(timestamp(), &mut self.channel.outbox);
        if let Err(failure) = self.source.read(span.start, payload) {
            self.channel.outbox.truncate(before);
            return Err(failure);
        }
        for &fault in faults.iter().filter(|fault| fault.is_in(span)) {
            let within = fault.at - span.start;
            match fault.kind {
                FaultKind::Flip => payload[within.as_usize()] ^= 1,
                FaultKind::Gap => {}
                FaultKind::Stall | FaultKind::Disconnect | FaultKind::Crash => {
                    let offset = payload_offset + within.bytes() - fault.early_by.bytes();
                    self.queued_faults.push_back(QueuedFault { offset, fault });
                }
            }
        }
        // A stall or a disconnect comes at one byte of WAL, so its message cannot be compressed.
        let packed = if self.queued_faults.is_empty() {
            self.compressor.shorten(&mut self.channel.outbox, before)
        } else {
            0
        };
        self.channel
            .meter()
            .count_copy(span.size().as_usize() + packed);
        Ok(())
    }

    /// Offers the socket as many bytes as the throttle and the next fault allow.
    fn send_within_limits(&mut self) -> Result<(), Break> {
        let now = self.clock.now();
        if self.held_until.is_some_and(|until| now < until) {
            // TLS may still hold bytes from before the pause.
            return self.send_at_most(0).map(drop);
        }
        let allowed = self
            .throttle
            .as_mut()
            .map_or(usize::MAX, |throttle| throttle.allowance(now).as_usize());
        let before_fault = self.queued_faults.front().map_or(usize::MAX, |next| {
            next.offset.saturating_sub(self.taken) as usize
        });
        let sent = self.send_at_most(allowed.min(before_fault))?;
        self.held_until = self.throttle.as_mut().and_then(|throttle| {
            throttle.spend(Size(sent as u64));
            (sent == allowed).then(|| throttle.resumes_at())
        });
        let is_reached = |next: &mut QueuedFault| next.offset <= self.taken;
        let disconnects = self
            .queued_faults
            .front_mut()
            .is_some_and(|next| is_reached(next) && next.fault.kind.disconnects());
        if disconnects && self.judge.is_some() && self.disconnect_by.is_none() {
            self.disconnect_by = Some(now + LONGEST_WAIT_BEFORE_DISCONNECT);
            self.held_until = Some(now + SILENCE_BEFORE_DISCONNECT);
            return Ok(());
        }
        if let Some(QueuedFault { fault, .. }) = self.queued_faults.pop_front_if(is_reached) {
            self.note_fired(fault);
            if fault.kind.disconnects() {
                return Err(Break::Lost(format!(
                    "disconnected on request at {}",
                    fault.at
                )));
            }
            self.held_until = Some(fault.length.map_or(Moment::NEVER, |length| now + length));
        }
        Ok(())
    }

    fn send_at_most(&mut self, limit: usize) -> Result<usize, Break> {
        let _until_told = self.judge.is_some().then(|| self.server.sending.read());
        let sent = self.channel.send_at_most(limit);
        match sent {
            Ok(count) => self.note_taken(count),
            Err(_) if self.judge.is_some() => {
                // How much the socket took before it failed is unknown, so the client is credited with
                // the whole chunk. Its last replies may still be readable, and are judged too.
                let end = self.chunk.span.end;
                self.tell_judge(|judge| judge.note_sent(end));
                while let Ok(Some(_)) = self.next_reply() {}
            }
            Err(_) => {}
        }
        sent
    }

    fn note_taken(&mut self, count: usize) {
        self.taken += count as u64;
        let span = self.chunk.span;
        let unsent = Size(self.chunk.end_offset.saturating_sub(self.taken));
        if unsent == Size::ZERO {
            for fault in std::mem::take(&mut self.chunk.damage) {
                self.note_fired(fault);
            }
        }
        if let Some(judge) = &mut self.judge {
            judge.note_sent(span.start + (span.size() - unsent));
            if self
                .reply_request
                .take_if(|end| *end <= self.taken)
                .is_some()
            {
                judge.note_reply_requested(self.clock.now());
            }
        }
    }

    fn note_fired(&mut self, fault: InjectedFault) {
        tracing::info!("misbehaving on request: {}", fault.spell());
        if let Some(position) = fault.damage() {
            self.tell_judge(|judge| judge.note_damage(position));
        }
        self.server.fired_faults.lock().push(fault);
    }

    fn tell_judge(&mut self, news: impl FnOnce(&mut StreamJudge)) {
        if let Some(judge) = &mut self.judge {
            news(judge);
        }
    }

    fn read_reply(&mut self) -> Result<Option<Reply>, Break> {
        let Some(frame) = self.channel.poll()? else {
            return Ok(None);
        };
        if let Some(latest) = self.disconnect_by {
            self.held_until = Some(latest.min(self.clock.now() + SILENCE_BEFORE_DISCONNECT));
        }
        match frame.tag {
            COPY_DATA => Ok(Some(Reply::decode(self.channel.inbox.body(&frame))?)),
            COPY_DONE => Ok(Some(Reply::Done)),
            frontend::TERMINATE => Err(Break::Lost("the client left".to_owned())),
            tag => Err(Violation::unexpected(tag, "during streaming").into()),
        }
    }
}

impl<S, C> Drop for ClientStream<'_, S, C> {
    /// Faults that this client never reached are left for the next.
    fn drop(&mut self) {
        let unreached = self.queued_faults.drain(..).map(|queued| queued.fault);
        let unfired = unreached.chain(self.chunk.damage.drain(..));
        self.server.faults.lock().extend(unfired);
    }
}

impl<S, C> Records for ClientStream<'_, S, C> {
    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        self.source.record_at(at)
    }
}

impl<S: Socket, C: Clock> Downstream for ClientStream<'_, S, C> {
    fn extent(&mut self, sent: Lsn) -> Result<Extent> {
        let extent = self.source.extent(sent)?;
        Ok(match &self.server.control {
            Some(control) => control.lock().restrict(extent),
            None => extent,
        })
    }

    fn next_reply(&mut self) -> Result<Option<Reply>, Break> {
        let reply = self.read_reply();
        match &reply {
            &Ok(Some(Reply::Status { positions, .. })) => {
                self.tell_judge(|judge| judge.note_status(positions));
                if let Some(slot) = self.slot {
                    self.server.slots.lock().advance(slot, positions.flush);
                }
            }
            Ok(Some(Reply::Feedback)) => self.tell_judge(StreamJudge::note_feedback),
            Err(Break::Fatal(violation)) => {
                self.tell_judge(|judge| judge.note_violation(violation));
            }
            _ => {}
        }
        reply
    }

    fn queue(&mut self, message: Message) -> Result<()> {
        if let Message::Wal { span, flushed } = message {
            return self.queue_chunk(span, flushed);
        }
        message.encode(timestamp(), &mut self.channel.outbox);
        if matches!(message, Message::Keepalive { wants_reply, .. } if wants_reply) {
            self.reply_request = self.reply_request.or(Some(self.next_offset()));
        }
        Ok(())
    }

    fn has_pending(&self) -> bool {
        self.channel.has_pending()
    }

    fn pending(&self) -> Size {
        Size::of(self.channel.outbox.pending())
    }

    fn send_pending(&mut self) -> Result<(), Break> {
        if self.throttle.is_none() && self.queued_faults.is_empty() && self.held_until.is_none() {
            self.send_at_most(usize::MAX).map(drop)
        } else {
            self.send_within_limits()
        }
    }

    fn held_until(&self) -> Option<Moment> {
        self.held_until.filter(|_| self.channel.has_pending())
    }

    fn take_keepalive_request(&mut self) -> Option<Keepalive> {
        let mut control = self.server.control.as_ref()?.lock();
        let is_caught_up = self.chunk.span.end >= control.flushed && !self.has_pending();
        control.keepalive.take_if(|_| is_caught_up)
    }

    fn note_timeout(&mut self, timeout: Duration) {
        let now = self.clock.now();
        self.tell_judge(|judge| judge.note_timeout(timeout, now));
    }

    async fn ready(&mut self) {
        let is_held = self.held_until.is_some() && !self.channel.has_encrypted_pending();
        self.channel
            .ready(self.channel.has_pending() && !is_held)
            .await;
    }
}
