//! Faults of logical subscribers, and of clients that capture changes.

use std::sync::atomic::Ordering::Relaxed;

use super::site::{Site, end_the_session_shown, paste, set, wait_for, wait_for_log};
use super::{Fault, Mend};
use crate::support::*;

const FAILS: &str = "subscription-failing";
const LAGS: &str = "standby-lagging";

pub const FAULTS: &[Fault] = &[
    Fault::new("disabled", FAILS, "subscription-disabled", disabled),
    Fault::new("duplicate key", FAILS, "apply-error", duplicate_key),
    Fault::new("failing copy", FAILS, "table-sync-error", failing_copy).taking("walsenders"),
    Fault::new("no worker", FAILS, "no-worker", no_worker),
    Fault::new("lock at commit", LAGS, "subscriber-lock", lock_at_commit).taking("lock"),
    Fault::new(
        "locked parallel worker",
        LAGS,
        "subscriber-lock",
        locked_parallel_worker,
    )
    .since(16)
    .taking("lock"),
    Fault::new(
        "absent failover standby",
        LAGS,
        "failover-slot",
        absent_failover_standby,
    )
    .since(17),
    Fault::new(
        "stale confirmations",
        "wal-piling-up",
        "unconfirmed",
        stale_confirmations,
    ),
];

fn disabled(site: &mut Site) -> Mend {
    const DATABASE: &str = "sales=\"eu\" 'x'";
    site.publish("disabled");
    let subscribe = site.subscription("disabled", "enabled = false, copy_data = false");
    let server = site.other_server("disabled", "");
    server.sql(&format!(
        "create database \"{}\"",
        DATABASE.replace('"', "\"\"")
    ));
    let mut psql = server.client("psql", "-X -v ON_ERROR_STOP=1");
    psql.env("PGDATABASE", DATABASE);
    psql.args([
        "-c",
        "create table disabled (id int, body text)",
        "-c",
        &subscribe,
    ]);
    succeed(psql);
    Box::new(|site, incident| drop(paste(site.server("disabled"), incident)))
}

fn duplicate_key(site: &mut Site) -> Mend {
    site.subscriber("clash", "")
        .sql("insert into clash values (1)");
    site.primary.sql("insert into clash values (1)");
    wait_for(
        site.server("clash"),
        "select apply_error_count > 0 from pg_stat_subscription_stats",
    );
    Box::new(|site, _| drop(site.server("clash").sql("delete from clash")))
}

fn failing_copy(site: &mut Site) -> Mend {
    site.publish("copied");
    site.primary.sql("insert into copied values (1)");
    let subscribe = site.subscription("copied", "copy_data = true");
    let server = site.other_server("copied", "");
    server
        .sql("create table copied (id int primary key, body text); insert into copied values (1)");
    server.sql(&subscribe);
    wait_for_log(server, "duplicate key");
    Box::new(|site, _| drop(site.server("copied").sql("delete from copied")))
}

fn no_worker(site: &mut Site) -> Mend {
    set(
        site.subscriber("unmanned", ""),
        "max_logical_replication_workers",
        "0",
    );
    site.restart("unmanned");
    Box::new(|site, _| {
        set(
            site.server("unmanned"),
            "max_logical_replication_workers",
            "2",
        );
        site.restart("unmanned");
    })
}

const IS_LOCKED_OUT: &str =
    "select count(*) > 0 from pg_stat_activity where wait_event = 'relation'";

/// The worker has received the whole transaction, and its slot is named like that of a table's copy.
fn lock_at_commit(site: &mut Site) -> Mend {
    const NAME: &str = "orders_sync_12";
    site.subscriber(NAME, "").sql(&format!(
        "create function audit() returns trigger language plpgsql
             as 'begin insert into public.busy values (''''); return new; end';
         create constraint trigger audit after insert on {NAME} initially deferred
             for each row execute function audit();
         alter table {NAME} enable always trigger audit"
    ));
    site.hold(NAME, "begin; lock busy");
    site.primary.sql(&format!("insert into {NAME} values (1)"));
    wait_for(site.server(NAME), IS_LOCKED_OUT);
    Box::new(|site, incident| end_the_session_shown(site.server(NAME), incident))
}

fn locked_parallel_worker(site: &mut Site) -> Mend {
    set(&site.primary, "logical_decoding_work_mem", "64kB");
    site.subscriber("bulk", ", streaming = parallel");
    site.hold("bulk", "begin; lock bulk");
    site.primary
        .sql("insert into bulk select generate_series(1, 2000)");
    wait_for(site.server("bulk"), IS_LOCKED_OUT);
    Box::new(|site, incident| end_the_session_shown(site.server("bulk"), incident))
}

fn absent_failover_standby(site: &mut Site) -> Mend {
    site.subscriber("careful", ", failover = true");
    site.make_slot("awaited");
    set(&site.primary, "synchronized_standby_slots", "awaited");
    wait_until("the walsender waits", || {
        site.primary.sql("insert into busy values ('')");
        site.primary.log().contains("does not have active_pid")
    });
    Box::new(|site, incident| {
        assert!(
            incident["evidence"]
                .to_string()
                .contains("awaited is not in use")
        );
        site.receive_wal("awaited", "-S awaited --synchronous");
    })
}

fn stale_confirmations(site: &mut Site) -> Mend {
    site.capture("stale", false);
    site.primary.sql("insert into stale values (1)");
    Box::new(|site, _| {
        site.captures["stale"]
            .confirms_keepalives
            .store(true, Relaxed)
    })
}
