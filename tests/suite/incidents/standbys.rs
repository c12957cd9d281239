//! Faults of physical standbys.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;

use super::site::{Site, end_the_session_shown, paste, set, wait_for, wait_for_log};
use super::{Fault, Mend};
use crate::support::*;

const GONE: &str = "not-streaming";
const LAGS: &str = "standby-lagging";

pub const FAULTS: &[Fault] = &[
    Fault::new("old primary", GONE, "diverged", old_primary).taking("history"),
    Fault::new("pinned timeline", GONE, "timeline-pinned", pinned_timeline).taking("history"),
    Fault::new("removed WAL", GONE, "wal-removed", removed_wal).taking("history"),
    Fault::new(
        "slot over its limit",
        "slot-lost",
        "slot-invalidated",
        slot_over_its_limit,
    )
    .taking("history"),
    Fault::new("idle slot", "slot-lost", "slot-invalidated", idle_slot)
        .since(18)
        .taking("history"),
    Fault::new("low setting", LAGS, "replay-paused", low_setting).taking("history"),
    Fault::new(
        "promoted and demoted",
        GONE,
        "diverged",
        promoted_and_demoted,
    ),
    Fault::new("promoted", GONE, "promoted", promoted),
    Fault::new("stopped", GONE, "unreachable", stopped),
    Fault::new("no conninfo", GONE, "no-conninfo", no_conninfo),
    Fault::new("wrong user", GONE, "not-streaming", wrong_user).taking("walsenders"),
    Fault::new("missing slot", GONE, "slot-missing", missing_slot),
    Fault::new("shared slot", GONE, "slot-in-use", shared_slot),
    Fault::new("other cluster", GONE, "other-cluster", other_cluster),
    Fault::new("cut cascade", LAGS, "upstream-behind", cut_cascade),
    Fault::new("pause", LAGS, "replay-paused", pause),
    Fault::new("recovery target", LAGS, "recovery-target", recovery_target),
    Fault::new(
        "query in the way",
        LAGS,
        "replay-conflict",
        query_in_the_way,
    ),
    Fault::new("frozen receiver", LAGS, "receiver-stalled", frozen_receiver),
];

fn new_copy(name: &'static str) -> Mend {
    Box::new(move |site, _| {
        site.standby(name, "");
    })
}

/// Promotes a standby, which becomes the site's primary. Returns the old one, which still runs.
fn fail_over(site: &mut Site) -> Cluster {
    site.copy("heir", "").start();
    site.wait_until_it_streams("heir");
    let heir = site.servers.remove("heir").unwrap();
    heir.sql("select pg_promote()");
    std::mem::replace(&mut site.primary, heir)
}

fn old_primary(site: &mut Site) -> Mend {
    let mut old = fail_over(site);
    // It stops in the fork's own segment, or some segments later.
    let bytes = site.random.random_range(0..=1) * 3_000_000;
    old.sql(&format!(
        "select pg_logical_emit_message(true, '', repeat('x', {bytes}))"
    ));
    old.stop();
    site.make_slot("old");
    old.follow(&format!("{} application_name=old", site.primary.conninfo()));
    old.append("postgresql.conf", "primary_slot_name = old");
    old.start();
    wait_for_log(&old, "forked off current database system timeline");
    site.servers.insert("old", old);
    new_copy("old")
}

fn pinned_timeline(site: &mut Site) -> Mend {
    site.copy("pinned", "recovery_target_timeline = current");
    drop(fail_over(site));
    site.make_slot("pinned");
    let conninfo = format!("{} application_name=pinned", site.primary.conninfo());
    let pinned = site.server("pinned");
    pinned.append(
        "postgresql.conf",
        &format!("primary_conninfo = '{conninfo}'\nprimary_slot_name = pinned"),
    );
    pinned.start();
    wait_for_log(pinned, "End of WAL reached on timeline 1");
    Box::new(|site, _| {
        set(site.server("pinned"), "recovery_target_timeline", "latest");
        site.restart("pinned");
    })
}

/// Has a checkpoint remove all the WAL that `setting` does not keep.
fn remove_wal(site: &mut Site, setting: &str, value: &str, until: &str) {
    set(&site.primary, "wal_keep_size", "0");
    set(&site.primary, setting, value);
    wait_until(until, || {
        site.write_segments(2);
        site.primary.sql("checkpoint");
        site.primary.sql(until) == "t"
    });
    site.primary.sql("alter system reset all");
    site.primary.sql("select pg_reload_conf()");
    wait_for(
        &site.primary,
        "select current_setting('wal_keep_size') = '1GB'",
    );
}

fn removed_wal(site: &mut Site) -> Mend {
    site.copy("late", "");
    let next = site
        .primary
        .sql("select pg_walfile_name(pg_current_wal_lsn() + 1)");
    let is_gone =
        format!("select min(name) > '{next}' from pg_ls_waldir() where length(name) = 24");
    remove_wal(site, "wal_keep_size", "0", &is_gone);
    site.server("late").start();
    wait_for_log(site.server("late"), "has already been removed");
    new_copy("late")
}

const IS_LOST: &str = "select bool_or(wal_status = 'lost') from pg_replication_slots";

fn slot_over_its_limit(site: &mut Site) -> Mend {
    site.make_slot("overrun");
    remove_wal(site, "max_slot_wal_keep_size", "1MB", IS_LOST);
    Box::new(|site, incident| {
        assert!(
            incident["advice"]
                .to_string()
                .contains("max_slot_wal_keep_size")
        );
        site.drop_slot("overrun");
    })
}

fn idle_slot(site: &mut Site) -> Mend {
    site.make_slot("idle");
    std::thread::sleep(std::time::Duration::from_secs(1));
    remove_wal(site, "idle_replication_slot_timeout", "1s", IS_LOST);
    Box::new(|site, incident| {
        assert!(
            incident["advice"]
                .to_string()
                .contains("idle_replication_slot_timeout")
        );
        site.drop_slot("idle");
    })
}

fn low_setting(site: &mut Site) -> Mend {
    site.standby("small", "");
    site.primary.stop();
    site.primary
        .append("postgresql.conf", "max_connections = 25");
    site.primary.start();
    wait_for_log(site.server("small"), "insufficient parameter settings");
    Box::new(|site, incident| {
        paste(site.server("small"), incident);
        site.restart("small");
    })
}

fn promoted_and_demoted(site: &mut Site) -> Mend {
    let server = site.standby("demoted", "");
    server.sql("select pg_promote()");
    server.stop();
    server.append("standby.signal", "");
    server.start();
    wait_for_log(server, "is behind recovery timeline");
    new_copy("demoted")
}

fn promoted(site: &mut Site) -> Mend {
    site.standby("rival", "").sql("select pg_promote()");
    new_copy("rival")
}

fn stopped(site: &mut Site) -> Mend {
    site.standby("stopped", "").crash();
    Box::new(|site, _| site.server("stopped").start())
}

fn reconnect(name: &'static str) -> Mend {
    Box::new(move |site, _| {
        let conninfo = format!("{} application_name={name}", site.primary.conninfo());
        set(site.server(name), "primary_conninfo", &conninfo);
    })
}

fn no_conninfo(site: &mut Site) -> Mend {
    site.copy_with_slot("untold", "primary_conninfo = ''")
        .start();
    reconnect("untold")
}

fn wrong_user(site: &mut Site) -> Mend {
    let conninfo = format!(
        "primary_conninfo = '{} user=nobody'",
        site.primary.conninfo()
    );
    let server = site.copy_with_slot("refused", &conninfo);
    server.start();
    wait_for_log(server, "role \"nobody\" does not exist");
    reconnect("refused")
}

fn missing_slot(site: &mut Site) -> Mend {
    let server = site.copy("slotless", "primary_slot_name = never_made");
    server.start();
    wait_for_log(server, "\"never_made\" does not exist");
    Box::new(|site, incident| drop(paste(&site.primary, incident)))
}

fn shared_slot(site: &mut Site) -> Mend {
    site.make_slot("shared");
    site.receive_wal("squatter", "-S shared");
    let server = site.copy("second", "primary_slot_name = shared");
    server.start();
    wait_for_log(server, "is active for PID");
    Box::new(|site, incident| {
        assert!(paste(&site.primary, incident).starts_with("squatter"));
        site.make_slot("second");
        set(site.server("second"), "primary_slot_name", "second");
    })
}

fn other_cluster(site: &mut Site) -> Mend {
    let mut stranger = Cluster::create(&site.primary.installation);
    stranger.start();
    stranger.sql("create role monitor login in role pg_monitor");
    stranger.stop();
    stranger.follow(&site.primary.conninfo());
    stranger.start();
    wait_for_log(&stranger, "system identifier differs");
    site.servers.insert("stranger", stranger);
    new_copy("stranger")
}

fn cut_cascade(site: &mut Site) -> Mend {
    super::healthy::cascade(site);
    set(site.server("middle"), "primary_conninfo", "");
    wait_for(
        site.server("middle"),
        "select count(*) = 0 from pg_stat_wal_receiver",
    );
    reconnect("middle")
}

fn pause(site: &mut Site) -> Mend {
    site.standby("paused", "")
        .sql("select pg_wal_replay_pause()");
    Box::new(|site, _| {
        // Another fault of the site may have the same cause.
        let seen = site.watch_until(|_| true);
        let incident = super::ongoing(&seen).find(|it| it["subject"] == "paused");
        paste(site.server("paused"), incident.unwrap());
    })
}

fn recovery_target(site: &mut Site) -> Mend {
    site.standby("restored", "recovery_target_name = 'noon'");
    site.primary
        .sql("select pg_create_restore_point('noon'), pg_switch_wal()");
    wait_for_log(site.server("restored"), "pausing at the end of recovery");
    Box::new(|site, incident| {
        assert_eq!(incident["advice"]["lines"], serde_json::json!([]));
        set(site.server("restored"), "recovery_target_name", "");
        site.restart("restored");
    })
}

pub fn query_in_the_way(site: &mut Site) -> Mend {
    site.primary
        .sql("create table reports as select generate_series(1, 100) id");
    site.standby("reader", "max_standby_streaming_delay = -1");
    site.hold(
        "reader",
        "begin isolation level repeatable read; select count(*) from reports",
    );
    if site.random.random() {
        site.primary.sql("alter table reports add note text");
    } else {
        site.primary.sql("delete from reports");
        site.primary.sql("vacuum reports");
    }
    site.primary.sql("insert into busy values ('')");
    let is_held = "select wait_event ~ 'relation|Conflict' from pg_stat_activity where \
                   backend_type = 'startup'";
    wait_for(site.server("reader"), is_held);
    Box::new(|site, incident| match incident.is_null() {
        true => drop(site.server("reader").sql(
            "select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'",
        )),
        false => end_the_session_shown(site.server("reader"), incident),
    })
}

/// Stops a process until it is dropped.
pub struct Frozen(pub Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

fn frozen_receiver(site: &mut Site) -> Mend {
    let pid = site
        .standby("frozen", "")
        .sql("select pid from pg_stat_wal_receiver");
    set(&site.primary, "wal_sender_timeout", "0");
    let frozen = Frozen(Pid::from_raw(pid.parse().unwrap()));
    kill(frozen.0, Signal::SIGSTOP).unwrap();
    Box::new(move |_, incident| {
        assert!(
            incident["advice"]["lines"].to_string().contains(&pid),
            "{incident}"
        );
        drop(frozen);
    })
}
