//! `walsim check-client`: runs a client's process through a suite of trials.
//!
//! Each trial has its own primary, directory and run of the client. `trials` says what the primary
//! does in each, in steps that `trial_run` carries out.

mod client_clock;
mod client_process;
mod trial_run;
mod trials;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use trial_run::{Stop, TrialRun};
pub use trials::Trial;

use crate::replication::judge::Breach;
use crate::replication::streaming::Latch;
use crate::values::failure::{Context, Result};
use crate::wal::PgVersion;

/// The client, and how it is to be checked.
pub struct Check {
    /// A line for `sh -c`.
    pub command: String,
    pub version: PgVersion,
    pub seed: u64,
    pub stores_wal: bool,
    /// Whether the client claims to notice damaged WAL.
    pub verifies: bool,
    /// How long the client may go without getting further.
    pub timeout: Duration,
    pub keeps_failed_directories: bool,
    /// Stops every trial.
    pub interrupt: Latch,
}

pub enum Verdict {
    /// It holds what the client did, in words.
    Pass(String),
    Fail {
        breach: Breach,
        /// Whether the client got as far as asking to stream.
        has_streamed: bool,
        /// The end of what the client printed.
        output: String,
        kept_directory: Option<PathBuf>,
    },
    /// It holds why the trial does not apply.
    Skipped(&'static str),
}

pub struct TrialResult {
    pub trial: Trial,
    pub verdict: Verdict,
    pub time: Duration,
}

impl Check {
    /// Fails only if the trial could not be held. What the client does wrong is in the verdict.
    pub fn run(&self, trial: Trial) -> Result<TrialResult> {
        let started = Instant::now();
        let verdict = match trial.reason_to_skip(self) {
            Some(reason) => Verdict::Skipped(reason),
            None => self.hold(trial)?,
        };
        Ok(TrialResult {
            trial,
            verdict,
            time: started.elapsed(),
        })
    }

    fn hold(&self, trial: Trial) -> Result<Verdict> {
        let directory = tempfile::Builder::new()
            .prefix(&format!("walsim-{trial}-"))
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .or_fail("cannot make the client's directory in TMPDIR")?;
        let (plan, landmarks) = trial.plan(self);
        let mut run = TrialRun::start(self, plan, directory.path())?;
        match trial.play(&mut run, landmarks) {
            Ok(summary) => Ok(Verdict::Pass(summary)),
            Err(Stop::Aborted(failure)) => Err(failure),
            Err(Stop::Broke(breach)) => Ok(Verdict::Fail {
                breach,
                has_streamed: run.has_streamed(),
                output: run.into_output(),
                kept_directory: self.keeps_failed_directories.then(|| directory.keep()),
            }),
        }
    }
}
