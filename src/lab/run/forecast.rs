//! What can be said of a run before it starts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::nodes::postgres;
use super::open_source;
use super::recorder::shortest_warmup;
use crate::network::tcp_settings::Role;
use crate::network::topology::NodeId;
use crate::replication::primary::WalRate;
use crate::replication::receiver::Fsync;
use crate::results::Warning;
use crate::spec::{RunSpec, WalStream};
use crate::sys;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;

/// Refuses what the programs and files on this machine cannot do, and returns the warnings that a user
/// should see before waiting for a run.
pub fn check(spec: &RunSpec) -> Result<Vec<Warning>> {
    if let Some(nodes) = spec.postgres_nodes() {
        postgres::check(spec, nodes)?;
    }
    if let Some(source) = spec.source() {
        open_source(source)?;
    }
    if let Some(directory) = spec.directory()
        && directory
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Failure::input(format!(
            "directory {} is not empty; a run stores only in a new one",
            directory.display()
        )));
    }
    check_buffers(spec)?;
    check_fsync(spec)?;
    if spec.measuring.pin && sys::cores() < 2 {
        return Err(Failure::input(
            "pin = on cannot be obeyed: there is only one core; give --pin off",
        ));
    }
    Ok(warnings(spec))
}

fn check_buffers(spec: &RunSpec) -> Result<()> {
    let topology = &spec.topology;
    for standby in topology.standbys().filter(|_| !spec.is_modelled()) {
        topology.sender_tcp(standby).check_buffer(Role::Sender)?;
        topology.tcp(standby).check_buffer(Role::Receiver)?;
    }
    Ok(())
}

/// Where a receiver that stores nothing makes its real fsyncs. Many systems keep `/tmp` in memory.
pub(super) fn fsync_directory() -> PathBuf {
    let usual = std::env::temp_dir();
    if std::env::var_os("TMPDIR").is_none() && sys::Mount::of(&usual).in_memory {
        return "/var/tmp".into();
    }
    usual
}

/// Real servers find a place on a disk for themselves.
fn check_fsync(spec: &RunSpec) -> Result<()> {
    let wal = spec.socket_nodes().and(spec.wal());
    let syncs = wal.is_some_and(|wal| wal.standbys.values().any(|it| it.fsync == Fsync::Real));
    let directory = spec
        .directory()
        .map_or_else(fsync_directory, Path::to_owned);
    if syncs && sys::Mount::of(&directory).in_memory {
        return Err(Failure::input(format!(
            "fsync = real cannot be obeyed: {} is in memory, where an fsync does nothing; give \
             --directory on a disk, or a time for fsync",
            directory.display()
        )));
    }
    Ok(())
}

pub(super) fn warnings(spec: &RunSpec) -> Vec<Warning> {
    let wal = spec.wal();
    let timeout = wal.and_then(|wal| {
        spec.topology
            .standbys()
            .find_map(|id| Some(timeout_warning(spec, wal, id)?.about(spec, id)))
    });
    let warnings = [timeout, volume_for_a_base_backup(spec)];
    let in_vain = spec
        .cascading_candidates()
        .into_iter()
        .map(Warning::CascadingCandidate);
    warnings.into_iter().flatten().chain(in_vain).collect()
}

/// People who plan a new standby reach for `volume`, which answers another question.
fn volume_for_a_base_backup(spec: &RunSpec) -> Option<Warning> {
    const LONG: Duration = Duration::from_secs(1800);
    let (wal, volume) = spec.wal().zip(spec.measuring.volume())?;
    if wal.load.wal_rate != WalRate::Backlog {
        return Some(Warning::VolumeIsWrittenLive { volume });
    }
    let takes = spec.best_rate(NodeId::FIRST_STANDBY)?.time_for(volume);
    (takes > LONG).then_some(Warning::VolumeTakesLong { volume, takes })
}

/// Only a whole message resets the receiver's timeout, and a message that is cut off starts again.
fn timeout_warning(spec: &RunSpec, wal: &WalStream, standby: NodeId) -> Option<Warning> {
    if spec.compression().is_some() {
        return None;
    }
    let message = wal
        .sender
        .rule
        .size
        .size()
        .min(spec.measuring.volume().unwrap_or(Size(u64::MAX)));
    let takes = spec.best_rate(standby)?.time_for(message) + wal.sender.read_latency;
    let (timeout, is_backlog) = (
        wal.standbys[&standby].timeout,
        wal.load.wal_rate == WalRate::Backlog,
    );
    (!timeout.is_zero() && takes >= timeout).then_some(Warning::MessageOutlastsTimeout {
        message,
        takes,
        timeout,
        is_backlog,
    })
}

/// A guess, for planning a sweep.
pub fn expected_warmup(spec: &RunSpec) -> Duration {
    let of_standby = |standby| {
        let link = spec.topology.link_to(standby);
        let settling = if link.loss.fraction() > 0.0 { 4 } else { 1 };
        shortest_warmup(link.rtt) * settling
    };
    let longest = spec.topology.standbys().map(of_standby).max();
    spec.measuring.warmup.or(longest).unwrap_or_default()
}
