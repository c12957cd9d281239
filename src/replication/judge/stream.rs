//! The rules that hold within one stream.

use std::fmt::Display;
use std::time::Duration;

use super::{Audience, Breach, ClientRecord, Rule, StreamRequest};
use crate::protocol::wire::stream::Positions;
use crate::replication::streaming::Shared;
use crate::values::units::{Moment, Spelling};
use crate::wal::lsn::Lsn;

/// Judges one stream, from `START_REPLICATION` until it is dropped.
pub struct StreamJudge {
    client: Shared<ClientRecord>,
    start: Lsn,
    /// How far this stream's socket has taken the WAL.
    sent: Lsn,
    /// How far the client may have had the WAL before this stream.
    had_at_most: Lsn,
    /// How far a standby may have replayed WAL from a backup or an archive.
    replayed_at_most: Lsn,
    /// How far the first status said that the client had the WAL already, where that can be true.
    carried_over: Lsn,
    last_status: Option<Positions>,
    /// When the socket took a keepalive that is still to be answered.
    asked_at: Option<Moment>,
}

impl StreamJudge {
    pub(super) fn new(
        client: Shared<ClientRecord>,
        audience: Audience,
        request: &StreamRequest,
        sent_before: Lsn,
    ) -> Self {
        let start = request.start;
        Self {
            client,
            start,
            sent: start,
            had_at_most: sent_before.max(start),
            replayed_at_most: match audience {
                Audience::OneClient { .. } => start,
                Audience::Anyone => start.segment_end(request.segment_size),
            },
            carried_over: start,
            last_status: None,
            asked_at: None,
        }
    }

    pub fn client(&self) -> &Shared<ClientRecord> {
        &self.client
    }

    /// The socket has taken the WAL up to `position`.
    pub fn note_sent(&mut self, position: Lsn) {
        if position > self.sent {
            self.sent = position;
            let mut client = self.client.lock();
            client.sent = client.sent.max(position);
        }
    }

    /// The socket has taken WAL that is wrong or missing from `position` on.
    pub fn note_damage(&mut self, position: Lsn) {
        let mut client = self.client.lock();
        client.damage = Some(client.damage.map_or(position, |first| first.min(position)));
    }

    /// The socket has taken a keepalive that asks for a reply.
    pub fn note_reply_requested(&mut self, now: Moment) {
        self.asked_at.get_or_insert(now);
    }

    pub fn note_timeout(&mut self, timeout: Duration, now: Moment) {
        // A keepalive that waited long behind other data left the client no fair time to answer.
        if self.asked_at.is_some_and(|at| now - at >= timeout / 4) {
            let detail = format!(
                "a keepalive asked for a reply, and none came within wal_sender_timeout ({})",
                timeout.spell()
            );
            self.note_breach(Rule::KeepaliveUnanswered, self.sent, detail);
        }
    }

    pub fn note_violation(&mut self, violation: impl Display) {
        self.note_breach(Rule::ProtocolViolation, self.sent, violation);
    }

    /// A primary takes hot standby feedback as a sign of life too.
    pub fn note_feedback(&mut self) {
        self.asked_at = None;
        self.client.lock().replies += 1;
    }

    pub fn note_status(&mut self, status: Positions) {
        self.asked_at = None;
        if self.last_status.is_none() {
            self.credit_earlier_wal(status);
        }
        self.check_within_sent(status);
        self.check_flush_within_write(status);
        if let Some(previous) = self.last_status.replace(status) {
            self.check_not_backwards(previous, status);
        }
        self.client.lock().note_status(status);
    }

    /// PostgreSQL's clients fetch a segment again from its start, and meanwhile go on reporting the
    /// flush position that they had. A standby does so whenever it connects, and reports the same
    /// position as applied. `pg_receivewal` does so on a new timeline.
    fn credit_earlier_wal(&mut self, first: Positions) {
        if first.apply == first.flush && first.apply <= self.replayed_at_most {
            self.had_at_most = self.had_at_most.max(first.apply);
        }
        if first.flush <= self.had_at_most {
            self.carried_over = self.start.max(first.flush);
        }
    }

    fn check_within_sent(&self, status: Positions) {
        let sent = self.sent.max(self.had_at_most);
        if let Some((stage, position)) = by_stage(status).find(|&(_, position)| position > sent) {
            let detail = format!(
                "it reported {position} as {stage}, but had been sent WAL only up to {sent}"
            );
            self.note_breach(Rule::AckBeyondSent, position, detail);
        }
    }

    fn check_flush_within_write(&self, Positions { write, flush, .. }: Positions) {
        if flush > write.max(self.carried_over) {
            let detail = format!("it reported {flush} as flushed, but only {write} as written");
            self.note_breach(Rule::FlushAheadOfWrite, flush, detail);
        }
    }

    fn check_not_backwards(&self, mut previous: Positions, status: Positions) {
        // A position that was carried over may drop to one in the segment that is being fetched
        // again: a standby's write position does, and so does a flush position that was ahead of it.
        if previous.flush > previous.write && previous.flush <= self.carried_over {
            previous.flush = previous.flush.min(self.start);
        }
        if previous.write <= self.carried_over {
            previous.write = previous.write.min(self.start);
        }
        let mut pairs = by_stage(previous).zip(by_stage(status));
        if let Some(((stage, before), (_, now))) = pairs.find(|(before, now)| now.1 < before.1) {
            let detail = format!("it reported {now} as {stage}, after it had reported {before}");
            self.note_breach(Rule::AckBackwards, now, detail);
        }
    }

    fn note_breach(&self, rule: Rule, position: Lsn, detail: impl Display) {
        let breach = Breach::new(rule, position, detail);
        self.client.lock().note_breach(breach);
    }
}

impl Drop for StreamJudge {
    fn drop(&mut self) {
        self.client.lock().open_streams -= 1;
    }
}

/// A status update's positions, each with the word for it.
fn by_stage(status: Positions) -> impl Iterator<Item = (&'static str, Lsn)> {
    [
        ("written", status.write),
        ("flushed", status.flush),
        ("applied", status.apply),
    ]
    .into_iter()
}
