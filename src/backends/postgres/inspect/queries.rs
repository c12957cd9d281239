//! The SQL of a look. Each part is one member of a JSON object, whose names are those of `rows`.
//!
//! Each view is read once for a whole list, since a call for each row would cost a server with many
//! standbys the square of their number. No part returns a password or the text of a query.

use crate::backends::postgres::Version;

/// An expression that a server may refuse without the others being lost.
pub struct Part {
    pub member: &'static str,
    /// What is lost without it.
    pub what: &'static str,
    pub sql: String,
}

fn part(member: &'static str, what: &'static str, sql: impl Into<String>) -> Part {
    Part {
        member,
        what,
        sql: sql.into(),
    }
}

pub fn select<'a>(parts: impl IntoIterator<Item = &'a Part>) -> String {
    let members: String = parts
        .into_iter()
        .map(|Part { member, sql, .. }| format!(", '{member}', {sql}"))
        .collect();
    format!("SELECT json_build_object('in_recovery', pg_is_in_recovery(){members})")
}

const SETTINGS: &str = "'port', 'cluster_name', 'synchronous_standby_names', 'synchronous_commit',
    'wal_sender_timeout', 'wal_receiver_timeout', 'primary_slot_name', 'recovery_min_apply_delay',
    'max_standby_streaming_delay', 'max_standby_archive_delay', 'hot_standby_feedback',
    'recovery_prefetch', 'logical_decoding_work_mem', 'archive_mode', 'summarize_wal',
    'synchronized_standby_slots', 'idle_replication_slot_timeout', 'wal_retrieve_retry_interval',
    'max_logical_replication_workers', 'max_connections', 'max_worker_processes', \
                        'max_wal_senders',
    'max_prepared_transactions', 'max_locks_per_transaction', 'recovery_target',
    'recovery_target_lsn', 'recovery_target_name', 'recovery_target_time', 'recovery_target_xid',
    'recovery_target_timeline', 'wal_keep_segments'";
/// These may hold a password, so only whether they are set is read.
const COMMANDS: &str =
    "'primary_conninfo', 'archive_command', 'archive_library', 'restore_command'";
const SIZES: &str = "'wal_segment_size', 'max_wal_size', 'wal_keep_size'";

/// What changes seldom, or takes long to read.
pub fn facts(version: Version, is_monitor: bool) -> Vec<Part> {
    let sees_all = match version.major() {
        ..10 => "current_setting('is_superuser')::bool",
        _ => "pg_has_role('pg_read_all_stats', 'usage')",
    };
    let settings = format!(
        "(SELECT json_object_agg(name, CASE
             WHEN name IN ({COMMANDS}) THEN CASE WHEN setting = '' THEN '' ELSE 'set' END
             WHEN name IN ({SIZES}) THEN pg_size_bytes(current_setting(name))::text
             ELSE setting END)
          FROM pg_settings WHERE name IN ({SETTINGS}, {COMMANDS}, {SIZES}))"
    );
    let mut parts = vec![
        part("user", "the user's name", "current_user"),
        part("sees_all", "the user's privileges", sees_all),
        part("address", "its address", "host(inet_server_addr())"),
        part(
            "system_identifier",
            "its system identifier",
            "(SELECT system_identifier::text FROM pg_control_system())",
        ),
        part("settings", "its settings", settings),
    ];
    if is_monitor && version.major() >= 10 {
        parts.push(part("wal_files", "the files in pg_wal", WAL_FILES));
    }
    if is_monitor && version.major() >= 12 {
        parts.push(part("unarchived", "the archive's backlog", unarchived()));
        parts.push(part("source", "the address of its upstream", SOURCE));
    }
    parts
}

const WAL_FILES: &str = r#"(SELECT json_build_object('size', sum(size),
        'strays', coalesce(sum(size) FILTER (WHERE NOT is_segment), 0),
        'oldest', min(substr(name, 9)) FILTER (WHERE is_segment),
        'newest', max(substr(name, 9)) FILTER (WHERE is_segment),
        'first_of_timeline',
            (array_agg(name ORDER BY left(name, 8) DESC, name) FILTER (WHERE is_segment))[1],
        'history', max(left(name, 8)) FILTER (WHERE name ~ '^[0-9A-F]{8}[.]history$'))
    FROM (SELECT name COLLATE "C", size, name ~ '^[0-9A-F]{24}$' AS is_segment
          FROM pg_ls_waldir()) files)"#;

/// The host and the port in `primary_conninfo`. Passwords are cut out before it is searched.
const SOURCE: &str = r"(SELECT json_build_object(
        'host', substring(info FROM $$^(?:.*\s)?host(?:addr)?\s*=\s*'?([\w.:/,-]+)$$),
        'port', substring(info FROM $$^(?:.*\s)?port\s*=\s*'?([\d,]+)$$))
    FROM regexp_replace(current_setting('primary_conninfo'),
        $$password\s*=\s*('(\\.|[^'\\])*'|(\\.|\S)*)$$, '', 'g') info)";

fn unarchived() -> String {
    format!(
        r#"(SELECT json_build_object('count', count(*), 'age', {},
                'oldest', min(substr(name, 9, 16) COLLATE "C") FILTER (WHERE length(name) = 30))
            FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready')"#,
        age("min(modification)")
    )
}

/// The position comes after the views, so that no standby seems ahead of it.
pub fn look(version: Version, in_recovery: bool) -> Vec<Part> {
    let redo = version.translate("(SELECT redo_lsn FROM pg_control_checkpoint())");
    let mut parts = vec![
        part("senders", "pg_stat_replication", senders(version)),
        part("slots", "its slots", slots(version)),
        part("archiver", "pg_stat_archiver", archiver(version)),
        part("redo", "its last checkpoint", redo),
    ];
    if version.major() >= 17 {
        let state = |column| format!("(SELECT {column} FROM pg_get_wal_summarizer_state())");
        parts.extend([
            part("summarized", "its WAL summaries", state("summarized_lsn")),
            part(
                "summarizer_reached",
                "its summarizer's position",
                state("pending_lsn"),
            ),
        ]);
    }
    if in_recovery {
        parts.extend(of_a_standby(version));
    } else {
        parts.extend(of_a_primary(version));
    }
    parts
}

fn of_a_primary(version: Version) -> Vec<Part> {
    let mut parts = vec![part("oldest_writer", "its transactions", oldest_writer())];
    if version.major() >= 10 {
        // A lightweight lock has the same name.
        let waiting = format!(
            "(SELECT json_build_object('count', count(*), 'longest', {},
                  'oldest_began', extract(epoch FROM min(query_start)))
              FROM pg_stat_activity WHERE wait_event_type = 'IPC' AND wait_event = 'SyncRep')",
            age("min(query_start)")
        );
        parts.extend([
            part("waiting_commits", "the commits that wait", waiting),
            part("subscriptions", "its subscriptions", subscriptions(version)),
            part("workers", "its subscriptions' workers", workers(version)),
        ]);
    }
    let flushed = version.translate("pg_current_wal_flush_lsn()");
    parts.push(part("flushed", "the WAL position", flushed));
    parts
}

fn of_a_standby(version: Version) -> Vec<Part> {
    // The server may be promoted at any moment, and some of these then raise an error.
    let in_recovery = |function| {
        let function = version.translate(function);
        format!("CASE WHEN pg_is_in_recovery() THEN {function} END")
    };
    // The view writes its connection string without quotes, so a name ends where a keyword begins.
    let receiver = format!(
        "(SELECT json_build_object('status', status, 'slot', slot_name,
              'upstream_position', latest_end_lsn, 'written', {}, 'upstream_port', {},
              'name', regexp_replace(substring(conninfo FROM '(?:^| )application_name=(.*)'),
                                     ' [a-z_]+=.*', ''),
              'silence', {}, 'process', {})
           FROM pg_stat_wal_receiver r LEFT JOIN pg_stat_activity a ON a.pid = r.pid)",
        since(13, version, "written_lsn"),
        since(11, version, "sender_port"),
        age("last_msg_receipt_time"),
        process(BLOCKERS)
    );
    let conflicts = "(SELECT sum(confl_tablespace + confl_lock + confl_snapshot + confl_bufferpin
                                 + confl_deadlock) FROM pg_stat_database_conflicts)";
    let oldest_snapshot = first_process(
        BLOCKERS,
        "a.backend_xmin IS NOT NULL AND a.xact_start IS NOT NULL AND a.pid <> pg_backend_pid()
         ORDER BY age(a.backend_xmin) DESC, a.xact_start",
    );
    let is_paused = in_recovery("pg_is_wal_replay_paused()");
    let replayed = in_recovery("pg_last_wal_replay_lsn()");
    let received = in_recovery("pg_last_wal_receive_lsn()");
    let mut parts = vec![
        part("receiver", "pg_stat_wal_receiver", receiver),
        part("is_paused", "whether replay is paused", is_paused),
        part("conflicts", "its conflicts", conflicts),
        part("oldest_snapshot", "its transactions", oldest_snapshot),
        part("replayed", "the replay position", replayed),
        part("received", "the WAL position", received),
    ];
    if version.major() >= 10 {
        // pg_blocking_pids does not know the startup process.
        let holders = "ARRAY(SELECT DISTINCT held.pid
            FROM pg_locks wanted JOIN pg_locks held USING (database, relation)
            WHERE wanted.pid = a.pid AND NOT wanted.granted AND held.granted AND held.pid <> a.pid)";
        let startup = first_process(holders, "a.backend_type = 'startup'");
        parts.push(part("startup", "what replay waits for", startup));
    }
    parts
}

fn age(moment: &str) -> String {
    format!("extract(epoch FROM clock_timestamp() - {moment})")
}

/// `sql` from that major version on, and NULL before it.
fn since(major: u32, version: Version, sql: &str) -> String {
    if version.major() >= major {
        sql
    } else {
        "NULL"
    }
    .to_owned()
}

const BLOCKERS: &str = "pg_blocking_pids(a.pid)";

/// The row `a` of `pg_stat_activity`, if the user may see it.
fn process(blockers: &str) -> String {
    format!(
        "CASE WHEN a.backend_start IS NOT NULL THEN json_build_object(
             'pid', a.pid, 'age', {}, 'transaction_age', {},
             'wait', CASE WHEN a.wait_event IS NOT NULL
                 THEN json_build_object('class', a.wait_event_type, 'name', a.wait_event) END,
             'blockers', CASE WHEN a.wait_event_type = 'Lock' THEN {blockers} END) END",
        age("a.backend_start"),
        age("a.xact_start")
    )
}

fn first_process(blockers: &str, condition: &str) -> String {
    let process = process(blockers);
    format!("(SELECT {process} FROM pg_stat_activity a WHERE {condition} LIMIT 1)")
}

fn list(members: &str, from: &str) -> String {
    format!("(SELECT coalesce(json_agg(json_build_object({members})), '[]') FROM {from})")
}

fn senders(version: Version) -> String {
    let lags = ["write_lag", "flush_lag", "replay_lag"]
        .map(|lag| since(10, version, &format!("extract(epoch FROM {lag})")));
    // An apply worker words its command in a way of its own.
    let is_subscriber = r#"CASE WHEN a.query LIKE 'START_REPLICATION%' THEN
        a.query LIKE '% SLOT "%" LOGICAL % (proto_version ''%publication_names ''"%' END"#;
    let members = format!(
        "'pid', r.pid, 'name', coalesce(r.application_name, ''), 'address', host(r.client_addr),
         'port', nullif(r.client_port, -1), 'state', r.state, 'sync_state', sync_state,
         'positions', ARRAY[{}], 'lags', ARRAY[NULL, {}]::float8[],
         'reply_time', {}, 'reply_age', {}, 'process', {}, 'is_subscriber', {is_subscriber}",
        version.translate("sent_lsn, write_lsn, flush_lsn, replay_lsn"),
        lags.join(", "),
        since(12, version, "extract(epoch FROM reply_time)"),
        since(12, version, &age("reply_time")),
        since(10, version, &process(BLOCKERS)),
    );
    let from = "pg_stat_replication r LEFT JOIN pg_stat_activity a ON a.pid = r.pid";
    list(&members, from)
}

fn slots(version: Version) -> String {
    let invalidation = match version.major() {
        ..16 => "NULL",
        16 => "CASE WHEN conflicting THEN 'rows_removed' END",
        _ => "invalidation_reason",
    };
    let members = format!(
        "'name', slot_name, 'is_logical', slot_type = 'logical', 'active_pid', active_pid,
         'restart', restart_lsn, 'confirmed', confirmed_flush_lsn, 'wal_status', {}, 'room', {},
         'invalidation', {invalidation}, 'inactive_for', {},
         'is_temporary', coalesce({}, false), 'is_synced', coalesce({}, false)",
        since(13, version, "wal_status"),
        since(13, version, "safe_wal_size"),
        since(17, version, &age("inactive_since")),
        since(10, version, "temporary"),
        since(17, version, "synced AND pg_is_in_recovery()"),
    );
    list(&members, "pg_replication_slots")
}

fn archiver(version: Version) -> String {
    format!(
        "(SELECT json_build_object('archived', archived_count, 'failed', failed_count,
              'since_success', {}, 'since_failure', {}, 'failed_file', last_failed_wal,
              'process', {}) FROM pg_stat_archiver)",
        age("last_archived_time"),
        age("last_failed_time"),
        since(
            14,
            version,
            &first_process(BLOCKERS, "a.backend_type = 'archiver'")
        ),
    )
}

fn oldest_writer() -> String {
    format!(
        "(SELECT json_build_object('xid', xid::text::bigint, 'pid', pid, 'gid', gid,
              'database', datname, 'age', {})
          FROM (SELECT backend_xid AS xid, pid, NULL::text AS gid, datname, xact_start
                FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start IS NOT NULL
                UNION ALL
                SELECT transaction, NULL, gid, database, prepared FROM pg_prepared_xacts) writers
          ORDER BY age(xid) DESC LIMIT 1)",
        age("xact_start")
    )
}

/// Only some columns of `pg_subscription` are public, and in older versions its `oid` is not.
fn subscriptions(version: Version) -> String {
    let id = match version.major() {
        ..15 => "(SELECT subid FROM pg_stat_subscription WHERE subname = s.subname LIMIT 1)",
        _ => "s.oid",
    };
    let count = |column: &str| since(15, version, column);
    let members = format!(
        "'id', {id}::bigint, 'name', s.subname, 'database', d.datname, 'slot', s.subslotname,
         'is_enabled', s.subenabled, 'apply_errors', {}, 'sync_errors', {},
         'uncopied_tables', CASE WHEN d.datname = current_database() THEN
             (SELECT count(*) FROM pg_subscription_rel
              WHERE srsubid = {id} AND srsubstate NOT IN ('s', 'r')) END",
        count("e.apply_error_count"),
        count(match version.major() {
            ..19 => "e.sync_error_count",
            _ => "e.sync_table_error_count",
        }),
    );
    let errors = match version.major() {
        ..15 => "",
        _ => "LEFT JOIN pg_stat_subscription_stats e ON e.subid = s.oid",
    };
    let from = format!("pg_subscription s JOIN pg_database d ON d.oid = s.subdbid {errors}");
    list(&members, &from)
}

fn workers(version: Version) -> String {
    let members = format!(
        "'subscription', w.subid::bigint, 'pid', w.pid, 'received', w.received_lsn, 'process', {},
         'role', CASE WHEN w.relid IS NOT NULL THEN 'sync'
                      WHEN {} IS NOT NULL THEN 'parallel' ELSE 'leader' END",
        process(BLOCKERS),
        since(16, version, "w.leader_pid"),
    );
    let from = "pg_stat_subscription w LEFT JOIN pg_stat_activity a ON a.pid = w.pid
                WHERE w.pid IS NOT NULL";
    list(&members, from)
}
