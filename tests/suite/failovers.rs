//! Our receiver beside `pg_receivewal`, on real servers that fail over and restart.

use std::path::Path;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::*;

/// Both receivers, each with its own directory.
struct Receivers {
    ours: Background,
    theirs: Background,
    our_wal: TempDir,
    their_wal: TempDir,
}

fn start_ours(conninfo: &str, directory: &Path, flags: &str) -> Background {
    Background::start(walsim(&format!(
        "receiver '{conninfo} application_name=ours' --directory {} --wal-retrieve-retry-interval \
         200ms {flags}",
        directory.display()
    )))
}

impl Receivers {
    fn start(installation: &Installation, conninfo: &str) -> Self {
        let (our_wal, their_wal) = (scratch(), scratch());
        let arguments = format!(
            "-v --synchronous -d '{conninfo} application_name=theirs' -D {}",
            their_wal.path().display()
        );
        Self {
            ours: start_ours(conninfo, our_wal.path(), ""),
            theirs: Background::start(installation.tool("pg_receivewal", &arguments)),
            our_wal,
            their_wal,
        }
    }

    #[track_caller]
    fn catch_up_with(&self, server: &Cluster) {
        let end = server.sql(
            "select case when pg_is_in_recovery() then pg_last_wal_receive_lsn() else \
             pg_current_wal_flush_lsn() end",
        );
        let query = format!(
            "select count(*) from pg_stat_replication where application_name in ('ours', \
             'theirs') and flush_lsn >= '{end}'"
        );
        wait_until("both have all the WAL", || server.sql(&query) == "2");
    }

    /// Ends the primary's segment, and expects both to store it as the primary has it.
    #[track_caller]
    fn finish_segment(&mut self, primary: &Cluster) -> String {
        let name = end_segment(primary);
        for directory in [&self.our_wal, &self.their_wal] {
            expect_segment(directory.path(), primary, &name);
        }
        self.ours.signal(Signal::SIGTERM);
        assert_eq!(self.ours.wait().code(), Some(0));
        succeed(walsim(&format!(
            "wal check {}",
            self.our_wal.path().display()
        )));
        name
    }
}

fn end_segment(primary: &Cluster) -> String {
    primary.sql("insert into t values (0)");
    primary.sql("select pg_walfile_name(pg_switch_wal())")
}

#[track_caller]
fn expect_segment(directory: &Path, primary: &Cluster, name: &str) {
    wait_until(&format!("{name} is stored"), || {
        directory.join(name).exists()
    });
    let read = |directory: &Path| std::fs::read(directory.join(name)).unwrap();
    assert!(read(directory) == read(&primary.wal()), "{name} differs");
}

/// The newest, since libpq takes several hosts only from version 10.
fn installation() -> Installation {
    let newest = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major);
    newest.unwrap()
}

fn primary(settings: &str) -> Cluster {
    let mut primary = Cluster::create(&installation());
    primary.append("postgresql.conf", settings);
    primary.start();
    primary.sql("create table t (i int)");
    primary
}

fn standby_of(primary: &Cluster, settings: &str) -> Cluster {
    let mut standby = primary.base_backup();
    standby.follow(&primary.conninfo());
    standby.append("postgresql.conf", settings);
    standby.start();
    standby
}

fn either(first: &Cluster, second: &Cluster) -> String {
    format!(
        "host=127.0.0.1,127.0.0.1 port={},{} user=postgres",
        first.port, second.port
    )
}

/// Restarts a primary as a standby of nobody, and promotes it.
fn promote_again(server: &mut Cluster) {
    server.stop();
    server.follow("");
    server.start();
    server.promote();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_gets_past_whole_segments_of_abandoned_wal() {
    let mut old = primary("");
    let new = standby_of(&old, "");
    let conninfo = either(&old, &new);
    let receivers = Receivers::start(&old.installation, &conninfo);
    receivers.catch_up_with(&old);
    // This one is stopped during the failover, with a whole segment of the abandoned WAL.
    let stored = scratch();
    let start = format!("--start-lsn {}", old.sql("select pg_current_wal_lsn()"));
    let paused = start_ours(&conninfo, stored.path(), &start);
    new.promote();
    expect_segment(stored.path(), &old, &end_segment(&old));
    drop(paused);
    old.sql("insert into t select generate_series(1, 1000)");
    receivers.catch_up_with(&old);
    old.crash();
    // pg_receivewal keeps asking for the segment after the switch.
    receivers
        .theirs
        .wait_for_log("is not in this server's history");
    let name = end_segment(&new);
    assert!(name.starts_with("00000002"));
    expect_segment(receivers.our_wal.path(), &new, &name);
    assert!(receivers.ours.log().contains("is not part of its history"));
    for flags in ["", &start] {
        let copy = scratch();
        for file in file_names(stored.path()) {
            std::fs::copy(stored.path().join(&file), copy.path().join(&file)).unwrap();
        }
        let _resumed = start_ours(&conninfo, copy.path(), flags);
        expect_segment(copy.path(), &new, &name);
    }

    // The old primary comes back, first in the list, and goes again.
    old.start();
    new.sql("select pg_terminate_backend(pid) from pg_stat_replication");
    receivers
        .ours
        .wait_for_log("not in the history of this server's timeline 1");
    old.stop();
    expect_segment(receivers.our_wal.path(), &new, &end_segment(&new));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_follows_the_new_primary_after_the_old_one_has_written_more() {
    for is_promoted_first in [true, false] {
        let mut old = primary("");
        let mut new = standby_of(&old, "");
        // pg_receivewal cannot follow a switch at the very start of a segment.
        old.sql("insert into t values (1)");
        wait_until("the standby has the row", || {
            new.sql("select count(*) from t") == "1"
        });
        let mut receivers = Receivers::start(&old.installation, &either(&old, &new));
        receivers.catch_up_with(&old);
        if is_promoted_first {
            new.promote()
        } else {
            new.stop()
        }
        old.sql("insert into t select generate_series(1, 1000)");
        receivers.catch_up_with(&old);
        old.crash();
        if !is_promoted_first {
            new.start();
            receivers
                .ours
                .wait_for_log("ahead of the WAL flush position");
            new.promote();
        }
        assert!(receivers.finish_segment(&new).starts_with("00000002"));
        assert!(receivers.ours.log().contains("is not part of its history"));
        let names = |directory: &TempDir| {
            let names = file_names(directory.path()).into_iter();
            // Either may have begun the next segment.
            names
                .filter(|name| name.starts_with("00000001") || !name.ends_with(".partial"))
                .collect::<Vec<_>>()
        };
        assert_eq!(names(&receivers.our_wal), names(&receivers.their_wal));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_waits_for_a_delayed_standby_that_has_restarted() {
    let primary = primary("");
    let mut standby = standby_of(&primary, "recovery_min_apply_delay = 1h");
    let mut receivers = Receivers::start(&primary.installation, &standby.conninfo());
    primary.sql("insert into t values (1)");
    primary.sql("insert into t select generate_series(1, 1000)");
    let received = format!(
        "select pg_last_wal_receive_lsn() >= '{}'",
        primary.sql("select pg_current_wal_lsn()")
    );
    wait_until("the standby has the WAL", || standby.sql(&received) == "t");
    receivers.catch_up_with(&standby);
    standby.stop();
    standby.start();
    receivers
        .ours
        .wait_for_log("ahead of the WAL flush position");
    standby.sql("alter system set recovery_min_apply_delay = 0");
    standby.sql("select pg_reload_conf()");
    receivers.finish_segment(&primary);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_gets_a_segment_in_which_an_archiving_server_was_promoted_twice() {
    let mut server = primary("archive_mode = on\narchive_command = 'false'");
    let (installation, conninfo) = (server.installation.clone(), server.conninfo());
    // One receiver is stopped before that segment, and one in it.
    let (behind, inside) = (scratch(), scratch());
    let stopped_behind = start_ours(&conninfo, behind.path(), "");
    stopped_behind.wait_for_log("streaming from");
    wait_until("it has a file", || !file_names(behind.path()).is_empty());
    drop(stopped_behind);
    // A shutdown would begin a new segment for the archiver.
    let restart = |server: &mut Cluster| {
        server.sql("insert into t values (1)");
        server.crash();
        promote_again(server);
    };
    end_segment(&server);
    server.sql("insert into t values (1)");
    let stopped_inside = start_ours(&conninfo, inside.path(), "");
    wait_until("it has a file", || !file_names(inside.path()).is_empty());
    stopped_inside.signal(Signal::SIGSTOP);
    restart(&mut server);
    restart(&mut server);
    let renamed = file_names(&server.wal())
        .into_iter()
        .filter(|name| name.ends_with(".partial"));
    assert_eq!(
        renamed.map(|name| name[8..].to_owned()).collect::<Vec<_>>(),
        ["0000000000000002.partial"; 2]
    );

    let mut receivers = Receivers::start(&installation, &conninfo);
    receivers.catch_up_with(&server);
    let name = receivers.finish_segment(&server);
    assert_eq!(name, "000000030000000000000002");
    stopped_inside.signal(Signal::SIGCONT);
    let _resumed = start_ours(&conninfo, behind.path(), "");
    for directory in [&behind, &inside] {
        expect_segment(directory.path(), &server, &name);
        for history in ["00000002.history", "00000003.history"] {
            expect_segment(directory.path(), &server, history);
        }
        succeed(walsim(&format!("wal check {}", directory.path().display())));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_outlasts_a_missing_slot_and_a_refused_login_but_not_removed_wal() {
    let server = primary("wal_keep_size = 0");
    let (conninfo, stored) = (server.conninfo(), scratch());
    finish(walsim(&format!("receiver '{conninfo}' --start-lsn FF/0")))
        .expect_error(1, "ahead of the WAL flush position");
    let create_slot = "select pg_create_physical_replication_slot('s', true)";
    server.sql(create_slot);
    let mut receiver = start_ours(&conninfo, stored.path(), "--slot s");
    receiver.wait_for_log("streaming from");
    let rules = server.data().join("pg_hba.conf");
    let set_rules = |replication: &str| {
        let text = format!("local all all trust\nhost replication all all {replication}\n");
        std::fs::write(&rules, text).unwrap();
        server.sql("select pg_reload_conf()");
    };
    let lock_out = || {
        let refusals = || receiver.log().matches("pg_hba.conf rejects").count();
        let before = refusals();
        set_rules("reject");
        wait_until("it is refused", || {
            server.sql("select pg_terminate_backend(pid) from pg_stat_replication");
            refusals() > before
        });
        server.sql("select pg_drop_replication_slot('s')");
    };
    lock_out();
    set_rules("trust");
    receiver.wait_for_log("slot \"s\" does not exist");
    server.sql(create_slot);
    expect_segment(stored.path(), &server, &end_segment(&server));

    lock_out();
    for _ in 0..2 {
        end_segment(&server);
        server.sql("checkpoint");
    }
    server.sql(create_slot);
    set_rules("trust");
    assert_eq!(receiver.wait().code(), Some(1));
    assert!(receiver.log().contains("has already been removed"));
}
