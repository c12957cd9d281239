//! What the servers have shown by the end of a run.

use std::time::Duration;

use super::super::process::Process;
use super::{Servers, Standby};
use crate::backends::postgres::ProcessKind;
use crate::lab::run::sample::StreamFacts;
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::CommitLog;
use crate::replication::primary::Stages;
use crate::results::{CatchUp, LogicalReplication, ServerFacts};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Size, Spelling};

/// The primary has done its part if it has written this share of what `wal_rate` made due
/// [`WRITING_SLACK`] ago, or if a backlog was waiting for this share of the time.
const ENOUGH_WRITTEN: f64 = 0.95;
const WRITING_SLACK: Duration = Duration::from_millis(500);

impl Servers<'_> {
    /// Fails if the primary wrote less WAL than the run needed, since its figures would then be the writer's.
    pub fn check_supply(&mut self) -> Result<()> {
        let looks = &self.backlog_looks;
        if f64::from(looks.all - looks.dry) < ENOUGH_WRITTEN * f64::from(looks.all) {
            return Err(Failure::failed(
                "the walsender ran out of backlog, as the primary cannot write WAL as fast as it \
                 is sent; give a shorter duration, or a volume",
            ));
        }
        let progress = self.writers.progress()?;
        let elapsed = self
            .load_started
            .and_then(|started| started.elapsed().checked_sub(WRITING_SLACK));
        let elapsed = elapsed.and_then(|elapsed| elapsed.checked_sub(self.wal.load.fsync * 2));
        let due = elapsed.map_or(Size::ZERO, |elapsed| {
            self.wal.load.wal_rate.written_by(elapsed)
        });
        let enough = Size((due.bytes() as f64 * ENOUGH_WRITTEN) as u64);
        if progress.finished || enough - progress.at_rate <= Size::kib(1) {
            return Ok(());
        }
        Err(Failure::failed(format!(
            "wal_rate = {} cannot be obeyed: the primary on this machine wrote only {} of {due}; \
             lower it, or leave out --postgres",
            self.wal.load.wal_rate.spell(),
            progress.at_rate
        )))
    }

    /// The largest message, if it shows that the server was built with another chunk size. Only a backlog of
    /// several chunks is sure to fill one.
    fn other_chunk_size(&self) -> Option<Size> {
        let progress = self.standbys[&NodeId::FIRST_STANDBY].receiver.progress;
        let largest = progress.largest_message;
        let is_full =
            self.spec.live_load().is_none() && progress.bytes.bytes() >= 3 * largest.bytes();
        (is_full && largest > Size::ZERO && largest != self.wal.sender.rule.size.size())
            .then_some(largest)
    }

    pub fn take_commit_log(&self) -> CommitLog {
        self.pgbench
            .iter()
            .for_each(|pgbench| pgbench.note_stall(&self.writers));
        self.writers.take_commit_log()
    }

    pub fn failed_transactions(&self) -> u64 {
        self.pgbench.as_ref().map_or(0, |pgbench| pgbench.failed)
    }

    fn catch_up(&self, standby: NodeId) -> Option<CatchUp> {
        let backlog = self.written_backlog?;
        let started = self.epoch
            + self.standbys[&standby]
                .receiver
                .progress
                .started?
                .since_start();
        Some(CatchUp {
            seconds: (self.watches.servers[&standby].caught_up? - started).as_secs_f64(),
            wal_bytes: (self.end? - backlog.start).bytes(),
            commits: backlog.commits,
        })
    }

    pub async fn server_facts(&self) -> Result<ServerFacts> {
        let primary = &self.watches.servers[&NodeId::PRIMARY];
        Ok(ServerFacts {
            max_send_size_bytes: self.other_chunk_size().map(Size::bytes),
            wait_events: self.watches.wait_events(),
            image_share_before_a_checkpoint: primary.image_share_before_a_checkpoint().await?,
            busy_cores: (self.pgbench.as_ref())
                .map(|pgbench| pgbench.busy_cores() + self.watches.busy_cores()),
            catch_up: self.catch_up(NodeId::FIRST_STANDBY),
            logical: self.logical.clone().map(|logical| LogicalReplication {
                walsender: primary.activity.time_of(ProcessKind::WalSender),
                ..logical
            }),
            ..self.setup.facts()?
        })
    }

    pub fn facts(&self) -> PerNode<StreamFacts> {
        // No version reports how long WAL waits to be sent, and before 10 none reports any lag in time.
        let untimed = Stages {
            sent: true,
            ..Stages::all(self.setup.installation.version.major() < 10)
        };
        let facts = |id, standby: &Standby| {
            let (watch, has_backlog) = (&self.watches.servers[&id], self.spec.catches_up());
            let mut replay = (self.spec.pgbench_load())
                .filter(|_| !standby.is_paused)
                .map(|_| watch.replay(standby.receiver.flush_position, has_backlog));
            // While a backlog is still arriving, replay also waits for TCP's slow start, which the stream's rate leaves out.
            let applied = match &mut replay {
                _ if self.spec.is_logical() => None,
                Some(replay) if has_backlog => {
                    let whole = self.catch_up(id);
                    let sampled = replay
                        .capacity_bytes_per_second
                        .filter(|_| !whole.as_ref().is_some_and(CatchUp::is_brief));
                    let rate =
                        sampled.or(whole.map(|it| it.wal_bytes as f64 / it.seconds.max(1e-3)));
                    // A run has one rate of replay.
                    replay.capacity_bytes_per_second = replay.capacity_bytes_per_second.and(rate);
                    rate.map(Rate::from_bytes_per_second)
                }
                _ => watch.rate_if_behind(standby.receiver.flush_position),
            };
            StreamFacts {
                receive_buffer: (standby.receiver.process.as_ref())
                    .and_then(Process::receive_buffer),
                untimed,
                applied,
                replay,
                ..self.network.facts(id)
            }
        };
        self.standbys
            .iter()
            .map(|(&id, standby)| (id, facts(id, standby)))
            .collect()
    }
}
