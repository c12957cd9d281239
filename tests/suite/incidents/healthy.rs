//! The parts of a site in which nothing is wrong.

use super::site::{Site, set, wait_for};
use crate::support::*;

/// Adds a part, and returns the number of standbys and consumers that it has.
type Add = fn(&mut Site) -> usize;

pub const PARTS: &[(&str, Add)] = &[
    ("namesakes", namesakes),
    ("cascade", cascade),
    ("delayed standby", |site| {
        site.standby("delayed", "recovery_min_apply_delay = 1h");
        1
    }),
    ("subscriber", |site| {
        site.subscriber("fine", "");
        site.repeat(
            "rows",
            "insert into fine select coalesce(max(id), 0) + 1 from fine;",
        );
        1
    }),
    ("capture", |site| {
        site.capture("prompt", true);
        1
    }),
    ("pg_recvlogical", pg_recvlogical),
    ("polled slot", |site| {
        site.make_logical_slot("polled");
        let poll = "insert into busy values ('');
                    select pg_replication_slot_advance('polled', pg_current_wal_lsn());";
        site.repeat("polls", poll);
        0
    }),
    ("pg_receivewal", |site| {
        site.make_slot("archive");
        site.receive_wal("archive", "-S archive");
        1
    }),
    ("quorum with one away", |site| {
        site.receive_wal("witness", "--synchronous");
        set(
            &site.primary,
            "synchronous_standby_names",
            "ANY 1 (witness, spare)",
        );
        site.repeat(
            "commits",
            "set synchronous_commit = on; insert into busy values ('');",
        );
        1
    }),
    ("archiver that failed once", |site| {
        set(
            &site.primary,
            "archive_command",
            "[ -e once ] || { touch once; false; }",
        );
        wait_until("it has failed", || {
            site.write_segments(1);
            site.primary.data().join("once").exists()
        });
        wait_for(
            &site.primary,
            "select last_archived_time > last_failed_time from pg_stat_archiver",
        );
        0
    }),
];

/// Two standbys without slots, of which one's name is the start of the other's, and a third like the first.
fn namesakes(site: &mut Site) -> usize {
    for (server, name) in [("twin1", "db"), ("twin2", "db"), ("twin3", "db2")] {
        let conninfo = format!("application_name={name} {}", site.primary.conninfo());
        site.copy(server, &format!("primary_conninfo = '{conninfo}'"));
    }
    for server in ["twin1", "twin2", "twin3"] {
        site.server(server).start();
    }
    let rows = "from pg_stat_replication where application_name like 'db%' and state = 'streaming'";
    wait_for(&site.primary, &format!("select count(*) = 3 {rows}"));
    3
}

pub fn cascade(site: &mut Site) -> usize {
    let conninfo = site.standby("middle", "").conninfo();
    site.copy(
        "leaf",
        &format!("primary_conninfo = '{conninfo} application_name=leaf'"),
    )
    .start();
    wait_for(
        site.server("middle"),
        "select state = 'streaming' from pg_stat_replication",
    );
    2
}

fn pg_recvlogical(site: &mut Site) -> usize {
    site.make_logical_slot("stock");
    let arguments =
        "-d postgres -S stock --start -f - -o proto_version=1 -o publication_names=stock";
    let client = Background::start(site.primary.client("pg_recvlogical", arguments));
    site.clients.insert("stock", client);
    site.wait_until_it_streams("pg_recvlogical");
    1
}
