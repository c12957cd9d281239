//! What a commit, or a piece of WAL on its way to replay, spends its time waiting for.
//!
//! The round trip and the two disks take known times. What remains of the whole was spent behind other WAL,
//! as far as the WAL that was waiting explains it, and then the stream's limit is the cause. A transaction may
//! also wait for the rows of others, before it commits.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::Evidence;
use super::figure::Figure;
use super::limits::row_locks;
use super::load::LoadBalance;
use super::observed::Observed;
use super::{quorum, real_servers};
use crate::replication::primary::{Outline, SendFrom, SynchronousCommit};
use crate::results::{Limit, StageLag};
use crate::values::units::Size;
use crate::values::words;

/// A part this large, against the largest, is named as the second limit.
const CLOSE: f64 = 0.7;
/// A part that is this share of the whole would be given with the same figure.
const NEARLY_ALL: f64 = 0.9;
/// TCP's initial congestion window, which is what it falls back to after a pause.
const FIRST_FLIGHT: Size = Size::kib(14);
/// Clients that make less of the commit rate are never idle.
const ON_SCHEDULE: f64 = 0.9;
/// A few clients more than the least, so that a rate is reached with some to spare.
const SPARE_CLIENTS: f64 = 1.2;

/// A stream that is used more than this cannot carry twice the commits.
const BUSY: f64 = 0.5;

/// Each doubles the congestion window, so this many take it from the first flight to 14MiB.
const SLOW_START_ROUND_TRIPS: u32 = 10;

struct Part {
    time: Duration,
    /// Completes "was spent".
    phrase: &'static str,
    cause: Cause,
}

/// The parts of a wait that do not depend on other WAL.
struct FixedWaits {
    primary_flush: Duration,
    sender_read: Duration,
    round_trip: Duration,
    standby_flush: Duration,
    replay: Duration,
}

impl FixedWaits {
    fn of(run: &Observed, figure: Figure) -> Option<Self> {
        let (load, lag) = (run.spec.live_load()?, &run.following()?.lag);
        let level = if figure == Figure::Lag {
            SynchronousCommit::RemoteApply
        } else {
            load.commits.level
        };
        let is_typical = figure == Figure::Commits;
        // An fsync or a read that is already under way must end first: on average half of one, at worst a whole one.
        let earlier_fsync = if is_typical {
            0.5 * run.activity().receiver_syncing
        } else {
            1.0
        };
        let (earlier_fsync, own_fsync) =
            (run.mean_fsync().mul_f64(earlier_fsync), run.mean_fsync());
        let standby = run.standby()?;
        let new_segment = if figure == Figure::Lag && !standby.recycles_segments {
            standby.segment_fill + own_fsync
        } else {
            Duration::ZERO
        };
        let time = |stage: &StageLag| {
            Duration::from_secs_f64(
                if is_typical {
                    stage.mean_ms
                } else {
                    stage.max_ms
                }
                .unwrap_or(0.0)
                    / 1e3,
            )
        };
        let replays_slowly = level == SynchronousCommit::RemoteApply
            && (standby.apply_rate.rate().is_some() || run.spec.postgres_nodes().is_some());
        let waits = Self {
            // Lag counts from the primary's flush.
            primary_flush: match figure {
                Figure::Lag => Duration::ZERO,
                _ => load.fsync.mul_f64(if is_typical { 1.5 } else { 2.0 }),
            },
            sender_read: match level {
                SynchronousCommit::Local => Duration::ZERO,
                _ => run.spec.wal()?.sender.read_latency.mul_f64(
                    1.0 + if is_typical {
                        0.5 * run.activity().sender_reading
                    } else {
                        1.0
                    },
                ),
            },
            round_trip: if level == SynchronousCommit::Local {
                Duration::ZERO
            } else {
                run.link().rtt + run.link().jitter
            },
            standby_flush: match level {
                SynchronousCommit::Local => Duration::ZERO,
                SynchronousCommit::RemoteWrite if run.syncs_in_background() => Duration::ZERO,
                SynchronousCommit::RemoteWrite => earlier_fsync,
                SynchronousCommit::On | SynchronousCommit::RemoteApply => {
                    earlier_fsync + own_fsync + new_segment
                }
            },
            replay: if replays_slowly {
                time(&lag.apply).saturating_sub(time(&lag.flush))
            } else {
                Duration::ZERO
            },
        };
        let commits = real_servers::commits_in_a_script(run).filter(|_| figure != Figure::Lag);
        Some(match load.send_from {
            SendFrom::Flushed => waits.times(commits.unwrap_or(1)),
            SendFrom::Written => waits.overlapped(load.fsync, level),
        })
    }

    fn times(self, commits: u32) -> Self {
        Self {
            primary_flush: self.primary_flush.saturating_mul(commits),
            sender_read: self.sender_read.saturating_mul(commits),
            round_trip: self.round_trip.saturating_mul(commits),
            standby_flush: self.standby_flush.saturating_mul(commits),
            replay: self.replay.saturating_mul(commits),
        }
    }

    /// WAL that leaves early is on its way during the primary's own `fsync`. Only the longer of the two counts.
    fn overlapped(mut self, fsync: Duration, level: SynchronousCommit) -> Self {
        // A flush is reported only after the news of the primary's has crossed the link.
        let hides_round_trip = level == SynchronousCommit::RemoteWrite;
        let crossing = if hides_round_trip {
            self.round_trip
        } else {
            Duration::ZERO
        };
        if fsync >= crossing + self.standby_flush {
            self.round_trip -= crossing;
            self.standby_flush = Duration::ZERO;
        } else if self.primary_flush.is_zero() {
            self.standby_flush = self.standby_flush.saturating_sub(fsync);
        } else {
            self.primary_flush = self.primary_flush.saturating_sub(fsync);
        }
        self
    }

    fn longest(&self) -> Limit {
        let waits = [
            (self.primary_flush, Limit::PrimaryFlush),
            (self.sender_read, Limit::SenderRead),
            (self.round_trip, Limit::RoundTrip),
            (self.standby_flush, Limit::ReceiverFlush),
            (self.replay, Limit::Apply),
        ];
        let longest = waits.into_iter().max_by_key(|&(time, _)| time);
        longest.map_or(Limit::Unknown, |(_, limit)| limit)
    }

    fn total(&self) -> Duration {
        self.primary_flush + self.sender_read + self.round_trip + self.standby_flush + self.replay
    }
}

/// How long a client is busy with one commit. Where commits pile up, their latency also counts the wait for
/// a free client, so it comes from the rate instead.
pub fn commit_time(run: &Observed) -> Option<Duration> {
    let (commits, rate) = (
        run.spec.live_load()?.commits,
        run.measurement.commits_per_second?,
    );
    let if_always_busy =
        Duration::try_from_secs_f64(f64::from(commits.clients) / rate).unwrap_or(run.length());
    let median = run
        .measurement
        .commit_latency_ms
        .as_ref()
        .map(|it| Duration::from_secs_f64(it.p50 / 1e3));
    Some(
        median
            .filter(|_| {
                commits
                    .per_second
                    .is_some_and(|asked| rate >= ON_SCHEDULE * f64::from(asked))
            })
            .map_or(if_always_busy, |median| median.min(if_always_busy)),
    )
}

/// How long a transaction takes that waits for no row and behind no WAL.
pub fn least_commit_time(run: &Observed) -> Duration {
    let own_time = run
        .spec
        .live_load()
        .and_then(|load| Some(Outline::of(&load.script)?.own_time(load.commits.level)));
    FixedWaits::of(run, Figure::Commits).map_or(Duration::ZERO, |waits| waits.total())
        + own_time.unwrap_or_default()
}

/// The part of `whole` that a transaction waited for rows.
fn time_locked_out(
    run: &Observed,
    figure: Figure,
    whole: Duration,
    fixed: &FixedWaits,
) -> Duration {
    let mean = row_locks::mean_wait(run).unwrap_or_default();
    match figure {
        Figure::Commits => mean.min(whole.saturating_sub(fixed.round_trip + fixed.replay)),
        // It is what the slowest flush leaves. One wait in a hundred cannot exceed a hundred times the mean.
        Figure::CommitP99 | Figure::Stall => {
            let flush_lag = run.following().and_then(|it| it.lag.flush.max_ms);
            let flush_lag = flush_lag.filter(|_| !fixed.round_trip.is_zero());
            let flushing =
                fixed.primary_flush + Duration::from_secs_f64(flush_lag.unwrap_or(0.0) / 1e3);
            whole
                .saturating_sub(flushing.max(fixed.total()))
                .min(mean * 100)
        }
        _ => Duration::ZERO,
    }
}

/// A wait for rows multiplies whatever holds up their holders. Where that is the stream, it is the stream's fault.
fn waiting_for_rows(time: Duration, others: &[Part]) -> Part {
    let largest = others.iter().max_by_key(|part| part.time);
    match largest.filter(|part| matches!(part.cause.mechanism, Mechanism::Rate | Mechanism::Outage))
    {
        Some(part) => Part {
            time,
            phrase: "waiting for the rows of commits that the stream holds up",
            cause: part.cause.clone(),
        },
        None => Part {
            time,
            phrase: "waiting for rows that other commits have locked",
            cause: Cause::new(Limit::RowLocks, Mechanism::Delay, String::new()),
        },
    }
}

/// The lag of WAL that waits behind no other.
pub fn least_lag(run: &Observed) -> Duration {
    FixedWaits::of(run, Figure::Lag).map_or(Duration::ZERO, |waits| {
        waits.round_trip + waits.standby_flush
    })
}

pub fn commits_wait_for_the_backlog(load: &LoadBalance) -> bool {
    match load.load.commits.level {
        SynchronousCommit::Local => false,
        SynchronousCommit::RemoteWrite | SynchronousCommit::On => load.is_overloaded(),
        SynchronousCommit::RemoteApply => true,
    }
}

/// Commits spend much of their time behind other WAL.
pub fn commits_queue(run: &Observed) -> bool {
    let is_synchronous = run
        .spec
        .live_load()
        .is_some_and(|load| load.commits.level != SynchronousCommit::Local);
    let times = commit_time(run).zip(FixedWaits::of(run, Figure::Commits));
    let locked_out = row_locks::mean_wait(run).unwrap_or_default();
    is_synchronous
        && times.is_some_and(|(whole, fixed)| whole > locked_out + fixed.total().mul_f64(1.5))
}

/// How many clients would reach the commit rate. None where the WAL of so many would not be carried,
/// where they would wait for each other, or where they would wait for a standby that cannot stream.
pub fn clients_needed(run: &Observed, load: &LoadBalance) -> Option<u32> {
    let retention = load.retention.as_ref();
    if retention.is_some_and(|it| it.is_harmed() || it.wal_removed.is_some()) {
        return None;
    }
    let has_room = !load.may_be_overloaded()
        && !load.outruns_replay()
        && !row_locks::more_clients_would_wait(run, load);
    let each = quorum::slow_stand_in(run).or(commit_time(run))?;
    let needed = load.commits_per_second * each.as_secs_f64() * SPARE_CLIENTS;
    has_room
        .then_some(needed.ceil() as u32)
        .filter(|&needed| needed > load.load.commits.clients)
}

pub fn longest(evidence: &Evidence, load: &LoadBalance, figure: Figure) -> Cause {
    let run = &evidence.main;
    let script_commits = real_servers::commits_in_a_script(run);
    let (subject, whole) = match figure {
        Figure::Lag => ("The peak lag is", load.peak.map(|peak| peak.time)),
        Figure::CommitP99 => ("The slowest commits in a hundred take", run.p99()),
        Figure::Stall => (
            "The longest stall lasts",
            run.measurement
                .longest_stall
                .map(|it| Duration::from_secs_f64(it.seconds)),
        ),
        _ => match quorum::commit_time_as_stand_in(run, commit_time(run)) {
            Some(time) => ("During the outage a commit takes", Some(time)),
            None if script_commits.is_some() => ("One run of the script takes", commit_time(run)),
            None => ("A commit takes", commit_time(run)),
        },
    };
    let Some((whole, fixed)) = whole.zip(FixedWaits::of(run, figure)) else {
        return evidence.stream_limit();
    };
    let delay = |time, limit, phrase| Part {
        time,
        phrase,
        cause: Cause::new(limit, Mechanism::Delay, String::new()),
    };
    let inherited = if figure == Figure::Lag {
        evidence.inherited_lag()
    } else {
        Duration::ZERO
    };
    let locked_out = time_locked_out(run, figure, whole, &fixed);
    let statements = real_servers::cpu_for_each_commit(run).filter(|_| figure != Figure::Lag);
    let statements = statements
        .unwrap_or_default()
        .min(whole.saturating_sub(fixed.total() + locked_out));
    // A disk's time is an estimate, and cannot be more than what the exact parts leave.
    let left = whole.saturating_sub(fixed.round_trip + fixed.replay + locked_out);
    let disks = (left
        .div_duration_f64(fixed.primary_flush + fixed.sender_read + fixed.standby_flush))
    .min(1.0);
    let mut parts = vec![
        delay(fixed.round_trip, Limit::RoundTrip, "on the round trip"),
        delay(
            fixed.primary_flush.mul_f64(disks),
            Limit::PrimaryFlush,
            "in the primary's fsync",
        ),
        delay(
            fixed.standby_flush.mul_f64(disks),
            Limit::ReceiverFlush,
            "in the standby's fsync",
        ),
        delay(
            fixed.sender_read.mul_f64(disks),
            Limit::SenderRead,
            "in the sender's read",
        ),
        delay(fixed.replay, Limit::Apply, "waiting for replay"),
        delay(statements, Limit::Cpu, "running its statements"),
    ];
    let mut rest = whole.saturating_sub(fixed.total() + locked_out + statements + inherited);
    if let Some((time, cause)) = real_servers::wait_for_subscription(run, rest)
        .filter(|_| figure == Figure::Lag || load.load.commits.level != SynchronousCommit::Local)
    {
        rest -= time;
        parts.push(Part {
            time,
            phrase: "waiting for the subscription",
            cause,
        });
    }
    parts.extend(behind_other_wal(evidence, load, figure, rest));
    if !locked_out.is_zero() {
        parts.push(waiting_for_rows(locked_out, &parts));
    }
    let of_limit = |limit| {
        parts
            .iter()
            .filter(|part| part.cause.limit == limit)
            .map(|part| part.time)
            .sum::<Duration>()
    };
    let rank = |part: &&Part| (of_limit(part.cause.limit), part.time);
    let Some(first) = parts.iter().max_by_key(rank) else {
        return Cause::unknown();
    };
    if first.cause.limit == Limit::WalSupply && real_servers::clients_wait_for_the_standby(run) {
        let evidence = format!(
            "{subject} {}, mostly in IPC:SyncRep, and the round trip and the disks do not explain \
             that.",
            words::time(whole)
        );
        return Cause::new(Limit::Unknown, Mechanism::Delay, evidence);
    }
    if first.cause.limit == Limit::WalSupply {
        let evidence = format!(
            "Nothing holds it back. {subject} {}, so the clients set the pace.",
            words::time(whole)
        );
        return Cause::new(Limit::WalSupply, Mechanism::Delay, evidence);
    }
    let others = parts
        .iter()
        .filter(|part| ![first.cause.limit, Limit::WalSupply].contains(&part.cause.limit));
    let second = others
        .max_by_key(rank)
        .filter(|part| of_limit(part.cause.limit) >= of_limit(first.cause.limit).mul_f64(CLOSE));
    let spent = |part: &Part| match part.time.div_duration_f64(whole) {
        NEARLY_ALL.. => format!("nearly all of it {}", part.phrase),
        _ => format!("{} {}", words::time(part.time), part.phrase),
    };
    let several = script_commits.map(|commits| {
        format!(
            " The script commits about {commits} times, and each commit waits for the standby. \
             The figures count runs of the script, as pgbench does; BEGIN and END would make it \
             one transaction."
        )
    });
    let sentence = format!(
        "{subject} {}: {}{}.{} {}",
        words::time(whole),
        spent(first),
        second
            .map(|part| format!(" and {}", spent(part)))
            .unwrap_or_default(),
        several.unwrap_or_default(),
        first.cause.evidence
    );
    let cause = Cause {
        second: second
            .map(|part| Box::new(part.cause.clone()))
            .or(first.cause.second.clone()),
        evidence: sentence.trim_end().to_owned(),
        ..first.cause.clone()
    };
    if figure == Figure::Commits {
        with_busy_stream(cause, evidence, load)
    } else {
        cause
    }
}

/// While some commits wait for a disk or a round trip, others are being sent. So where they already keep the
/// stream busy, a shorter wait would only make them queue for it.
fn with_busy_stream(cause: Cause, evidence: &Evidence, load: &LoadBalance) -> Cause {
    let is_synchronous = load.load.commits.level != SynchronousCommit::Local;
    let busy = load
        .capacity()
        .map(|rate| load.demand.bytes_per_second() / rate.bytes_per_second());
    let Some(busy) =
        busy.filter(|&busy| busy > BUSY && is_synchronous && cause.mechanism == Mechanism::Delay)
    else {
        return cause;
    };
    let stream = evidence.stream_limit();
    if [cause.limit, Limit::Unknown].contains(&stream.limit) {
        return cause;
    }
    let evidence = format!(
        "{} The WAL already takes {} of what {} allows.",
        cause.evidence,
        words::percent(busy.min(1.0)),
        stream.limit
    );
    Cause {
        second: Some(Box::new(stream)),
        evidence,
        ..cause
    }
}

/// Shares out the part of a wait that the round trip and the disks do not explain.
fn behind_other_wal(
    evidence: &Evidence,
    load: &LoadBalance,
    figure: Figure,
    rest: Duration,
) -> Vec<Part> {
    let run = &evidence.main;
    let part = |time, limit, mechanism, phrase| Part {
        time,
        phrase,
        cause: Cause::new(limit, mechanism, String::new()),
    };
    let own_work = if run.spec.is_modelled() || !evidence.main.measurement.is_starved() {
        Limit::WalSupply
    } else {
        Limit::Cpu
    };
    let own_work = |time| {
        part(
            time,
            own_work,
            Mechanism::Delay,
            "waiting for this machine's CPU",
        )
    };
    let Some(lag) = run
        .following()
        .map(|it| &it.lag.write)
        .filter(|_| figure == Figure::Lag || load.load.commits.level != SynchronousCommit::Local)
    else {
        return vec![own_work(rest)];
    };
    if let Some(each) = quorum::slow_stand_in(run).filter(|_| figure != Figure::Lag) {
        let evidence = format!("During the outage each commit takes {}.", words::time(each));
        let limit = FixedWaits::of(run, Figure::Commits).map_or(Limit::Unknown, |it| it.longest());
        return vec![Part {
            time: rest,
            phrase: "waiting for a free client",
            cause: Cause::new(limit, Mechanism::Delay, evidence),
        }];
    }
    let outage = run
        .link()
        .outage
        .iter()
        .map(|outage| outage.length)
        .max()
        .filter(|_| figure != Figure::Commits);
    // TCP's backoff may last as long again as the outage.
    let outage = outage.map_or(Duration::ZERO, |length| rest.min(length * 2));
    let waiting = match figure {
        Figure::Commits => Size(lag.mean_bytes as u64),
        _ => Size(lag.max_bytes),
    };
    let queueing = load
        .capacity()
        .map_or(Duration::ZERO, |rate| rate.time_for(waiting))
        .min(rest - outage);
    let unexplained = rest - outage - queueing;
    // Slow start ends within some round trips. A longer wait is that of commits which piled up behind a queue.
    let is_lossy = run.link().loss.fraction() > 0.0;
    let piled_up = if is_lossy || queueing.is_zero() {
        Duration::ZERO
    } else {
        unexplained.saturating_sub(run.link().rtt * SLOW_START_ROUND_TRIPS)
    };
    let (queueing, unexplained) = (queueing + piled_up, unexplained - piled_up);
    let comes_in_bursts = !load.load.wal_rate.is_steady() || load.commit_size > FIRST_FLIGHT;
    vec![
        part(
            outage,
            Limit::Outage,
            Mechanism::Outage,
            "waiting for the link to come back and for TCP to try again",
        ),
        Part {
            time: queueing,
            phrase: "waiting for earlier WAL to be sent",
            cause: evidence.stream_limit(),
        },
        if is_lossy {
            part(
                unexplained,
                Limit::Loss,
                Mechanism::Rate,
                "waiting for TCP to recover from losses",
            )
        } else if comes_in_bursts && !run.link().rtt.is_zero() {
            part(
                unexplained,
                Limit::RoundTrip,
                Mechanism::SlowStart,
                "while TCP opens its window, a round trip at a time",
            )
        } else {
            own_work(unexplained)
        },
    ]
}
