//! `walsim probe`, against a sender across the emulated link and on loopback.
//!
//! `tests/bench probe` tries many more paths, for longer.

use serde_json::Value;

use crate::support::*;

/// Probes a path, and checks that the lab gives the probed throughput with the saved scenario.
#[track_caller]
fn probe(link: &str, flags: &str, tolerance: f64) -> Value {
    let home = scratch();
    let scenario = home.path().join("path.toml");
    let scenario = scenario.display();
    let mut command = walsim(&format!("link --link tun {link}"));
    command.args([
        "--server",
        &format!("{WALSIM} sender --listen 0.0.0.0:5433 --trust --records bulk"),
        "--client",
        &format!(
            "{WALSIM} probe \"host=$WALSIM_SERVER port=5433 user=probe\" --format json --scenario \
             {scenario} {flags}"
        ),
    ]);
    let probed = succeed(command).json_lines().remove(0);
    let predicted = mib_per_second(&run(&format!("{scenario} --link model --duration 30s")));
    assert!(
        (predicted / mib_per_second(&probed) - 1.0).abs() < tolerance,
        "{predicted} for {probed}"
    );
    probed
}

#[track_caller]
fn expect_near(probed: &Value, field: &str, truth: f64, tolerance: f64) {
    let found = probed[field].as_f64().unwrap_or(f64::NAN);
    assert!(
        (found / truth - 1.0).abs() < tolerance,
        "{field} is not {truth}: {probed}"
    );
}

#[test]
#[ignore = "needs the tun link"]
fn a_small_buffer_is_named_with_the_host_that_has_it() {
    for (setting, limit) in [("wmem", "send-buffer"), ("rmem", "receive-window")] {
        let probed = probe(
            &format!("--rtt 60ms --tcp-{setting} 256KiB"),
            "--duration 3s",
            0.15,
        );
        assert_eq!(probed["limit"], limit, "{probed}");
        assert_eq!(probed[format!("tcp_{setting}_bytes")], 256 << 10);
        assert!(
            probed["advice"]["lines"]
                .to_string()
                .contains(&format!("net.ipv4.tcp_{setting}"))
        );
        assert_eq!(probed["bandwidth_bytes_per_second"], Value::Null);
        expect_near(&probed, "measured_rtt_ms", 60.0, 0.1);
    }
}

#[test]
#[ignore = "needs the tun link"]
fn a_full_link_gives_its_bandwidth() {
    let probed = probe("--rtt 30ms --bandwidth 20Mbit", "--duration 5s", 0.15);
    assert_eq!(probed["limit"], "bandwidth", "{probed}");
    expect_near(&probed, "bandwidth_bytes_per_second", 2.5e6, 0.1);
}

#[test]
#[ignore = "needs the tun link"]
fn loss_is_measured_and_bbr_advised() {
    // So short a stream sees few losses, so its figures are rough.
    let probed = probe("--rtt 20ms --loss 1%", "--duration 6s", 0.4);
    assert_eq!(probed["limit"], "loss", "{probed}");
    assert_eq!(probed["advice"]["settings"]["congestion"], "bbr");
    expect_near(&probed, "loss_share", 0.01, 0.5);
}

#[test]
#[ignore = "needs the tun link"]
fn a_slow_disk_is_named_and_leaves_the_path_as_it_is() {
    let probed = probe(
        "--rtt 20ms --bandwidth 100Mbit",
        "--duration 14s --fsync 5ms --disk-rate 8MiB/s",
        0.15,
    );
    assert_eq!(probed["limit"], "receiver-flush", "{probed}");
    expect_near(&probed, "bandwidth_bytes_per_second", 12.5e6, 0.15);
}

#[test]
#[ignore = "needs the tun link"]
fn a_cap_is_kept_and_is_not_the_limit() {
    let probed = probe(
        "--rtt 20ms --bandwidth 100Mbit",
        "--duration 4s --max-rate 2MiB/s",
        0.15,
    );
    assert_eq!(
        (&probed["capped"], &probed["limit"]),
        (&true.into(), &"unknown".into()),
        "{probed}"
    );
    assert!(probed["advice"].is_null() && probed["scenario"]["bandwidth"] == "unlimited");
    assert!(
        probed["bytes"].as_f64().unwrap() <= 2.0 * MIB * 4.2,
        "{probed}"
    );
}

#[cfg(feature = "linux")]
#[test]
fn a_directory_is_timed_and_left_empty_and_the_senders_own_rate_is_a_cap() {
    let (sender, directory) = (Sender::start("--send-rate 4MiB/s"), scratch_on_disk());
    let command = format!(
        "probe '{}' --duration 3s --format json --directory {}",
        sender.conninfo(),
        directory.path().display()
    );
    let probed = succeed(walsim(&command)).json_lines().remove(0);
    assert!(probed["fsync_ms"].as_f64().unwrap() > 0.0 && probed["scenario"]["fsync"].is_string());
    assert_eq!(probed["cap_bytes_per_second"], 4.0 * MIB);
    assert_ne!(probed["limit"], "bandwidth", "{probed}");
    assert!(file_names(directory.path()).is_empty());
}

#[cfg(feature = "linux")]
#[test]
fn what_would_give_a_wrong_figure_is_refused() {
    let sender = Sender::start("--volume 64MiB");
    for (flags, words) in [
        ("", "without --volume"),
        ("--duration 1h", "from 2s to 10min"),
        ("--max-rate 0", "more than 0"),
        (
            "--directory /no/such/place",
            "cannot write in /no/such/place",
        ),
        ("--scenario /", "cannot write a new scenario"),
    ] {
        finish(walsim(&format!("probe '{}' {flags}", sender.conninfo()))).expect_error(2, words);
    }
}

#[cfg(feature = "linux")]
#[test]
fn a_sender_that_dies_or_never_answers_gives_no_figure_and_no_long_wait() {
    use std::net::TcpListener;
    use std::time::{Duration, Instant};

    use nix::sys::signal::Signal;

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, started) = (silent.local_addr().unwrap().port(), Instant::now());
    let mut waiting = Background::start(walsim(&format!(
        "probe 'host=127.0.0.1 port={port} user=probe'"
    )));

    let sender = Sender::start("");
    let mut streaming = Background::start(walsim(&format!(
        "probe '{}' --max-rate 1MiB/s",
        sender.conninfo()
    )));
    streaming.wait_for_log("MiB/s\n");
    sender.process.signal(Signal::SIGKILL);
    assert_eq!(streaming.wait().code(), Some(1));
    assert!(streaming.log().contains("the stream ended early"));

    assert_eq!(waiting.wait().code(), Some(1));
    assert!(
        waiting.log().contains("did not answer within 15 s")
            && started.elapsed() < Duration::from_secs(30)
    );
}
