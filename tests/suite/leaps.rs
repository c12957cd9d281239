//! The model's leaps, held against runs in full and against arithmetic.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use crate::support::*;

const FAR: &str = "--rtt 70ms --bandwidth 1250Mbit --fsync 1ms --disk-rate 125MiB/s --apply-rate \
                   100MiB/s --tcp-wmem 64MiB --tcp-rmem 64MiB";

fn model(settings: &str) -> Value {
    run(&format!("--link model {settings}"))
}

fn figure(result: &Value, pointer: &str) -> Option<f64> {
    result.pointer(pointer)?.as_f64()
}

/// The seconds that were played packet by packet.
fn played(result: &Value) -> f64 {
    let [warmup, measured, skipped] = [
        "/warmup_seconds",
        "/measured_seconds",
        "/model/skipped_seconds",
    ]
    .map(|it| figure(result, it).unwrap());
    warmup + measured - skipped
}

#[track_caller]
fn assert_near(result: &Value, pointer: &str, expected: f64, share: f64) {
    let found = figure(result, pointer).unwrap();
    assert!(
        (found / expected - 1.0).abs() <= share,
        "{pointer}: {found}, not {expected}"
    );
}

/// Each figure may be off by a share, or by what one sample or one large record more would change.
fn assert_agrees_with_a_full_run(settings: &str) {
    let [quick, full] = ["on", "off"].map(|it| model(&format!("{settings} --skip-ahead {it}")));
    assert_eq!(full["model"]["skipped_seconds"], 0.0);
    assert!(
        played(&quick) < played(&full) / 2.0,
        "{settings}: {}",
        played(&quick)
    );
    let mut bounds = vec![
        ("/bytes_per_second".to_owned(), 0.01, 0.0),
        ("/wire_bytes".to_owned(), 0.01, 0.0),
        (
            "/link_counters/forward/delivered_bytes".to_owned(),
            0.01,
            0.0,
        ),
        ("/messages".to_owned(), 0.15, 0.0),
        ("/commits_per_second".to_owned(), 0.01, 0.0),
        ("/commit_latency_ms/p50".to_owned(), 0.02, 0.0),
        ("/commit_latency_ms/p99".to_owned(), 0.1, 0.0),
        ("/standby/catch_up_seconds".to_owned(), 0.02, 0.1),
    ];
    for standby in 0..full["standbys"].as_array().unwrap().len() {
        let of = |name| format!("/standbys/{standby}/{name}");
        bounds.push((of("lag/apply/max_bytes"), 0.02, 65_536.0));
        bounds.push((of("lag/apply/max_ms"), 0.02, 20.0));
        bounds.push((of("lag/apply/mean_ms"), 0.05, 2.0));
        bounds.push((of("reconnects"), 0.0, 0.0));
        bounds.push((of("failover/lacked_bytes"), 0.02, 65_536.0));
    }
    for (pointer, share, amount) in bounds {
        let [found, expected] = [&quick, &full].map(|it| figure(it, &pointer).unwrap_or(0.0));
        assert!(
            (found - expected).abs() <= f64::max(share * expected, amount),
            "{settings}: {pointer} is {found}, not {expected}"
        );
    }
}

#[test]
fn drawn_stories_agree_with_runs_in_full() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(25);
    let kinds = [
        "",
        "--apply-rate 1500KiB/s",
        "--clients 4 --synchronous-commit on",
        "--clients 4 --synchronous-commit on --commit-rate 20",
        "--standby near,far --standby far.upstream=near --standby far.bandwidth=12Mbit",
    ];
    for kind in kinds {
        let [rtt, usual, batch, outage] =
            [20..80, 200..600, 3000..4000, 20..100].map(|it| random.random_range::<u32, _>(it));
        assert_agrees_with_a_full_run(&format!(
            "--rtt {rtt}ms --bandwidth 20Mbit --outage 200s+{outage}s {kind} --wal-rate \
             {usual}KiB/s@30s+{batch}KiB/s@60s+{usual}KiB/s@330s"
        ));
    }
}

#[test]
fn backlogs_bursts_and_a_change_of_synchronous_standby_agree_with_runs_in_full() {
    for settings in [
        "--tcp-wmem 512KiB --jitter 2ms --duration 200s",
        "--rtt 40ms --bandwidth 20Mbit --volume 1GiB",
        "--rtt 40ms --wal-rate 2MiB/5s --duration 300s",
        "--standby a,b --rtt 30ms --standby b.rtt=50ms --standby a.outage=40s+100s --clients 2 \
         --synchronous-standby-names a,b --duration 200s",
    ] {
        assert_agrees_with_a_full_run(settings);
    }
}

#[test]
fn a_day_with_an_outage_over_its_batch_has_the_lag_of_arithmetic() {
    let day = model(&format!(
        "{FAR} --wal-rate 8MiB/s@2h+90MiB/s@40min+8MiB/s@1280min --outage 1min+6h"
    ));
    let missed = (8.0 * 320.0 * 60.0 + 90.0 * 40.0 * 60.0) * MIB;
    assert_near(&day, "/lag/apply/max_bytes", missed, 0.005);
    assert_near(&day, "/lag/apply/max_ms", 6.0 * 3600e3, 0.005);
    // Replay gains 92 MiB a second on the load.
    assert_near(
        &day,
        "/standby/catch_up_seconds",
        missed / (92.0 * MIB),
        0.02,
    );
    assert_near(
        &day,
        "/bytes_per_second",
        (8.0 + 82.0 * 40.0 / 1440.0) * MIB,
        0.002,
    );
    assert!(played(&day) < 150.0, "{}", played(&day));
}

#[test]
fn a_lag_in_time_peaks_when_the_standby_reaches_the_end_of_the_batch() {
    let day = model("--rtt 20ms --apply-rate 2MiB/s --wal-rate 1MiB/s@1h+6MiB/s@1h+1MiB/s@10h");
    // The hour's batch takes three to replay.
    assert_near(&day, "/lag/apply/max_ms", 2.0 * 3600e3, 0.002);
    assert_near(&day, "/lag/apply/max_bytes", 4.0 * 3600.0 * MIB, 0.002);
}

#[test]
fn commits_that_an_outage_made_late_count_with_all_their_wait() {
    let day = model(
        "--rtt 20ms --clients 8 --synchronous-commit on --commit-rate 100 --outage 1h+1h \
         --duration 24h",
    );
    assert_near(&day, "/commits_per_second", 100.0, 0.002);
    // Eight clients make 400 commits a second. So the wait falls from an hour to nothing over
    // those that are due in 80 minutes, and a hundredth of the day's are due in 14.4.
    assert_near(
        &day,
        "/commit_latency_ms/p99",
        3600e3 * (1.0 - 14.4 / 80.0),
        0.02,
    );
}

#[test]
fn a_trace_of_a_day_is_played_only_at_its_hardest_steps() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(25);
    let rates: Vec<u32> = (0..1440).map(|_| random.random_range(256..4096)).collect();
    let steps: Vec<_> = rates.iter().map(|it| format!("{it}KiB/s@1min")).collect();
    let day = model(&format!("--rtt 40ms --wal-rate {}", steps.join("+")));
    let mean = f64::from(rates.iter().sum::<u32>()) / 1440.0 * 1024.0;
    assert_near(&day, "/bytes_per_second", mean, 0.002);
    assert_near(&day, "/lag/flush/mean_bytes", mean * 0.04, 0.1);
    assert!(played(&day) < 900.0, "{}", played(&day));
}

#[test]
fn nothing_is_leapt_in_a_short_run_or_while_a_window_still_grows() {
    for settings in [
        "--wal-rate 1MiB/s --duration 100s",
        "--congestion reno --queue 256KiB --bandwidth 100Mbit --rtt 160ms --duration 150s",
    ] {
        assert_eq!(
            model(settings)["model"]["skipped_seconds"],
            0.0,
            "{settings}"
        );
    }
}
