//! The way from the server to the client, where the stream is held, cut and given keepalives.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use super::{Connection, HEADER};
use crate::backends::transport::timestamp;
use crate::protocol::wire::Outbox;
use crate::protocol::wire::backend::{self, ServerError};
use crate::protocol::wire::stream::{COPY_DATA, COPY_DONE, Message};
use crate::testkit::background_server::POLL;
use crate::testkit::check::logical::marker::Marker;
use crate::testkit::check::logical::traffic::{Cut, Hold};
use crate::wal::lsn::Lsn;

/// Long enough for a client to fall idle.
const PAUSE: Duration = Duration::from_millis(250);
/// The first bytes of `pgoutput`'s Stream Abort and Rollback Prepared.
const ROLLBACK_TAGS: &[u8] = b"Ar";

/// An error from any of its methods ends the connection.
pub struct Downstream<'a> {
    connection: &'a Connection<'a>,
    /// The furthest position in this stream. A client may confirm it once it has stored all before it.
    position: Lsn,
    last: Option<Message>,
    is_past_hold: bool,
    pub cut: Option<Cut>,
}

impl<'a> Downstream<'a> {
    pub(super) fn new(connection: &'a Connection<'a>) -> Self {
        Self {
            connection,
            position: Lsn::INVALID,
            last: None,
            is_past_hold: false,
            cut: None,
        }
    }

    pub fn relay(&mut self, message: &[u8]) -> io::Result<()> {
        let (tag, body) = (message[0], &message[HEADER..]);
        let markers: Vec<_> = Marker::find_all(body).map(|(_, marker)| marker).collect();
        let is_in_stream = tag == COPY_DATA && self.connection.is_streaming.load(SeqCst);
        let Some(decoded) = Message::decode(body).ok().filter(|_| is_in_stream) else {
            self.note_answer(tag, body);
            self.connection.traffic.lock().sent.extend(markers);
            return self.write(message);
        };
        // A server answers each reply that it finds wanting with the same keepalive, at full speed. A client
        // in that loop would never look idle, and so never run out of time.
        match decoded {
            _ if self.last.replace(decoded) != Some(decoded) => {}
            Message::Keepalive {
                wants_reply: false, ..
            } => return Ok(()),
            Message::Keepalive { .. } => sleep(PAUSE),
            _ => {}
        }
        self.obey(true)?;
        let hold = self.connection.traffic.lock().hold;
        let mut rest = message;
        match hold {
            Some(Hold::Before(row)) if markers.contains(&row) => self.hold(true)?,
            Some(Hold::AfterCommit(_, next)) if self.is_past_hold || markers.contains(&next) => {
                self.hold(true)?
            }
            Some(Hold::Inside(row)) if markers.contains(&row) => {
                // Some clients read differently once their buffer has run empty.
                sleep(PAUSE);
                let first_half;
                (first_half, rest) = message.split_at(message.len() / 2);
                self.write(first_half)?;
                self.hold(false)?;
            }
            _ => {}
        }
        // This comes before the write, which the client's answer could overtake.
        let mut traffic = self.connection.traffic.lock();
        traffic.sent.extend(&markers);
        match decoded {
            Message::Wal { span, .. } => {
                traffic
                    .positions
                    .extend(markers.iter().map(|&it| (it, span.start)));
                self.position = self.position.max(span.start);
                self.is_past_hold =
                    matches!(hold, Some(Hold::AfterCommit(at, _)) if span.start > at);
                let payload = Message::payload(body);
                if payload.first().is_some_and(|it| ROLLBACK_TAGS.contains(it))
                    || payload.starts_with(b"ROLLBACK PREPARED")
                {
                    traffic.rollbacks.push(payload.to_vec());
                }
            }
            Message::Keepalive { sent, wants_reply } => {
                traffic.has_server_asked |= wants_reply;
                self.position = self.position.max(sent);
            }
            Message::Done => {}
        }
        traffic.client.sent = traffic.client.sent.max(self.position);
        drop(traffic);
        self.write(rest)
    }

    /// Follows a message that is not part of a stream.
    fn note_answer(&mut self, tag: u8, body: &[u8]) {
        let connection = self.connection;
        match tag {
            backend::COPY_BOTH => {
                (self.position, self.last) = (Lsn::INVALID, None);
                connection.is_starting.store(false, SeqCst);
                connection.is_client_done.store(false, SeqCst);
                connection.is_streaming.store(true, SeqCst);
                let mut traffic = connection.traffic.lock();
                (traffic.error, traffic.has_server_asked) = (None, false);
                traffic.client.streams += 1;
                traffic.client.open_streams += 1;
            }
            backend::ERROR => {
                self.end();
                let mut traffic = connection.traffic.lock();
                traffic.error = ServerError::decode(body).ok();
                traffic.refusals += u64::from(connection.is_starting.swap(false, SeqCst));
            }
            backend::COMMAND_COMPLETE | COPY_DONE => self.end(),
            _ => {}
        }
    }

    pub fn end(&mut self) {
        if self.connection.is_streaming.swap(false, SeqCst) {
            self.connection.traffic.lock().client.open_streams -= 1;
        }
    }

    /// Waits until the trial releases or cuts the stream. The hold is then used up.
    fn hold(&mut self, is_between_messages: bool) -> io::Result<()> {
        let traffic = self.connection.traffic;
        traffic.lock().is_held = true;
        let mut obeyed = Ok(());
        while obeyed.is_ok() && traffic.lock().is_held {
            sleep(POLL);
            obeyed = self.obey(is_between_messages);
        }
        traffic.lock().hold = None;
        obeyed
    }

    /// Does what the trial has asked for.
    pub fn obey(&mut self, is_between_messages: bool) -> io::Result<()> {
        if self.connection.has_client_left.load(SeqCst) {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        if !self.connection.is_streaming.load(SeqCst) {
            return Ok(());
        }
        let mut traffic = self.connection.traffic.lock();
        self.cut = traffic.cut;
        if self.cut.is_some() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        let may_ask = is_between_messages && self.position != Lsn::INVALID;
        if !(may_ask && std::mem::take(&mut traffic.wants_keepalive)) {
            return Ok(());
        }
        drop(traffic);
        let mut outbox = Outbox::default();
        let keepalive = Message::Keepalive {
            sent: self.position,
            wants_reply: true,
        };
        keepalive.encode(timestamp(), &mut outbox);
        self.write(outbox.pending())
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let written = { self.connection.client }.write_all(bytes);
        // The replies of a client that has gone are still to be read, and must reach the server.
        while written.is_err() && !self.connection.has_client_left.load(SeqCst) {
            sleep(POLL);
        }
        written
    }
}
