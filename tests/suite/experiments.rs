//! Rows, round trips, compression and the other ways of handing bytes to a socket.

use std::process::Command;

use futures_util::TryStreamExt;
use serde_json::Value;

use crate::link::shell;
use crate::support::*;

const GIB: f64 = 1024.0 * MIB;

fn number(result: &Value, pointer: &str) -> f64 {
    result
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {result}"))
}

#[test]
fn every_send_path_delivers_every_row_and_copies_what_it_should() {
    let can_pin = std::thread::available_parallelism().unwrap().get() > 1;
    let polling = format!("unix --wait poll --pin {can_pin}");
    for link in ["unix", "loopback --tls", &polling] {
        for (path, copied) in [
            ("copy", 0.99..1.01),
            ("bypass", 0.001..0.02),
            ("unbuffered", 0.0..0.001),
        ] {
            let result = run(&format!(
                "--link {link} --rows 1KiB/1MiB --send-path {path} --volume 20500KiB"
            ));
            assert_eq!(
                (&result["messages"], &result["bytes"]),
                (&40.into(), &(20500 << 10).into())
            );
            let share = number(&result, "/io/sender_copied_bytes_per_gib") / GIB;
            assert!(copied.contains(&share), "{path} on {link} copied {share}");
        }
    }
}

#[test]
fn a_setting_of_another_workload_is_refused() {
    for (arguments, name) in [
        ("--send-path bypass", "send_path"),
        ("--rows 100 --max-wal-send 1MiB", "max_wal_send"),
        ("--rows 100 --compression lz4", "compression"),
        ("--connections 4 --rows 100", "rows"),
        ("--connections 0", "connections"),
        ("--rows 100 --send-buffer 0", "send_buffer"),
    ] {
        finish(walsim(&format!("run --link unix {arguments}"))).expect_error(2, name);
    }
}

#[tokio::test]
async fn tokio_postgres_reads_the_rows() {
    let sender = Sender::start("--rows 10/12 --volume 44 --send-path bypass");
    let (client, connection) = tokio_postgres::connect(&sender.conninfo(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    assert!(
        client
            .query("SELECT 1", &[])
            .await
            .unwrap_err()
            .as_db_error()
            .is_some()
    );
    let rows: Vec<_> = client
        .copy_out("COPY rows TO STDOUT")
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(
        rows,
        [
            "00000000gh\n",
            "00000001ghij\n",
            "00000002gh\n",
            "00000003ghij\n"
        ]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_reads_the_rows_and_a_real_server_sends_the_same() {
    let sender = Sender::start("--rows 9 --volume 18");
    for installation in postgres_installations() {
        let psql = installation.tool(
            "psql",
            &format!("-X '{}' -c 'COPY rows TO STDOUT'", sender.conninfo()),
        );
        assert_eq!(succeed(psql).stdout, "00000000g\n00000001g\n");
        let real = format!(
            "--postgres {} --link loopback --rows 1KiB/1MiB",
            installation.bin.display()
        );
        // More than the table holds, so that it is copied again.
        assert_eq!(run(&format!("{real} --volume 61500KiB"))["messages"], 120);
    }
}

/// How often a run makes each system call, by strace.
fn traced(settings: &str) -> (Value, impl Fn(&[&str]) -> f64 + use<>) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut strace = Command::new("strace");
    strace
        .args(["-f", "-c", "-U", "name,calls", "-o"])
        .arg(log.path());
    strace
        .args([WALSIM, "run", "--format", "json", "--link", "unix"])
        .args(settings.split(' '));
    let result = succeed(strace).json_lines().remove(0);
    let table = std::fs::read_to_string(log).unwrap();
    let count = move |names: &[&str]| {
        let rows = table.lines().filter_map(|line| line.trim().split_once(' '));
        rows.filter(|(name, _)| names.contains(name))
            .map(|(_, calls)| calls.trim().parse::<f64>().unwrap())
            .sum()
    };
    (result, count)
}

#[test]
#[ignore = "needs strace"]
fn the_calls_that_are_reported_are_those_that_the_kernel_sees() {
    const POLL: &[&str] = &["poll", "ppoll"];
    const EPOLL: &[&str] = &["epoll_wait", "epoll_pwait"];
    let (result, count) = traced("--rows 100 --volume 200000 --send-path unbuffered --wait poll");
    let (reported, seen) = (
        number(&result, "/io/sender_calls_per_gib") * 2e5 / GIB,
        count(&["sendto", "poll", "ppoll"]),
    );
    assert!(
        reported >= 3.0 * 2000.0 && (reported / seen - 1.0).abs() < 0.03,
        "{reported} against {seen}"
    );

    for (wait, used, unused) in [("poll", POLL, EPOLL), ("epoll", EPOLL, POLL)] {
        let (result, count) = traced(&format!(
            "--connections 4 --wait {wait} --warmup 0 --duration 1100ms"
        ));
        assert!(
            count(used) > 10.0 * count(unused) + 50.0,
            "{wait}: {} and {}",
            count(used),
            count(unused)
        );
        assert!(number(&result, "/series/0/round_trips/deviation_ms") > 0.0);
    }
}

#[test]
#[ignore = "needs the tun link"]
fn each_connection_makes_one_trip_a_round_trip() {
    let result = run("--link tun --rtt 50ms --connections 10 --warmup 300ms --duration 1s");
    assert!(
        (170.0..210.0).contains(&number(&result, "/round_trips/per_second")),
        "{result}"
    );
    assert!(
        (50.0..58.0).contains(&number(&result, "/round_trips/mean_ms")),
        "{result}"
    );
}

#[test]
fn compression_shrinks_the_wire_and_leaves_the_wal_whole() {
    for (settings, ratio) in [
        ("--compression none", 0.99..1.0),
        ("--compression lz4", 4.5..5.5),
        ("--compression zstd --max-wal-send 16MiB", 7.5..9.0),
        ("--compression zstd --records bulk", 0.99..1.01),
    ] {
        let result = run(&format!("--link unix --volume 32MiB {settings}"));
        let found = number(&result, "/bytes") / number(&result, "/wire_bytes");
        assert!(
            result["bytes"] == 32 << 20 && ratio.contains(&found),
            "{settings}: {found}"
        );
    }
}

#[test]
fn a_receiver_takes_the_senders_compression_unless_it_names_its_own() {
    let sender = Sender::start("--compression zstd");
    for (flags, is_compressed) in [
        ("", true),
        ("--compression none", false),
        ("--compression lz4", true),
    ] {
        let arguments = format!(
            "receiver '{}' --end-lsn 0/1400000 --format json {flags}",
            sender.conninfo()
        );
        let totals = succeed(walsim(&arguments)).json_lines().remove(0);
        assert_eq!(
            number(&totals, "/wire_bytes") < 2.0 * MIB,
            is_compressed,
            "{flags}: {totals}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_peers_never_see_compression() {
    let installation = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major)
        .unwrap();
    let (sender, copy) = (
        Sender::start(&format!(
            "--compression lz4 --pg-version {}",
            installation.version
        )),
        scratch(),
    );
    let arguments = format!(
        "-d '{}' -D {} -E 0/2000100 -n",
        sender.conninfo(),
        copy.path().display()
    );
    succeed(installation.tool("pg_receivewal", &arguments));
    succeed(walsim(&format!("wal check {}", copy.path().display())));

    let mut primary = Cluster::create(&installation);
    primary.append("postgresql.conf", "log_replication_commands = on");
    primary.start();
    let end = primary.sql("select pg_current_wal_flush_lsn()");
    let receiver = format!("receiver '{}' --end-lsn {end}", primary.conninfo());
    finish(walsim(&format!("{receiver} --compression lz4")))
        .expect_error(2, "only a walsim sender");
    succeed(walsim(&receiver));
    assert!(primary.log().contains("START_REPLICATION") && !primary.log().contains("COMPRESSION"));
}

#[test]
fn a_fixed_buffer_is_reported_as_given() {
    let result = run("--link loopback --rows 1MiB --volume 8MiB --sndbuf 32KiB");
    assert_eq!(result["send_buffer_bytes"], 64 << 10);
}

#[test]
fn each_end_needs_little_more_memory_than_its_chunk_whatever_the_record() {
    let sender = Sender::start("--records 200MiB --max-wal-send 16MiB --volume 512MiB");
    let receiver = Background::start(walsim(&format!("receiver '{}' -v", sender.conninfo())));
    receiver.wait_for_log("start=0/20000000");
    for process in [&sender.process, &receiver] {
        let peak = succeed(shell(&format!(
            "awk '/VmHWM/ {{ print $2 }}' /proc/{}/status",
            process.id()
        )))
        .stdout;
        assert!(
            (16 << 10..64 << 10).contains(&peak.trim().parse::<u32>().unwrap()),
            "{peak} KiB"
        );
    }
}
