//! Judges replication clients by what they say to a sender.
//!
//! `walsim sender`, `walsim check-client` and the library's test primary all use this one judge. A
//! [`Judge`] keeps a [`ClientRecord`] for each client. Each `START_REPLICATION` gives a
//! [`StreamJudge`], which the sender tells what it sends and what it hears.
//!
//! Whatever `pg_receivewal` or a real standby does is allowed. The comments name each exception
//! that this takes.

mod rule;
mod stream;
#[cfg(test)]
mod tests;

pub use rule::{Breach, Rule};
pub use stream::StreamJudge;

use crate::protocol::wire::stream::Positions;
use crate::replication::primary::Records;
use crate::replication::streaming::Shared;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};

/// Beyond this many clients, the oldest that has left is forgotten, so that memory stays bounded.
pub const MOST_CLIENTS: usize = 1000;

/// Who connects to the sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Every connection belongs to one client, which had no WAL before and must begin at `start`.
    OneClient { start: Lsn },
    /// Any number of clients, told apart by their names. They may have WAL from elsewhere.
    Anyone,
}

/// A client's request to stream.
pub struct StreamRequest {
    /// The client's application name, host and slot, in words.
    pub client: String,
    pub has_slot: bool,
    pub start: Lsn,
    pub timeline: Option<Timeline>,
    pub segment_size: SegmentSize,
}

/// What one client has done, over all its connections.
#[derive(Debug, Clone, Default)]
pub struct ClientRecord {
    pub name: String,
    /// How often it has asked to stream.
    pub streams: u64,
    pub open_streams: u64,
    /// Where it first asked to stream from.
    pub first_start: Lsn,
    /// Where it last asked to stream from, and the timeline if it named one.
    pub last_start: Lsn,
    pub last_timeline: Option<Timeline>,
    /// The furthest that a socket has taken WAL for it.
    pub sent: Lsn,
    /// The furthest of each position that it has reported.
    pub acknowledged: Positions,
    /// Its last status update.
    pub last_status: Positions,
    /// How many status updates and feedback messages it has sent.
    pub replies: u64,
    /// Whether it has closed its connection with nothing left unread.
    pub has_left_cleanly: bool,
    /// The first flipped bit or missing page that it was sent and has not asked for again.
    pub damage: Option<Lsn>,
    /// The first breach of each rule that it broke.
    pub breaches: Vec<Breach>,
    /// It has promised not to need the WAL before this position again.
    promised: Lsn,
}

impl ClientRecord {
    /// The furthest position that it says it has received.
    pub fn received(&self) -> Lsn {
        self.acknowledged.write.max(self.acknowledged.flush)
    }

    /// The record, or else the first rule that the client broke.
    pub fn unless_broken(self) -> Result<Self, Breach> {
        self.breaches.first().cloned().map_or(Ok(self), Err)
    }

    /// Notes a status update, without judging it.
    pub fn note_status(&mut self, status: Positions) {
        let furthest = &mut self.acknowledged;
        furthest.write = furthest.write.max(status.write);
        furthest.flush = furthest.flush.max(status.flush);
        furthest.apply = furthest.apply.max(status.apply);
        self.promised = self.promised.max(status.flush);
        self.last_status = status;
        self.replies += 1;
    }

    /// How far a primary that shuts down takes the client to be: its last flush position, or its
    /// write position if it gives none.
    pub fn replicated(&self) -> Lsn {
        match self.last_status.flush {
            Lsn::INVALID => self.last_status.write,
            flush => flush,
        }
    }

    /// Lets the client start over, as one that stores nothing must when its process is restarted.
    pub fn allow_fresh_start(&mut self) {
        self.promised = Lsn::INVALID;
    }

    pub fn note_breach(&mut self, breach: Breach) {
        if self.breaches.iter().all(|known| known.rule != breach.rule) {
            tracing::warn!("{} broke the rule {breach}", self.name);
            self.breaches.push(breach);
        }
    }
}

pub struct Judge {
    audience: Audience,
    clients: Vec<Shared<ClientRecord>>,
    has_forgotten_a_breach: bool,
    /// How many clients were dropped to keep within [`MOST_CLIENTS`].
    pub forgotten: u64,
}

impl Judge {
    pub fn new(audience: Audience) -> Self {
        let clients = match audience {
            Audience::OneClient { .. } => vec![Shared::default()],
            Audience::Anyone => Vec::new(),
        };
        Self {
            audience,
            clients,
            has_forgotten_a_breach: false,
            forgotten: 0,
        }
    }

    /// The clients in the order in which they came. [`Audience::OneClient`] always has its one.
    pub fn clients(&self) -> &[Shared<ClientRecord>] {
        &self.clients
    }

    pub fn has_seen_a_breach(&self) -> bool {
        let is_guilty = |client: &Shared<ClientRecord>| !client.lock().breaches.is_empty();
        self.has_forgotten_a_breach || self.clients.iter().any(is_guilty)
    }

    /// Judges the position that a client asks for, and returns the judge of the stream that follows.
    pub fn start_stream(&mut self, request: StreamRequest, wal: &mut impl Records) -> StreamJudge {
        let shared = self.find_or_add(&request.client);
        // Clients that share a name cannot be told apart, so each is credited with what any was sent.
        let sent_before = self.namesakes(&request.client).map(|it| it.lock().sent);
        let sent_before = sent_before.max().unwrap_or_default();
        let mut client = shared.lock();
        if client.streams == 0 {
            (client.name, client.first_start) = (request.client.clone(), request.start);
        }
        let breach = self
            .check_not_late(&client, &request, sent_before)
            .or_else(|| self.check_not_early(&client, &request, wal));
        if let Some(breach) = breach {
            client.note_breach(breach);
        }
        if client
            .damage
            .take_if(|damage| request.start <= *damage)
            .is_some()
        {
            // What it reported flushed beyond the damage is to be replaced.
            client.promised = client.promised.min(request.start);
        }
        (client.last_start, client.last_timeline) = (request.start, request.timeline);
        client.has_left_cleanly = false;
        client.streams += 1;
        client.open_streams += 1;
        drop(client);
        StreamJudge::new(shared, self.audience, &request, sent_before)
    }

    fn namesakes(&self, name: &str) -> impl Iterator<Item = &Shared<ClientRecord>> {
        let has_one_client = self.audience != Audience::Anyone;
        let clients = self.clients.iter();
        clients.filter(move |client| has_one_client || client.lock().name == name)
    }

    /// A stream belongs to a known client of the same name, unless that one is streaming already.
    fn find_or_add(&mut self, name: &str) -> Shared<ClientRecord> {
        let has_left = |client: &Shared<ClientRecord>| client.lock().open_streams == 0;
        let is_same = |client: &&_| self.audience != Audience::Anyone || has_left(client);
        if let Some(client) = self.namesakes(name).find(is_same) {
            return client.clone();
        }
        if self.clients.len() >= MOST_CLIENTS
            && let Some(oldest) = self.clients.iter().position(has_left)
        {
            let oldest = self.clients.remove(oldest);
            self.has_forgotten_a_breach |= !oldest.lock().breaches.is_empty();
            self.forgotten += 1;
        }
        let client = Shared::<ClientRecord>::default();
        self.clients.push(client.clone());
        client
    }

    fn check_not_late(
        &self,
        client: &ClientRecord,
        request: &StreamRequest,
        sent_before: Lsn,
    ) -> Option<Breach> {
        let (reached, caveat) = match self.audience {
            Audience::OneClient { start } => (sent_before.max(start), ""),
            Audience::Anyone if client.sent == Lsn::INVALID => return None,
            Audience::Anyone => (sent_before, ", unless it has them from elsewhere"),
        };
        let start = request.start;
        (start > reached).then(|| {
            let skipped = start - reached;
            let detail = format!(
                "it asked for WAL from {start}, and so skips the {skipped} from {reached}{caveat}"
            );
            Breach::new(Rule::ResumeTooLate, start, detail)
        })
    }

    fn check_not_early(
        &self,
        client: &ClientRecord,
        request: &StreamRequest,
        wal: &mut impl Records,
    ) -> Option<Breach> {
        // Without a slot, the same name may be a new client that begins from the beginning.
        if self.audience == Audience::Anyone && !request.has_slot {
            return None;
        }
        let (start, flushed) = (request.start, client.promised);
        let needed = flushed.min(client.damage.unwrap_or(Lsn::MAX));
        // PostgreSQL's clients begin with a whole segment. A standby goes back to the one in which
        // its unfinished record began.
        if start >= needed.segment_start(request.segment_size) {
            return None;
        }
        let record = wal.record_at(needed).ok()?;
        (start < record.start.segment_start(request.segment_size)).then(|| {
            let detail = format!(
                "it asked for WAL from {start} after it had reported {flushed} flushed, so a \
                 primary may have removed that segment"
            );
            Breach::new(Rule::ResumeTooEarly, start, detail)
        })
    }
}
