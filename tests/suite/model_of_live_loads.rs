//! Live loads on the model link, against what PostgreSQL 18.6 did with the same flags and `--postgres`, on Linux 7.3.

use crate::model::{assert_near, model};

const FOUR_CLIENTS: &str = "--rtt 20ms --bandwidth 20Mbit --clients 4 --synchronous-commit on";
const CATCH_UP: &str = "/standby/catch_up_seconds";
const LONGEST_COMMIT: &str = "/commit_latency_ms/max";

#[track_caller]
fn assert_as_real(settings: &str, figures: &[(&str, f64)]) {
    let result = model(settings);
    for &(pointer, real) in figures {
        let found = result.pointer(pointer).and_then(|it| it.as_f64());
        assert_near(found.expect(pointer), real, 0.1, pointer);
    }
}

/// Real servers took 0.89 to 0.95 s in four runs of six. In the others their replies waited for one more timeout,
/// and they took 1.69 and 1.82 s.
#[test]
fn a_short_outage_leaves_the_congestion_window_wide() {
    let load = "--rtt 40ms --bandwidth 200Mbit --wal-rate 4MiB/s --outage 5s+1s";
    let is_quick = ["9.5", "9.8", "9.9", "10", "10.1", "10.2", "10.5"].map(|fsync| {
        let result = model(&format!("{load} --fsync {fsync}ms"));
        let seconds = result.pointer(CATCH_UP).unwrap().as_f64().unwrap();
        let is_quick = seconds < 1.3;
        assert_near(seconds, if is_quick { 0.91 } else { 1.75 }, 0.1, fsync);
        is_quick
    });
    assert!(is_quick.contains(&true), "{is_quick:?}");
}

#[test]
fn four_clients_are_never_more_than_four_commits_ahead() {
    assert_as_real(
        "--rtt 40ms --fsync 2ms --clients 4 --synchronous-commit on --duration 3s",
        &[
            ("/lag/flush/max_bytes", 2072.0),
            ("/commit_latency_ms/p50", 42.6),
        ],
    );
}

#[test]
fn a_receiver_that_never_rests_reports_replay_one_fsync_late() {
    assert_as_real(
        "--rtt 10ms --bandwidth 100Mbit --fsync 10ms --clients 4 --commit-rate 100 \
         --synchronous-commit remote_write --warmup 2s --duration 5s",
        &[
            ("/commit_latency_ms/p99", 20.9),
            ("/answer/peak_lag_ms", 41.9),
        ],
    );
}

#[test]
fn a_new_connection_backs_off_unless_it_has_a_user_timeout() {
    let cut = format!("{FOUR_CLIENTS} --wal-sender-timeout 5s --wal-receiver-timeout 5s");
    assert_as_real(
        &format!("{cut} --outage 3s+80s"),
        &[(LONGEST_COMMIT, 140_100.0)],
    );
    assert_as_real(
        &format!("{cut} --outage 3s+28s --tcp-user-timeout 3s"),
        &[(LONGEST_COMMIT, 28_720.0)],
    );
}

#[test]
fn commits_wait_until_the_sender_of_the_lost_connection_has_ended() {
    assert_as_real(
        &format!("{FOUR_CLIENTS} --tcp-user-timeout 2s --outage 3s+8500ms --duration 25s"),
        &[(CATCH_UP, 4.15), (LONGEST_COMMIT, 22_680.0)],
    );
    // The run must not end with the standby's recovery, while they still wait.
    assert_as_real(
        &format!("{FOUR_CLIENTS} --tcp-user-timeout 2s --outage 4012ms+8500ms"),
        &[(LONGEST_COMMIT, 22_680.0)],
    );
}

#[test]
fn a_standby_streams_its_segment_again() {
    assert_as_real(
        "--rtt 40ms --bandwidth 10Mbit --wal-rate 500KiB/s --outage 15s+3500ms \
         --wal-sender-timeout 2s --wal-receiver-timeout 2s",
        &[(CATCH_UP, 14.95), ("/answer/peak_lag_ms", 10_630.0)],
    );
}

/// The values follow from the rates: a real standby's replay cannot be set.
#[test]
fn a_standby_connects_again_only_when_replay_has_run_out() {
    let result = model(
        "--rtt 20ms --wal-rate 4MiB/s@10s+64KiB/s@110s --apply-rate 1MiB/s --outage 10s+3s \
         --wal-sender-timeout 2s --wal-receiver-timeout 2s",
    );
    let events = result["events"].as_array().unwrap();
    let reconnected = events.iter().find(|it| it["kind"] == "reconnected");
    let at = reconnected.unwrap()["at_seconds"].as_f64().unwrap();
    assert_near(at, 40.0, 0.05, "seconds to replay 40MiB");
}

#[test]
fn waiters_for_one_row_slow_its_hand_over() {
    assert_as_real(
        "--rtt 2ms --fsync 2ms --workload tpcb-like --scale 1 --clients 128 --synchronous-commit \
         on --commit-rate 190 --duration 60s",
        &[("/commits_per_second", 161.0)],
    );
}

/// The lowest and the highest MiB/s are those of the kernel's TCP, with a backlog.
#[test]
fn the_range_of_the_capacity_covers_what_the_kernel_gave() {
    for (settings, low, high) in [
        ("--rtt 10ms --fsync 100ms --wal-rate 15MiB/s", 14.0, 22.0),
        ("--rtt 8ms --fsync 45ms --tcp-rmem 16MiB", 19.0, 38.0),
    ] {
        let outcomes = &model(settings)["model"]["outcomes"];
        let mib = |name: &str| outcomes[name].as_f64().unwrap() / f64::from(1 << 20);
        let (least, most) = (mib("low_bytes_per_second"), mib("high_bytes_per_second"));
        assert!(
            (low / 2.0..=low).contains(&least) && (high..high * 1.5).contains(&most),
            "{settings}: {least:.1} to {most:.1}"
        );
    }
    let light = model("--rtt 10ms --fsync 100ms --wal-rate 1MiB/s");
    assert!(light["model"]["outcomes"].is_null());
}
