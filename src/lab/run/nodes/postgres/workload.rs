//! What each workload asks of a real primary: its tables, and its script for pgbench.

use std::path::Path;

use crate::backends::postgres::{Cluster, Installation, PgbenchRun, PgbenchScript, finish};
use crate::replication::primary::{Load, Script};
use crate::spec::{PostgresNodes, Replication, read_utf8};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};

const LARGEST_SCRIPT: Size = Size::mib(1);
const LARGEST_INIT_SQL: Size = Size::mib(1024);
/// About what one unit of scale takes in any workload's tables and indexes.
const SPACE_FOR_EACH_UNIT: Size = Size::mib(17);

const RANDOM_INDEX: &str = "INSERT INTO random_index SELECT gen_random_uuid(), gen_random_uuid() \
                            FROM generate_series(1, 200);";
const BULK: &str = "INSERT INTO bulk SELECT n, repeat('x', 1000) FROM generate_series(1, 1000) n;";

/// Refuses a workload that this build cannot run, and a file that cannot be read.
pub fn check(load: &Load, nodes: &PostgresNodes, installation: &Installation) -> Result<()> {
    installation.require("pgbench", "runs the workload")?;
    installation.require("psql", "prepares the workload's tables")?;
    let is_logical = nodes.replication == Replication::Logical;
    if is_logical {
        installation.require("pg_dump", "gives the subscriber its tables")?;
    }
    let needs = [
        (is_logical, 10, "replication = logical"),
        (!nodes.data_read_latency.is_zero(), 12, "data_read_latency"),
        (
            load.script == Script::RandomIndex,
            13,
            "workload = random-index",
        ),
    ];
    let major = installation.version.major();
    if let Some((_, oldest, what)) = needs
        .iter()
        .find(|&&(is_used, oldest, _)| is_used && major < oldest)
    {
        return Err(Failure::input(format!(
            "{what} cannot be obeyed: it needs PostgreSQL {oldest} or later, and the server in {} \
             is {}",
            nodes.bin.display(),
            installation.release
        )));
    }
    pgbench_run(load, 0).map(drop)
}

/// A guess, made before the tables exist. What `init_sql` adds is not known.
pub fn space_for_tables(load: &Load) -> Size {
    Size(SPACE_FOR_EACH_UNIT.bytes() * u64::from(load.scale))
}

/// The statements that make a workload's tables. None stands for pgbench's own tables.
pub fn tables(load: &Load) -> Option<String> {
    let scale = u64::from(load.scale);
    match load.script {
        Script::RandomIndex => Some(format!(
            "CREATE TABLE random_index (a uuid, b uuid);
             INSERT INTO random_index SELECT gen_random_uuid(), gen_random_uuid() FROM \
             generate_series(1, {});
             ALTER TABLE random_index ADD PRIMARY KEY (a), ADD UNIQUE (b);
             VACUUM ANALYZE random_index;",
            scale * 100_000
        )),
        Script::Bulk => Some(format!(
            "CREATE TABLE bulk (n bigint, filler text);
             INSERT INTO bulk SELECT n, repeat('x', 1000) FROM generate_series(1, {}) n;
             VACUUM ANALYZE bulk;",
            scale * 14_000
        )),
        Script::Messages | Script::TpcbLike | Script::SimpleUpdate | Script::File(_) => None,
    }
}

/// Makes the workload's tables on a running primary, and then runs the user's `init_sql`.
pub fn make_tables(cluster: &Cluster, load: &Load, init_sql: Option<&Path>) -> Result<()> {
    let made = match tables(load) {
        Some(statements) => run_sql(cluster, "tables.sql", statements.as_bytes()),
        None => {
            let mut pgbench = cluster.client("pgbench");
            pgbench.args(["-i", "-q", "-s", &load.scale.to_string()]);
            finish(pgbench)
        }
    };
    made.map_err(|failure| failure.within("cannot make the workload's tables"))?;
    let Some(path) = init_sql else { return Ok(()) };
    let ran = run_sql(cluster, "init.sql", &read_utf8(path, LARGEST_INIT_SQL)?);
    ran.map_err(|failure| failure.within(format_args!("init_sql {}", path.display())))
}

/// The servers' account may be unable to read the user's file, so psql is given a copy.
fn run_sql(cluster: &Cluster, name: &str, statements: &[u8]) -> Result<()> {
    let mut psql = cluster.client("psql");
    psql.args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-o", "/dev/null", "-f"]);
    psql.arg(cluster.scratch.write(name, statements)?);
    finish(psql)
}

pub fn pgbench_run(load: &Load, seed: u64) -> Result<PgbenchRun> {
    let script = match &load.script {
        Script::TpcbLike => PgbenchScript::BuiltIn("tpcb-like"),
        Script::SimpleUpdate => PgbenchScript::BuiltIn("simple-update"),
        Script::RandomIndex => PgbenchScript::Prepared(RANDOM_INDEX),
        Script::Bulk => PgbenchScript::Prepared(BULK),
        // It is read for every run, which a pipe would not allow.
        Script::File(path) if !path.is_file() => {
            return Err(Failure::input(format!(
                "workload {}: not a regular file",
                load.script.spell()
            )));
        }
        Script::File(path) => PgbenchScript::Simple(read_utf8(path, LARGEST_SCRIPT)?),
        Script::Messages => {
            return Err(Failure::input(
                "pgbench has no script for the workload messages",
            ));
        }
    };
    Ok(PgbenchRun {
        name: load.script.spell(),
        script,
        scale: load.scale,
        clients: load.commits.clients,
        per_second: load.commits.per_second,
        level: load.commits.level,
        seed,
    })
}
