//! Seeding a new standby: the copy of a base backup, and the catching up that follows.
//!
//! That takes hours, so only the rates come from runs, and the times are computed. The copy is one TCP
//! connection that is never short of data. A slot keeps the WAL that is written meanwhile. The standby then
//! streams and replays that WAL, and gains on the primary by what it takes beyond the load.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::Evidence;
use super::limits;
use super::load::{Capacity, LoadBalance};
use super::observed::Observed;
use super::what_if::WhatIf;
use crate::results::{self, Doubt, Limit, Warning};
use crate::values::units::{Rate, Size};
use crate::values::words;

/// `pg_basebackup` logs in and sends a few commands before any data flows. A run's clock starts after that.
const ROUND_TRIPS_TO_START: u32 = 6;
/// Each step covers the WAL that was written during the one before. This many suffice for a load of 99.99%.
const MOST_STEPS: usize = 100_000;
/// A standby that needs over a century is said never to catch up.
const LONGEST_CATCH_UP: Duration = Duration::from_hours(100 * 365 * 24);
/// A catch-up that may take this much longer than its likely time is given as a range.
const WIDE: f64 = 1.25;
/// The shorter of the two phases is worth relieving too, if it takes this share of the longer.
const CLOSE: f64 = 0.5;
/// A slot that passes `max_slot_wal_keep_size` loses its WAL, and the whole copy with it. So the advice has room
/// for the error of the rates.
const SLOT_MARGIN: f64 = 1.25;

/// What may do in place of more bandwidth. `wal_compression` would leave the copy as it is.
pub const LESS_TO_COPY: &str = " From PostgreSQL 15, pg_basebackup --compress=server-zstd may do instead; give \
                                the compressed size as base_backup to see.";

pub struct Seeding<'a> {
    evidence: &'a Evidence,
    size: Size,
    /// None for a primary that writes nothing.
    load: Option<&'a LoadBalance>,
    /// The run that stands for the copy.
    copy_run: &'a Observed,
    copy_rate: Rate,
    /// What a new connection loses to its login and to slow start.
    start_up: Duration,
    copy: Duration,
}

impl<'a> Seeding<'a> {
    /// None without a base backup, and where a run that it needs has failed.
    pub fn of(evidence: &'a Evidence, load: Option<&'a LoadBalance>) -> Option<Self> {
        Self::of_size(evidence.main.spec.base_backup()?, evidence, load).filter(|_| {
            evidence.main.spec.live_load().is_none() || load.is_some_and(|it| it.stream.is_some())
        })
    }

    fn of_size(size: Size, evidence: &'a Evidence, load: Option<&'a LoadBalance>) -> Option<Self> {
        let copy_run = evidence.what_if(WhatIf::BaseBackup)?;
        let (window, across) = (copy_run.window()?, copy_run.throughput());
        if across == Rate::ZERO {
            return None;
        }
        // The kernel writes the files out while more arrives, so the disk and the link do not add up.
        // A short window can also count a little more than the link carries for hours.
        let ceilings = [disk_rate(evidence), copy_run.link().payload_rate()];
        let copy_rate = ceilings.into_iter().flatten().fold(across, Rate::min);
        let slow_start = (window.warmup + window.length)
            .saturating_sub(across.time_for(copy_run.stream().bytes));
        let start_up = slow_start + copy_run.link().rtt * ROUND_TRIPS_TO_START;
        Some(Self {
            evidence,
            size,
            load,
            copy_run,
            copy_rate,
            start_up,
            copy: start_up + long_time_for(size, copy_rate),
        })
    }

    /// The WAL that is written in `length`, from the start of the copy. That start is put at the worst moment of a
    /// load that varies.
    fn written_in(&self, load: &'a LoadBalance) -> impl Fn(Duration) -> Size + use<'a> {
        let wal_rate = &load.load.wal_rate;
        let start = wal_rate.busiest_start(self.copy);
        let of_commits =
            load.demand.bytes_per_second() - wal_rate.mean().unwrap_or_default().bytes_per_second();
        let of_commits = Rate::from_bytes_per_second(of_commits);
        move |length| wal_rate.written_from(start, length) + of_commits.size_in(length)
    }

    fn retained(&self) -> Size {
        self.load
            .map_or(Size::ZERO, |load| self.written_in(load)(self.copy))
    }

    /// The WAL goes on piling up after the copy, wherever a busy spell of the load outruns the standby.
    fn most_retained(&self, load: &LoadBalance) -> Size {
        const LOOKS: u32 = 10_000;
        let (written_in, rate) = (self.written_in(load), load.capacity().unwrap_or_default());
        let catch_up = self.catch_up(|it| it.seen).unwrap_or_default();
        let times = (0..=LOOKS).map(|look| catch_up / LOOKS * look);
        let waiting = times.map(|time| written_in(self.copy + time) - rate.size_in(time));
        waiting.max().unwrap_or_default()
    }

    /// From the end of the copy, at one `edge` of the stream's capacity. None is never.
    fn catch_up(&self, edge: fn(Capacity) -> Rate) -> Option<Duration> {
        let Some(load) = self.load else {
            return Some(Duration::ZERO);
        };
        let stream = edge(load.stream?);
        let rate = load.replay_rate.map_or(stream, |replay| replay.min(stream));
        if rate <= load.demand {
            return None;
        }
        let (written_in, mut time) = (self.written_in(load), Duration::ZERO);
        for _ in 0..MOST_STEPS {
            let needed = self.start_up + long_time_for(written_in(self.copy + time), rate);
            if needed > LONGEST_CATCH_UP {
                return None;
            }
            if needed <= time {
                break;
            }
            time = needed;
        }
        Some(time)
    }

    /// From the start of the copy until the standby has caught up.
    pub fn total(&self) -> Option<Duration> {
        Some(self.copy + self.catch_up(|it| it.seen)?)
    }

    /// With `-X stream`, a second connection takes the WAL's part of the link and of the disk, up to a half.
    fn copy_beside_the_wal(&self) -> Duration {
        let demand = self.load.map_or(Rate::ZERO, |load| {
            load.stream_capacity().unwrap_or_default().min(load.demand)
        });
        let shared = [
            self.copy_run.link().payload_rate(),
            disk_rate(self.evidence),
        ];
        let left = shared.into_iter().flatten().map(|rate| {
            let whole = rate.bytes_per_second();
            Rate::from_bytes_per_second((whole - demand.bytes_per_second()).max(whole / 2.0))
        });
        self.start_up + long_time_for(self.size, left.fold(self.copy_rate, Rate::min))
    }

    /// What holds back the longer of the copy and the catching up.
    pub fn cause(&self) -> Cause {
        let of_copy = if disk_rate(self.evidence) == Some(self.copy_rate) {
            let evidence = format!("The standby's disk writes {}.", self.copy_rate);
            Cause::new(Limit::ReceiverFlush, Mechanism::Rate, evidence)
        } else {
            limits::fullest(self.copy_run)
        };
        let catch_up = self.catch_up(|it| it.seen).unwrap_or(Duration::MAX);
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

    pub fn for_result(&self) -> results::Seeding {
        let seconds = |time: Duration| time.as_secs_f64();
        results::Seeding {
            copy_seconds: seconds(self.copy),
            copy_bytes_per_second: self.copy_rate.bytes_per_second(),
            retained_wal_bytes: self.retained().bytes(),
            catch_up_seconds: self.catch_up(|it| it.seen).map(seconds),
            total_seconds: self.total().map(seconds),
            copy_seconds_with_wal_stream: seconds(self.copy_beside_the_wal()),
            summary: self.summary(),
            advice: self.advice(),
        }
    }

    fn summary(&self) -> String {
        let origin = if self.copy_run.spec.is_modelled() {
            "modelled"
        } else {
            "measured"
        };
        let copy = format!(
            "Computed from {origin} rates, not run: copying {} takes {} at {}",
            self.size,
            words::time(self.copy),
            self.copy_rate
        );
        let Some(load) = self.load else {
            return format!(
                "{copy}. The primary is taken to write nothing meanwhile; give its wal_rate."
            );
        };
        let replay = if load.replay_rate.is_none() && self.total().is_some() {
            " Replay is taken to be as fast as the stream; give apply_rate if it is slower."
        } else {
            ""
        };
        let when = if load.load.wal_rate.is_steady() {
            ""
        } else {
            ", if the copy falls in the busiest time"
        };
        format!(
            "{copy}, and the primary must keep {} of WAL meanwhile{when}. {}{replay}",
            self.retained(),
            self.outlook(load)
        )
    }

    fn outlook(&self, load: &LoadBalance) -> String {
        let rates = format!(
            "it takes {} while the primary writes {}",
            load.capacity().unwrap_or_default(),
            load.demand
        );
        let [soonest, likely, latest] = [
            |it: Capacity| it.high,
            |it: Capacity| it.seen,
            |it: Capacity| it.low,
        ]
        .map(|edge| self.catch_up(edge));
        let Some(likely) = likely else {
            let never = if soonest.is_some() {
                "probably never"
            } else {
                "never"
            };
            return format!("The standby {never} catches up, since {rates}.");
        };
        let when = format!(
            "{} later, {} after the start",
            words::time(likely),
            words::time(self.copy + likely)
        );
        match soonest.zip(latest) {
            None => format!(
                "The standby may never catch up, since {rates}. At just those rates it would do so {when}."
            ),
            Some((soonest, latest)) if latest > likely.mul_f64(WIDE) => format!(
                "The standby catches up about {when}. That may be from {} to {} later, since {rates}.",
                words::time(soonest),
                words::time(latest)
            ),
            Some(_) => format!("The standby catches up {when}."),
        }
    }

    /// How to take the backup so that the figures hold. The result's own advice says how to make it faster.
    fn advice(&self) -> String {
        const CONDITIONS: &str =
            "Give pg_basebackup --checkpoint=fast, or it waits for a checkpoint.";
        match (self.load, self.total()) {
            (None, _) => CONDITIONS.to_owned(),
            (Some(_), None) => {
                "Relieve the limit before you start: a slot for this standby would fill the primary's disk.".to_owned()
            }
            (Some(load), Some(_)) => format!(
                "Use a replication slot, and allow {} (a quarter to spare) in \
                 max_slot_wal_keep_size and in pg_wal. {CONDITIONS} This is for -X none. With the \
                 default of -X stream the copy takes {}, and the WAL piles up on the standby instead.",
                Size((self.most_retained(load).bytes() as f64 * SLOT_MARGIN) as u64),
                words::time(self.copy_beside_the_wal())
            ),
        }
    }
}

/// How long `size` takes to reach the standby as a base backup.
pub fn time_to_copy(evidence: &Evidence, size: Size) -> Option<Duration> {
    Some(Seeding::of_size(size, evidence, None)?.copy)
}

/// Why the figures are missing, or what the run for the copy has put in doubt.
pub fn doubts(evidence: &Evidence, seeding: Option<&Seeding>) -> Vec<Warning> {
    let Some(seeding) = seeding else {
        let was_asked = evidence.main.spec.base_backup().is_some();
        let failure = evidence.failure_of(WhatIf::BaseBackup).cloned();
        return Vec::from_iter(was_asked.then_some(Warning::SeedingIsUnknown(failure)));
    };
    let warnings = seeding.copy_run.measurement.warnings.iter();
    warnings
        .filter(|warning| warning.doubt() != Doubt::SetUp)
        .map(|warning| Warning::WhileMeasuringTheCopy(Box::new(warning.clone())))
        .collect()
}

fn disk_rate(evidence: &Evidence) -> Option<Rate> {
    evidence.main.standby()?.disk_rate.rate()
}

/// [`Rate::time_for`] stops at 584 years, which the largest backup on the thinnest link would pass.
fn long_time_for(size: Size, rate: Rate) -> Duration {
    Duration::from_secs_f64(size.bytes() as f64 / rate.bytes_per_second().max(1.0))
}
