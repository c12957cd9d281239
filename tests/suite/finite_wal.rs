//! Lost slots, removed WAL, a full `pg_wal` and the archive.

use serde_json::Value;

use crate::real_servers::{assert_within, on};
use crate::support::*;

/// A checkpoint begins after every 10 s, and ends 9 s later.
const SMALL: &str = "--rtt 10ms --bandwidth 100Mbit --wal-rate 1MiB/s --wal-segment-size 1MiB \
                     --max-wal-size 20MB --wal-sender-timeout 5s --wal-receiver-timeout 5s \
                     --tcp-user-timeout 2s --wal-retrieve-retry-interval 1s";
const ARCHIVE: &str = "--archive-rate 10MiB/s --restore-rate 10MiB/s";

fn modelled(settings: &str) -> Value {
    run(&format!("--link model {SMALL} {settings}"))
}

/// Those after the standby's first loss of its connection, but for the outage's end.
fn story(result: &Value) -> Vec<&str> {
    let kinds = result["events"].as_array().unwrap().iter();
    let kinds = kinds.map(|it| it["kind"].as_str().unwrap());
    kinds
        .filter(|it| !it.starts_with("outage") && *it != "disconnected")
        .collect()
}

#[track_caller]
fn assert_at(result: &Value, kind: &str, seconds: f64, within: f64) {
    let events = result["events"].as_array().unwrap();
    let event = events.iter().find(|it| it["kind"] == kind);
    let at = event.and_then(|it| it["at_seconds"].as_f64());
    assert!(
        at.is_some_and(|at| (at - seconds).abs() <= within),
        "{kind} is not at {seconds} s: {events:?}"
    );
}

#[track_caller]
fn assert_answer(result: &Value, verdict: &str, words: &str) {
    let answer = &result["answer"];
    let reason = answer["reason"].as_str().unwrap();
    assert!(
        answer["verdict"] == verdict && reason.contains(words),
        "{answer}"
    );
}

#[test]
fn a_slot_is_lost_at_a_checkpoint_and_the_least_limit_survives() {
    let lost = modelled("--outage 5s+40s --max-slot-wal-keep-size 20MB --data-size 1GB");
    assert_eq!(story(&lost), ["slot-lost", "wal-removed"]);
    assert_at(&lost, "slot-lost", 29.0, 0.5);
    assert_answer(&lost, "no", "needs a new copy, which takes 89 s");
    assert_eq!(lost["limit"], "wal-retention");
    assert_eq!(lost["advice"]["verified"]["verdict"], "yes");

    let least = |name: &str| lost["retention"][name].as_f64().unwrap() / MIB;
    let (limit, disk) = (least("least_keep_size_bytes"), least("least_pg_wal_bytes"));
    assert!((40.0..=44.0).contains(&limit), "{limit}");
    let enough = modelled(&format!(
        "--outage 5s+40s --max-slot-wal-keep-size {limit} --pg-wal-size {}",
        disk.ceil()
    ));
    assert_eq!(story(&enough), ["reconnected", "caught-up"]);
    // The disk is sized for the worst fall of the checkpoints, which is at most max_wal_size more than the best.
    let short = modelled(&format!(
        "--outage 5s+40s --pg-wal-size {}",
        disk.round() - 23.0
    ));
    assert!(story(&short).contains(&"pg-wal-full"));
}

#[test]
fn wal_is_kept_for_ever_by_default() {
    let result = run("--link model --rtt 10ms --wal-rate 1MiB/s --duration 1s");
    assert!(result["retention"].is_null(), "{}", result["retention"]);
}

#[test]
fn a_limit_that_holds_only_between_two_checkpoints_is_no_yes() {
    let result = modelled("--outage 5s+19s --max-slot-wal-keep-size 16MB");
    assert_eq!(story(&result), ["reconnected", "caught-up"]);
    assert_answer(&result, "marginal", "too little to spare");
}

#[test]
fn a_full_pg_wal_stops_the_primary_whatever_holds_it() {
    for (settings, seconds, limit, holder) in [
        ("--outage 15s+2min", 65.0, "pg-wal-size", "slot"),
        ("--wal-keep-size 1GB", 50.0, "pg-wal-size", "wal_keep_size"),
        (
            "--archive-rate 5MiB/s --archive-outage 25.5s+2min",
            75.0,
            "pg-wal-size",
            "archiver",
        ),
        ("--archive-rate 512KiB/s", 88.0, "archive", "archived"),
    ] {
        let result = modelled(&format!("--pg-wal-size 50MB {settings}"));
        assert_at(&result, "pg-wal-full", seconds, 6.0);
        assert_answer(&result, "no", "the primary stops");
        assert_eq!(result["peak_pg_wal_bytes"], 50.0 * MIB);
        assert_eq!(result["limit"], limit);
        assert!(result["evidence"].as_str().unwrap().contains(holder));
    }
}

#[test]
fn without_a_slot_only_wal_keep_size_or_the_archive_saves_the_standby() {
    let with = |settings: &str| modelled(&format!("--use-slot off --outage 5s+40s {settings}"));
    assert_answer(&with(""), "no", "of WAL: a wal_keep_size");
    assert_answer(&with("--wal-keep-size 50MB"), "yes", "catches up");
    let restored = with(ARCHIVE);
    assert_eq!(
        story(&restored),
        ["wal-removed", "restoring", "reconnected", "caught-up"]
    );
    assert_answer(&restored, "yes", "streams again");
    let slow = with("--archive-rate 10MiB/s --restore-rate 512KiB/s");
    assert_answer(&slow, "no", "never catches up");
    assert_eq!(slow["advice"]["verified"]["verdict"], "yes");
}

#[test]
fn a_lost_slot_is_refused_from_version_18_on() {
    for (version, streams_again) in [(15, true), (18, false)] {
        let result = modelled(&format!(
            "--pg-version {version} --outage 5s+40s --max-slot-wal-keep-size 20MB {ARCHIVE}"
        ));
        assert_answer(&result, "no", "restores from the archive");
        assert_eq!(result["retention"]["streams_again"], streams_again);
    }
}

#[test]
fn archive_timeout_makes_a_segment_of_the_lightest_load() {
    let result = run(
        "--link model --rtt 10ms --wal-rate 1KiB/s --wal-segment-size 1MiB --archive-rate \
         unlimited --archive-timeout 1min --archive-outage 1min+30min",
    );
    let waited = result["retention"]["peak_unarchived_bytes"].as_f64();
    assert!(
        (29.0..=32.0).contains(&(waited.unwrap() / MIB)),
        "{waited:?}"
    );
    assert_eq!(result["answer"]["verdict"], "yes");
}

#[test]
fn leaps_change_no_event() {
    let story_with = |skip_ahead: &str| {
        let result = run(&format!(
            "--link model --rtt 10ms --bandwidth 10Mbit --wal-rate 100KiB/s --wal-segment-size \
             1MiB --max-wal-size 8MB --use-slot off --outage 30s+3min --archive-rate 1MiB/s \
             --restore-rate 300KiB/s --skip-ahead {skip_ahead}"
        ));
        result["events"].as_array().unwrap().clone()
    };
    let (leapt, played) = (story_with("on"), story_with("off"));
    assert!(played.iter().any(|it| it["kind"] == "restoring"));
    assert_eq!(leapt.len(), played.len());
    for (leapt, played) in leapt.iter().zip(&played) {
        let gap = leapt["at_seconds"].as_f64().unwrap() - played["at_seconds"].as_f64().unwrap();
        assert!(
            leapt["kind"] == played["kind"] && gap.abs() < 2.0,
            "{leapt} {played}"
        );
    }
}

#[test]
fn commits_that_wait_for_a_lost_standby_end_the_run_with_a_no() {
    let result = modelled(
        "--clients 2 --synchronous-commit on --commit-rate 10 --use-slot off --outage 5s+30s \
         --standby lost,other --standby other.outage=none",
    );
    assert_answer(&result, "no", "needs a new copy");
    assert_eq!(result["answer"]["missed_targets"][0], "max_commit_stall");
    let reason = result["answer"]["reason"].as_str().unwrap();
    assert!(!reason.contains("clients would do"), "{reason}");
}

#[test]
fn what_cannot_be_played_is_refused() {
    for (settings, cause) in [
        ("--pg-wal-size 1GB", "only a primary that is writing"),
        ("--wal-rate 1MiB/s --restore-rate 1MiB/s", "no archive"),
        ("--wal-rate 1MiB/s --archive-rate 0", "more than 0"),
        ("--wal-rate 1MiB/s --checkpoint-timeout 5s", "from 30 s"),
        ("--wal-rate 1MiB/s --max-wal-size 16MB", "two segments"),
        ("--wal-rate 1MiB/s --wal-keep-size 1kB", "whole megabytes"),
        ("--wal-rate 1MiB/s --use-slot off --volume 1GB", "volume"),
        ("--wal-rate 1MiB/s --use-slot off --pg-version 12", "13"),
        (
            "--wal-rate 1MiB/s --pg-wal-size 1GB --standby a,b --standby b.upstream=a",
            "cascade",
        ),
    ] {
        finish(walsim(&format!("run --link model {settings}"))).expect_error(2, cause);
    }
}

/// Checkpoints are 2 s apart, and the outage outlasts three of them.
const BRIEF: &str = "--rtt 40ms --bandwidth 60Mbit --wal-rate 2MiB/s --wal-segment-size 1MiB \
                     --max-wal-size 8MB --wal-sender-timeout 2s --wal-receiver-timeout 2s \
                     --tcp-user-timeout 1s --wal-retrieve-retry-interval 500ms --outage 8s+9s \
                     --duration 3s";

#[test]
#[ignore = "needs the tun link"]
fn a_standby_on_sockets_restores_and_streams_again() {
    let result = run(&format!(
        "--link tun {BRIEF} --use-slot off --archive-rate 20MiB/s --restore-rate 20MiB/s"
    ));
    assert_eq!(
        story(&result),
        ["wal-removed", "restoring", "reconnected", "caught-up"]
    );
}

#[test]
#[ignore = "needs PostgreSQL 13 or later and the tun link"]
fn real_servers_lose_their_slot_and_restore_as_the_model_says() {
    let server = newest_installation();
    let settings = format!(
        "{BRIEF} --max-slot-wal-keep-size 6MB --archive-rate 50MiB/s --restore-rate 50MiB/s"
    );
    let real = run(&format!(
        "--link tun --postgres {} {settings}",
        server.bin.display()
    ));
    let model = run(&format!(
        "--link model --pg-version {} {settings}",
        server.major()
    ));
    assert_eq!(story(&real)[..3], ["slot-lost", "wal-removed", "restoring"]);
    assert_eq!(story(&real), story(&model));
    assert_eq!(real["answer"]["verdict"], "no");

    let on_loopback = "--wal-rate 1MiB/s --archive-rate 9MiB/s --link loopback";
    finish(walsim(&format!("run {}", on(&server, on_loopback)))).expect_error(2, "need --link tun");
}

#[test]
#[ignore = "needs PostgreSQL 13 or later and the tun link"]
fn a_real_primary_ends_its_segments_at_archive_timeout() {
    let result = run(&on(
        &newest_installation(),
        "--link tun --rtt 10ms --bandwidth 50Mbit --wal-rate 10KiB/s --wal-segment-size 1MiB \
         --max-wal-size 4MB --archive-rate 20MiB/s --archive-timeout 1s --archive-outage 2s+4s \
         --duration 2s",
    ));
    // The load alone would take 100 s to fill one.
    assert_within(
        &result,
        "/retention/peak_unarchived_bytes",
        2.0 * MIB,
        9.0 * MIB,
    );
    assert!(story(&result).is_empty(), "{}", result["events"]);
}

#[test]
#[ignore = "needs PostgreSQL 13 or later and the tun link"]
fn drawn_disasters_have_the_same_story_on_real_servers() {
    let command = format!(
        "calibrate --model {}",
        on(&newest_installation(), "--disasters")
    );
    let rows = succeed(walsim(&format!("{command} --scenarios 2 --format json"))).json_lines();
    for (row, verdict) in rows.iter().zip(["no", "yes"]) {
        assert!(
            row["measured_verdict"] == verdict && row["modelled_verdict"] == verdict,
            "{row}"
        );
        assert_eq!(row["same_events"], 5, "{row}");
    }
    assert_eq!(rows.len(), 2);
}
