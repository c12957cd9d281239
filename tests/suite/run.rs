//! `walsim run` on kernel sockets.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_volume_arrives_whole_in_messages_of_the_chunk_size() {
    for link in ["unix", "loopback", "loopback --tls", "unix --fsync real"] {
        let result = run(&format!(
            "--link {link} --volume 40MiB --max-wal-send 4MB --records 1000 --warmup 0"
        ));
        let counts = [
            "format",
            "bytes",
            "messages",
            "largest_message_bytes",
            "reconnects",
        ]
        .map(|field| result[field].clone());
        assert_eq!(
            json!(counts),
            json!([2, 40 << 20, 10, 4 << 20, 0]),
            "{link}"
        );
        // Each page has a header of 24 bytes, and each segment 16 more.
        assert_eq!(
            result["records"],
            ((40 << 20) - 5120 * 24 - 3 * 16) / 1000,
            "{link}"
        );
        assert_eq!(
            (
                &result["settings"]["max_wal_send"],
                &result["settings"]["rtt"]
            ),
            (&json!("4MiB"), &json!("0ms"))
        );
    }
}

#[test]
fn progress_goes_to_standard_error_a_line_a_second() {
    let finished = finish(walsim(
        "run --link unix --wal-rate 2MiB/s --warmup 0 --duration 2.5s --disk-rate 1MiB/s",
    ))
    .expect_status(4);
    assert!(
        finished
            .stderr
            .lines()
            .filter(|line| line.contains("MiB/s flushed"))
            .count()
            >= 2,
        "{}",
        finished.stderr
    );
    assert!(
        ["does not keep up with 2.0 MiB/s", "Limit receiver-flush."]
            .iter()
            .all(|words| finished
                .stdout
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(words)),
        "{}",
        finished.stdout
    );
}

#[test]
fn wrong_input_is_refused_before_anything_runs() {
    for (arguments, words) in [
        ("--rtt 80", "as in 80ms"),
        ("--max-wal-send 32MiB", "128KiB to 16MiB"),
        ("--loss 0,1%", "decimal comma"),
        ("--rtt 20ms,80ms", "walsim sweep"),
        ("--link loopback --rtt 80ms", "rtt = 80ms cannot be obeyed"),
        ("--link model --rtt 11s", "10"),
        ("--link unix --wal-dir /nonexistent", "/nonexistent"),
    ] {
        finish(walsim(&format!("run {arguments}"))).expect_error(2, words);
    }
}

#[test]
fn damaged_real_wal_exits_with_3() {
    let directory = scratch();
    succeed(walsim(&format!(
        "wal generate {} --volume 48MiB",
        directory.path().display()
    )));
    let segment = directory.path().join("000000010000000000000001");
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[0x12_3450..][..64].fill(0x55);
    std::fs::write(&segment, bytes).unwrap();
    finish(walsim(&format!(
        "run --link unix --wal-dir {}",
        directory.path().display()
    )))
    .expect_error(3, "invalid WAL at 0/112");
}

#[test]
fn ctrl_c_exits_with_130() {
    let mut process = Background::start(walsim("run --link unix --wal-rate 1MiB/s --duration 60s"));
    process.wait_for_log("flushed");
    process.signal(Signal::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
}

#[test]
fn a_message_that_would_outlast_the_timeout_is_announced() {
    let finished = succeed(walsim(
        "run --link model --bandwidth 2Mbit --max-wal-send 16MiB --format json",
    ));
    assert!(
        finished.stderr.contains("start it again for ever"),
        "{}",
        finished.stderr
    );
    assert_eq!(finished.json_lines()[0]["bytes_per_second"], 0.0);
}

/// These are windows over round trips, which hold on a slow or busy machine too.
#[test]
#[ignore = "needs the tun link"]
fn a_small_window_sets_the_pace_and_a_slow_fsync_makes_large_chunks_win() {
    let small_window = "--link tun --rtt 80ms --tcp-rmem 1MiB --duration 4s";
    let open = run(small_window);
    assert!(
        (7.3..=8.9).contains(&mib_per_second(&open)) && open["limit"] == "receive-window",
        "{open}"
    );
    assert!(
        (80.0..90.0).contains(&open["measured_rtt_ms"].as_f64().unwrap()),
        "{open}"
    );
    let [small, large] = ["128KiB", "4MiB"].map(|chunk| {
        run(&format!(
            "{small_window} --fsync 80ms --max-wal-send {chunk}"
        ))
    });
    assert!(
        mib_per_second(&large) > 1.15 * mib_per_second(&small)
            && small["limit"] == "receiver-flush",
        "{small}\n{large}"
    );
}

#[test]
#[ignore = "needs the tun link"]
fn a_standby_reconnects_after_an_outage_and_catches_up() {
    let timeouts =
        "--wal-receiver-timeout 1s --wal-sender-timeout 1s --wal-retrieve-retry-interval 200ms";
    let result = run(&format!(
        "--link tun --rtt 20ms --wal-rate 4MiB/s --outage 1.5s+2s --duration 3s {timeouts}"
    ));
    let standby = &result["standby"];
    assert!(
        result["reconnects"].as_u64() >= Some(1) && result["answer"]["falls_behind"] == false,
        "{result}"
    );
    assert!(
        standby["retained_wal_bytes"].as_u64() >= Some(8 << 20)
            && standby["catch_up_seconds"].is_f64(),
        "{standby}"
    );
}
