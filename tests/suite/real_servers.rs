//! `--postgres`: real servers inside the lab.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use serde_json::Value;

use crate::support::*;

pub fn on(installation: &Installation, settings: &str) -> String {
    format!("--postgres {} {settings}", installation.bin.display())
}

fn any() -> Installation {
    postgres_installations().remove(0)
}

#[track_caller]
pub fn assert_within(result: &Value, pointer: &str, low: f64, high: f64) {
    let value = result.pointer(pointer).and_then(Value::as_f64);
    assert!(
        value.is_some_and(|value| (low..=high).contains(&value)),
        "{pointer} is {value:?} in {result}"
    );
}

#[test]
fn a_directory_without_a_server_is_refused() {
    let empty = scratch();
    finish(walsim(&format!(
        "run --link loopback --postgres {}",
        empty.path().display()
    )))
    .expect_error(2, "postgres");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn every_version_fills_the_link() {
    for installation in postgres_installations() {
        let result = run(&on(
            &installation,
            "--rtt 10ms --bandwidth 80Mbit --tls --warmup 500ms --duration 1500ms",
        ));
        // 80Mbit of IP packets carry 9.2 MiB/s.
        assert_within(&result, "/bytes_per_second", 8.0 * MIB, 9.6 * MIB);
        assert_eq!(
            (&result["limit"], &result["largest_message_bytes"]),
            (&"bandwidth".into(), &131_072.into())
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_synchronous_commit_waits_for_the_link_and_both_disks() {
    for installation in postgres_installations() {
        let load =
            "--clients 1 --synchronous-commit on --commit-size 4KiB --warmup 300ms --duration 1s";
        let result = run(&on(
            &installation,
            &format!("--rtt 20ms --fsync 30ms --primary-fsync 10ms {load}"),
        ));
        assert_within(&result, "/commit_latency_ms/p50", 60.0, 85.0);
        let each = result["bytes_per_second"].as_f64().unwrap()
            / result["commits_per_second"].as_f64().unwrap();
        assert!((3700.0..4600.0).contains(&each), "{each}");
    }
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_slow_disk_sets_the_rate_and_a_volume_arrives_whole() {
    let result = run(&on(
        &any(),
        "--link unix --disk-rate 40MiB/s --volume 100MiB --standbys 2",
    ));
    assert_within(&result, "/bytes", 100.0 * MIB, 100.1 * MIB);
    assert_within(&result, "/bytes_per_second", 25.0 * MIB, 40.5 * MIB);
    assert_eq!(result["limit"], "receiver-flush");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_paused_standby_flushes_the_load_and_replays_none() {
    let result = run(&on(
        &any(),
        "--rtt 10ms --wal-rate 4MiB/s --apply-rate 0 --fsync real --warmup 500ms --duration 2s",
    ));
    assert_within(&result, "/bytes_per_second", 3.6 * MIB, 4.4 * MIB);
    assert_within(&result, "/lag/apply/max_bytes", 8.0 * MIB, 12.0 * MIB);
    assert_eq!(result["limit"], "apply");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn the_standby_comes_back_after_an_outage() {
    let timeouts = "--wal-receiver-timeout 600ms --wal-sender-timeout 600ms \
                    --wal-retrieve-retry-interval 200ms";
    let result = run(&on(
        &any(),
        &format!("--rtt 10ms --bandwidth 80Mbit --volume 20MiB --outage 500ms+1s {timeouts}"),
    ));
    assert_within(&result, "/reconnects", 1.0, 3.0);
    assert_within(&result, "/bytes", 20.0 * MIB, 20.1 * MIB);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn settings_reach_the_servers_or_are_refused() {
    let refuse = |settings, words| {
        finish(walsim(&format!("run --link unix {}", on(&any(), settings)))).expect_error(2, words);
    };
    refuse("--max-wal-send 1MiB", "has no such setting");
    refuse("--postgres-conf wal_compresion=on", "wal_compresion");
    refuse("--apply-rate 1MiB/s", "apply_rate");

    let load =
        "--link unix --clients 1 --synchronous-commit remote_apply --warmup 0s --duration 1s";
    let result = run(&on(
        &any(),
        &format!("{load} --postgres-conf 'commit_delay=50000;commit_siblings=0'"),
    ));
    assert_within(&result, "/commit_latency_ms/p50", 50.0, 100.0);
}

/// Each process that works in `directory`, or names it.
pub fn users_of(directory: &Path) -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let names_it = |process: &Path| {
        let command = std::fs::read(process.join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&command).contains(directory.to_str().unwrap())
    };
    let works_in_it = |process: &Path| {
        process
            .join("cwd")
            .read_link()
            .is_ok_and(|cwd| cwd.starts_with(directory))
    };
    processes
        .filter(|process| names_it(process) || works_in_it(process))
        .collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_is_left_however_the_run_ends() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let settings = on(
            &any(),
            "--link loopback --wal-rate 1MiB/s --warmup 0s --duration 1min",
        );
        let mut running = Background::start(walsim(&format!("-v run {settings}")));
        running.wait_for_log("the servers are streaming in ");
        let log = running.log();
        let directory = log
            .split_once("streaming in ")
            .and_then(|(_, rest)| rest.lines().next());
        let directory = Path::new(directory.unwrap());
        assert!(users_of(directory).len() > 4);
        for entry in std::fs::read_dir(directory).unwrap() {
            assert_eq!(
                entry.unwrap().metadata().unwrap().permissions().mode() & 0o077,
                0
            );
        }
        running.signal(signal);
        running.wait();
        wait_until("nothing is left", || {
            !directory.exists() && users_of(directory).is_empty()
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn it_runs_without_root_and_says_when_root_s_stand_in_is_locked_out() {
    assert!(Uid::effective().is_root());
    let (home, nobody) = (scratch(), User::from_name("nobody").unwrap().unwrap());
    let program = home.path().join("walsim");
    // Not `fs::copy`: another test's fork could hold the copy open for writing when it is run.
    let mut copy = std::process::Command::new("cp");
    copy.arg(WALSIM).arg(&program);
    succeed(copy);
    let mut command = std::process::Command::new(program);
    command.args(
        format!(
            "run --format json --link loopback {}",
            on(&any(), "--volume 20MiB")
        )
        .split(' '),
    );
    command
        .uid(nobody.uid.as_raw())
        .gid(nobody.gid.as_raw())
        .current_dir("/");
    assert_within(
        &succeed(command).json_lines()[0],
        "/bytes",
        20.0 * MIB,
        20.1 * MIB,
    );

    for name in ["postgres", "initdb"] {
        std::os::unix::fs::symlink(any().bin.join(name), home.path().join(name)).unwrap();
    }
    std::fs::set_permissions(home.path(), std::fs::Permissions::from_mode(0o700)).unwrap();
    let locked = walsim(&format!(
        "run --link loopback --postgres {}",
        home.path().display()
    ));
    finish(locked).expect_error(2, "may not run programs there");
}
