//! `base_backup`: the copy of a new standby, and its catching up.

use serde_json::Value;

use crate::support::*;

const GIB: f64 = 1024.0 * MIB;
/// What 100Mbit leaves of itself after the packets' headers.
const PAYLOAD: f64 = 12.5e6 * 1448.0 / 1500.0;

fn seed(settings: &str) -> Value {
    run(&format!(
        "--link model --rtt 20ms --bandwidth 100Mbit --duration 3s {settings}"
    ))
}

#[track_caller]
fn assert_within(share: f64, seeding: &Value, name: &str, expected: f64) {
    let found = seeding[name].as_f64().unwrap();
    assert!(
        (found / expected - 1.0).abs() <= share,
        "{name} is {found}, not {expected}"
    );
}

#[test]
fn the_times_follow_from_the_link_the_load_and_replay() {
    let copy = 100.0 * GIB / PAYLOAD;
    for (settings, gain) in [("", PAYLOAD - 4.0 * MIB), ("--apply-rate 5MiB/s", MIB)] {
        let result = seed(&format!("--base-backup 100GB --wal-rate 4MiB/s {settings}"));
        let seeding = &result["seeding"];
        assert_within(0.02, seeding, "copy_seconds", copy);
        assert_within(0.02, seeding, "retained_wal_bytes", copy * 4.0 * MIB);
        assert_within(0.03, seeding, "catch_up_seconds", copy * 4.0 * MIB / gain);
        assert_eq!(
            result["limit"],
            if settings.is_empty() {
                "bandwidth"
            } else {
                "apply"
            }
        );
    }
}

/// PostgreSQL 18.6 took these, with `tests/benchmarks/seed-a-standby.py`. A WAL stream would be 40% faster than this copy.
#[test]
fn the_copy_is_not_helped_by_a_standbys_replies() {
    let result = run("--link model --rtt 80ms --base-backup 1GiB --wal-rate 20MiB/s");
    for (name, real) in [
        ("copy_seconds", 31.0),
        ("retained_wal_bytes", 632.0 * MIB),
        ("total_seconds", 57.5),
    ] {
        assert_within(0.1, &result["seeding"], name, real);
    }
}

#[test]
fn a_standby_that_takes_less_than_the_load_never_catches_up() {
    for settings in ["--wal-rate 20MiB/s", "--wal-rate 4MiB/s --apply-rate 0"] {
        let result = seed(&format!("--base-backup 100GB {settings}"));
        let seeding = &result["seeding"];
        assert!(seeding["catch_up_seconds"].is_null(), "{seeding}");
        assert!(
            seeding["summary"]
                .as_str()
                .unwrap()
                .contains("standby never catches up")
        );
        assert_eq!(result["answer"]["verdict"], "no");
    }
}

/// The copy takes a quarter of an hour, and the busy hour comes last in the day.
#[test]
fn the_wal_to_keep_is_that_of_the_busiest_time() {
    let result = seed("--base-backup 10GB --wal-rate 1MiB/s@23h+8MiB/s@1h");
    let expected = 10.0 * GIB / PAYLOAD * 8.0 * MIB;
    assert_within(0.02, &result["seeding"], "retained_wal_bytes", expected);
}

/// The worst copy starts with the busy hour, and the standby falls further behind until that hour is over.
#[test]
fn a_busy_time_that_outlasts_the_copy_delays_the_catching_up() {
    let result = seed("--base-backup 10GB --wal-rate 1MiB/s@23h+20MiB/s@1h");
    let (copy, hour) = (10.0 * GIB / PAYLOAD, 3600.0);
    let most_behind = 20.0 * MIB * hour - PAYLOAD * (hour - copy);
    let total = hour + most_behind / (PAYLOAD - MIB);
    assert_within(0.02, &result["seeding"], "total_seconds", total);
    assert_within(
        0.02,
        &result["retention"],
        "least_keep_size_bytes",
        most_behind * 1.25,
    );
}

#[test]
fn the_slot_pg_wal_and_the_archive_hold_during_the_copy() {
    const COPY: &str = "--base-backup 100GB --wal-rate 4MiB/s";
    // 10GB are written in 2560 s, and a checkpoint ends every two minutes.
    for (limit, kind) in [
        ("max-slot-wal-keep-size", "slot-lost"),
        ("pg-wal-size", "pg-wal-full"),
    ] {
        let result = seed(&format!("{COPY} --{limit} 10GB"));
        let mut events = result["events"].as_array().unwrap().iter();
        let event = events.find(|it| it["kind"] == kind).expect(kind);
        assert_within(0.06, event, "at_seconds", 2560.0);
        let reason = result["answer"]["reason"].as_str().unwrap();
        assert!(
            result["answer"]["verdict"] == "no" && reason.contains("of the copy"),
            "{reason}"
        );
    }
    let restored = seed(&format!(
        "{COPY} --use-slot off --archive-rate 50MiB/s --restore-rate 20MiB/s"
    ));
    let copy = 100.0 * GIB / PAYLOAD;
    assert_within(
        0.03,
        &restored["seeding"],
        "catch_up_seconds",
        copy * 4.0 / (20.0 - 4.0),
    );
}

#[test]
fn the_advice_shortens_the_seeding() {
    for (settings, limit) in [
        ("--tcp-wmem 64KiB", "send-buffer"),
        ("--disk-rate 3MiB/s", "receiver-flush"),
    ] {
        let result = seed(&format!(
            "--base-backup 1TB --wal-rate 512KiB/s --verify-advice {settings}"
        ));
        assert_eq!(result["limit"], limit);
        assert!(
            result["advice"]["verified"]["ratio"].as_f64() > Some(2.0),
            "{}",
            result["advice"]
        );
    }
}

#[test]
fn a_full_link_bounds_the_copy_and_calls_for_a_compressed_backup() {
    let result = run(
        "--link model --rtt 86ms --tcp-wmem 32MiB --tcp-rmem 32MiB --base-backup 2TB --wal-rate \
         2MiB/s",
    );
    let rate = result["seeding"]["copy_bytes_per_second"].as_f64().unwrap();
    assert!(rate <= 10.001 * PAYLOAD, "{rate}");
    let advice = result["advice"]["text"].as_str().unwrap();
    assert!(advice.contains("--compress=server-zstd"), "{advice}");
    assert!(!advice.contains("wal_compression"), "{advice}");
}

#[test]
fn a_volume_under_a_load_says_what_it_means() {
    let result = run("--link model --volume 8MiB --wal-rate 1MiB/s");
    assert_eq!(result["warning_kinds"][0], "volume-is-written-live");
}

#[test]
fn what_cannot_go_with_a_copy_is_refused() {
    for (settings, cause) in [
        ("--base-backup 1TB --outage 1s+1s", "outage"),
        ("--base-backup 1TB --standbys 2", "one standby"),
        (
            "--base-backup 1TB --clients 2 --synchronous-commit on",
            "commits cannot wait",
        ),
        ("--base-backup 1TB --standby a,b", "one standby"),
        (
            "--base-backup 1TB --workload tpcb-like --clients 2",
            "page images",
        ),
        ("--base-backup 1000TB --bandwidth 1Mbit", "over a year"),
        ("--base-backup 0", "base_backup must be from 1MiB"),
    ] {
        finish(walsim(&format!("run --link model {settings}"))).expect_error(2, cause);
    }
}

/// The default send buffer is the limit. `docs/reference/accuracy.md` has larger cases, and one with a small
/// buffer that misses these 10%.
#[test]
#[ignore = "needs PostgreSQL 13 or later, python3 and the tun link"]
fn a_real_base_backup_takes_the_modelled_time() {
    const LINK: &str = "--rtt 160ms";
    let installations = postgres_installations();
    let newest = installations.iter().max_by_key(|it| it.major()).unwrap();
    let home = scratch();
    let script = |role: &str, arguments: &str| {
        let (script, bin) = (
            concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/benchmarks/seed-a-standby.py"
            ),
            newest.bin.display(),
        );
        format!(
            "'{script}' {role} '{bin}' '{}' {arguments}",
            home.path().display()
        )
    };
    let mut link = walsim(&format!("link --link tun {LINK} --server-wait 60s"));
    link.args([
        "--server",
        &script("primary", "192 4"),
        "--client",
        &script("standby", "none"),
    ]);
    let real = succeed(link).json_lines().remove(0);
    let modelled = &run(&format!(
        "--link model {LINK} --base-backup 192MiB --wal-rate 4MiB/s"
    ))["seeding"];
    println!("real {real}\nmodelled {modelled}");
    for name in ["copy_seconds", "retained_wal_bytes", "total_seconds"] {
        assert_within(0.1, modelled, name, real[name].as_f64().unwrap());
    }
}
