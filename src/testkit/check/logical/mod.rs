//! Trials for a reader of logical replication.
//!
//! These clients query the catalogs, so the primary is a real PostgreSQL (`database`), behind a `proxy`.
//! Each row carries a `marker`. The `ledger` compares those that were committed with those that passed the
//! proxy, and with those in the client's `store`.
//!
//! A client is blamed only for what really went wrong. Positions in a logical stream do not rise from row to
//! row, and a server accepts almost any reply, so most rules of the physical trials would prove nothing here.

mod database;
mod interruptions;
mod ledger;
mod marker;
mod proxy;
mod steps;
mod store;
mod traffic;
mod trials;

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use database::{DATABASE, Database, PUBLICATION, SLOT, Template};
use ledger::Row;
use proxy::Proxy;
use store::Store;
use traffic::Traffic;
pub use trials::Trial as LogicalTrial;

use super::client_process::{Output, wait_for};
use super::trial_run::{MOMENT, Primary, TrialRun, wal_sender_timeout};
use super::{Check, Suite, TrialDirectory, Verdict, verdict_on};
use crate::protocol::wire::backend::code;
use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::testkit::client_watch::is_due;
use crate::values::failure::{Context, Failure, Result};
use crate::values::glossary::Entry;
use crate::values::units::Spelling;
use crate::wal::lsn::Lsn;

pub struct LogicalSuite {
    template: Template,
    plugin: String,
}

impl LogicalSuite {
    /// `bin` is the server's directory of programs.
    pub fn prepare(bin: &Path, plugin: &str) -> Result<Self> {
        Ok(Self {
            template: Template::create(bin, plugin)?,
            plugin: plugin.to_owned(),
        })
    }
}

impl Suite for LogicalSuite {
    type Trial = LogicalTrial;
    const TRIALS: &[Entry] = LogicalTrial::GLOSSARY;

    fn reason_to_skip(&self, trial: LogicalTrial, check: &Check) -> Option<&'static str> {
        (trial.needs_store() && !check.stores).then_some("the client stores nothing")
    }

    fn hold(&self, trial: LogicalTrial, check: &Check, place: &TrialDirectory) -> Result<Verdict> {
        let timeout = wal_sender_timeout(check).as_millis().to_string();
        let database = self
            .template
            .start_copy(&[("wal_sender_timeout", &timeout)])?;
        let output = match check.stores {
            true => Output::copied_to(&place.standard_output())?,
            false => Output::default(),
        };
        let primary = Publisher {
            proxy: Proxy::start(database.socket()).or_fail("cannot start the proxy")?,
            database,
            store: check
                .stores
                .then(|| Store::new(place.of_client.clone(), place.standard_output())),
            plugin: self.plugin.clone(),
            progress: Progress::default(),
            asked_at: None,
            next_look: Instant::now(),
        };
        let variables = vec![
            ("PGDATABASE", DATABASE.into()),
            ("WALSIM_SLOT", SLOT.into()),
            ("WALSIM_PUBLICATION", PUBLICATION.into()),
        ];
        let mut run = TrialRun::start(check, primary, place, variables, output)?;
        let played = trial.play(&mut run);
        verdict_on(run, played)
    }
}

/// Only these count as progress, so a client that reconnects in a loop makes none.
#[derive(Default, PartialEq)]
struct Progress {
    has_streamed: bool,
    sent: usize,
    stored: usize,
    confirmed: Lsn,
}

/// The server and its proxy, and what the client has taken from them.
pub struct Publisher {
    proxy: Proxy,
    database: Database,
    /// A client that stores nothing has none.
    store: Option<Store>,
    plugin: String,
    progress: Progress,
    asked_at: Option<Instant>,
    next_look: Instant,
}

impl Publisher {
    fn traffic(&self) -> std::sync::MutexGuard<'_, Traffic> {
        self.proxy.traffic.lock()
    }

    /// Reads the client's store again.
    fn look(&mut self) -> Result<()> {
        let (started, rollbacks) = (Instant::now(), self.traffic().rollbacks.clone());
        if let Some(store) = &mut self.store {
            store.look(&rollbacks, &self.database.bulk)?;
        }
        // Looking must leave the client most of the machine.
        self.next_look = Instant::now() + (3 * started.elapsed()).clamp(MOMENT / 50, MOMENT / 2);
        Ok(())
    }

    /// The rows that it lacked at the last look or, if it stores nothing, was not sent.
    fn missing(&self) -> Vec<Row> {
        let sent = &self.traffic().sent;
        let had = self.store.as_ref().map_or(sent, |store| &store.markers);
        self.database.ledger.missing(sent, had)
    }

    /// Whether the client has stored all that was committed. One that stores nothing must have been sent it,
    /// and must have got to the last transaction by its own account.
    fn has_taken_all(&mut self, client: &ClientRecord) -> bool {
        if self.store.is_none() && client.received() < self.database.ledger.last_commit().began {
            return false;
        }
        if Instant::now() >= self.next_look
            && let Err(failure) = self.look()
        {
            self.traffic().failure = Some(failure);
        }
        self.missing().is_empty()
    }

    /// Words for the end of a breach's sentence.
    fn last_error(&self) -> String {
        let error = self.traffic().error.clone();
        error.map_or_else(String::new, |it| format!("; the server had said: {it}"))
    }
}

impl Primary for Publisher {
    fn address(&self) -> SocketAddr {
        self.proxy.address
    }

    fn record(&self) -> ClientRecord {
        self.traffic().client.clone()
    }

    fn has_stored(&self) -> bool {
        self.store.as_ref().is_some_and(|it| !it.markers.is_empty())
    }

    fn check(&mut self) -> Result<()> {
        self.database.check()?;
        self.traffic().failure.clone().map_or(Ok(()), Err)
    }

    fn check_it_was_fair(&self, _: &Check) -> Result<()> {
        let traffic = self.traffic();
        match &traffic.error {
            Some(error) if [code::DISK_FULL, code::OUT_OF_MEMORY].contains(&&*error.code) => {
                Err(Failure::failed(format_args!("the server failed: {error}")))
            }
            Some(error) if traffic.refusals > 0 && traffic.client.streams == 0 => {
                Err(Failure::input(format_args!(
                    "the server refused the client's START_REPLICATION: {error}; the slot is \
                     {SLOT}, its plugin is {}, and --plugin and --postgres choose others",
                    self.plugin
                )))
            }
            _ => Ok(()),
        }
    }

    /// A walsender that shuts down spins while it waits for the client.
    fn is_working(&self) -> bool {
        let is_waiting = self.traffic().has_server_asked;
        !is_waiting && self.database.is_working()
    }

    fn has_progressed(&mut self, client: &ClientRecord) -> bool {
        let last_commit = self.database.ledger.last_commit();
        let stored = self.store.as_ref().map_or(0, |store| store.markers.len());
        let progress = Progress {
            has_streamed: client.streams > 0,
            sent: self.traffic().sent.len(),
            stored: stored.max(self.progress.stored),
            confirmed: client.acknowledged.flush.min(last_commit.end),
        };
        std::mem::replace(&mut self.progress, progress) != self.progress
    }

    /// A restart is allowed only once the interruption has come.
    fn has_interrupted(&self) -> bool {
        true
    }

    fn ask_for_reply(&self) {
        self.traffic().wants_keepalive = true;
    }

    fn keep_asking_for_replies(&mut self) {
        if is_due(&mut self.asked_at) {
            self.ask_for_reply();
        }
    }

    /// By then the server has let go of the slot too, so a client that is started again finds it free.
    fn wait_for_last_replies(&self) {
        wait_for(30 * MOMENT, || {
            let traffic = self.traffic();
            traffic.open_connections <= traffic.keeps_orphan.into()
        });
    }

    fn no_progress(&self, client: &ClientRecord, waited: Duration) -> Breach {
        let (waited, missing) = (waited.spell(), self.missing());
        let detail = match missing.first() {
            _ if client.streams == 0 => format!("it did not begin to stream within {waited}"),
            _ if client.open_streams == 0 => {
                format!("its stream ended, and it did not go on within {waited}")
            }
            Some(row) if self.traffic().sent.contains(&row.marker) => format!(
                "it was sent {}, and after {waited} had neither stored nor confirmed it",
                row.marker
            ),
            Some(row) => format!("it got no further for {waited}, and lacks {}", row.marker),
            None => format!(
                "it got no further for {waited}, and has acknowledged only {}",
                client.received()
            ),
        };
        Breach::new(Rule::NoProgress, client.sent, detail + &self.last_error())
    }

    fn unexpected_exit(&self, client: &ClientRecord, status: i32) -> Breach {
        let when = match client.streams {
            0 => "before it began to stream",
            _ => "while there was more to come",
        };
        let detail = format!("it exited with status {status} {when}{}", self.last_error());
        Breach::new(Rule::UnexpectedExit, client.sent, detail)
    }
}
