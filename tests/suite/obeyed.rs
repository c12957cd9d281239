//! A setting is obeyed or refused, whatever the host allows.

use std::collections::HashMap;
use std::process::Command;

use serde_json::json;

use crate::link::shell;
use crate::support::*;

/// Runs walsim without the host's privileges, on a host with odd TCP settings that allows no further network.
fn on_a_strict_host(arguments: &str) -> Finished {
    let line = format!(
        "ip link set lo up && cd /proc/sys && echo 0 >user/max_net_namespaces && echo 4096 16384 \
         1048576 >net/ipv4/tcp_wmem && echo 4096 131072 3145728 >net/ipv4/tcp_rmem && echo 0 \
         >net/ipv4/tcp_slow_start_after_idle && echo reno >net/ipv4/tcp_congestion_control && \
         exec {WALSIM} {arguments}"
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", &line]);
    finish(command)
}

fn sysctl(name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/sys/net/core/{name}")).unwrap();
    text.trim().parse().unwrap()
}

#[test]
#[ignore = "needs iproute2, and user and mount namespaces"]
fn without_a_private_network_a_result_names_the_hosts_settings() {
    let plain = "run --link loopback --volume 64MiB --format json";
    let result = on_a_strict_host(plain)
        .expect_status(0)
        .json_lines()
        .remove(0);
    let applied = [
        "tcp_wmem",
        "tcp_rmem",
        "tcp_slow_start_after_idle",
        "congestion",
    ];
    assert_eq!(
        json!(applied.map(|name| &result["settings"][name])),
        json!(["1MiB", "3MiB", "off", "reno"])
    );
    assert!(result["send_buffer_bytes"].as_u64().unwrap() <= 1 << 20);
    on_a_strict_host(&format!("{plain} --tcp-wmem 1MiB")).expect_status(0);

    let programs = "link --link loopback --server-wait 0 --server true --client true";
    on_a_strict_host(programs).expect_status(0);
    for (command, setting, holds) in [
        (plain, "--tcp-wmem 4MiB", "1MiB"),
        (plain, "--tcp-slow-start-after-idle on", "off"),
        (programs, "--tcp-rmem 32MiB", "3MiB"),
        (programs, "--congestion cubic", "reno"),
    ] {
        on_a_strict_host(&format!("{command} {setting}"))
            .expect_error(2, &format!("the host's {holds} holds"));
    }

    let links = "sweep --link unix,loopback --volume 1MiB --repeat 1 --format csv";
    let table = on_a_strict_host(links).expect_status(0).stdout;
    let mut cells = csv::Reader::from_reader(table.as_bytes());
    let loopback: HashMap<String, String> = cells.deserialize().last().unwrap().unwrap();
    assert!(!loopback["ratio"].is_empty(), "{table}");
}

#[test]
#[ignore = "needs iproute2, and user and mount namespaces"]
fn a_buffer_that_the_host_would_clamp_is_refused() {
    let sender = Sender::start("--volume 1MiB");
    let receiver = format!("receiver '{}' --rcvbuf", sender.conninfo());
    for (command, limit) in [
        ("run --link loopback --sndbuf", "wmem_max"),
        ("run --link unix --rows 100 --rcvbuf", "rmem_max"),
        ("sweep --link unix --sndbuf auto --sndbuf", "wmem_max"),
        ("sender --listen 127.0.0.1:0 --sndbuf", "wmem_max"),
        (&receiver, "rmem_max"),
    ] {
        let more = sysctl(limit) + 4096;
        on_a_strict_host(&format!("{command} {more}"))
            .expect_error(2, &format!("net.core.{limit}={more}"));
    }
}

#[test]
#[ignore = "needs root, and its privileges on the host"]
fn root_gets_a_buffer_past_the_hosts_limit() {
    let [send, receive] = ["wmem_max", "rmem_max"].map(|limit| sysctl(limit) + 4096);
    let result = run(&format!(
        "--link loopback --warmup 0 --duration 500ms --sndbuf {send} --rcvbuf {receive}"
    ));
    assert_eq!(result["send_buffer_bytes"], 2 * send);
    assert_eq!(result["tcp"]["receive_buffer_bytes"], 2 * receive);
}

#[test]
#[ignore = "needs /dev/shm, which Linux keeps in memory"]
fn a_real_fsync_in_memory_is_refused() {
    let real = "run --link unix --fsync real --volume 1MiB";
    let mut command = walsim(real);
    command.env("TMPDIR", "/dev/shm");
    finish(command).expect_error(2, "/dev/shm is in memory");
    let sender = Sender::start("");
    for command in [
        format!("{real} --directory /dev/shm/not/made/yet"),
        format!("probe '{}' --directory /dev/shm", sender.conninfo()),
    ] {
        finish(walsim(&command)).expect_error(2, "is in memory");
    }
}

#[test]
#[ignore = "needs taskset"]
fn two_ends_are_not_pinned_to_one_core() {
    let first_core = "$(awk -F'[-,\\t]' '/Cpus_allowed_list/ { print $2 }' /proc/self/status)";
    finish(shell(&format!(
        "taskset -c {first_core} {WALSIM} run --link unix --pin"
    )))
    .expect_error(2, "only one core");
}

#[test]
fn commits_that_wait_for_nothing_are_given_as_at_most() {
    let answer = run("--link model --clients 4 --duration 1s")["answer"].take();
    let reason = answer["reason"].as_str().unwrap();
    assert!(
        answer["verdict"] == "marginal" && reason.contains("at most"),
        "{answer}"
    );
}

#[test]
fn a_result_with_a_warning_that_is_no_longer_given_still_opens() {
    let mut result = run("--link model --duration 1s");
    result["warnings"] = json!(["sndbuf 64MiB was clamped to 8.0 MiB"]);
    result["warning_kinds"] = json!(["link-set-up"]);
    let directory = scratch();
    let path = directory.path().join("old.jsonl");
    std::fs::write(&path, format!("{result}\n")).unwrap();
    let report = succeed(walsim(&format!("report {}", path.display())));
    assert!(report.stdout.contains("was clamped"), "{}", report.stdout);
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_load_that_a_real_primary_cannot_write_gives_no_figure() {
    let bin = newest_installation().bin;
    finish(walsim(&format!(
        "run --link unix --postgres {} --wal-rate 100GiB/s --warmup 0 --duration 700ms",
        bin.display()
    )))
    .expect_error(1, "wal_rate = 100GiB/s cannot be obeyed");
}
