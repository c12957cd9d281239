//! A primary that crashes in the middle of a record, and comes back.

use std::process::Command;

use serde_json::Value;

use crate::real_servers::{assert_within, on};
use crate::support::*;

const STORY: [&str; 6] = [
    "crashed",
    "disconnected",
    "restarted",
    "record-abandoned",
    "reconnected",
    "caught-up",
];

fn model(settings: &str) -> Value {
    run(&format!("--link model --rtt 20ms {settings}"))
}

fn kinds(result: &Value) -> Vec<&str> {
    let events = result["events"].as_array().unwrap().iter();
    events.map(|it| it["kind"].as_str().unwrap()).collect()
}

#[test]
fn commits_wait_for_the_restart_and_synchronous_ones_for_the_standby_too() {
    // The standby tries at 10 s, 15 s, 20 s and 25 s.
    for (level, stall) in [("local", 12.0), ("on", 15.0)] {
        let result = model(&format!(
            "--clients 2 --commit-rate 50 --synchronous-commit {level} --crash 10s+12s"
        ));
        assert_eq!(kinds(&result), STORY);
        assert_within(
            &result,
            "/commit_latency_ms/max",
            stall * 1e3 - 100.0,
            stall * 1e3 + 1e3,
        );
        assert_eq!(result["answer"]["verdict"], "no");
        assert_eq!(result["limit"], "crash");
        let reason = result["answer"]["reason"].as_str().unwrap();
        assert!(reason.contains("when the primary crashed"), "{reason}");
    }
}

#[test]
fn a_primary_that_is_down_writes_nothing_and_the_model_leaps_through_that() {
    let result = model(
        "--wal-rate 1MiB/s --clients 1 --commit-rate 1 --max-commit-stall none --crash \
         1h+1h/3h+1min --pg-wal-size 2GB",
    );
    assert_eq!(kinds(&result), [STORY, STORY].concat());
    assert_eq!(result["answer"]["verdict"], "yes");
    assert_within(&result, "/model/skipped_seconds", 10_000.0, 12_000.0);
}

#[test]
fn the_checkpoint_that_ends_recovery_removes_wal_that_no_slot_holds() {
    let with = |settings: &str| {
        model(&format!(
            "--wal-rate 1MiB/s --wal-segment-size 1MiB --use-slot off --outage 10s+20s {settings}"
        ))
    };
    assert_eq!(with("")["answer"]["verdict"], "yes");
    let crashed = with("--crash 20s+2s");
    assert!(kinds(&crashed).contains(&"wal-removed"));
    assert_eq!(crashed["answer"]["verdict"], "no");
}

#[test]
fn a_crash_takes_a_slot_back_to_the_last_checkpoint() {
    let result = model("--wal-rate 1MiB/s --max-slot-wal-keep-size 64MB --crash 2min+5s");
    assert!(kinds(&result).contains(&"slot-lost"));
    let reason = result["answer"]["reason"].as_str().unwrap();
    assert!(reason.contains("restarts from its crash"), "{reason}");
    // Checkpoints are five minutes apart, so a later crash would take it further back.
    assert_within(
        &result,
        "/retention/least_keep_size_bytes",
        280.0 * MIB,
        330.0 * MIB,
    );
}

#[test]
fn what_cannot_go_with_a_crash_is_refused() {
    for (settings, cause) in [
        ("--crash 5s+1s", "a primary that is writing"),
        ("--wal-rate 1MiB/s --crash 1s+1s", "first 2 s"),
        (
            "--wal-rate 1MiB/s --crash 5s+9s --failover 8s",
            "still down",
        ),
        ("--wal-rate 1MiB/s --crash 5s+1s --volume 1GB", "volume"),
        ("--clients 1 --crash 5s+1s --send-from written", "send_from"),
    ] {
        finish(walsim(&format!("run --link model {settings}"))).expect_error(2, cause);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_waldump_reads_what_a_standby_stored_across_two_crashes() {
    let (installation, stored) = (newest_installation(), scratch());
    let directory = stored.path().display();
    let result = run(&format!(
        "--link unix --pg-version {} --wal-rate 1MiB/s --wal-segment-size 1MiB --directory \
         {directory} --crash 2s+200ms/2800ms+200ms --wal-retrieve-retry-interval 300ms --duration \
         4500ms --warmup 0",
        installation.version
    ));
    assert_eq!(kinds(&result), [STORY, STORY].concat());
    let arguments = format!("-p {directory} -s 0/1000000 -e 0/12F0000 -r XLOG");
    // Only the user who ran walsim may read its files.
    let mut waldump = Command::new(installation.bin.join("pg_waldump"));
    waldump.args(arguments.split(' '));
    let dump = succeed(waldump).stdout;
    assert_eq!(dump.matches("OVERWRITE_CONTRECORD").count(), 2, "{dump}");
}

#[test]
#[ignore = "needs PostgreSQL 13 or later"]
fn a_real_primary_abandons_a_record_and_its_standby_follows() {
    let result = run(&on(
        &newest_installation(),
        "--link loopback --clients 2 --commit-rate 50 --synchronous-commit on --crash 3s+1s \
         --wal-retrieve-retry-interval 500ms --duration 2s --warmup 1s",
    ));
    assert_eq!(kinds(&result), STORY);
    assert_eq!(result["limit"], "crash");
}

#[test]
fn the_size_that_gets_through_a_crash_holds_wherever_it_falls_in_a_batch() {
    let day = "--link model --rtt 5ms --wal-rate 100KiB/s@2h+9MiB/s@40min+100KiB/s@1h \
               --max-wal-size 32GB --max-slot-wal-keep-size 10GB";
    for minute in [138, 140, 142] {
        let result = run(&format!("{day} --crash {minute}min+1min"));
        let least = result["retention"]["least_keep_size_bytes"].as_f64();
        // A slot can go back by a whole checkpoint_timeout of the batch.
        let share = least.unwrap() / (9.0 * MIB * 300.0);
        assert!((1.0..1.05).contains(&share), "{minute}: {share}");
    }
}
