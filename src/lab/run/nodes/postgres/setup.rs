//! The programs, the settings and the space that real servers need for a run.

use std::time::Duration;

use super::data_sets::PreparedData;
use super::servers::{crash, pg_wal};
use super::{standbys, workload};
use crate::backends::postgres::{Installation, ScratchLocation, spare_segments};
use crate::lab::run::expected_warmup;
use crate::network::topology::NodeId;
use crate::replication::pg_wal::Config;
use crate::replication::primary::{Load, SynchronousCommit};
use crate::replication::receiver::Fsync;
use crate::replication::sender::ChunkSize;
use crate::results::{Build, ServerFacts};
use crate::spec::{PostgresNodes, Replication, RunSpec, WalStream};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Size, Spelling};
use crate::wal::SegmentSize;

/// A data directory without its WAL.
const DATA_SPACE: Size = Size::mib(80);
/// For the rows and the WAL that a workload adds, at the least.
const SPACE_TO_GROW: Size = Size::mib(256);
/// More would take longer to write than it saves.
const LARGEST_BACKLOG: Size = Size::mib(4096);
/// About what one WAL receiver can take, for links that set no limit.
const FASTEST: Rate = Rate::mbit(10_000);

pub struct ServerSetup {
    pub installation: Installation,
    pub place: ScratchLocation,
    pub server_settings: Vec<(String, String)>,
    pub segment_size: SegmentSize,
    /// The most WAL that the servers may hold.
    pub room: Size,
    /// The space that the run is expected to take.
    pub needed: Size,
    /// Of the workload `messages`, which writes it during the run.
    pub backlog: Option<Backlog>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    /// Written before the standbys start.
    pub initial: Size,
    /// More is written when less than this is left to send.
    pub reserve: Size,
}

impl ServerSetup {
    /// Without the `data` that a workload needs, it also asks for the space to prepare that.
    pub fn new(spec: &RunSpec, nodes: &PostgresNodes, data: Option<&PreparedData>) -> Result<Self> {
        let installation = Installation::open(&nodes.bin)?;
        if let Some(load) = spec.pgbench_load() {
            workload::check(load, nodes, &installation)?;
        }
        let segment_size = spec.wal().map(|wal| wal.segment_size).unwrap_or_default();
        if segment_size != SegmentSize::DEFAULT && installation.version.major() < 11 {
            return Err(Failure::input(format!(
                "wal_segment_size = {} cannot be obeyed: the server in {} is older than version \
                 11, so its segment size was fixed when it was built",
                segment_size.spell(),
                nodes.bin.display()
            )));
        }
        let has_user_timeout = |standby| spec.topology.tcp(standby).user_timeout.is_some();
        if spec.topology.standbys().any(has_user_timeout) && installation.version.major() < 12 {
            return Err(Failure::input(format!(
                "tcp_user_timeout cannot be obeyed: the server in {} is older than version 12",
                nodes.bin.display()
            )));
        }
        if spec.pg_wal().is_some() && installation.version.major() < Config::OLDEST_VERSION {
            return Err(Failure::input(format!(
                "WAL cannot be finite: the server in {} is older than version {}",
                nodes.bin.display(),
                Config::OLDEST_VERSION
            )));
        }
        let crashes = spec.live_load().is_some_and(|it| !it.crashes.is_empty());
        let event = (spec.story.primary_lost.map(|_| "failover")).or(crashes.then_some("crash"));
        if let Some(event) = event.filter(|_| installation.version.major() < 13) {
            return Err(Failure::input(format!(
                "{event} cannot be obeyed: the server in {} is older than version 13",
                nodes.bin.display()
            )));
        }
        let mut server_settings = server_settings(spec, nodes);
        if let Some(wal) = spec.wal() {
            server_settings.extend(chunk_setting(wal.sender.rule.size, nodes, &installation)?);
        }
        let accepted = installation.accepts(&server_settings);
        accepted.map_err(|failure| {
            failure.within(format_args!("{} refuses its settings", nodes.bin.display()))
        })?;

        let segments = Size(segment_size.bytes() * (1 + spare_segments(segment_size)));
        let servers =
            Size((DATA_SPACE + segments).bytes() * u64::from(1 + spec.topology.standby_count()));
        let reserve = reserve(spec);
        let mut standbys = spec.wal().into_iter().flat_map(|wal| wal.standbys.values());
        let needs_disk = standbys.any(|standby| standby.fsync == Fsync::Real);
        let (needed, place) = match spec.pgbench_load() {
            Some(load) => {
                let needed = space_for_workload(spec, load, data);
                (
                    needed,
                    ScratchLocation::find_for_tables(needed, needs_disk)?,
                )
            }
            None => {
                let needed = servers + reserve + reserve;
                (needed, ScratchLocation::find(needed, needs_disk)?)
            }
        };
        let room = place.free - servers;
        let writes_backlog = spec.live_load().is_none() && !spec.catches_up();
        let backlog = writes_backlog.then(|| backlog(spec, room));
        Ok(Self {
            installation,
            place,
            server_settings,
            segment_size,
            room,
            needed,
            backlog,
        })
    }

    /// What is known of the servers before they run.
    pub fn facts(&self) -> Result<ServerFacts> {
        Ok(ServerFacts {
            major_version: format!("PostgreSQL {}", self.installation.version),
            build: Build {
                version: self.installation.release.clone(),
                sha256: self.installation.hash()?,
                has_assertions: self.installation.has_assertions()?,
            },
            ..ServerFacts::default()
        })
    }
}

/// Each server has a copy of the data. A subscriber has two, while the initial copy is timed.
fn space_for_workload(spec: &RunSpec, load: &Load, data: Option<&PreparedData>) -> Size {
    let in_the_run = 1 + u64::from(spec.topology.standby_count()) + u64::from(spec.is_logical());
    let (each, copies) = match data {
        Some(data) => (data.size, in_the_run),
        None => {
            // A backlog takes room as WAL, and then as rows.
            let volume = spec.measuring.volume().unwrap_or_default();
            let each = DATA_SPACE + workload::space_for_tables(load) + volume + volume;
            (each, in_the_run + 1 + u64::from(spec.catches_up()))
        }
    };
    Size(each.bytes().saturating_mul(copies)) + SPACE_TO_GROW
}

pub fn wal_level(replication: Replication) -> (&'static str, &'static str) {
    match replication {
        Replication::Physical => ("wal_level", "replica"),
        Replication::Logical => ("wal_level", "logical"),
    }
}

fn server_settings(spec: &RunSpec, nodes: &PostgresNodes) -> Vec<(String, String)> {
    let clients = spec.wal().map_or(0, |wal| wal.load.commits.clients);
    let mut list = vec![("max_connections", (clients + 60).to_string())];
    match spec.wal() {
        Some(wal) => list.extend(replication_settings(spec, wal)),
        // A scan must start at the first row, and a table under a quarter of the buffers stays in them.
        None => list.extend([
            ("synchronize_seqscans", "off".to_owned()),
            ("shared_buffers", "256MB".to_owned()),
        ]),
    }
    if nodes.tls {
        list.push(("ssl", "on".to_owned()));
    }
    let (name, level) = wal_level(nodes.replication);
    list.push((name, level.to_owned()));
    // Vacuum has run while the backlog was written. Now it would only add to it, and take a core.
    if spec.catches_up() {
        list.push(("autovacuum", "off".to_owned()));
    }
    let own = list
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value));
    own.chain(nodes.conf.0.iter().cloned()).collect()
}

/// For the `postgresql.conf` that all servers share. Each standby overrides the timers with its own.
fn replication_settings(spec: &RunSpec, wal: &WalStream) -> Vec<(&'static str, String)> {
    let mut list = vec![(
        "wal_sender_timeout",
        wal.sender.timeout.as_millis().to_string(),
    )];
    list.extend(standbys::timers(&wal.standbys[&NodeId::FIRST_STANDBY]));
    list.extend(wal.pg_wal.iter().flat_map(pg_wal::settings));
    if !wal.load.crashes.is_empty() {
        list.push((crash::SETTING.0, crash::SETTING.1.to_owned()));
    }
    if wal.load.commits.level != SynchronousCommit::Local {
        list.push((
            "synchronous_standby_names",
            standbys::synchronous_standby_names(spec, wal),
        ));
    }
    list
}

/// `max_wal_send`, for a server that has been patched to have it.
fn chunk_setting(
    size: ChunkSize,
    nodes: &PostgresNodes,
    installation: &Installation,
) -> Result<Option<(String, String)>> {
    const NAME: &str = "max_wal_send";
    if installation.knows_setting(NAME)? {
        return Ok(Some((
            NAME.to_owned(),
            format!("{}kB", size.size().bytes() >> 10),
        )));
    }
    if size == ChunkSize::STOCK {
        return Ok(None);
    }
    Err(Failure::input(format!(
        "{NAME} = {} cannot be obeyed: the server in {} has no such setting, and sends what it \
         was built with (128KiB if stock); leave it out, and compare builds with --postgres A,B \
         (docs/reference/real-servers.md says how to make one)",
        size.spell(),
        nodes.bin.display()
    )))
}

/// No standby can be sent WAL faster than this.
fn ceiling(spec: &RunSpec) -> Rate {
    let of_standby = |standby| {
        let disk = spec
            .wal()
            .and_then(|wal| wal.standbys[&standby].disk_rate.rate());
        [spec.best_rate(standby), disk]
            .into_iter()
            .flatten()
            .fold(FASTEST, Rate::min)
    };
    spec.topology
        .standbys()
        .map(of_standby)
        .max()
        .unwrap_or(FASTEST)
}

/// Covers the time that writing more takes, and the largest messages.
fn reserve(spec: &RunSpec) -> Size {
    ceiling(spec).size_in(Duration::from_millis(250))
        + ChunkSize::LARGEST.size()
        + ChunkSize::LARGEST.size()
}

fn backlog(spec: &RunSpec, room: Size) -> Backlog {
    let (reserve, measuring) = (reserve(spec), spec.measuring);
    let warmup = measuring
        .warmup
        .unwrap_or_else(|| expected_warmup(spec) + Duration::from_secs(2));
    let buffered = ceiling(spec)
        .size_in(Duration::from_secs(1))
        .min(spec.topology.tcp(NodeId::PRIMARY).tcp_wmem.0);
    let whole_run = ceiling(spec).size_in(warmup + spec.planned_length().unwrap_or_default())
        + buffered
        + reserve;
    let affordable = Size(room.bytes() / 3).clamp(reserve, LARGEST_BACKLOG);
    Backlog {
        initial: measuring.volume().unwrap_or(whole_run).min(affordable),
        reserve,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_covers_the_run_where_there_is_room() {
        let initial = |words, room| {
            backlog(&RunSpec::of_words(words), Size::mib(room))
                .initial
                .as_mib()
        };
        // A 4MiB window carries 50 MiB/s over 80 ms.
        assert_eq!(initial("warmup=2s", 9000), 50.0 * 12.25 + 4.0 + 32.0);
        assert_eq!(initial("duration=30min", 3000), 1000.0);
        assert_eq!(initial("volume=5MiB", 9000), 5.0);
    }
}
