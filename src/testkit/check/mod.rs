//! `walsim check-client`: runs a client's process through a suite of trials.
//!
//! Each trial has its own primary, directory and run of the client. In `physical` the primary is
//! walsim's sender. In `logical` it is a real server behind a proxy. Each has a file of `trials`, which
//! says what the primary does, in `steps` that wait for the client by means of `trial_run`.

mod client_clock;
mod client_process;
mod directory;
mod logical;
mod physical;
mod trial_run;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use directory::TrialDirectory;
pub use logical::{LogicalSuite, LogicalTrial};
pub use physical::{PhysicalSuite, PhysicalTrial};
use trial_run::{Primary, Step, Stop, TrialRun};

use crate::replication::judge::Breach;
use crate::replication::streaming::Latch;
use crate::values::failure::Result;
use crate::values::glossary::Entry;
use crate::values::units::Spelling;

/// The client, and how it is to be checked.
pub struct Check {
    /// A line for `sh -c`.
    pub command: String,
    pub seed: u64,
    /// Whether the client keeps what it receives where walsim can see it.
    pub stores: bool,
    /// How long the client may go without getting further.
    pub timeout: Duration,
    pub keeps_failed_directories: bool,
    /// Stops every trial.
    pub interrupt: Latch,
}

/// The trials for one kind of client.
pub trait Suite: Sync {
    type Trial: Spelling + Copy + PartialEq + Sync;
    /// In the order in which they run.
    const TRIALS: &[Entry];

    fn reason_to_skip(&self, trial: Self::Trial, check: &Check) -> Option<&'static str>;

    fn hold(&self, trial: Self::Trial, check: &Check, place: &TrialDirectory) -> Result<Verdict>;
}

pub enum Verdict {
    /// It holds what the client did, in words.
    Pass(String),
    Fail {
        breach: Breach,
        /// Whether the client got as far as asking to stream.
        has_streamed: bool,
        /// Whether anything that it received was found where it should keep it.
        has_stored: bool,
        /// The end of what the client printed.
        output: String,
        kept_directory: Option<PathBuf>,
    },
    /// It holds why the trial does not apply, or why nothing can tell.
    Skipped(&'static str),
}

impl Verdict {
    pub fn reason(&self) -> String {
        match self {
            Self::Pass(summary) => summary.clone(),
            Self::Fail { breach, .. } => breach.to_string(),
            Self::Skipped(reason) => (*reason).to_owned(),
        }
    }
}

pub struct TrialResult {
    pub trial: String,
    pub verdict: Verdict,
    pub time: Duration,
}

impl Check {
    /// Fails only if the trial could not be held. What the client does wrong is in the verdict.
    pub fn run<S: Suite>(&self, suite: &S, trial: S::Trial) -> Result<TrialResult> {
        let (started, name) = (Instant::now(), trial.spell());
        let verdict = match suite.reason_to_skip(trial, self) {
            Some(reason) => Verdict::Skipped(reason),
            None => {
                let directory = TrialDirectory::create()?;
                let mut verdict = suite.hold(trial, self, &directory)?;
                if let Verdict::Fail { kept_directory, .. } = &mut verdict {
                    directory.check_it_had_room()?;
                    if self.keeps_failed_directories {
                        *kept_directory = Some(directory.keep(&name)?);
                    }
                }
                verdict
            }
        };
        Ok(TrialResult {
            trial: name,
            verdict,
            time: started.elapsed(),
        })
    }
}

/// Ends the client, and says how its trial went.
fn verdict_on<P: Primary>(mut run: TrialRun<P>, played: Step<String>) -> Result<Verdict> {
    match played {
        Ok(summary) => Ok(Verdict::Pass(summary)),
        Err(Stop::Aborted(failure)) => Err(failure),
        Err(Stop::CannotTell(reason)) => Ok(Verdict::Skipped(reason)),
        Err(Stop::Broke(breach)) => {
            run.primary.check()?;
            run.primary.check_it_was_fair(run.check)?;
            Ok(Verdict::Fail {
                breach,
                has_streamed: run.primary.record().streams > 0,
                has_stored: run.primary.has_stored(),
                output: run.into_output(),
                kept_directory: None,
            })
        }
    }
}
