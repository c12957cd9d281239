//! Real servers whose WAL is finite: their settings, their archive, and what becomes of slots and segments.
//!
//! The servers decide all of that by themselves. The lab only looks, except that it ends the run when `pg_wal` has
//! more segments than `pg_wal_size` holds, where a server on such a volume would stop.

use std::path::Path;
use std::time::Duration;

use tokio_postgres::Client;

use super::Servers;
use crate::backends::postgres::{Cluster, Recycler, Server, SqlContext, standby_name};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::pg_wal::{Config, Follower, Place, Retention, Volume, WalSize};
use crate::spec::RunSpec;
use crate::values::failure::{Context, Result};
use crate::values::units::{Moment, Rate, RateLimit};
use crate::wal::lsn::{Lsn, Span};
use crate::wal::storage::segments_in;

/// Beside the data directories, in which the servers run their commands.
pub const ARCHIVE: &str = "archive";
/// A checkpoint that is ahead of its schedule naps this long after each page.
const NAP: Duration = Duration::from_millis(100);
/// They fit in the lab's `shared_buffers`, and spread a checkpoint over five minutes.
const MOST_DIRTY_PAGES: u32 = 3000;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// What a standby logs when its walsender refuses it, and when it has taken a segment from the archive.
const SLOT_REFUSED: &str = "can no longer access replication slot";
const WAL_REMOVED: &str = "has already been removed";
const RESTORED: &str = "restored log file";

/// While a file of this name is there, the archive is out of reach.
fn down_file(node: NodeId) -> String {
    format!("down-{}", node.number())
}

/// The copy is made during the sleep, so that it does not lower the rate.
fn copy_at(rate: RateLimit, config: &Config, from: &str, to: &str) -> String {
    let seconds = rate.time_for(config.segment_size.size()).as_secs_f64();
    format!("{{ sleep {seconds:.4} & cp {from} {to} && wait; }}")
}

/// For the `postgresql.conf` that all servers share.
pub fn settings(config: &Config) -> Vec<(&'static str, String)> {
    let megabytes = |size: WalSize| {
        let limit = size.limit();
        limit.map_or("-1".to_owned(), |it| it.as_mib().to_string())
    };
    let seconds = |time: Duration| time.as_secs().to_string();
    let mut list = vec![
        ("max_wal_size", megabytes(config.max_wal_size)),
        ("wal_keep_size", megabytes(config.wal_keep_size)),
        (
            "max_slot_wal_keep_size",
            megabytes(config.max_slot_wal_keep_size),
        ),
        ("checkpoint_timeout", seconds(config.checkpoint_timeout)),
    ];
    if let Some(archive) = &config.archive {
        let command = format!(
            "test ! -e ../{} && {} && mv ../{ARCHIVE}/part ../{ARCHIVE}/%f",
            down_file(NodeId::PRIMARY),
            copy_at(archive.rate, config, "%p", &format!("../{ARCHIVE}/part"))
        );
        list.extend([
            ("archive_mode", "on".to_owned()),
            ("archive_command", command),
            ("archive_timeout", seconds(archive.timeout)),
        ]);
    }
    list
}

pub fn standby_settings(config: &Config, standby: NodeId) -> Vec<(&'static str, String)> {
    let own = &config.standbys[&standby];
    let restore = own.restore_rate.map(|rate| {
        let command = format!(
            "test ! -e ../{} -a ! -e ../{} -a -e ../{ARCHIVE}/%f && {}",
            down_file(NodeId::PRIMARY),
            down_file(standby),
            copy_at(rate, config, &format!("../{ARCHIVE}/%f"), "%p")
        );
        ("restore_command", command)
    });
    let slot = (own.uses_slot).then(|| ("primary_slot_name", standby_name(standby)));
    restore.into_iter().chain(slot).collect()
}

pub struct PgWalWatch<'a> {
    config: &'a Config,
    /// The archive is lost with the primary.
    primary_lost: Option<Duration>,
    pub(super) session: Client,
    /// How often the pages are dirtied, and when that is next due.
    dirtying: (Duration, Moment),
    next_look: Moment,
    archive: Option<Recycler>,
    volume: Volume,
    /// Where `pg_wal` begins.
    oldest: Lsn,
    /// The names of the slots that are lost now. Before version 16 a slot can revive, and be lost again.
    lost: Vec<String>,
    /// How many each standby had made at the last look.
    connections: PerNode<u64>,
    standbys: PerNode<Retention>,
}

impl<'a> PgWalWatch<'a> {
    /// The lab's load changes no table, so its checkpoints would end at once. A database's take their time, and
    /// these pages make the lab's do so too.
    pub async fn start(
        spec: &'a RunSpec,
        primary: &mut Server,
        cluster: &Cluster,
    ) -> Result<Option<Self>> {
        let Some((config, load)) = spec.pg_wal().zip(spec.live_load()) else {
            return Ok(None);
        };
        let interval = config.checkpoint_interval(load.least_rate().max(config.least_rate()));
        let pages = (interval.div_duration_f64(NAP) as u32 * 2).clamp(1, MOST_DIRTY_PAGES);
        let session = primary.connect().await?;
        let table = format!(
            "CREATE TABLE walsim_pages WITH (fillfactor = 10) AS SELECT repeat('x', 420) AS pad \
             FROM generate_series(1, {pages})"
        );
        let made = session.batch_execute(&table).await;
        made.or_explain("cannot make pages for the checkpoints")?;
        // From version 15 on the checkpointer starts during recovery, when it sets no timer for `archive_timeout`.
        // It would sleep until the first checkpoint, if nothing woke it.
        let woken = session.batch_execute("SELECT pg_reload_conf()").await;
        woken.or_explain("cannot wake the checkpointer")?;
        let archive = config.archive.as_ref().map(|_| {
            let directory = cluster.scratch.path(ARCHIVE);
            Recycler::open(&directory, config.segment_size, false)
        });
        let standbys = config.standbys.keys();
        Ok(Some(Self {
            config,
            primary_lost: spec.story.primary_lost,
            session,
            dirtying: (interval / 10, Moment::START),
            next_look: Moment::START,
            archive: archive.transpose()?,
            volume: Volume::default(),
            oldest: Lsn::INVALID,
            lost: Vec::new(),
            connections: PerNode::default(),
            standbys: standbys.map(|&id| (id, Retention::default())).collect(),
        }))
    }

    pub fn retention(&self, standby: NodeId) -> Retention {
        Retention {
            volume: self.volume,
            ..self.standbys[&standby]
        }
    }

    /// Takes the archive out of reach, or brings it back, and says whether it is there for the primary.
    fn play_outages(&self, cluster: &Cluster, now: Moment) -> Result<bool> {
        let Some(archive) = &self.config.archive else {
            return Ok(false);
        };
        let is_lost = self.primary_lost.is_some_and(|it| it <= now.since_start());
        let of_standbys = self.config.standbys.iter();
        let of_standbys = of_standbys.map(|(&id, it)| (id, &it.outages));
        for (node, outages) in of_standbys.chain([(NodeId::PRIMARY, &archive.outages)]) {
            let name = down_file(node);
            let path = cluster.scratch.path(&name);
            match (is_lost || outages.cover(now.since_start()), path.exists()) {
                (true, false) => drop(cluster.scratch.write(&name, "")?),
                (false, true) => std::fs::remove_file(path).or_fail("cannot end an outage")?,
                _ => {}
            }
        }
        Ok(!is_lost && !archive.outages.cover(now.since_start()))
    }

    async fn dirty_pages(&mut self, now: Moment) -> Result<()> {
        let (interval, due) = &mut self.dirtying;
        if now < *due {
            return Ok(());
        }
        *due = now + *interval;
        let locked = (self.session).batch_execute("SELECT FROM walsim_pages FOR UPDATE");
        locked.await.or_explain("cannot dirty pages")
    }

    async fn lost_slots(&self) -> Result<Vec<String>> {
        let query = "SELECT slot_name::text FROM pg_replication_slots WHERE wal_status = 'lost'";
        let rows = self.session.query(query, &[]).await;
        let names = rows.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect());
        names.or_explain("cannot read the slots")
    }

    fn segments(&self, directory: &Path) -> Result<Option<Span>> {
        segments_in(directory, self.config.segment_size)
    }

    /// Returns where `pg_wal` begins.
    fn measure_volume(&mut self, primary: &Server, now: Moment) -> Result<Lsn> {
        let files = self.segments(&primary.wal)?.unwrap_or(Span::ALL);
        let room = self.config.in_whole_segments(self.config.pg_wal_size);
        self.volume.peak = self.volume.peak.max(files.size().min(room));
        if files.size() > room {
            self.volume.full_at.get_or_insert(now);
        }
        Ok(files.start)
    }

    /// The lab's archive keeps only what some standby has yet to replay, so that a long run fits.
    fn tend_archive(&mut self, cluster: &Cluster, written: Lsn, needed: Lsn) -> Result<()> {
        let (segment, directory) = (self.config.segment_size, cluster.scratch.path(ARCHIVE));
        let files = self.archive.as_ref().map(|_| self.segments(&directory));
        let files = files.transpose()?.flatten();
        if let Some((archive, files)) = self.archive.as_mut().zip(files) {
            let waiting = written.segment_start(segment) - files.end;
            self.volume.peak_unarchived = self.volume.peak_unarchived.max(waiting);
            // A restore begins with the segment in which the record at hand does.
            let needed = needed.min(files.end).0.saturating_sub(2 * segment.bytes());
            archive.release(Lsn(needed), written)?;
        }
        Ok(())
    }
}

/// Whether a standby's last attempt to stream was refused, with no other way left to get what would help.
fn is_stranded(standby: &Follower, log: &str, archive_is_up: bool) -> bool {
    match standby.restore_rate {
        Some(_) => {
            let restored = log.rfind(RESTORED);
            archive_is_up && restored.is_some() && log.rfind(SLOT_REFUSED) > restored
        }
        None => log.contains(SLOT_REFUSED) || log.contains(WAL_REMOVED),
    }
}

impl Servers<'_> {
    pub(super) async fn watch_pg_wal(&mut self, cluster: &Cluster) -> Result<()> {
        let (now, primary_is_up) = (self.now(), self.primary_is_up());
        let mean_rate = Rate::of(self.flushed - self.origin, now.since_start());
        let Some(watch) = &mut self.pg_wal else {
            return Ok(());
        };
        let archive_is_up = watch.play_outages(cluster, now)?;
        if now < watch.next_look {
            return Ok(());
        }
        watch.next_look = now + LOOK_INTERVAL;
        let lost_before = watch.lost.clone();
        if primary_is_up {
            watch.dirty_pages(now).await?;
            // A checkpoint invalidates slots before it removes segments, so they are read in the other order.
            watch.oldest = watch.measure_volume(&self.primary, now)?;
            watch.lost = watch.lost_slots().await?;
        }
        for (id, standby) in self.standbys.iter_mut() {
            let retention = watch.standbys.get_or_insert_with(*id, Retention::default);
            // It has streamed again, if only between two looks.
            let connections = standby.receiver.progress.connections;
            retention.lacks_wal &= watch.connections.insert(*id, connections) == Some(connections);
            let applied = self.watches.servers[id].applied;
            // Replay also passes the receiver where it skips the rest of a segment that was switched.
            let can_restore = watch.config.standbys[id].restore_rate.is_some();
            let is_streaming = standby.is_served && !standby.receiver.is_disconnected();
            if applied > standby.receiver.flush_position && can_restore && !is_streaming {
                retention.restored += applied - standby.receiver.flush_position;
                if standby.receiver.add_restored(applied, now) {
                    retention.restoring_since = Some(now);
                }
                standby.lag.note_restored(applied);
            }
            let positions = standby.lag.positions;
            let place = Place {
                flushed: positions.flush,
                sent: standby.is_served.then_some(positions.sent),
            };
            let slot = standby_name(*id);
            if watch.lost.contains(&slot) && !lost_before.contains(&slot) {
                retention.slot_lost_at = Some(now);
            }
            let mut at_worst = self.flushed;
            if !primary_is_up && watch.config.standbys[id].uses_slot {
                at_worst += watch.config.slot_rewind(mean_rate);
            }
            retention.note_need(at_worst, place.flushed, watch.config.segment_size);
            retention.note_oldest(watch.oldest, place, now);
            if !retention.is_stranded && (retention.lacks_wal || retention.slot_lost_at.is_some()) {
                let (own, log) = (&watch.config.standbys[id], standby.server.read_log());
                retention.is_stranded = is_stranded(own, &log, archive_is_up);
            }
        }
        let needed = self.standbys.values().map(|it| it.lag.positions.apply);
        watch.tend_archive(cluster, self.flushed, needed.min().unwrap_or_default())
    }
}
