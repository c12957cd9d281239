//! What is written on a real primary during a run: a rate, clients' commits, or more backlog.
//!
//! It has its own thread, so that watching the servers never delays a commit.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::{oneshot, watch};

use crate::backends::postgres::{self, CLIENT_NAME, Committed, Writer};
use crate::backends::transport::on_own_runtime;
use crate::protocol::conninfo::ConnInfo;
use crate::replication::primary::{CommitLog, Load, SynchronousCommit, WalRate};
use crate::sys::FineTimer;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Moment, Size, Spelling};

/// The background load is written this often, as in the simulated primary.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);
/// The backlog grows by this much at a time, since a sender sees none of a transaction until it is flushed.
const BACKLOG_STEP: Size = Size::mib(16);

#[derive(Debug, Clone, Copy, Default)]
struct Requests {
    backlog: Size,
    started: Option<Instant>,
    /// The primary is down, or is about to be killed.
    is_paused: bool,
    restarted: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Written {
    /// The part of the backlog that is there.
    pub backlog: Size,
    pub commits: u64,
    /// What has been written to keep to `wal_rate`.
    pub at_rate: Size,
    /// Time spent writing the backlog.
    pub busy: Duration,
    /// Set once the whole volume is written.
    pub finished: bool,
}

struct SharedState {
    progress: Written,
    /// When each client's unfinished commit was due.
    waiting: Vec<Option<Instant>>,
    log: CommitLog,
    /// Of the commits that have returned to a client, if they are kept.
    transaction_ids: Option<Vec<i64>>,
    /// When the log's clock started.
    epoch: Instant,
}

impl SharedState {
    fn moment(&self, instant: Instant) -> Moment {
        Moment::START + (instant - self.epoch)
    }

    fn note_commit(&mut self, due: Instant, ended: Instant) {
        self.progress.commits += 1;
        self.log.note(self.moment(due), self.moment(ended));
    }
}

fn lock(state: &Mutex<SharedState>) -> MutexGuard<'_, SharedState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sessions that write on the primary. They stop when this is dropped.
pub struct Writers {
    requests: watch::Sender<Requests>,
    state: Arc<Mutex<SharedState>>,
    thread: Option<JoinHandle<Result<()>>>,
    _stop: oneshot::Sender<()>,
}

impl Writers {
    /// Returns once every session is ready.
    pub async fn connect(load: &Load, volume: Option<Size>, primary: &ConnInfo) -> Result<Self> {
        let (requests, inbox) = watch::channel(Requests::default());
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), oneshot::channel());
        let waiting = vec![None; load.commits.clients as usize];
        let state = SharedState {
            progress: Written::default(),
            waiting,
            log: CommitLog::default(),
            transaction_ids: None,
            epoch: Instant::now(),
        };
        let state = Arc::new(Mutex::new(state));
        let sessions = Sessions {
            load: load.clone(),
            volume,
            primary: primary.clone(),
            requests: inbox,
            state: state.clone(),
            claimed: Cell::new(Size::ZERO),
        };
        let work = move || {
            on_own_runtime(async {
                tokio::select! {
                    outcome = sessions.run(ready) => outcome,
                    _ = stopped => Ok(()),
                }
            })
        };
        let thread = std::thread::Builder::new()
            .name("load".into())
            .spawn(work)
            .or_fail("cannot start the load")?;
        let mut writers = Self {
            requests,
            state,
            thread: Some(thread),
            _stop: stop,
        };
        if is_ready.await.is_err() {
            writers.join()?;
        }
        Ok(writers)
    }

    /// Has the backlog grow to `size` in all.
    pub fn extend_backlog(&self, size: Size) {
        self.requests.send_if_modified(|requests| {
            let before = requests.backlog;
            requests.backlog = before.max(size);
            size > before
        });
    }

    pub fn start(&self, now: Instant) {
        self.requests
            .send_modify(|requests| requests.started = Some(now));
    }

    pub fn pause(&self) {
        self.requests.send_modify(|it| it.is_paused = true);
    }

    /// The primary is back from a crash.
    pub fn resume(&self) {
        let now = Some(Instant::now());
        (self.requests).send_modify(|it| (it.is_paused, it.restarted) = (false, now));
    }

    /// For a client that is not one of these sessions.
    pub fn count_commit(&self, due: Instant, ended: Instant) {
        lock(&self.state).note_commit(due, ended);
    }

    /// Such clients have unfinished commits, which were due by then.
    pub fn note_waiting(&self, clients: u32, due: Instant) {
        lock(&self.state).waiting = vec![Some(due); clients as usize];
    }

    pub fn progress(&mut self) -> Result<Written> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            self.join()?;
        }
        Ok(lock(&self.state).progress)
    }

    fn join(&mut self) -> Result<()> {
        let outcome = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.unwrap_or_else(|_| Err(Failure::failed("the load's thread panicked")))
    }

    pub fn keep_log(&self, log: CommitLog, epoch: Instant) {
        let mut state = lock(&self.state);
        (state.log, state.epoch) = (log, epoch);
    }

    pub fn keep_transaction_ids(&self) {
        lock(&self.state).transaction_ids = Some(Vec::new());
    }

    pub fn take_transaction_ids(&self) -> Vec<i64> {
        lock(&self.state).transaction_ids.take().unwrap_or_default()
    }

    /// Forgets the commits of the warm-up.
    pub fn end_warmup(&self) {
        lock(&self.state).log.end_warmup();
    }

    pub fn take_commit_log(&self) -> CommitLog {
        let mut state = lock(&self.state);
        let mut log = std::mem::take(&mut state.log);
        let waiting = state.waiting.iter().flatten().map(|&due| state.moment(due));
        log.note_unfinished(waiting, state.moment(Instant::now()));
        log
    }
}

struct Sessions {
    load: Load,
    volume: Option<Size>,
    primary: ConnInfo,
    requests: watch::Receiver<Requests>,
    state: Arc<Mutex<SharedState>>,
    /// The part of the volume that has been begun.
    claimed: Cell<Size>,
}

/// Hands out commits in the order in which they are due.
struct Schedule {
    timer: FineTimer,
    begun: u64,
}

struct Session {
    writer: Writer,
    is_client: bool,
    /// The primary's last restart before it connected.
    restarted: Option<Instant>,
}

impl Sessions {
    async fn connect(&self, is_client: bool) -> Result<Session> {
        let (mut info, mut level) = (self.primary.clone(), SynchronousCommit::Local);
        if is_client {
            (info.application_name, level) =
                (Some(CLIENT_NAME.to_owned()), self.load.commits.level);
        }
        let restarted = self.requests.borrow().restarted;
        Ok(Session {
            writer: Writer::new(postgres::connect(&info).await?, &level.spell()).await?,
            is_client,
            restarted,
        })
    }

    async fn run(&self, ready: oneshot::Sender<()>) -> Result<()> {
        let mut background = self.connect(false).await?;
        let mut clients = Vec::new();
        for _ in 0..self.load.commits.clients {
            clients.push(self.connect(true).await?);
        }
        let _ = ready.send(());
        if clients.is_empty() && self.load.wal_rate == WalRate::Backlog {
            self.write_backlog(&mut background).await?;
        } else {
            let started = self
                .requests
                .clone()
                .wait_for(|requests| requests.started.is_some())
                .await
                .map(|it| it.started);
            let Ok(Some(started)) = started else {
                return Ok(());
            };
            let schedule = tokio::sync::Mutex::new(Schedule {
                timer: timer()?,
                begun: 0,
            });
            let commits = clients
                .iter_mut()
                .enumerate()
                .map(|(index, it)| self.commit(index, it, &schedule, started));
            tokio::try_join!(
                self.write_at_rate(&mut background, started),
                try_join_all(commits)
            )?;
        }
        lock(&self.state).progress.finished = true;
        Ok(())
    }

    fn volume_left(&self) -> Size {
        self.volume.unwrap_or(Size(u64::MAX)) - self.claimed.get()
    }

    /// Commits `size`, or what is left of the volume. After a crash it connects and tries again.
    async fn write(&self, session: &mut Session, size: Size) -> Result<Committed> {
        let size = size.min(self.volume_left());
        self.claimed.set(self.claimed.get() + size);
        let (mut requests, is_running) = (self.requests.clone(), |it: &Requests| !it.is_paused);
        loop {
            let running = requests.wait_for(is_running).await.map(|it| it.restarted);
            if running.or_fail("the run has ended")? != session.restarted {
                *session = self.connect(session.is_client).await?;
            }
            let outcome = session.writer.commit(size).await;
            let now = *requests.borrow();
            if outcome.is_ok() || !now.is_paused && now.restarted == session.restarted {
                return outcome;
            }
        }
    }

    async fn write_backlog(&self, session: &mut Session) -> Result<()> {
        let mut requests = self.requests.clone();
        while self.volume_left() > Size::ZERO
            && requests
                .wait_for(|requests| requests.backlog > self.claimed.get())
                .await
                .is_ok()
        {
            let began = Instant::now();
            self.write(session, BACKLOG_STEP).await?;
            let progress = &mut lock(&self.state).progress;
            (progress.backlog, progress.busy) =
                (self.claimed.get(), progress.busy + began.elapsed());
        }
        Ok(())
    }

    async fn write_at_rate(&self, session: &mut Session, started: Instant) -> Result<()> {
        let (timer, mut written) = (timer()?, Size::ZERO);
        let owed = |written| self.load.wal_rate.written_by(started.elapsed()) - written;
        while self.load.wal_rate != WalRate::Backlog && self.volume_left() > Size::ZERO {
            let next = Instant::now() + WRITE_INTERVAL;
            let due = owed(written);
            if due >= Writer::SMALLEST {
                // A burst goes in steps: clients' commits would flush parts of it anyway.
                written += self.write(session, due.min(BACKLOG_STEP)).await?.size;
            }
            // What was due while the primary was down is never written.
            if let Some(restarted) = session.restarted {
                written = written.max(self.load.wal_rate.written_by(restarted - started));
            }
            lock(&self.state).progress.at_rate = written;
            if due <= BACKLOG_STEP {
                timer.sleep_until(next).await;
            }
        }
        Ok(())
    }

    async fn commit(
        &self,
        client: usize,
        session: &mut Session,
        schedule: &tokio::sync::Mutex<Schedule>,
        started: Instant,
    ) -> Result<()> {
        loop {
            let due = match self.load.commits.per_second {
                Some(rate) => {
                    let mut schedule = schedule.lock().await;
                    let due = started + Duration::from_secs(schedule.begun) / rate;
                    schedule.begun += 1;
                    schedule.timer.sleep_until(due).await;
                    due
                }
                None => Instant::now(),
            };
            if self.volume_left() == Size::ZERO {
                return Ok(());
            }
            lock(&self.state).waiting[client] = Some(due);
            let committed = self.write(session, self.load.commits.size).await?;
            let mut state = lock(&self.state);
            if let Some(ids) = &mut state.transaction_ids {
                ids.push(committed.transaction_id);
            }
            state.waiting[client] = None;
            state.note_commit(due, Instant::now());
        }
    }
}

fn timer() -> Result<FineTimer> {
    FineTimer::new().or_fail("cannot make a timer")
}
