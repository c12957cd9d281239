//! What the two ends of a stream do, and how their connection stands, from one moment to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Shared;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Size, keywords};

/// A journal closes itself after this time, or with this many entries.
const LONGEST: Duration = Duration::from_secs(10);
const MOST_ENTRIES: usize = 100_000;

keywords! {
    pub enum Action {
        /// The sender reads a chunk of WAL.
        Read = "read",
        /// It has framed that chunk. The bytes are those for the wire.
        Message = "message",
        /// It offers the socket what is pending. The bytes are those that the socket took.
        Send = "send",
        WaitForRoom = "wait for room",
        WaitForWal = "wait for WAL",
        /// A reply has reached the sender.
        Reply = "reply",
        Write = "write",
        Fsync = "fsync",
        /// The receiver sends a reply.
        Status = "status",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub action: Action,
    pub from: Moment,
    pub to: Moment,
    pub bytes: Size,
}

/// The sender's socket at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauges {
    pub at: Moment,
    pub cwnd: Size,
    pub receive_window: Option<Size>,
    pub in_flight: Size,
    /// What the send buffer holds, sent or not.
    pub queued: Size,
    pub send_buffer: Size,
    /// Since the connection opened.
    pub acked: Size,
}

/// What a journal holds. Entries are in the order in which they ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    pub from: Moment,
    pub to: Moment,
    pub entries: Vec<Entry>,
    pub gauges: Vec<Gauges>,
}

/// Both loops of a stream write to one. It takes nothing until it is opened.
#[derive(Debug, Clone, Default)]
pub struct Journal {
    is_open: Arc<AtomicBool>,
    recording: Shared<Recording>,
}

impl Journal {
    pub fn open(&self, now: Moment) {
        *self.recording.lock() = Recording {
            from: now,
            to: now,
            ..Recording::default()
        };
        self.is_open.store(true, Ordering::Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    pub fn close(&self) -> Recording {
        self.is_open.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.recording.lock())
    }

    pub fn note(&self, action: Action, from: Moment, to: Moment, bytes: Size) {
        self.add(to, |recording| {
            recording.entries.push(Entry {
                action,
                from: from.max(recording.from),
                to,
                bytes,
            });
        });
    }

    pub fn note_moment(&self, action: Action, at: Moment, bytes: Size) {
        self.note(action, at, at, bytes);
    }

    pub fn note_socket(&self, at: Moment, tcp: &TcpInfo) {
        self.add(at, |recording| {
            recording.gauges.push(Gauges {
                at,
                cwnd: tcp.cwnd,
                receive_window: tcp.peer_window,
                in_flight: tcp.in_flight,
                queued: tcp.in_flight + tcp.unsent,
                send_buffer: tcp.send_buffer,
                acked: tcp.acked,
            });
        });
    }

    fn add(&self, at: Moment, add: impl FnOnce(&mut Recording)) {
        if !self.is_open() {
            return;
        }
        let mut recording = self.recording.lock();
        if at - recording.from > LONGEST || recording.len() >= MOST_ENTRIES {
            self.is_open.store(false, Ordering::Relaxed);
        } else if at >= recording.from {
            recording.to = recording.to.max(at);
            add(&mut recording);
        }
    }
}

impl Recording {
    pub fn len(&self) -> usize {
        self.entries.len() + self.gauges.len()
    }

    /// Drops the end, so that at most `most` entries and gauges are left.
    pub fn truncate(&mut self, most: usize) {
        let ends = self.entries.iter().map(|it| it.to);
        let mut moments: Vec<_> = ends.chain(self.gauges.iter().map(|it| it.at)).collect();
        if moments.len() > most {
            let end = *moments.select_nth_unstable(most).1;
            self.entries.retain(|it| it.to < end);
            self.gauges.retain(|it| it.at < end);
            self.to = end;
            self.entries.shrink_to_fit();
            self.gauges.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_is_bounded_in_time_and_in_size() {
        let recorded = |step: Duration| {
            let journal = Journal::default();
            journal.note_moment(Action::Send, Moment::START, Size::ZERO);
            journal.open(Moment::START);
            for index in 1..=200_000 {
                journal.note_moment(Action::Send, Moment::START + step * index, Size::ZERO);
            }
            assert!(!journal.is_open());
            journal.close()
        };
        assert_eq!(recorded(Duration::from_micros(1)).len(), MOST_ENTRIES);
        let mut slow = recorded(Duration::from_secs(1));
        assert_eq!(slow.len(), 10);
        slow.truncate(3);
        assert_eq!((slow.len(), slow.to.since_start().as_secs()), (3, 4));
    }
}
