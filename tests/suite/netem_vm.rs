//! netem, on a kernel that has it. A test boots a virtual machine and runs itself there. `tests/run` boots one for all.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::link::{expect_on_target, shell};
use crate::support::{WALSIM, finish, run, succeed, wait_until};

/// On the host, runs the calling test in the machine. In the machine, runs `checks`.
fn in_vm(checks: fn()) {
    if std::env::var_os("WALSIM_IN_VM").is_some() {
        // Waiting for the host's files makes the machine's clock jump, so it must not happen mid-run.
        std::fs::read(WALSIM).unwrap();
        // This hides the namespaces that an earlier test has left.
        sh("/busybox mount -t tmpfs run /run");
        return checks();
    }
    let (suite, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let line = format!(
        "'{}' --ignored --nocapture --exact {}",
        suite.display(),
        test.name().unwrap()
    );
    let mut machine = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vm/run.sh"));
    let output = machine
        .arg(Path::new(WALSIM).parent().unwrap())
        .arg(line)
        .output()
        .unwrap();
    let console = String::from_utf8_lossy(&output.stdout);
    println!("{console}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && console.contains("1 passed"));
}

#[track_caller]
fn sh(line: &str) -> String {
    succeed(shell(line)).stdout
}

#[track_caller]
fn assert_near(what: &str, measured: f64, asked: f64, allowed: f64) {
    println!("{what}: {measured:.3}, against {asked:.3}");
    assert!(
        (measured - asked).abs() <= allowed,
        "{what} is {measured}, not within {allowed} of {asked}"
    );
}

const AT_SENDER: &str = "ip netns exec walsim-sender";

struct Pings {
    loss_percent: f64,
    mean_ms: f64,
    deviation_ms: f64,
}

fn ping(count: u32) -> Pings {
    ping_from("walsim-sender", "10.77.2.1", count)
}

fn ping_from(namespace: &str, address: &str, count: u32) -> Pings {
    let report = sh(&format!(
        "ip netns exec {namespace} ping -qn -i 0.05 -c {count} {address}"
    ));
    let loss = report
        .split_once("% packet loss")
        .unwrap()
        .0
        .rsplit(' ')
        .next()
        .unwrap();
    let times: Vec<_> = report
        .split_once("mdev = ")
        .unwrap()
        .1
        .split(['/', ' '])
        .collect();
    let number = |text: &str| text.parse().unwrap();
    Pings {
        loss_percent: number(loss),
        mean_ms: number(times[1]),
        deviation_ms: number(times[3]),
    }
}

/// IP Mbit/s from the sender to the receiver, and the segments sent again.
fn iperf3(port: u16) -> (f64, f64) {
    let report = sh(&format!(
        "ip netns exec walsim-receiver iperf3 -s -1 -p {port} >/dev/null &
         until ip netns exec walsim-receiver grep -q ' 0A ' /proc/net/tcp6; do sleep 0.1; done
         {AT_SENDER} iperf3 -J -t 5 -w 128K -p {port} -c 10.77.2.1"
    ));
    let totals = &serde_json::from_str::<Value>(&report).unwrap()["end"];
    let mbit = totals["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e6 * 1500.0 / 1448.0;
    (mbit, totals["sum_sent"]["retransmits"].as_f64().unwrap())
}

#[test]
#[ignore = "needs qemu, busybox-static, ping, iperf3 and Debian's package lists"]
fn the_scripts_work_by_hand() {
    in_vm(|| {
        // A step late in the set-up fails.
        finish(shell("netem/setup.sh --congestion nonesuch"))
            .expect_error(1, "cannot use congestion nonesuch");
        assert_eq!(sh("ip netns list"), "");
        finish(shell("netem/apply.sh")).expect_error(1, "run setup first");
        sh("ip netns add walsim-router; netem/setup.sh");

        shapes_a_real_interface();

        sh("netem/apply.sh --rtt '40 ms' --jitter 6ms --loss 10%");
        let pings = ping(1000);
        assert_near("mean RTT", pings.mean_ms, 40.0, 0.8);
        assert_near(
            "deviation of the RTT",
            pings.deviation_ms,
            6.0 * (2.0f64 / 3.0).sqrt(),
            0.5,
        );
        // Four standard deviations: this kernel's netem takes no seed.
        assert_near("loss", pings.loss_percent, 10.0, 3.8);

        sh("netem/apply.sh --rtt 10ms --bandwidth 10mbps --queue 1MB");
        let pings = ping(100);
        assert_near("RTT", pings.mean_ms, 10.0, 0.3);
        assert_eq!(pings.loss_percent, 0.0, "the first settings linger");
        assert_near("bandwidth", iperf3(5201).0, 10.0, 0.2);
        assert!(sh("netem/show.sh").contains("rate 10Mbit"));

        assert_eq!(
            sh("netem/teardown.sh && netem/teardown.sh && ip netns list"),
            ""
        );
        sh("until /busybox rmmod sch_netem; do sleep 0.1; done");
        finish(shell("netem/setup.sh")).expect_error(1, "this kernel lacks netem");
        assert_eq!(sh("ip netns list"), "");
        sh("/busybox insmod /modules/modules/*/sch_netem.ko*");
    });
}

/// The sender's device stands in for a host's.
fn shapes_a_real_interface() {
    let interface = format!("{AT_SENDER} netem/interface.sh --device wan");
    let qdiscs = || sh("tc -n walsim-sender qdisc show dev wan");
    let unshaped = qdiscs();
    sh(&format!("{AT_SENDER} ethtool -K wan tso on"));

    sh(&format!(
        "{interface} --port 5432 --rtt 10ms --bandwidth 10Mbit --queue 1MiB --for 1h"
    ));
    assert_near("RTT of other traffic", ping(10).mean_ms, 0.0, 0.3);
    assert_near("bandwidth of the port", iperf3(5432).0, 10.0, 0.2);

    sh(&format!(
        "{interface} --peer 10.77.2.1 --rtt 4ms --bandwidth 20Mbit --loss 0.5% --for 100s"
    ));
    assert_near("delay to the peer", ping(10).mean_ms, 2.0, 0.3);
    let (mbit, retransmitted) = iperf3(5201);
    let losses: Value =
        serde_json::from_str(&sh("tc -n walsim-sender -s -j qdisc show dev wan")).unwrap();
    let lost = losses
        .as_array()
        .unwrap()
        .iter()
        .find(|qdisc| qdisc["kind"] == "netem")
        .unwrap()["drops"]
        .as_f64();
    assert!(
        mbit > 10.0 && lost > Some(10.0),
        "{mbit} Mbit/s, {lost:?} lost"
    );
    assert_near(
        "segments in each lost packet",
        retransmitted / lost.unwrap(),
        1.0,
        0.25,
    );

    assert_ne!(qdiscs(), unshaped);
    std::thread::sleep(Duration::from_secs(100));
    // The timer looks once a second, and later than that on a busy host.
    wait_until("the timer has undone it", || qdiscs() == unshaped);
    sh(&format!(
        "{interface} --port 1 && {interface} --undo && {interface} --undo"
    ));
    assert_eq!(qdiscs(), unshaped);
    sh(&format!("{AT_SENDER} ethtool -K wan tso off"));
}

#[test]
#[ignore = "needs qemu, busybox-static and Debian's package lists"]
fn settings_mean_the_same_on_both_links() {
    in_vm(|| {
        for link in ["netem", "tun"] {
            for (trial, settings) in [
                ("jitter", "rtt=20ms jitter=5ms"),
                (
                    "return-bandwidth",
                    "rtt=4ms return_bandwidth=10Mbit queue=16MiB",
                ),
                ("queue", "rtt=4ms bandwidth=1Mbit queue=64KiB"),
                ("outage", "rtt=4ms outage=100ms+200ms"),
            ] {
                expect_on_target(trial, &format!("link={link} {settings}"));
            }
        }
    });
}

#[test]
#[ignore = "needs qemu, busybox-static and Debian's package lists"]
fn netem_and_tun_carry_wal_alike() {
    in_vm(|| {
        let window_limited = "--rtt 80ms --bandwidth 100Mbit --tcp-wmem 256KiB";
        let bandwidth_limited = "--rtt 20ms --bandwidth 20Mbit";
        for (settings, rtt) in [(window_limited, 80.0), (bandwidth_limited, 20.0)] {
            let [netem, tun] = ["netem", "tun"].map(|link| {
                let result = run(&format!(
                    "--link {link} {settings} --warmup 1s --duration 3s"
                ));
                assert_eq!(result["link"], link);
                assert_near(
                    "measured RTT",
                    result["measured_rtt_ms"].as_f64().unwrap(),
                    rtt,
                    0.3,
                );
                result["bytes_per_second"].as_f64().unwrap()
            });
            assert_near(
                &format!("bytes a second on tun against netem, {settings}"),
                tun,
                netem,
                netem / 10.0,
            );
        }

        // `auto` takes netem, a user needs no root for it, and the scripts' names stay private.
        let user = "setpriv --reuid 1000 --regid 1000 --clear-groups";
        let line =
            "run --format json --rtt 10ms --bandwidth 20Mbit --loss 2% --warmup 0 --duration 3s";
        let result = succeed(shell(&format!(
            "cp '{WALSIM}' /tmp; cd /; {user} /tmp/walsim {line}"
        )))
        .json_lines()
        .remove(0);
        assert_eq!(result["link"], "netem");
        let count = |name: &str| result["link_counters"]["forward"][name].as_f64().unwrap();
        let expected = 0.02 * count("offered_segments");
        assert_near(
            "segments lost",
            count("loss_drops"),
            expected,
            4.0 * expected.sqrt(),
        );
        assert!(!Path::new("/run/netns").exists());

        // A full queue's drops are told apart from losses.
        let result = run(
            "--link netem --rtt 10ms --bandwidth 20Mbit --queue 32KiB --warmup 0 --duration 2s",
        );
        let counters = &result["link_counters"]["forward"];
        assert!(
            counters["queue_drops"].as_u64() > Some(0) && counters["loss_drops"] == 0,
            "{counters}"
        );
    });
}

#[test]
#[ignore = "needs qemu, busybox-static, ping and Debian's package lists"]
fn a_cluster_has_a_link_for_each_standby() {
    in_vm(|| {
        builds_a_cluster_by_hand();
        runs_a_cluster_as_tun_does();
    });
}

fn builds_a_cluster_by_hand() {
    sh("ip netns add walsim-2:primary");
    let links = sh("netem/setup.sh --standby sydney,Singapore --standby sydney.upstream=singapore");
    assert_eq!(
        links,
        "# walsim:singapore (10.77.1.1) -- walsim:sydney (10.77.2.1)\n# walsim:primary \
         (10.77.3.1) -- walsim:singapore (10.77.4.1)\n"
    );
    finish(shell("netem/apply.sh")).expect_error(2, "choose with --standby from: singapore sydney");
    finish(shell("netem/apply.sh --standby perth"))
        .expect_error(2, "'perth' is an unknown standby");
    sh(
        "netem/apply.sh --standby sydney --rtt 92ms && netem/apply.sh --standby singapore --rtt \
         170ms",
    );
    for (standby, upstream, rtt) in [
        ("sydney", "10.77.1.1", 92.0),
        ("singapore", "10.77.3.1", 170.0),
    ] {
        let pings = ping_from(&format!("walsim:{standby}"), upstream, 3);
        assert_near(&format!("RTT of {standby}"), pings.mean_ms, rtt, 0.5);
    }
    let shown = sh("netem/show.sh");
    assert!(
        shown.contains("delay 46ms") && shown.contains("delay 85ms"),
        "{shown}"
    );
    assert_eq!(
        sh("netem/teardown.sh && ls /run/netns"),
        "walsim-2:primary\n"
    );
}

/// One standby has an outage, one follows another, and one has a sender with a small buffer of its own.
fn runs_a_cluster_as_tun_does() {
    let own_settings = "near.rtt=10ms near.outage=1s+500ms far.rtt=40ms far.tcp_wmem=32KiB \
                        next.upstream=far next.rtt=20ms"
        .replace(' ', " --standby ");
    // tbf lets a lone packet pass at once, where tun takes its time on the wire. Small commits make that negligible.
    let [netem, tun] = ["netem", "tun"].map(|link| {
        run(&format!(
            "--link {link} --bandwidth 4Mbit --warmup 0 --duration 2s --clients 1 --commit-size \
             64B --standby near,far,next --standby {own_settings} --synchronous-standby-names \
             'ANY 1 (near, far)'"
        ))
    });
    assert_eq!(netem["link"], "netem");
    for figure in [
        "/cluster/commits/before_outage/latency_ms/p50",
        "/cluster/commits/during_outage/latency_ms/p50",
        "/standbys/1/lag/flush/mean_ms",
        "/standbys/2/lag/flush/mean_ms",
    ] {
        let [netem, tun] =
            [&netem, &tun].map(|it| it.pointer(figure).and_then(Value::as_f64).expect(figure));
        assert_near(
            &format!("{figure} on netem against tun"),
            netem,
            tun,
            tun / 10.0,
        );
    }
}

#[test]
#[ignore = "needs qemu, busybox-static and Debian's package lists"]
fn a_standby_behind_netem_restores_and_fails_over() {
    in_vm(|| {
        let [netem, model] = ["netem", "model"].map(|link| {
            run(&format!(
                "--link {link} --rtt 20ms --bandwidth 10Mbit --wal-rate 512KiB/s \
                 --wal-segment-size 1MiB --max-wal-size 2MB --use-slot off --archive-rate 20MiB/s \
                 --restore-rate 2MiB/s --wal-sender-timeout 2s --wal-receiver-timeout 2s \
                 --tcp-user-timeout 1s --wal-retrieve-retry-interval 500ms --outage 2s+7s \
                 --failover 16s"
            ))
        });
        let kinds = |result: &Value| {
            let events = result["events"].as_array().unwrap().iter();
            Vec::from_iter(events.map(|it| it["kind"].clone()))
        };
        assert!(kinds(&netem).contains(&"restoring".into()));
        assert_eq!(kinds(&netem), kinds(&model));
    });
}
