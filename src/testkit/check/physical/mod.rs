//! Trials for a reader of physical WAL. The primary is walsim's own sender, with synthetic WAL.

mod steps;
mod trials;

use std::net::SocketAddr;
use std::time::Duration;

use trials::Trial;
pub use trials::Trial as PhysicalTrial;

use super::client_process::Output;
use super::trial_run::{MOMENT, Primary, TrialRun, wal_sender_timeout};
use super::{Check, Suite, TrialDirectory, Verdict, verdict_on};
use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::replication::sender::Keepalive;
use crate::testkit::background_server::{BackgroundServer, ServerPlan};
use crate::testkit::client_watch::ClientWatch;
use crate::testkit::stored::StoredWal;
use crate::values::failure::{Context, Failure, Result};
use crate::values::glossary::Entry;
use crate::wal::PgVersion;
use crate::wal::lsn::Span;

pub struct PhysicalSuite {
    pub version: PgVersion,
    /// Whether the client claims to notice damaged WAL.
    pub verifies: bool,
}

impl PhysicalSuite {
    pub fn needs_verifying(trial: Trial) -> bool {
        matches!(trial, Trial::FlippedBit | Trial::MissingPage)
    }
}

impl Suite for PhysicalSuite {
    type Trial = Trial;
    const TRIALS: &[Entry] = Trial::GLOSSARY;

    fn reason_to_skip(&self, trial: Trial, check: &Check) -> Option<&'static str> {
        match trial {
            _ if Self::needs_verifying(trial) && !self.verifies => {
                Some("only for a client that verifies WAL; give --verifies")
            }
            Trial::Kill | Trial::PowerCut | Trial::PromotedWhileAway | Trial::StartAtSwitch
                if !check.stores =>
            {
                Some("the client stores nothing")
            }
            _ if !self.version.has_segment_size(trial.segment_size()) => {
                Some("before version 11, segments are always 16MiB")
            }
            _ => None,
        }
    }

    fn hold(&self, trial: Trial, check: &Check, place: &TrialDirectory) -> Result<Verdict> {
        let (plan, landmarks) = trial.plan(self.version, check.seed);
        let required = Span {
            start: plan.source.start(),
            end: plan.end,
        };
        let stall_time = plan.faults.iter().filter_map(|fault| fault.length).sum();
        let stored = check
            .stores
            .then(|| StoredWal::new(place.of_client.clone(), plan.source.clone()));
        let server = BackgroundServer::start(ServerPlan {
            source: plan.source,
            flushed: required.start,
            chunk_size: plan.chunk_size,
            wal_sender_timeout: wal_sender_timeout(check),
            faults: plan.faults,
        });
        let server = server.or_fail("cannot start a primary")?;
        let primary = ClientWatch::new(server, required, stored);
        let variables = vec![("WALSIM_END_LSN", plan.end.to_string().into())];
        let mut run = TrialRun::start(check, primary, place, variables, Output::default())?;
        run.stall_time = stall_time;
        let played = trial.play(&mut run, landmarks);
        verdict_on(run, played)
    }
}

impl Primary for ClientWatch {
    fn address(&self) -> SocketAddr {
        self.server.address()
    }

    fn record(&self) -> ClientRecord {
        self.server.client()
    }

    fn has_stored(&self) -> bool {
        self.stored.as_ref().is_some_and(|it| it.has_segments())
    }

    fn check(&mut self) -> Result<()> {
        self.server.check()
    }

    fn check_it_was_fair(&self, check: &Check) -> Result<()> {
        let names = |variable| check.command.contains(variable);
        let seems_logical = self.server.was_asked_for_a_database()
            || names("WALSIM_SLOT")
            || names("WALSIM_PUBLICATION");
        if seems_logical && self.record().streams == 0 {
            return Err(Failure::input(
                "the client seems to read logical replication; give --logical",
            ));
        }
        Ok(())
    }

    fn is_working(&self) -> bool {
        self.server.is_reading_wal()
    }

    fn has_progressed(&mut self, client: &ClientRecord) -> bool {
        Self::has_progressed(self, client)
    }

    fn has_interrupted(&self) -> bool {
        self.server.has_a_fault_fired()
    }

    fn ask_for_reply(&self) {
        self.server.send_keepalive(Keepalive::WantsReply);
    }

    fn keep_asking_for_replies(&mut self) {
        Self::keep_asking_for_replies(self);
    }

    fn wait_for_last_replies(&self) {
        self.server.wait_for_last_replies(5 * MOMENT);
    }

    fn note_restart(&self) {
        if self.stored.is_none() {
            self.server.allow_fresh_start();
        }
    }

    fn no_progress(&self, client: &ClientRecord, waited: Duration) -> Breach {
        Self::no_progress(self, client, waited)
    }

    fn unexpected_exit(&self, client: &ClientRecord, status: i32) -> Breach {
        let Span { start, end } = self.required;
        let when = if client.streams == 0 {
            "before it asked to stream".to_owned()
        } else if client.sent < end {
            format!("before it had the WAL up to {end}")
        } else {
            "after it was sent all the WAL".to_owned()
        };
        let detail = format!("it exited with status {status} {when}");
        Breach::new(Rule::UnexpectedExit, client.sent.max(start), detail)
    }
}
