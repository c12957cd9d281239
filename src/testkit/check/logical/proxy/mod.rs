//! Stands between the client and the server. It sees every message, and can hold or cut the stream.
//!
//! It changes no message, and knows nothing of a plugin's format but how `pgoutput` tells of a rollback. It adds
//! only keepalives that the server could have sent in the same place, and drops only those that repeat the last.

mod downstream;

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{Builder, sleep};

use downstream::Downstream;
use nix::unistd::Uid;

use super::traffic::{Cut, Traffic};
use crate::protocol::wire::backend::{ServerError, code};
use crate::protocol::wire::startup::StartupPacket;
use crate::protocol::wire::stream::{COPY_DATA, COPY_DONE, Reply};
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
                "a connection came from user {owner}; the client must run as the same user as \
                 walsim"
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
        let mut stream = Downstream::new(self);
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
