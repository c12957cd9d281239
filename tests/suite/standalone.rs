//! `walsim sender` and `walsim receiver`, with each other and with clients that misbehave.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::*;

const STARTUP: &[u8] = b"\0\0\0\x21\0\x03\0\0user\0u\0replication\0true\0\0";

fn receive(sender: &Sender, arguments: &str) -> Value {
    succeed(walsim(&format!(
        "receiver '{}' --format json {arguments}",
        sender.conninfo()
    )))
    .json_lines()
    .remove(0)
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// A client written from the protocol's documentation alone.
struct RawClient(TcpStream);

impl RawClient {
    fn connect(sender: &Sender) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", sender.port)).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        Self(stream)
    }

    fn streaming(sender: &Sender) -> Self {
        let mut client = Self::connect(sender);
        client
            .0
            .write_all(&[STARTUP, &message(b'Q', b"START_REPLICATION 0/1000000\0")].concat())
            .unwrap();
        client.until(b'W');
        client
    }

    /// The body of the next message of this type.
    fn until(&mut self, tag: u8) -> Vec<u8> {
        let mut header = [0; 5];
        self.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        self.0.read_exact(&mut body).unwrap();
        if header[0] == tag {
            body
        } else {
            self.until(tag)
        }
    }

    fn next_payload_size(&mut self) -> usize {
        self.until(b'd').len() - 25
    }

    fn error(&mut self) -> String {
        String::from_utf8_lossy(&self.until(b'E')).into_owned()
    }
}

#[test]
fn a_receiver_asks_for_its_own_chunk_size_and_boundary() {
    let sender = Sender::start("--records boundary --max-wal-send 256KiB");
    assert_eq!(
        receive(&sender, "--end-lsn 0/3000000")["largest_message_bytes"],
        256 << 10
    );
    let strict = receive(
        &sender,
        "--end-lsn 0/5000000 --max-wal-send 1MiB --boundary record",
    );
    assert_eq!(
        (&strict["largest_message_bytes"], &strict["bytes"]),
        (&(1 << 20).into(), &(64 << 20).into())
    );
    let asking = |options: &str| {
        finish(walsim(&format!(
            "receiver \"{} options='{options}'\" --end-lsn 0/2000000 -v",
            sender.conninfo()
        )))
    };
    assert!(
        asking("-c max_wal_send=2048")
            .expect_status(0)
            .stderr
            .contains("payload of 2097152 bytes")
    );
    asking("-c work_men=1").expect_error(1, "unrecognized configuration parameter \"work_men\"");
}

#[test]
fn sighup_reloads_the_file_and_a_bad_one_changes_nothing() {
    let directory = scratch();
    let file = directory.path().join("sender.toml");
    std::fs::write(&file, "max_wal_send = '256KiB'").unwrap();
    let sender = Sender::start(&format!("--config {}", file.display()));
    let mut client = RawClient::streaming(&sender);
    assert_eq!(client.next_payload_size(), 256 << 10);
    for (text, logged) in [
        ("max_wal_send = 1MB", "reloaded: max_wal_send = 1MiB"),
        ("max_wal_send = 1GB", "the old settings stay"),
    ] {
        std::fs::write(&file, text).unwrap();
        sender.process.signal(Signal::SIGHUP);
        sender.process.wait_for_log(logged);
    }
    // The sockets' buffers still hold messages of the old size.
    let sizes: Vec<_> = (0..400)
        .map(|_| client.next_payload_size())
        .skip_while(|&size| size == 256 << 10)
        .collect();
    assert!(
        sizes.len() > 100 && sizes.iter().all(|&size| size == 1 << 20),
        "{sizes:?}"
    );
}

#[test]
fn a_broken_invariant_exits_with_3_and_a_dropped_connection_is_resumed() {
    for (fault, complaint) in [
        ("flip@0/1100100", "invalid WAL at 0/1"),
        ("gap@0/1200000", "gap in the stream at 0/1200000"),
    ] {
        let sender = Sender::start(&format!("--fault {fault}"));
        finish(walsim(&format!("receiver '{}'", sender.conninfo()))).expect_error(3, complaint);
    }
    let arguments =
        "--end-lsn 0/2000000 --wal-retrieve-retry-interval 10ms --wal-receiver-timeout 2s";
    let totals = receive(
        &Sender::start("--fault disconnect@0/1300123,stall@0/1400000"),
        arguments,
    );
    assert_eq!(
        (&totals["bytes"], &totals["reconnects"]),
        (&(16 << 20).into(), &2.into())
    );
}

#[test]
fn beyond_loopback_it_needs_a_password_or_to_be_told_to_trust() {
    finish(walsim("sender --listen 0.0.0.0:0")).expect_error(2, "--password-file");
}

#[test]
fn a_password_is_checked_over_tls_and_never_shown() {
    let directory = scratch();
    let (password, certificate) = (
        directory.path().join("password"),
        directory.path().join("sender.pem"),
    );
    std::fs::write(&password, "open-sesame\n").unwrap();
    let sender = Sender::start(&format!(
        "-v --password-file {} --save-cert {}",
        password.display(),
        certificate.display()
    ));
    let attempt = |more: &str| {
        finish(walsim(&format!(
            "receiver -v '{} {more}' --end-lsn 0/1100000",
            sender.conninfo()
        )))
    };
    let good = attempt(&format!(
        "password=open-sesame sslmode=verify-full sslrootcert={}",
        certificate.display()
    ))
    .expect_status(0);
    let bad = attempt("password=sesame-open").expect_status(1);
    assert!(
        bad.stderr.contains("password authentication failed"),
        "{}",
        bad.stderr
    );
    attempt("password=open-sesame sslmode=disable").expect_error(1, "only TLS");
    assert!(
        ![good.stderr, bad.stderr, sender.process.log()]
            .concat()
            .contains("sesame")
    );
}

#[test]
fn a_hundred_clients_are_served_beside_others_that_stall_or_talk_nonsense() {
    let sender = Sender::start("");
    let _silent: Vec<_> = (0..300).map(|_| RawClient::connect(&sender)).collect();
    for (nonsense, complaint) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "limit of 64KiB"),
        (&[STARTUP, b"Q\0\x10\0\0"].concat(), "limit of 64KiB"),
        (&[STARTUP, b"?\0\0\0\x04"].concat(), "type '?'"),
    ] {
        let mut client = RawClient::connect(&sender);
        client.0.write_all(nonsense).unwrap();
        assert!(client.error().contains(complaint));
    }
    let mut stalled: Vec<_> = (0..99).map(|_| RawClient::streaming(&sender)).collect();
    assert_eq!(receive(&sender, "--end-lsn 0/3000000")["bytes"], 32 << 20);
    wait_until("the receiver's place is free", || {
        // If WAL was still on its way when the receiver closed, the sender may meet a reset first.
        let log = sender.process.log();
        log.contains("the client left") || log.contains("the connection was lost")
    });
    stalled.push(RawClient::streaming(&sender));
    let mut one_too_many = RawClient::connect(&sender);
    one_too_many.0.write_all(STARTUP).unwrap();
    assert!(one_too_many.error().contains("max_connections is 100"));
    assert!(
        stalled
            .iter_mut()
            .all(|client| client.next_payload_size() == 128 << 10)
    );
}

#[test]
fn a_sender_that_claims_a_huge_message_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut receiver = Background::start(walsim(&format!(
        "receiver 'host=127.0.0.1 port={port} sslmode=disable'"
    )));
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(b"R\x7f\0\0\0").unwrap();
    assert_eq!(receiver.wait().code(), Some(3));
    assert!(receiver.log().contains("limit of 64MiB"));
}

#[test]
fn signals_end_both_in_good_order() {
    let mut sender = Sender::start("--volume 1MiB");
    let mut receiver = Background::start(walsim(&format!("receiver '{}'", sender.conninfo())));
    receiver.wait_for_log("at 0/1100000");
    sender.process.signal(Signal::SIGTERM);
    assert_eq!(sender.process.wait().code(), Some(0));
    receiver.wait_for_log("the server shut down; will resume from 0/1100000");
    receiver.signal(Signal::SIGINT);
    assert_eq!(receiver.wait().code(), Some(130));
    assert!(receiver.log().contains("received 1.0 MiB up to 0/1100000"));
}

/// The last flush position that the sender heard of.
fn acknowledged(log: &str) -> u64 {
    let position = log
        .rsplit_once("flush=0/")
        .and_then(|(_, rest)| rest.split_once(' '));
    position.map_or(0, |(digits, _)| u64::from_str_radix(digits, 16).unwrap())
}

/// All the bytes in a directory of 1MiB segments, a partial one included.
fn stored(directory: &std::path::Path) -> Vec<u8> {
    file_names(directory)
        .iter()
        .flat_map(|name| std::fs::read(directory.join(name)).unwrap())
        .collect()
}

#[test]
fn a_receiver_killed_at_any_moment_has_stored_all_that_it_reported() {
    let kills = std::env::var("WALSIM_TEST_KILLS").map_or(20, |count| count.parse().unwrap());
    let (home, start, mut random) = (
        scratch(),
        0x100_0000,
        rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(9),
    );
    let (source, copy) = (home.path().join("source"), home.path().join("copy"));
    succeed(walsim(&format!(
        "wal generate {} --volume {}MiB --segment-size 1MiB",
        source.display(),
        kills * 2
    )));
    let (expected, sender) = (
        stored(&source),
        Sender::start(&format!(
            "-v --trust --wal-dir {} --send-rate 40MiB/s",
            source.display()
        )),
    );
    let receiver = |more: &str| {
        walsim(&format!(
            "receiver '{}' --directory {} {more}",
            sender.conninfo(),
            copy.display()
        ))
    };
    let mut positions = std::collections::BTreeSet::new();
    for kill in 1..=kills {
        // However late the kill comes, WAL is left for the next ones.
        let end = start + ((kill as u64 * 2 - 1) << 20) - (1 << 19);
        let heard = || acknowledged(&sender.process.log());
        let before = heard();
        let mut victim = Background::start(receiver(&format!("--end-lsn 0/{end:X}")));
        victim.wait_for_log("streaming from");
        // However slow the machine is, half of the victims have reported something new.
        if kill % 2 == 0 {
            wait_until("the receiver reports more", || heard() > before);
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..40_000)));
        victim.signal(Signal::SIGKILL);
        victim.wait();
        wait_until("the sender has heard all", || {
            sender.process.log().matches("disconnected").count() == kill
        });
        let reported = acknowledged(&sender.process.log()).saturating_sub(start) as usize;
        assert!(
            stored(&copy).get(..reported) == Some(&expected[..reported]),
            "kill {kill} lost WAL below {reported}"
        );
        positions.insert(reported);
    }
    assert!(
        positions.len() > kills / 4,
        "the kills fell at only {} positions",
        positions.len()
    );
    let end = succeed(walsim(&format!(
        "receiver '{}' --directory {} --format json --end-lsn 0/{:X}",
        sender.conninfo(),
        copy.display(),
        start as usize + expected.len() - (1 << 20)
    )));
    assert_eq!(end.json_lines()[0]["reconnects"], 0);
    assert!(
        stored(&copy) == expected[..expected.len() - (1 << 20)]
            && file_names(&copy)[..] == file_names(&source)[..kills * 2 - 1]
    );
}

#[test]
#[ignore = "needs to mount a small file system"]
fn a_full_disk_stops_the_receiver_and_nothing_beyond_is_acknowledged() {
    let (sender, directory) = (Sender::start("-v"), scratch());
    let path = directory.path().display();
    let mut command = std::process::Command::new("unshare");
    command.args(["-rm", "sh", "-c"]);
    command.arg(format!(
        "mount -t tmpfs -o size=20m none {path} && exec {WALSIM} receiver '{}' --directory {path}",
        sender.conninfo()
    ));
    finish(command).expect_error(
        1,
        "000000010000000000000002.partial: No space left on device",
    );
    sender.process.wait_for_log("disconnected");
    assert!((0x200_0000..=0x240_0000).contains(&acknowledged(&sender.process.log())));
}

#[test]
fn a_wal_rate_that_passes_the_end_of_real_wal_waits_there() {
    let home = scratch();
    let wal = home.path().join("wal");
    succeed(walsim(&format!(
        "wal generate {} --volume 2MiB --segment-size 1MiB",
        wal.display()
    )));
    let checked = succeed(walsim(&format!(
        "wal check {} --format json",
        wal.display()
    )))
    .json_lines()
    .remove(0);
    let sender = Sender::start(&format!(
        "--trust --wal-dir {} --wal-rate 10Gbit",
        wal.display()
    ));
    let (start, end) = (
        checked["start_lsn"].as_str().unwrap(),
        checked["end_lsn"].as_str().unwrap(),
    );
    let receiver = format!(
        "receiver '{}' --no-loop --start-lsn {start} --end-lsn {end} --format json",
        sender.conninfo()
    );
    assert_eq!(succeed(walsim(&receiver)).json_lines()[0]["end_lsn"], end);
}
