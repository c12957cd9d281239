//! Logical replication between the lab's servers: the publication, the initial copy, and the subscription.
//!
//! The subscriber is a copy of the publisher from before the workload, so its subscription needs no copy of
//! the tables. The initial copy is timed first, by a subscription of its own into an empty database. That way
//! a backlog can be written once, and still be caught up with after every run's initial copy.

use std::time::{Duration, Instant};

use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use crate::backends::postgres::{self, Cluster, Server, SqlContext, finish, standby_name};
use crate::network::topology::NodeId;
use crate::replication::primary::SynchronousCommit;
use crate::results::LogicalReplication;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::Lsn;

const SUBSCRIBER: NodeId = NodeId::FIRST_STANDBY;
const COPY_DATABASE: &str = "initial_copy";
const POLL: Duration = Duration::from_millis(20);

/// Publishes all tables, unless `init_sql` has made publications of its own. The initial copy reads them as
/// the replication user.
pub async fn publish(publisher: &Client) -> Result<()> {
    let statements = "DO $$ DECLARE name text; BEGIN
        IF NOT EXISTS (SELECT FROM pg_publication) THEN CREATE PUBLICATION walsim FOR ALL TABLES; \
                      END IF;
        ALTER ROLE standby BYPASSRLS;
        FOR name IN SELECT DISTINCT schemaname FROM pg_publication_tables LOOP
            EXECUTE format('GRANT USAGE ON SCHEMA %1$I TO standby;
                            GRANT SELECT ON ALL TABLES IN SCHEMA %1$I TO standby', name);
        END LOOP;
    END $$";
    publisher
        .batch_execute(statements)
        .await
        .or_explain("cannot publish the tables")
}

/// Returns the position from which the slot has every change.
pub async fn create_slot(publisher: &Client) -> Result<Lsn> {
    let name = standby_name(SUBSCRIBER);
    let query = format!("SELECT lsn FROM pg_create_logical_replication_slot('{name}', 'pgoutput')");
    let row = publisher.query_one(&query, &[]).await;
    let start: PgLsn = row.or_explain("cannot make the subscriber's slot")?.get(0);
    Ok(Lsn(start.into()))
}

/// Copies the published tables across the link, and removes the copy again.
pub async fn time_initial_copy(
    cluster: &Cluster,
    publisher: &Client,
    subscriber: &mut Server,
) -> Result<LogicalReplication> {
    const CANNOT: &str = "cannot make the initial copy";
    let session = subscriber.connect().await?;
    let create = format!("CREATE DATABASE {COPY_DATABASE} TEMPLATE template0");
    session.batch_execute(&create).await.or_explain(CANNOT)?;
    copy_schema(cluster)
        .map_err(|failure| failure.within("cannot give the subscriber its tables"))?;
    let mut info = subscriber.info.clone();
    info.dbname = COPY_DATABASE.to_owned();
    let copy = postgres::connect(&info).await?;
    let size = "SELECT coalesce(sum(pg_table_size(name)), 0)::bigint
                FROM (SELECT DISTINCT format('%I.%I', schemaname, tablename) AS name FROM \
                pg_publication_tables) t";
    let size: i64 = publisher
        .query_one(size, &[])
        .await
        .or_explain(CANNOT)?
        .get(0);

    let statement = subscription(cluster, publisher, COPY_DATABASE).await?;
    let started = Instant::now();
    copy.batch_execute(&statement).await.or_explain(CANNOT)?;
    let is_copying =
        "SELECT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r'))";
    while copy
        .query_one(is_copying, &[])
        .await
        .or_explain(CANNOT)?
        .get(0)
    {
        cluster.scratch.check_room()?;
        // A worker that fails is started again, for ever.
        if let Some(errors) = subscriber.logged_errors() {
            return Err(Failure::failed(errors).within(CANNOT));
        }
        tokio::time::sleep(POLL).await;
    }
    let took = started.elapsed();

    let remove = format!("DROP SUBSCRIPTION {COPY_DATABASE}");
    copy.batch_execute(&remove).await.or_explain(CANNOT)?;
    drop(copy);
    let remove = format!("DROP DATABASE {COPY_DATABASE}");
    session.batch_execute(&remove).await.or_explain(CANNOT)?;
    Ok(LogicalReplication {
        initial_copy_seconds: took.as_secs_f64(),
        initial_copy_bytes: size.unsigned_abs(),
        ..LogicalReplication::default()
    })
}

fn copy_schema(cluster: &Cluster) -> Result<()> {
    let schema = cluster.scratch.write("schema.sql", "")?;
    let mut dump = cluster.client("pg_dump");
    dump.args(["--schema-only", "--no-publications", "-f"])
        .arg(&schema);
    finish(dump)?;
    let mut psql = cluster.client_of(SUBSCRIBER, "psql");
    psql.args([
        "-X",
        "-q",
        "-v",
        "ON_ERROR_STOP=1",
        "-d",
        COPY_DATABASE,
        "-f",
    ])
    .arg(&schema);
    finish(psql)
}

/// Subscribes through the slot that [`create_slot`] made. The subscription does not run until it is enabled.
pub async fn subscribe(
    cluster: &Cluster,
    publisher: &Client,
    subscriber: &Client,
    level: SynchronousCommit,
) -> Result<()> {
    // By default a subscriber flushes in its own time, and a commit that waits for it would wait for that too.
    let flushes = match level {
        SynchronousCommit::Local => "off",
        _ => "local",
    };
    let statement = format!(
        "{} WITH (enabled = false, create_slot = false, copy_data = false, synchronous_commit = \
         {flushes})",
        subscription(cluster, publisher, &standby_name(SUBSCRIBER)).await?
    );
    subscriber
        .batch_execute(&statement)
        .await
        .or_explain("cannot subscribe")
}

pub async fn enable(subscriber: &Client) -> Result<()> {
    let statement = format!("ALTER SUBSCRIPTION {} ENABLE", standby_name(SUBSCRIBER));
    subscriber
        .batch_execute(&statement)
        .await
        .or_explain("cannot enable the subscription")
}

/// A `CREATE SUBSCRIPTION` to every publication.
async fn subscription(cluster: &Cluster, publisher: &Client, name: &str) -> Result<String> {
    let all = "SELECT string_agg(quote_ident(pubname), ', ') FROM pg_publication";
    let publications: String = publisher
        .query_one(all, &[])
        .await
        .or_explain("cannot list the publications")?
        .get(0);
    let conninfo = cluster.primary_conninfo(SUBSCRIBER).replace('\'', "''");
    Ok(format!(
        "CREATE SUBSCRIPTION {name} CONNECTION '{conninfo} dbname=postgres' PUBLICATION \
         {publications}"
    ))
}
