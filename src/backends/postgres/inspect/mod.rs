//! Reads the replication views of a server that is somebody else's, with one read-only `SELECT` for each look.

pub mod facts;
mod queries;
pub mod rows;

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tokio_postgres::{Client, SimpleQueryMessage};

use self::facts::{Facts, Refusal};
use self::queries::Part;
use self::rows::Look;
use super::session::{SqlContext, connect_read_only};
use super::version::Version;
use crate::protocol::conninfo::ConnInfo;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Spelling;

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// With this search path no function of a user's can stand in for one of PostgreSQL's.
const OPTIONS: &str = " -c statement_timeout=10s -c search_path=pg_catalog";
const CANNOT_READ: &str = "cannot read the server's views";

/// Listing a large `pg_wal` takes long, so facts are read again only after this many times as long as
/// they took to read, but at least once a minute.
const REST: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct Inspector {
    client: Client,
    pub facts: Facts,
    facts_are_due: Instant,
    in_recovery: bool,
    /// The parts that the server has not refused.
    fact_parts: Vec<Part>,
    look_parts: Vec<Part>,
}

impl Inspector {
    pub async fn connect(mut info: ConnInfo) -> Result<Self> {
        *info.options.get_or_insert_default() += OPTIONS;
        info.connect_timeout.get_or_insert(ANSWER_TIMEOUT);
        let client = connect_read_only(info).await?;
        let basics = "SELECT json_build_array(current_setting('server_version_num')::int,
            pg_is_in_recovery(), coalesce(pg_has_role(to_regrole('pg_monitor'), 'usage'), false))";
        let answer = ask(&client, basics).await?;
        let answer = answer.or_explain("cannot read the server's version")?;
        let (number, in_recovery, is_monitor) = parse(&answer)?;
        let version = Version::from_number(number);
        if version < Version::OLDEST {
            return Err(Failure::failed(format_args!(
                "the server is version {version}; walsim needs 9.6 or later"
            )));
        }
        let mut inspector = Self {
            client,
            facts: Facts {
                version,
                ..Facts::default()
            },
            facts_are_due: Instant::now(),
            in_recovery,
            fact_parts: queries::facts(version, is_monitor),
            look_parts: queries::look(version, in_recovery),
        };
        inspector.read_facts().await?;
        Ok(inspector)
    }

    pub async fn look(&mut self) -> Result<Look> {
        if Instant::now() >= self.facts_are_due {
            self.read_facts().await?;
        }
        let look = self.read_views().await?;
        if look.in_recovery == self.in_recovery {
            return Ok(look);
        }
        self.in_recovery = look.in_recovery;
        self.look_parts = queries::look(self.facts.version, self.in_recovery);
        self.read_facts().await?;
        self.read_views().await
    }

    async fn read_views(&mut self) -> Result<Look> {
        read(&self.client, &mut self.look_parts, &mut self.facts.refusals).await
    }

    async fn read_facts(&mut self) -> Result<()> {
        let began = Instant::now();
        let fresh = read(&self.client, &mut self.fact_parts, &mut self.facts.refusals).await?;
        self.facts = Facts {
            version: self.facts.version,
            refusals: std::mem::take(&mut self.facts.refusals),
            ..fresh
        };
        self.facts_are_due = began + (began.elapsed() * REST).min(LONGEST_REST);
        Ok(())
    }
}

/// Reads all the parts at once. Any that the server refuses are dropped for good, so that its log is not flooded.
async fn read<T: DeserializeOwned>(
    client: &Client,
    parts: &mut Vec<Part>,
    refusals: &mut Vec<Refusal>,
) -> Result<T> {
    match ask(client, &queries::select(&*parts)).await? {
        Err(error) if refusal(&error).is_some() => {}
        answer => return parse(&answer.or_explain(CANNOT_READ)?),
    }
    for part in std::mem::take(parts) {
        let answer = ask(client, &queries::select([&part])).await?;
        match answer.as_ref().err().and_then(refusal) {
            Some(message) => refusals.push(Refusal {
                what: part.what,
                message: message.to_owned(),
            }),
            None => parts.push(part),
        }
    }
    let answer = ask(client, &queries::select(&*parts)).await?;
    parse(&answer.or_explain(CANNOT_READ)?)
}

/// The server's words, if asking again would get the same.
fn refusal(error: &tokio_postgres::Error) -> Option<&str> {
    /// The classes of SQLSTATE for a lost connection, a conflict, a lack of resources, and a timeout or shutdown.
    const PASSING: [&str; 4] = ["08", "40", "53", "57"];
    let error = error.as_db_error()?;
    let is_passing = PASSING.iter().any(|it| error.code().code().starts_with(it));
    (!is_passing).then(|| error.message())
}

/// Runs a query that gives one value. The outer error is a server that stays silent.
async fn ask(client: &Client, query: &str) -> Result<Result<String, tokio_postgres::Error>> {
    let answer = timeout(ANSWER_TIMEOUT, client.simple_query(query)).await;
    let answer = answer.map_err(|_| {
        Failure::failed(format!(
            "the server has not answered for {}",
            ANSWER_TIMEOUT.spell()
        ))
    })?;
    Ok(answer.map(|messages| {
        let value = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        value.unwrap_or_default().to_owned()
    }))
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).or_fail("cannot understand the server's answer")
}
