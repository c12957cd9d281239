//! What `walsim sender` does for a CI job: its port file, its end, its warnings and its summary.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::check_client::CLIENTS;
use crate::support::*;

/// Runs a faulty client until it ends, or until the sender has.
fn start_faulty(
    class: &str,
    sender: &Sender,
    directory: &std::path::Path,
    end: &str,
) -> Background {
    let mut command = Command::new("python3");
    command
        .arg(format!("{CLIENTS}/faulty.py"))
        .arg(class)
        .arg(directory);
    command.args(end.split_whitespace());
    command.env("PGHOST", "127.0.0.1").env("PGUSER", "test");
    command.env("PGPORT", sender.port.to_string());
    Background::start(command)
}

fn stop(mut sender: Sender) -> String {
    sender.process.signal(Signal::SIGTERM);
    assert_eq!(sender.process.wait().code(), Some(0));
    sender.process.log()
}

#[test]
fn it_writes_its_port_and_ends_when_a_client_has_all() {
    let home = scratch();
    let file = home.path().join("port");
    let mut sender = Background::start(walsim(&format!(
        "sender --listen 0 --port-file {} --volume 3MiB --exit-when-done --fault \
         flip@0/1000100,disconnect@0/1200100",
        file.display()
    )));
    wait_until("the port is written", || file.exists());
    let port: u16 = std::fs::read_to_string(&file)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    succeed(walsim(&format!(
        "receiver 'host=127.0.0.1 port={port} application_name=mine' --start-lsn 0/1100000 \
         --end-lsn 0/1300000 --wal-retrieve-retry-interval 100ms"
    )));
    assert_eq!(sender.wait().code(), Some(0));
    let log = sender.log();
    let summary = "\"mine\" at 127.0.0.1 was sent 0/1100000 to 0/1300000 in 2 streams; it \
                   acknowledged write 0/1300000";
    assert!(
        log.contains(summary) && log.contains("it kept every rule"),
        "{log}"
    );
    assert!(log.contains("flip@0/1000100 never fired"), "{log}");
    assert_eq!(log.matches("never fired").count(), 1, "{log}");
}

#[test]
fn flags_that_cannot_be_obeyed_are_refused() {
    let home = scratch();
    let home = home.path().display();
    for (flags, words) in [
        ("--listen 0 --exit-when-done".to_owned(), "give --volume"),
        (
            "--listen 0 --exit-when-done --rows 100".to_owned(),
            "--rows",
        ),
        (
            format!("--listen {home}/socket --port-file {home}/port"),
            "Unix socket",
        ),
        (
            format!("--listen 0 --port-file {home}/none/port"),
            "cannot write",
        ),
    ] {
        finish(walsim(&format!("sender {flags}"))).expect_error(2, words);
    }
}

#[test]
#[ignore = "needs python3"]
fn each_broken_rule_gets_a_warning_and_a_line_in_the_summary() {
    for (class, flags, breach) in [
        ("AcksNonsenseAndLeaves", "", "ack-beyond-sent at FF/0"),
        (
            "FlushesAheadOfWrite",
            "--volume 1MiB",
            "flush-ahead-of-write at 0/1020000",
        ),
        ("AcksBackwards", "--volume 1MiB", "ack-backwards"),
        (
            "ResumesLate",
            "--volume 2MiB --fault disconnect@0/1100000",
            "resume-too-late at 0/2000000",
        ),
        (
            "NeverAcks",
            "--volume 1MiB --wal-sender-timeout 2s",
            "keepalive-unanswered",
        ),
    ] {
        let (sender, directory) = (Sender::start(flags), scratch());
        let client = start_faulty(class, &sender, directory.path(), "");
        sender
            .process
            .wait_for_log(&format!("broke the rule {breach}"));
        drop(client);
        let log = stop(sender);
        assert_eq!(log.matches(breach).count(), 2, "{log}");
    }
}

#[test]
#[ignore = "needs python3"]
fn only_a_client_that_has_read_everything_is_done() {
    let flags = "--volume 256KiB --exit-when-done";
    let (mut sender, directory) = (Sender::start(flags), scratch());
    start_faulty("LeavesWithWalUnread", &sender, directory.path(), "").wait();
    let _patient = start_faulty("AcksOnlyWhenAsked", &sender, directory.path(), "");
    assert_eq!(sender.process.wait().code(), Some(0));
    assert!(
        sender
            .process
            .log()
            .contains("acknowledged write 0/1040000")
    );

    let mut sender = Sender::start(flags);
    let _liar = start_faulty("FlushesAheadOfWrite", &sender, directory.path(), "");
    assert_eq!(sender.process.wait().code(), Some(3));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_real_standby_that_fetches_its_segment_again_breaks_no_rule() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        primary.sql("create table t as select generate_series(1, 50000)");
        let mut standby = primary.base_backup();
        primary.sql("insert into t select generate_series(1, 50000)");
        let middle = primary.sql("select pg_current_wal_insert_lsn()");
        primary.sql("insert into t select generate_series(1, 50000)");
        primary.stop();
        // At this rate the standby replies while it is still behind what it has replayed.
        let mut sender = Sender::start(&format!(
            "--trust --wal-dir {} --fault disconnect@{middle} --send-rate 20MiB/s --exit-when-done",
            primary.wal().display()
        ));
        standby.follow(&sender.conninfo());
        standby.append("postgresql.conf", "wal_retrieve_retry_interval = 100ms");
        standby.start();
        let status = sender.process.wait().code();
        let log = sender.process.log();
        assert!(
            status == Some(0) && log.contains("in 2 streams") && !log.contains("WARN"),
            "{log}"
        );
    }
}
