//! One trial while it runs: its primary, its client's process, and waiting for that client.
//!
//! A step either waits for something that the client must do, for as long as the client keeps getting
//! further, or gives it time for something that it may do. So a slow client is not failed for that.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Check;
use super::client_clock::ClientClock;
use super::client_process::{ClientProcess, Output};
use super::directory::{HIDES_WHAT_IS_SYNCED, TrialDirectory};
use crate::replication::judge::{Breach, ClientRecord, Rule};
use crate::testkit::background_server::{POLL, WAL_SENDER_TIMEOUT};
use crate::values::failure::{Failure, Result};
use crate::values::units::Spelling;

/// The time that a client is given for something that it need not do.
pub const MOMENT: Duration = Duration::from_secs(1);
/// How long a stall and an idle time last.
pub const SILENCE: Duration = Duration::from_secs(2);
/// `PGUSER`.
pub const USER: &str = "walsim";
/// A step takes at most this many timeouts, even if the client keeps creeping forward or the machine
/// is busy.
const MOST_TIMEOUTS: u32 = 20;
/// More than a client can answer by chance, with its acknowledgements of one message.
const KEEPALIVES: u32 = 8;

/// The trial's own timeout must be the one that a silent client meets.
pub fn wal_sender_timeout(check: &Check) -> Duration {
    WAL_SENDER_TIMEOUT.max(2 * MOST_TIMEOUTS * check.timeout)
}

/// What the client connects to.
pub trait Primary {
    fn address(&self) -> SocketAddr;

    /// What the client has done so far.
    fn record(&self) -> ClientRecord;

    /// Whether anything that the client received has been found in its files.
    fn has_stored(&self) -> bool;

    /// Fails if the primary has broken down.
    fn check(&mut self) -> Result<()>;

    /// Fails if a client that has broken a rule had no chance to keep it.
    fn check_it_was_fair(&self, check: &Check) -> Result<()>;

    /// Whether the client may be waiting for the primary to compute.
    fn is_working(&self) -> bool;

    /// Whether the client has got further since the last call.
    fn has_progressed(&mut self, client: &ClientRecord) -> bool;

    /// Whether the primary has given the client a reason to fail.
    fn has_interrupted(&self) -> bool;

    fn ask_for_reply(&self);

    /// Call this while waiting for an acknowledgement, since many clients give one only when asked.
    fn keep_asking_for_replies(&mut self);

    /// Waits until the connections of a client that has ended have been read to their ends.
    fn wait_for_last_replies(&self);

    /// The client's process is about to be started again.
    fn note_restart(&self) {}

    /// Says what a client that has made no progress for `waited` has left undone.
    fn no_progress(&self, client: &ClientRecord, waited: Duration) -> Breach;

    /// Says what a client that has exited has left undone.
    fn unexpected_exit(&self, client: &ClientRecord, status: i32) -> Breach;
}

/// Why a trial ends early.
pub enum Stop {
    Broke(Breach),
    /// What walsim can see does not show whether the client is right.
    CannotTell(&'static str),
    /// The trial could not be held, through no fault of the client.
    Aborted(Failure),
}

impl From<Breach> for Stop {
    fn from(breach: Breach) -> Self {
        Self::Broke(breach)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Aborted(failure)
    }
}

pub type Step<T = ()> = Result<T, Stop>;

/// When a client that exits is started once more, as a service manager would start it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Never,
    /// If it reports a failure after an interruption, as `pg_receivewal --no-loop` does.
    OnFailure,
    Always,
}

/// How a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waited {
    Done,
    /// The client's process ended with this status, and is not to be restarted.
    Exited(i32),
    TimedOut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// Until the client has made no progress for the check's timeout.
    Progress,
    /// Until the client has used up what is left of the timeout, whatever progress it makes.
    RestOfTimeout,
    /// Until the client has had this long, not counting the time that a busy machine took.
    ClientTime(Duration),
    Time(Duration),
}

pub struct TrialRun<'a, P> {
    // Fields are dropped in order, and the primary stops quickly only once its client has gone.
    pub process: ClientProcess,
    pub primary: P,
    pub check: &'a Check,
    /// How long the faults themselves hold the client up.
    pub stall_time: Duration,
    /// What the summary of a pass should mention.
    pub notes: Vec<String>,
    directory: &'a TrialDirectory,
    clock: ClientClock,
    variables: Vec<(&'static str, OsString)>,
    output: Output,
    restart: Restart,
    /// How many streams the client had begun when a restart was allowed. One more shows that it has
    /// got past the interruption by itself, which ends the allowance.
    streams_before_restart: u64,
}

impl<'a, P: Primary> TrialRun<'a, P> {
    /// Starts the client, with `variables` besides those that every client gets.
    pub fn start(
        check: &'a Check,
        primary: P,
        directory: &'a TrialDirectory,
        mut variables: Vec<(&'static str, OsString)>,
        output: Output,
    ) -> Result<Self> {
        variables.extend([
            ("PGHOST", primary.address().ip().to_string().into()),
            ("PGPORT", primary.address().port().to_string().into()),
            ("PGUSER", USER.into()),
            ("WALSIM_DIR", directory.of_client.clone().into()),
        ]);
        Ok(Self {
            process: ClientProcess::start(&check.command, &variables, &output)?,
            primary,
            check,
            stall_time: Duration::ZERO,
            notes: Vec::new(),
            directory,
            clock: ClientClock::start(),
            variables,
            output,
            restart: Restart::Never,
            streams_before_restart: 0,
        })
    }

    /// Ends the client, and returns the last that it printed.
    pub fn into_output(mut self) -> String {
        self.process.terminate();
        self.output.text()
    }

    /// `first`, and then the notes.
    pub fn summary(&mut self, first: String) -> String {
        self.notes.dedup();
        self.notes.insert(0, first);
        self.notes.join("; ")
    }

    /// What the client has done so far, or the first rule of the protocol that it broke.
    pub fn client(&self) -> Step<ClientRecord> {
        Ok(self.primary.record().unless_broken()?)
    }

    pub fn wait_for_ack(
        &mut self,
        limit: Limit,
        is_done: impl Fn(&ClientRecord) -> bool,
    ) -> Step<Waited> {
        if !is_done(&self.client()?) {
            self.primary.ask_for_reply();
        }
        self.wait(limit, |primary, client| {
            let is_done = is_done(client);
            if !is_done {
                primary.keep_asking_for_replies();
            }
            is_done
        })
    }

    /// Waits for `is_done`. A broken rule ends the trial at once, and a client that may be restarted is.
    pub fn wait(
        &mut self,
        limit: Limit,
        mut is_done: impl FnMut(&mut P, &ClientRecord) -> bool,
    ) -> Step<Waited> {
        self.wait_dyn(limit, &mut is_done)
    }

    /// Compiled once, and not for each of the trials' conditions.
    fn wait_dyn(
        &mut self,
        limit: Limit,
        is_done: &mut dyn FnMut(&mut P, &ClientRecord) -> bool,
    ) -> Step<Waited> {
        let (started, timeout) = (Instant::now(), self.check.timeout + self.stall_time);
        if matches!(limit, Limit::Progress | Limit::ClientTime(_)) {
            self.clock = ClientClock::start();
        }
        let mut was_over = false;
        loop {
            if self.check.interrupt.is_stopping() {
                return Err(Failure::interrupted().into());
            }
            self.primary.check()?;
            self.output.check()?;
            self.directory.watch_room();
            let status = self.process.exit_status();
            let client = match status {
                Some(_) => self.last_word()?,
                None => self.client()?,
            };
            if is_done(&mut self.primary, &client) {
                return Ok(Waited::Done);
            }
            match status {
                Some(status) if self.may_restart(status) => {
                    self.notes.push(format!(
                        "it exited with status {status}, and was started again"
                    ));
                    self.start_again()?;
                }
                Some(status) => return Ok(Waited::Exited(status)),
                None => {}
            }
            if limit == Limit::Progress && self.primary.has_progressed(&client) {
                self.clock = ClientClock::start();
            }
            let is_over = match limit {
                Limit::Progress | Limit::RestOfTimeout => self.time_waited() >= timeout,
                Limit::ClientTime(time) => self.time_waited() >= time,
                Limit::Time(time) => started.elapsed() >= time,
            };
            // Reading the clock takes a while on a busy machine, so the client gets one more look.
            let is_over = is_over || started.elapsed() >= MOST_TIMEOUTS * timeout;
            if std::mem::replace(&mut was_over, is_over) && is_over {
                return Ok(Waited::TimedOut);
            }
            std::thread::sleep(POLL);
        }
    }

    fn time_waited(&mut self) -> Duration {
        self.clock.read(|| {
            let mut activity = self.process.activity();
            activity.is_busy = activity.is_busy || self.primary.is_working();
            activity
        })
    }

    /// Waits until the client has begun more than `streams` streams.
    pub fn require_stream_after(&mut self, streams: u64) -> Step {
        let waited = self.wait(Limit::Progress, |_, client| client.streams > streams)?;
        self.require(waited)
    }

    /// Lets the client be restarted once, unless it has begun more than `streams` streams by then.
    pub fn allow_restart(&mut self, restart: Restart, streams: u64) {
        (self.restart, self.streams_before_restart) = (restart, streams);
    }

    fn may_restart(&self, status: i32) -> bool {
        self.primary.record().streams <= self.streams_before_restart
            && match self.restart {
                Restart::Never => false,
                Restart::OnFailure => status != 0 && self.primary.has_interrupted(),
                Restart::Always => true,
            }
    }

    pub fn start_again(&mut self) -> Step {
        self.restart = Restart::Never;
        self.kill()?;
        self.primary.note_restart();
        self.process = ClientProcess::start(&self.check.command, &self.variables, &self.output)?;
        self.clock = ClientClock::start();
        Ok(())
    }

    /// Returns the client's last record.
    pub fn kill(&mut self) -> Step<ClientRecord> {
        self.process.kill();
        self.last_word()
    }

    /// The record of a client whose process has ended, once its last replies have been judged.
    pub fn last_word(&self) -> Step<ClientRecord> {
        self.primary.wait_for_last_replies();
        self.output.check()?;
        self.client()
    }

    /// Fails the client unless the wait ended well.
    pub fn require(&self, waited: Waited) -> Step {
        let client = self.client()?;
        Err(Stop::Broke(match waited {
            Waited::Done => return Ok(()),
            Waited::TimedOut => self.primary.no_progress(&client, self.check.timeout),
            Waited::Exited(status) => self.primary.unexpected_exit(&client, status),
        }))
    }

    /// Fails the client only if it has exited.
    pub fn require_alive(&self, waited: Waited) -> Step {
        match waited {
            Waited::TimedOut => Ok(()),
            _ => self.require(waited),
        }
    }

    /// The client must not exit for this long.
    pub fn let_pass(&mut self, time: Duration) -> Step {
        let waited = self.wait(Limit::Time(time), |_, _| false)?;
        self.require_alive(waited)
    }

    /// Asks for several replies, each as soon as the last has come. All must come within one timeout,
    /// so a client cannot pass by reporting on a timer of its own.
    pub fn require_replies(&mut self) -> Step {
        self.clock = ClientClock::start();
        for answered in 0..KEEPALIVES {
            let before = self.client()?.replies;
            let waited =
                self.wait_for_ack(Limit::RestOfTimeout, |client| client.replies > before)?;
            if waited == Waited::TimedOut {
                let detail = format!(
                    "{KEEPALIVES} keepalives in a row were to be answered at once, and it \
                     answered {answered} in {}",
                    self.check.timeout.spell()
                );
                let sent = self.client()?.sent;
                return Err(Breach::new(Rule::KeepaliveUnanswered, sent, detail).into());
            }
            self.require(waited)?;
        }
        Ok(())
    }

    pub fn require_sight_of_syncs(&self) -> Step {
        match self.directory.shows_what_is_synced()? {
            true => Ok(()),
            false => Err(Stop::CannotTell(HIDES_WHAT_IS_SYNCED)),
        }
    }
}
