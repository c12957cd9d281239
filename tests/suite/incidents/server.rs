//! Faults of the primary as a whole: its commits, its slots and its archiver.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::site::{Site, end_the_session_shown, paste, set, wait_for, wait_for_log};
use super::standbys::Frozen;
use super::{Fault, Mend};
use crate::support::*;

const HUNG: &str = "commits-hung";
const PILES: &str = "wal-piling-up";
const ARCHIVER: &str = "archiver-failing";

/// The faults that keep a new slot from being made, or a new connection, come last.
pub const FAULTS: &[Fault] = &[
    Fault::new("forgotten slot", PILES, "slot-unused", forgotten_slot),
    Fault::new(
        "failing command",
        ARCHIVER,
        "archive-command-fails",
        failing_command,
    )
    .taking("archiver"),
    Fault::new(
        "unknown command",
        ARCHIVER,
        "archive-command-fails",
        unknown_command,
    )
    .taking("archiver"),
    Fault::new(
        "empty command",
        ARCHIVER,
        "no-archive-command",
        empty_command,
    )
    .taking("archiver"),
    Fault::new(
        "hanging command",
        ARCHIVER,
        "archiver-stalled",
        hanging_command,
    )
    .taking("archiver"),
    Fault::new("slow command", PILES, "archiver-slow", slow_command).taking("archiver"),
    Fault::new(
        "frozen summarizer",
        PILES,
        "summarizer-behind",
        frozen_summarizer,
    )
    .since(17),
    Fault::new(
        "open transaction",
        PILES,
        "open-transaction",
        open_transaction,
    )
    .taking("transaction"),
    Fault::new(
        "prepared transaction",
        PILES,
        "open-transaction",
        prepared_transaction,
    )
    .taking("transaction"),
    Fault::new(
        "absent standby",
        HUNG,
        "sync-standby-missing",
        absent_standby,
    )
    .taking("commits"),
    Fault::new("plain pg_receivewal", HUNG, "late-flush", plain_receivewal).taking("commits"),
    Fault::new("remote_apply", HUNG, "never-applies", remote_apply).taking("commits"),
    Fault::new(
        "no walsender",
        "not-streaming",
        "no-free-walsender",
        no_walsender,
    )
    .taking("walsenders"),
];

fn forgotten_slot(site: &mut Site) -> Mend {
    site.make_slot("forgotten");
    site.write_segments(1);
    Box::new(|site, _| site.receive_wal("forgotten", "-S forgotten"))
}

/// The mend is the same for all: a command that works.
fn archive_with(site: &mut Site, command: &str, segments: u32, logged: &str) -> Mend {
    set(&site.primary, "archive_command", command);
    wait_for(
        &site.primary,
        "select current_setting('archive_command') <> 'true'",
    );
    site.write_segments(segments);
    wait_for_log(&site.primary, logged);
    Box::new(|site, _| {
        std::fs::write(site.primary.data().join("mended"), "").unwrap();
        set(&site.primary, "archive_command", "true");
        site.write_segments(1);
    })
}

fn failing_command(site: &mut Site) -> Mend {
    archive_with(site, "false", 2, "archive command failed")
}

fn unknown_command(site: &mut Site) -> Mend {
    let mend = archive_with(site, "no-such-program %p", 2, "exit code 127");
    site.ripens_in(3);
    mend
}

fn empty_command(site: &mut Site) -> Mend {
    archive_with(site, "", 2, "archive_mode")
}

fn hanging_command(site: &mut Site) -> Mend {
    let mend = archive_with(site, "until [ -e mended ]; do sleep 1; done", 4, "");
    site.ripens_in(9);
    mend
}

fn slow_command(site: &mut Site) -> Mend {
    let mend = archive_with(site, "[ -e mended ] || sleep 6", 16, "");
    site.ripens_in(9);
    mend
}

fn frozen_summarizer(site: &mut Site) -> Mend {
    set(&site.primary, "summarize_wal", "on");
    let state = "from pg_get_wal_summarizer_state()";
    wait_for(
        &site.primary,
        &format!("select summarizer_pid > 0 and pending_lsn > '0/0' {state}"),
    );
    let pid = site.primary.sql(&format!("select summarizer_pid {state}"));
    let frozen = Frozen(Pid::from_raw(pid.parse().unwrap()));
    kill(frozen.0, Signal::SIGSTOP).unwrap();
    site.write_segments(9);
    site.primary.sql("checkpoint");
    Box::new(move |_, _| drop(frozen))
}

/// Writes past a transaction that `begin` leaves open, beside a client that confirms everything.
fn hold_a_slot(site: &mut Site, begin: impl FnOnce(&mut Site)) {
    site.capture("prompt", true);
    begin(site);
    site.write_segments(9);
    site.primary.sql("checkpoint");
    site.ripens_in(4);
}

fn open_transaction(site: &mut Site) -> Mend {
    hold_a_slot(site, |site| {
        site.hold("writer", "begin; insert into busy values ('')")
    });
    Box::new(|site, incident| {
        assert!(
            incident["evidence"]
                .to_string()
                .contains("max_slot_wal_keep_size")
        );
        end_the_session_shown(&site.primary, incident);
    })
}

fn prepared_transaction(site: &mut Site) -> Mend {
    let prepare = "begin; insert into busy values (''); prepare transaction 'orphan'";
    hold_a_slot(site, |site| drop(site.primary.sql(prepare)));
    Box::new(|site, incident| {
        assert!(paste(&site.primary, incident).contains("orphan"));
        site.primary.sql("commit prepared 'orphan'");
    })
}

fn hang_commits(site: &mut Site, standby: &str, level: &str) {
    set(&site.primary, "synchronous_standby_names", standby);
    site.repeat(
        "commits",
        &format!("set synchronous_commit = {level}; insert into busy values ('');"),
    );
    wait_for(
        &site.primary,
        "select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'",
    );
}

fn absent_standby(site: &mut Site) -> Mend {
    site.receive_wal("bystander", "--synchronous");
    hang_commits(site, "ANY 2 (bystander, absent)", "on");
    Box::new(|site, incident| {
        assert!(
            incident["evidence"]
                .to_string()
                .contains("Missing: absent.")
        );
        site.receive_wal("absent", "--synchronous");
    })
}

fn plain_receivewal(site: &mut Site) -> Mend {
    site.make_slot("barman");
    site.receive_wal("barman", "-S barman");
    hang_commits(site, "barman", "on");
    Box::new(|site, _| site.receive_wal("barman", "-S barman --synchronous"))
}

fn remote_apply(site: &mut Site) -> Mend {
    site.receive_wal("witness", "--synchronous");
    hang_commits(site, "witness", "remote_apply");
    Box::new(|site, _| {
        site.standby("replayer", "");
        set(&site.primary, "synchronous_standby_names", "replayer");
    })
}

fn no_walsender(site: &mut Site) -> Mend {
    site.copy_with_slot("surplus", "");
    let connect = || {
        let mut psql = site.primary.client("psql", "-X -d replication=database -c");
        psql.arg("select pg_sleep(3600)").env("PGAPPNAME", "idler");
        Background::start(psql)
    };
    let mut idlers = Vec::new();
    wait_until("all walsenders are in use", || {
        idlers.push(connect());
        site.primary.sql("select count(*) from pg_stat_replication") == "16"
    });
    site.server("surplus").start();
    wait_for_log(site.server("surplus"), "exceeds");
    Box::new(move |site, _| {
        drop(idlers);
        site.primary.sql(
            "select pg_terminate_backend(pid) from pg_stat_activity where application_name = \
             'idler'",
        );
    })
}
