//! Seeding a new standby: the copy of a base backup, and the catching up that follows.
//!
//! The copy shares nothing with the primary's load, so the model plays it by itself, as one TCP connection that is
//! never short of data. The run then has it as an event of that length, in which the standby takes no WAL and its
//! slot holds all that is written.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::Evidence;
use super::limits;
use super::load::LoadBalance;
use super::observed::Observed;
use super::what_if::WhatIf;
use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::results::{self, Limit};
use crate::spec::{RunSpec, Setting};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, RateLimit, Size, Spelling};
use crate::values::words;

/// `pg_basebackup` logs in and sends a few commands before any data flows. A run's clock starts after that.
const ROUND_TRIPS_TO_START: u32 = 6;
/// Catching up may be played for 25 times as long, and a run's clock ends after 584 years.
const LONGEST_COPY: Duration = Duration::from_hours(365 * 24);
/// The shorter of the two phases is worth relieving too, if it takes this share of the longer.
const CLOSE: f64 = 0.5;

/// What may do in place of more bandwidth. `wal_compression` would leave the copy as it is.
pub const LESS_TO_COPY: &str = " From PostgreSQL 15, pg_basebackup --compress=server-zstd may do \
                                instead; give the compressed size as base_backup to see.";

/// The run that stands for a base backup of `size` to `standby`.
pub fn the_copy(spec: &RunSpec, standby: NodeId, size: Size) -> Result<RunSpec> {
    let only_for_wal = [
        Setting::BaseBackup,
        Setting::WalRate,
        Setting::Clients,
        Setting::Workload,
        Setting::Outage,
        Setting::Duration,
        Setting::Warmup,
        Setting::Fsync,
        Setting::DiskRate,
        Setting::SegmentFill,
        Setting::Directory,
        Setting::ReadLatency,
        Setting::MaxWalSend,
        Setting::Compression,
        Setting::WalDir,
    ];
    let mut changes = Vec::from(only_for_wal.map(|it| (it, it.declaration().default.to_owned())));
    // pg_basebackup sends no replies. Each would wake the sender to refill its socket, which is worth a third more
    // where the send buffer is the limit. A standby replies on its timers, and whenever replay moves on.
    let causes_of_replies = [
        Setting::ApplyRate,
        Setting::WalReceiverStatusInterval,
        Setting::WalReceiverTimeout,
        Setting::WalSenderTimeout,
    ];
    changes.extend(causes_of_replies.map(|it| (it, "0".to_owned())));
    changes.push((Setting::Link, LinkKind::Model.spell()));
    changes.push((Setting::Volume, size.spell()));
    let left = left_of_the_uplink(spec, standby);
    changes.extend(left.map(|rate| (Setting::Uplink, RateLimit::At(rate).spell())));
    let mut copy = spec.alone(standby).with(&changes)?;
    // A fast stream is slow to play, and only random loss takes long to show its mean.
    copy.measuring.is_rough = spec.topology.link_to(standby).loss.fraction() == 0.0;
    let disk = disk_rate(spec, standby);
    let best = copy
        .best_rate(NodeId::FIRST_STANDBY)
        .into_iter()
        .chain(disk);
    match best.min().filter(|it| it.time_for(size) > LONGEST_COPY) {
        Some(rate) => Err(Failure::input(format!(
            "a copy of {size} takes over a year at {rate}"
        ))),
        None => Ok(copy),
    }
}

/// The other standbys take only the load's mean, where that is less than their share.
fn left_of_the_uplink(spec: &RunSpec, standby: NodeId) -> Option<Rate> {
    let line = spec.topology.line_to(standby)?;
    let sharers = spec.topology.standbys_on_primary_line().count() as f64;
    let each = spec
        .live_load()?
        .wal_rate
        .mean()?
        .over(line.payload_rate()?);
    let left = 1.0 - (sharers - 1.0) * each.min(sharers.recip());
    Some(line.bandwidth.rate()?.times(left))
}

fn disk_rate(spec: &RunSpec, standby: NodeId) -> Option<Rate> {
    spec.wal()?.standbys[&standby].disk_rate.rate()
}

/// How long the base backup takes that `copy` has played for `standby`. None if it did not get across.
pub fn time_to_copy(copy: &Observed, spec: &RunSpec, standby: NodeId) -> Option<Duration> {
    let (window, size) = (copy.window()?, copy.spec.measuring.volume()?);
    // The kernel writes the files out while more arrives, so the disk and the link do not add up.
    let writing = disk_rate(spec, standby).map(|rate| rate.time_for(size));
    let crossing = window.warmup + window.length;
    Some(copy.link().rtt * ROUND_TRIPS_TO_START + crossing.max(writing.unwrap_or_default()))
}

pub struct Seeding<'a> {
    evidence: &'a Evidence,
    size: Size,
    /// None for a primary that writes nothing.
    load: Option<&'a LoadBalance>,
    copy_run: &'a Observed,
    copy: Duration,
    /// From the end of the copy. None if the standby did not catch up.
    catch_up: Option<Duration>,
}

impl<'a> Seeding<'a> {
    /// None without a base backup.
    pub fn of(evidence: &'a Evidence, load: Option<&'a LoadBalance>) -> Option<Self> {
        let (main, copy_run) = (&evidence.main, evidence.what_if(WhatIf::BaseBackup)?);
        Some(Self {
            evidence,
            size: main.spec.base_backup()?,
            load,
            copy_run,
            copy: time_to_copy(copy_run, &main.spec, main.node)?,
            catch_up: main
                .following()
                .map_or(Some(Duration::ZERO), |it| it.catch_up),
        })
    }

    /// What holds back the longer of the copy and the catching up.
    pub fn cause(&self) -> Cause {
        let main = &self.evidence.main;
        let disk = disk_rate(&main.spec, main.node);
        let of_copy = match disk.filter(|&rate| rate <= self.copy_run.throughput()) {
            Some(rate) => {
                let evidence = format!("The standby's disk writes {rate}.");
                Cause::new(Limit::ReceiverFlush, Mechanism::Rate, evidence)
            }
            None => limits::fullest(self.copy_run),
        };
        let catch_up = self.catch_up.unwrap_or(Duration::MAX);
        let (phase, first, second) = if catch_up > self.copy {
            ("Catching up", self.evidence.stream_limit(), of_copy)
        } else {
            ("The copy", of_copy, self.evidence.stream_limit())
        };
        let is_close = catch_up
            .min(self.copy)
            .div_duration_f64(catch_up.max(self.copy))
            >= CLOSE;
        let is_another = ![first.limit, Limit::Unknown].contains(&second.limit);
        Cause {
            evidence: format!("{phase} takes most of the time. {}", first.evidence),
            second: (is_close && is_another)
                .then(|| Box::new(second))
                .or(first.second.clone()),
            ..first
        }
    }

    /// What the primary wrote during the copy.
    fn written(&self) -> Option<Size> {
        let (load, main) = (self.load?, &self.evidence.main);
        let copy = main.spec.pg_wal()?.standbys[&main.node].copy?;
        let background = load.load.wal_rate.written_from(copy.start, copy.length);
        let commits = load.commits_per_second * copy.length.as_secs_f64();
        Some(background + Size(load.commit_size.bytes() * commits as u64))
    }

    pub fn for_result(&self) -> results::Seeding {
        results::Seeding {
            copy_seconds: self.copy.as_secs_f64(),
            copy_bytes_per_second: Rate::of(self.size, self.copy).bytes_per_second(),
            retained_wal_bytes: self.written().unwrap_or_default().bytes(),
            catch_up_seconds: self.catch_up.map(|it| it.as_secs_f64()),
            total_seconds: self.catch_up.map(|it| (self.copy + it).as_secs_f64()),
            summary: self.summary(),
        }
    }

    fn summary(&self) -> String {
        let (size, time) = (self.size, words::time(self.copy));
        let rate = Rate::of(size, self.copy);
        let copy = format!("Copying {size} takes {time} at {rate}, with pg_basebackup -X none.");
        let Some(load) = self.load else {
            return format!("{copy} The primary writes nothing meanwhile; give its wal_rate.");
        };
        let outlook = match self.catch_up {
            Some(time) => format!("is ready {} after the start", words::time(self.copy + time)),
            None if load
                .retention
                .as_ref()
                .is_some_and(|it| it.kept.is_stranded) =>
            {
                "never begins to stream".to_owned()
            }
            None if load.peak.is_none() => "never catches up".to_owned(),
            None => "had not caught up when the run ended".to_owned(),
        };
        format!("{copy} The standby {outlook}.")
    }
}
