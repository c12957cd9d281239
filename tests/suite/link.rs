//! The emulated link, `walsim link`, `walsim calibrate` and `walsim netem`.
//!
//! How exact the times are is tested in `netem_vm`, whose clock no other program disturbs.

use std::fs::{self, File};
use std::io::Seek;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Background, Finished, WALSIM, finish, scratch, succeed, wait_until, walsim};

fn across(settings: &str, server: &str, client: &str) -> Command {
    let mut command = walsim(&format!("link --link tun {settings}"));
    command.args(["--server", server, "--client", client]);
    command
}

pub fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

/// One of `walsim calibrate`'s trials, which must be on target, with settings of the test's own.
#[track_caller]
pub fn expect_on_target(trial: &str, settings: &str) {
    let trial_run = succeed(walsim(&format!(
        "calibrate --only {trial} --trial-settings '{settings}'"
    )));
    let reading = &trial_run.json_lines()[0]["Ok"];
    let figure = |name: &str| {
        reading[name]
            .as_f64()
            .unwrap_or_else(|| panic!("{}", trial_run.stdout))
    };
    println!("{trial} with {settings}: {reading}");
    assert!(
        (figure("measured") - figure("asked")).abs() <= figure("tolerance"),
        "{trial}, {settings}: {reading}"
    );
}

#[test]
fn calibrate_says_what_works_and_why_the_rest_does_not() {
    let lines = succeed(walsim("calibrate --only mtu --format json")).json_lines();
    let links: Vec<_> = lines
        .iter()
        .filter(|line| line["works"].is_boolean())
        .collect();
    assert_eq!(
        links.iter().map(|line| &line["link"]).collect::<Vec<_>>(),
        ["netem", "tun", "model", "loopback", "unix"]
    );
    assert!(
        links
            .iter()
            .all(|line| (line["works"] == false) == line["why_not"].is_string())
    );
    assert_eq!(
        links.iter().find(|line| line["works"] == true).unwrap()["auto"],
        true
    );
}

#[test]
fn exported_scripts_run_alone_and_overwrite_nothing() {
    let directory = scratch();
    let path = directory.path().join("with space");
    let export = || finish(walsim(&format!("netem export '{}'", path.display())));
    export().expect_status(0);
    export().expect_status(0);
    for script in [
        "setup",
        "apply",
        "show",
        "teardown",
        "interface --device none0 --port 5432",
    ] {
        let (name, options) = script.split_once(' ').unwrap_or((script, ""));
        let exported = |flag| {
            succeed(shell(&format!(
                "sh '{}/{name}.sh' {options} {flag}",
                path.display()
            )))
            .stdout
        };
        assert!(exported("--help").contains("--dry-run"));
        let carried = succeed(walsim(&format!("netem {script} --dry-run"))).stdout;
        assert_eq!(carried.lines().next(), exported("--dry-run").lines().next());
        assert!(
            succeed(walsim(&format!("netem {name} --help")))
                .stdout
                .starts_with(&format!("Usage: walsim netem {name}"))
        );
    }
    std::fs::write(path.join("apply.sh"), "mine").unwrap();
    export().expect_error(2, "apply.sh exists and differs");
    assert_eq!(
        std::fs::read_to_string(path.join("apply.sh")).unwrap(),
        "mine"
    );
}

#[test]
fn the_scripts_refuse_bad_input_before_they_change_anything() {
    let refusals = [
        ("apply --rtt 80", "is not a time"),
        ("apply --rtt", "needs a value"),
        ("apply --rtt 11s", "limit of 10s"),
        ("apply --rtt 2ms --jitter 2ms", "half of --rtt"),
        ("apply --bandwidth 100Gbit --rtt 1s", "2GiB"),
        ("apply --los 1%", "unknown option --los"),
        ("setup --name 'a; b'", "is not a name"),
        ("setup --standby a,b,A", "'a' is a duplicate name"),
        ("setup --standby a,,b", "is not a name"),
        ("setup --standby a,primary", "cannot name a standby"),
        (
            "setup --standby a --standby b.mtu=9000",
            "'b' is an unknown standby",
        ),
        (
            "setup --standby a --standby a.upstream=b",
            "the upstream of a: 'b' is an unknown standby",
        ),
        (
            "setup --standby a,b --standby a.upstream=b --standby b.upstream=a",
            "cycle, a -> b -> a",
        ),
        (
            "setup --standby a --standby a.rtt=1ms",
            "apply shapes the link",
        ),
        (
            "setup --standby a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q",
            "at most 16",
        ),
        ("apply --standby a.rtt=1ms", "takes only names"),
        ("interface --device none0", "--port or --peer"),
        ("interface --port 5432", "--device"),
    ];
    for (arguments, words) in refusals {
        finish(walsim(&format!(
            "netem {} ",
            arguments.replacen(' ', " --dry-run ", 1)
        )))
        .expect_error(2, words);
    }
}

#[test]
fn link_refuses_a_link_that_carries_no_packets() {
    finish(walsim("link --link model --server true --client true"))
        .expect_error(2, "cannot carry programs");
}

#[test]
#[ignore = "needs root, or user namespaces and TUN; it measures in real time"]
fn the_emulator_loses_queues_and_orders_as_asked() {
    for (trial, settings) in [
        ("loss", "loss=1% rtt=0"),
        ("loss-burst", "loss=5% loss_burst=4 rtt=0"),
        ("reorder", "jitter=2ms rtt=4ms"),
        ("mtu", "mtu=576 rtt=1ms bandwidth=10Mbit"),
    ] {
        expect_on_target(trial, &format!("link=tun {settings}"));
    }
}

#[test]
#[ignore = "needs iperf3, and root or user namespaces and TUN; it measures in real time"]
fn tcp_settings_reach_programs_that_know_nothing_of_them() {
    for congestion in ["cubic", "reno"] {
        let settings = format!("--rtt 10ms --congestion {congestion}");
        let finished = succeed(across(
            &settings,
            "iperf3 -s -1",
            "iperf3 -J -n 1M -c $WALSIM_SERVER",
        ));
        let report: Value = serde_json::from_str(&finished.stdout).unwrap();
        assert_eq!(report["end"]["sender_tcp_congestion"], congestion);
        assert_eq!(report["end"]["receiver_tcp_congestion"], congestion);
    }
    let read = "cd /proc/sys/net/ipv4; cat tcp_wmem tcp_rmem tcp_slow_start_after_idle";
    let settings =
        "--tcp-wmem 8KiB --tcp-rmem 64MiB --tcp-slow-start-after-idle off --server-wait 0";
    let finished = succeed(across(settings, read, read));
    let expected = "4096\t8192\t8192\n4096\t131072\t67108864\n0\n";
    assert_eq!(finished.stdout, expected);
    assert!(finished.stderr.contains(expected), "{}", finished.stderr);
}

#[test]
#[ignore = "needs root, or user namespaces and TUN"]
fn wal_survives_having_its_packets_cut_lost_and_reordered() {
    let settings =
        "--rtt 4ms --jitter 1ms --loss 1% --loss-both-ways --bandwidth 200Mbit --queue 64KiB";
    for extra in ["", "--reorder", "--offload off --mtu 576"] {
        let finished = succeed(across(
            &format!("{settings} {extra}"),
            &format!("{WALSIM} sender --listen $WALSIM_SERVER:5432 --trust"),
            &format!("{WALSIM} receiver \"host=$WALSIM_SERVER user=test\" --end-lsn 0/1200000"),
        ));
        assert!(
            !finished.stderr.contains("loss 0,") && finished.stderr.contains("unintended 0"),
            "{}",
            finished.stderr
        );
    }
}

#[test]
#[ignore = "needs root, or user namespaces and TUN"]
fn link_ends_with_the_clients_status_or_the_servers_failure() {
    finish(across("--rtt 1ms --server-wait 0", "sleep 1000", "exit 7")).expect_status(7);
    finish(across(
        "--rtt 1ms --server-wait 0",
        "sleep 1000",
        "kill -9 $$",
    ))
    .expect_status(137);
    finish(across("--server-wait 1min", "exit 5", "true"))
        .expect_error(1, "the server ended before it listened");
}

/// The ids of the processes that have `marker` as a word in `file`, which is `cmdline` or `environ`.
fn processes_with(file: &str, marker: &str) -> Vec<i32> {
    let id_if_marked = |entry: std::fs::DirEntry| {
        let line = std::fs::read_to_string(entry.path().join(file)).ok()?;
        line.split(['\0', ' '])
            .any(|word| word == marker)
            .then(|| entry.file_name().to_str()?.parse().ok())?
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(id_if_marked)
        .collect()
}

fn host_state() -> String {
    succeed(shell(
        "cut -d: -f1 /proc/net/dev; cat /proc/sys/net/ipv4/tcp_?mem; ls /run/netns; grep walsim \
         /proc/mounts; true",
    ))
    .stdout
}

#[test]
#[ignore = "needs root, or user namespaces and TUN"]
fn nothing_outlives_a_lab_and_several_run_at_once() {
    let before = host_state();
    let labs = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL].map(|signal| {
        // A time that no other process sleeps for, in a daemon that resists.
        let marker = format!("1000.{}{}", std::process::id(), signal as i32);
        let daemon = format!("trap '' INT TERM HUP; setsid sleep {marker} & echo up; wait");
        (
            Background::start(across("--server-wait 0 --tcp-wmem 9MiB", &daemon, &daemon)),
            signal,
            marker,
        )
    });
    for (lab, _, _) in &labs {
        wait_until("both programs run", || {
            lab.log().matches("up\n").count() == 2
        });
    }
    assert_eq!(host_state(), before);
    for (mut lab, signal, marker) in labs {
        assert!(processes_with("cmdline", &marker).len() >= 5);
        lab.signal(signal);
        assert_eq!(
            lab.wait().code(),
            (signal != Signal::SIGKILL).then_some(130)
        );
        wait_until("the lab's processes are gone", || {
            processes_with("cmdline", &marker).is_empty()
        });
    }
    assert_eq!(host_state(), before);
}

/// The table of TCP sockets of a lab's sender, in a process whose `TEST_MARK` is `mark`.
fn sockets_of_sender(mark: &str) -> Option<File> {
    let own_network = fs::read_link("/proc/self/ns/net").unwrap();
    let sender = processes_with("environ", &format!("TEST_MARK={mark}"))
        .into_iter()
        .flat_map(|id| fs::read_dir(format!("/proc/{id}/task")))
        .flat_map(|threads| threads.flatten().map(|thread| thread.path()))
        .filter(|thread| fs::read(thread.join("comm")).is_ok_and(|name| name == b"sender\n"))
        .find(|thread| fs::read_link(thread.join("ns/net")).is_ok_and(|it| it != own_network))?;
    File::open(sender.join("net/tcp")).ok()
}

#[test]
#[ignore = "needs root, or user namespaces and TUN"]
fn unsent_wal_does_not_outlive_a_run_for_long() {
    let mark = format!("unsent-wal-{}", std::process::id());
    let mut command =
        walsim("run --link tun --rtt 20ms --bandwidth 50Mbit --warmup 0 --duration 3s");
    command.env("TEST_MARK", &mark);
    let mut run = Background::start(command);
    let mut table = None;
    wait_until("the sender is in its lab", || {
        table = sockets_of_sender(&mark);
        table.is_some()
    });
    let mut table = table.unwrap();
    let mut has_sockets = || {
        table.rewind().unwrap();
        std::io::read_to_string(&table).unwrap().lines().count() > 1
    };
    wait_until("the sender has a socket", &mut has_sockets);
    assert!(run.wait().success());
    // Left to itself, the kernel keeps the closed socket for minutes.
    wait_until("the kernel has let go of the socket", || !has_sockets());
}

/// Prints how many packets the emulator has taken from this end.
const SENT: &str = "awk '/wan:/ { print $11 }' /proc/net/dev";

#[test]
#[ignore = "needs ping, and root"]
fn a_stalled_emulator_warns() {
    // Inside the lab, the client's parent is the process with the emulator.
    let client = format!(
        "ping -qc1 $WALSIM_SERVER & until [ $({SENT}) -gt 0 ]; do sleep 0.01; done; kill -STOP \
         $PPID; sleep 1.2; kill -CONT $PPID; wait"
    );
    finish(across("--rtt 2s --server-wait 0", "true", &client))
        .expect_error(0, "warning: the emulator released");
}

#[test]
#[ignore = "needs iperf3, and root or user namespaces and TUN; it measures in real time"]
fn a_drop_that_nobody_asked_for_warns() {
    let flood = "iperf3 -c $WALSIM_SERVER -u -b 0 -l 32 -t 60";
    // Once the flood has begun, the emulator stands still until the device's queue has overflowed.
    let dropped = "awk '/wan:/ { print $13 }' /proc/net/dev";
    let client = format!(
        "{flood} & until [ $({SENT}) -gt 100 ]; do :; done; kill -STOP $PPID; until [ \
         $({dropped}) -gt 0 ]; do sleep 0.05; done; kill $!; kill -CONT $PPID"
    );
    finish(across("--rtt 0", "iperf3 -s -1", &client))
        .expect_error(0, "that no setting asked it to");
}

/// Runs walsim as a user without privileges, after `prepare` has had private mounts to arrange.
fn as_nobody(prepare: &str, arguments: &str) -> Finished {
    let directory = scratch();
    let copy = directory.path().join("walsim");
    succeed(shell(&format!("cp '{WALSIM}' '{}'", copy.display())));
    let user = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let line = format!(
        "mount -t tmpfs none /dev/net && {prepare} && cd / && {user} {} {arguments}",
        copy.display()
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &line]);
    finish(command)
}

#[test]
#[ignore = "needs root, and user namespaces"]
fn a_user_gets_the_link_or_the_way_to_it() {
    let link = "link --link tun --rtt 1ms --server-wait 0 --server true --client 'id -u; cat \
                /proc/net/dev'";
    let output = as_nobody("mknod -m 666 /dev/net/tun c 10 200", link)
        .expect_status(0)
        .stdout;
    assert!(
        output.starts_with("65534\n") && output.contains("wan:"),
        "{output}"
    );
    as_nobody("mknod -m 600 /dev/net/tun c 10 200", link)
        .expect_error(1, "chmod 0666 /dev/net/tun");
    as_nobody("true", link).expect_error(1, "modprobe tun");
    as_nobody("true", "netem setup").expect_error(1, "needs root");
}

#[test]
#[ignore = "needs TUN, ip and root"]
fn a_link_whose_emulator_has_stopped_is_a_failure() {
    finish(across(
        "--server-wait 0",
        "true",
        "ip link delete wan; sleep 60",
    ))
    .expect_error(1, "the emulator stopped");
}
