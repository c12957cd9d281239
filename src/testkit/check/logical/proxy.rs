//! Stands between the client and the server. It sees every message, and can hold or cut the stream.
//!
//! It changes no message, and knows nothing of a plugin's format but how `pgoutput` tells of a rollback. It adds
//! only keepalives that the server could have sent in the same place, and drops only those that repeat the last.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{Builder, sleep};
use std::time::Duration;

use nix::unistd::Uid;

use super::marker::Marker;
use super::traffic::{Cut, Hold, Traffic};
use crate::backends::transport::timestamp;
use crate::protocol::wire::backend::{self, ServerError, code};
use crate::protocol::wire::startup::StartupPacket;
use crate::protocol::wire::stream::{COPY_DATA, COPY_DONE, Message, Reply};
use crate::protocol::wire::{Outbox, Violation, frontend};
use crate::replication::judge::{Breach, Rule};
use crate::replication::streaming::{Latch, Shared};
use crate::sys;
use crate::testkit::background_server::POLL;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Spelling;
use crate::wal::lsn::Lsn;

/// A message's type and length.
const HEADER: usize = 5;
const PAUSE: Duration = Duration::from_millis(250);
/// The first bytes of `pgoutput`'s Stream Abort and Rollback Prepared.
const ROLLBACK_TAGS: &[u8] = b"Ar";

/// Dropping it stops the listener. Each connection ends with its client or its server.
pub struct Proxy {
    pub address: SocketAddr,
    pub traffic: Shared<Traffic>,
    stop: Latch,
}

impl Proxy {
    /// `server` is the path of the server's socket.
    pub fn start(server: PathBuf) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self {
            address: listener.local_addr()?,
            traffic: Shared::default(),
            stop: Latch::default(),
        };
        let (traffic, stop) = (proxy.traffic.clone(), proxy.stop.clone());
        Builder::new().spawn(move || {
            for client in listener.incoming().take_while(|_| !stop.is_stopping()) {
                let accepted = client.and_then(|client| accept(client, &server, &traffic));
                if let Err(failure) = accepted.or_fail("the proxy cannot take a connection") {
                    traffic.lock().failure = Some(failure);
                    return;
                }
            }
        })?;
        Ok(proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop.stop();
        let mut traffic = self.traffic.lock();
        traffic.release();
        traffic.keeps_orphan = false;
        // This wakes the listener.
        let _ = TcpStream::connect_timeout(&self.address, POLL);
    }
}

fn accept(client: TcpStream, server: &Path, traffic: &Shared<Traffic>) -> io::Result<()> {
    let (Ok(SocketAddr::V4(from)), Ok(SocketAddr::V4(to))) =
        (client.peer_addr(), client.local_addr())
    else {
        return Ok(());
    };
    // The server trusts whoever reaches it, so it would lend its account to any user of this machine.
    let owner = sys::connection_owner(from, to)?;
    if owner != Some(Uid::effective()) {
        if let Some(owner) = owner {
            traffic.lock().failure = Some(Failure::input(format_args!(
                "a connection came from user {owner}; the client must run as the same user as walsim"
            )));
        }
        return Ok(());
    }
    let (server, traffic) = (server.to_owned(), traffic.clone());
    Builder::new().spawn(move || {
        // The client meets a connection that fails, as it would without a proxy.
        let _ = Connection::serve(&client, &server, &traffic);
    })?;
    Ok(())
}

/// Reads a whole message into `message`, after the `before_length` bytes of its type. Calls `meanwhile` each
/// time that the socket's timeout passes. Memory grows only as bytes arrive, whatever length they claim.
fn read_message(
    from: &mut impl Read,
    before_length: usize,
    message: &mut Vec<u8>,
    mut meanwhile: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    let mut fill = |message: &mut Vec<u8>, length: usize| {
        while message.len() < length {
            let lacking = (length - message.len()) as u64;
            match from.by_ref().take(lacking).read_to_end(message) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => meanwhile()?,
                read => drop(read?),
            }
        }
        io::Result::Ok(())
    };
    message.clear();
    fill(message, before_length + 4)?;
    let length = message.last_chunk().map_or(0, |it| u32::from_be_bytes(*it));
    fill(message, before_length + length as usize)
}

struct Connection<'a> {
    client: &'a TcpStream,
    server: &'a UnixStream,
    traffic: &'a Shared<Traffic>,
    /// The client has sent `START_REPLICATION`, and has had no answer.
    is_starting: AtomicBool,
    /// From the server's CopyBothResponse until the end of its part of the stream.
    is_streaming: AtomicBool,
    /// The client has ended its own part.
    is_client_done: AtomicBool,
    has_client_left: AtomicBool,
}

impl Connection<'_> {
    fn serve(mut client: &TcpStream, server: &Path, traffic: &Shared<Traffic>) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut startup = Vec::new();
        loop {
            read_message(&mut client, 0, &mut startup, || Ok(()))?;
            match StartupPacket::decode(&startup[4..]) {
                Ok(StartupPacket::SslRequest | StartupPacket::GssEncRequest) => {
                    client.write_all(b"N")?;
                }
                _ => break,
            }
        }
        if traffic.lock().is_closed {
            let mut refusal = Outbox::default();
            ServerError::new(
                code::CANNOT_CONNECT_NOW,
                "the database system is starting up",
            )
            .encode("FATAL", &mut refusal);
            return client.write_all(refusal.pending());
        }
        let mut server = &UnixStream::connect(server)?;
        server.write_all(&startup)?;
        server.set_read_timeout(Some(POLL))?;
        let connection = Connection {
            client,
            server,
            traffic,
            is_starting: false.into(),
            is_streaming: false.into(),
            is_client_done: false.into(),
            has_client_left: false.into(),
        };
        traffic.lock().connections += 1;
        traffic.lock().open_connections += 1;
        std::thread::scope(|scope| {
            let upstream = Builder::new().spawn_scoped(scope, || connection.relay_from_client());
            match upstream.or_fail("the proxy cannot start a thread") {
                Ok(_) => connection.relay_from_server(),
                Err(failure) => traffic.lock().failure = Some(failure),
            }
        });
        traffic.lock().open_connections -= 1;
        Ok(())
    }

    fn relay_from_client(&self) {
        let (mut client, mut message) = (BufReader::new(self.client), Vec::new());
        while read_message(&mut client, 1, &mut message, || Ok(())).is_ok() {
            self.note_from_client(message[0], &message[HEADER..]);
            // What the client says counts even if the server has gone.
            let _ = { self.server }.write_all(&message);
        }
        self.has_client_left.store(true, SeqCst);
    }

    fn note_from_client(&self, tag: u8, body: &[u8]) {
        let mut traffic = self.traffic.lock();
        if !self.is_streaming.load(SeqCst) || self.is_client_done.load(SeqCst) {
            if let (frontend::QUERY, Some(start)) = (tag, requested_start(body)) {
                self.is_starting.store(true, SeqCst);
                match start {
                    Ok(asked) => {
                        let resumption = traffic.resumption(asked);
                        traffic.resumptions.push(resumption);
                    }
                    Err(failure) => traffic.failure = Some(failure),
                }
            }
            return;
        }
        let reply = match tag {
            COPY_DATA => Reply::decode(body),
            COPY_DONE | frontend::TERMINATE => Ok(Reply::Done),
            tag => Err(Violation::unexpected(tag, "during streaming")),
        };
        match reply {
            Ok(Reply::Status { positions, .. }) => {
                let is_tripped = |(at, _): &mut (Lsn, _)| positions.flush >= *at;
                if let Some((_, client)) = traffic.tripwire.take_if(is_tripped) {
                    client.freeze();
                }
                traffic.client.note_status(positions);
            }
            Ok(Reply::Feedback) => traffic.client.replies += 1,
            Ok(Reply::Done) => self.is_client_done.store(true, SeqCst),
            Err(violation) => {
                let breach = Breach::new(Rule::ProtocolViolation, traffic.client.sent, violation);
                traffic.client.note_breach(breach);
            }
        }
    }

    fn relay_from_server(&self) {
        let mut stream = Downstream {
            connection: self,
            position: Lsn::INVALID,
            last: None,
            is_past_hold: false,
            cut: None,
        };
        let (mut server, mut message) = (BufReader::new(self.server), Vec::new());
        while read_message(&mut server, 1, &mut message, || stream.obey(true))
            .and_then(|()| stream.relay(&message))
            .is_ok()
        {}
        if stream.cut == Some(Cut::ClientSide) {
            let _ = self.client.shutdown(Shutdown::Both);
            self.traffic.lock().cut = None;
            while self.traffic.lock().keeps_orphan {
                sleep(POLL);
            }
        }
        // The server reads the last replies, and closes its socket only once it has let go of the slot.
        let _ = self.server.shutdown(Shutdown::Write);
        let _ = self.server.set_read_timeout(None);
        let _ = io::copy(&mut server, &mut io::sink());
        stream.end();
        let _ = self.client.shutdown(Shutdown::Both);
        if stream.cut == Some(Cut::BothSides) {
            self.traffic.lock().cut = None;
        }
    }
}

/// The position in a `START_REPLICATION` command, or `None` for any other.
fn requested_start(query: &[u8]) -> Option<Result<Lsn>> {
    let query = String::from_utf8_lossy(query).to_uppercase();
    let is_separator = |letter: char| letter.is_whitespace() || "(;\0".contains(letter);
    let mut words = query.split(is_separator).filter(|word| !word.is_empty());
    words.next().filter(|&word| word == "START_REPLICATION")?;
    let words: Vec<_> = words.collect();
    let at = words.iter().position(|word| Lsn::parse(word).is_ok())?;
    Some(match words[..at].last() {
        Some(&"LOGICAL") => Lsn::parse(words[at]).map_err(Failure::from),
        _ => Err(Failure::input(
            "the client asks for physical WAL; leave out --logical",
        )),
    })
}

/// The way from the server to the client. An error from any of its methods ends the connection.
struct Downstream<'a> {
    connection: &'a Connection<'a>,
    /// The furthest position in this stream. A client may confirm it once it has stored all before it.
    position: Lsn,
    last: Option<Message>,
    is_past_hold: bool,
    cut: Option<Cut>,
}

impl Downstream<'_> {
    fn relay(&mut self, message: &[u8]) -> io::Result<()> {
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
        traffic.sent.extend(markers);
        match decoded {
            Message::Wal { span, .. } => {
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

    fn end(&mut self) {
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
    fn obey(&mut self, is_between_messages: bool) -> io::Result<()> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_read_however_it_is_spelled() {
        let start = |query: &str| requested_start(query.as_bytes()).map(Result::ok);
        let at = |position| Some(Some(Lsn(position)));
        assert_eq!(start("START_REPLICATION SLOT \"s\" LOGICAL 0/0\0"), at(0));
        assert_eq!(
            start(" start_replication slot s\nlogical 0/a0(x '1');"),
            at(0xA0)
        );
        assert_eq!(
            start("START_REPLICATION SLOT s LOGICAL 0/00000010;\0"),
            at(0x10)
        );
        assert_eq!(start("START_REPLICATION 0/1000000 TIMELINE 1"), Some(None));
        assert_eq!(start("SELECT 'START_REPLICATION 0/0'"), None);
    }
}
