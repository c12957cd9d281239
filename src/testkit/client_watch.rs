//! Follows one client's way through the WAL: whether it has all of it, or has stopped getting further.

use std::time::{Duration, Instant};

use super::background_server::BackgroundServer;
use super::stored::{Mismatch, StoredWal};
use crate::protocol::wire::stream::Positions;
use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::replication::sender::Keepalive;
use crate::values::units::Spelling;
use crate::wal::lsn::{Lsn, Span};

/// How often a waiting test reads the client's directory, or asks the client for a reply.
const SLOW_POLL: Duration = Duration::from_millis(100);

/// Only these count as progress. They never go back, so a client that reconnects in a loop makes none.
#[derive(Default, PartialEq)]
struct Progress {
    has_streamed: bool,
    sent: Lsn,
    acknowledged: Positions,
    stored: Lsn,
}

pub struct ClientWatch {
    pub server: BackgroundServer,
    /// The WAL that the client must take.
    pub required: Span,
    /// A client that stores nothing has none.
    pub stored: Option<StoredWal>,
    progress: Progress,
    asked_at: Option<Instant>,
    read_at: Option<Instant>,
}

/// Whether [`SLOW_POLL`] has passed since `last`, which then becomes now.
pub fn is_due(last: &mut Option<Instant>) -> bool {
    last.take_if(|last| last.elapsed() >= SLOW_POLL);
    let is_due = last.is_none();
    last.get_or_insert_with(Instant::now);
    is_due
}

impl ClientWatch {
    pub fn new(server: BackgroundServer, required: Span, stored: Option<StoredWal>) -> Self {
        Self {
            server,
            required,
            stored,
            progress: Progress::default(),
            asked_at: None,
            read_at: None,
        }
    }

    /// What the client has done so far, or the first rule of the protocol that it broke.
    pub fn client(&self) -> Result<ClientRecord, Breach> {
        self.server.client().unless_broken()
    }

    /// Whether the client has got further since the last call.
    pub fn has_progressed(&mut self, client: &ClientRecord) -> bool {
        let progress = Progress {
            has_streamed: client.streams > 0,
            sent: client.sent,
            acknowledged: client.acknowledged,
            stored: self
                .stored
                .as_ref()
                .map_or(Lsn::INVALID, StoredWal::checked),
        };
        std::mem::replace(&mut self.progress, progress) != self.progress
    }

    /// Call this while waiting for an acknowledgement, since many clients give one only when asked.
    pub fn keep_asking_for_replies(&mut self) {
        if is_due(&mut self.asked_at) {
            self.server.send_keepalive(Keepalive::WantsReply);
        }
    }

    /// Whether the client has stored all the required WAL or, if it stores none, acknowledged it.
    pub fn has_taken_all(&mut self, client: &ClientRecord) -> bool {
        let end = self.required.end;
        match &mut self.stored {
            _ if client.sent < end => false,
            None => client.received() >= end,
            Some(stored) => {
                stored.checked() >= end
                    || (is_due(&mut self.read_at) && stored.check_up_to(end).is_ok())
            }
        }
    }

    /// Reads the whole directory. It must hold the WAL before `end`, and all that was reported flushed.
    pub fn check_stored(&mut self, client: &ClientRecord, end: Lsn) -> Result<(), Breach> {
        let Some(stored) = &mut self.stored else {
            return Ok(());
        };
        let flushed = client.acknowledged.flush;
        stored.forget();
        stored.check_up_to(end.max(flushed)).map_err(|found| {
            let Mismatch { position, detail } = found;
            if position < flushed {
                let detail = format!("it reported {flushed} as flushed, but {detail}");
                Breach::new(Rule::FlushedNotStored, position, detail)
            } else {
                Breach::new(Rule::StoredWrongly, position, detail)
            }
        })
    }

    /// Says what a client that has made no progress for `waited` has left undone.
    pub fn no_progress(&self, client: &ClientRecord, waited: Duration) -> Breach {
        let (end, waited) = (self.required.end, waited.spell());
        let sent = client.sent.max(self.required.start);
        let detail = if client.streams == 0 {
            format!("it did not ask to stream within {waited}")
        } else if client.open_streams > 0 && client.replies == 0 {
            format!("it got no further for {waited}, and has never sent a reply")
        } else if client.sent >= end {
            let received = client.received();
            format!(
                "it was sent the WAL up to {end}, but after {waited} had acknowledged only \
                 {received}"
            )
        } else if client.open_streams == 0 {
            format!("its stream ended, and it did not go on within {waited}")
        } else {
            format!("it got no further for {waited}")
        };
        Breach::new(Rule::NoProgress, sent.min(end), detail)
    }
}

pub fn damage_unnoticed(damage: Lsn) -> Breach {
    let detail = "the WAL was damaged here, and it went on to the end without failing or asking \
                  for that WAL again";
    Breach::new(Rule::DamageUnnoticed, damage, detail)
}
