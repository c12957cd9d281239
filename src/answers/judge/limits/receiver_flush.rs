//! The standby's disk is too slow, or its fsyncs hold up the stream or the commits.

use std::fmt;
use std::time::Duration;

use super::{Case, NOTABLE_STOPS, Resource, Rule, Sign, buffers, loss};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::{Remedy, in_round_mebibytes};
use crate::answers::tcp::LEAST_USE;
use crate::replication::receiver::Fsync;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Rate, Spelling};
use crate::values::words::{self, percent};

pub const RULE: Rule = Rule {
    limit: Limit::ReceiverFlush,
    entry: Entry::new(
        "receiver-flush",
        "The standby's disk is too slow, or its fsyncs hold up the stream or the commits: the WAL \
         receiver reads nothing while it syncs. It takes a faster disk, a quicker fsync, \
         `wal_init_zero = off`, or TCP buffers that hold what is sent during an fsync. Larger \
         segments also save fsyncs.",
    ),
    remedies,
};

/// What takes this share of a disk's time, or of the sender's, is the first thing to relieve.
const MOST_OF_THE_TIME: f64 = 0.5;
/// An fsync under this share of a round trip is over before the sender runs out of room.
const SHORT_FSYNC: f64 = 0.2;

/// The rate of a standby that flushes whole segments, which is as little flushing as it can do.
fn ceiling(run: &Observed) -> Option<Rate> {
    let standby = run.standby().filter(|_| !run.spec.is_logical())?;
    let segment = run.spec.wal()?.segment_size.size();
    let fsync = match standby.fsync {
        Fsync::Simulated(time) => time,
        Fsync::Real => run.mean_fsync(),
    };
    let making = if standby.recycles_segments {
        Duration::ZERO
    } else {
        standby.segment_fill + fsync
    };
    let time = standby.disk_rate.time_for(segment) + fsync + making;
    (!time.is_zero()).then(|| Rate::of(segment, time))
}

pub struct BusyDisk {
    syncing: f64,
    throughput: Rate,
    ceiling: Rate,
}

impl Sign for BusyDisk {
    const LIMIT: Limit = Limit::ReceiverFlush;

    fn of(run: &Observed) -> Option<Self> {
        Some(Self {
            syncing: run.activity().receiver_syncing,
            throughput: run.throughput(),
            ceiling: ceiling(run)?,
        })
    }
}

impl Resource for BusyDisk {
    fn used(&self) -> f64 {
        self.throughput.over(self.ceiling)
    }
}

impl fmt::Display for BusyDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The standby spent {} of its time writing and syncing, and its disk can take {} at \
             most.",
            percent(self.syncing),
            self.ceiling
        )
    }
}

pub struct LongFsyncs {
    share: f64,
    each: Duration,
    in_background: bool,
}

impl Sign for LongFsyncs {
    const LIMIT: Limit = Limit::ReceiverFlush;

    fn of(run: &Observed) -> Option<Self> {
        let (disk, in_background) = (BusyDisk::of(run)?, run.syncs_in_background());
        // With a background flusher the receiver stops only at the ends of segments, as it does at its disk's ceiling.
        let share = if in_background {
            disk.used()
        } else {
            disk.syncing
        };
        let each = run.mean_fsync();
        (share > NOTABLE_STOPS && each > run.link().rtt.mul_f64(SHORT_FSYNC)).then_some(Self {
            share,
            each,
            in_background,
        })
    }
}

impl fmt::Display for LongFsyncs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (share, each) = (percent(self.share), words::time(self.each));
        write!(
            f,
            "The standby spent {share} of its time in fsyncs of {each}"
        )?;
        if self.in_background {
            f.write_str(" at the ends of segments")?;
        }
        f.write_str(". It reads nothing meanwhile, so the sender has to wait.")
    }
}

fn remedies(case: &Case, mechanism: Mechanism) -> Vec<Remedy> {
    let Some(standby) = case.main.standby() else {
        return Vec::new();
    };
    let run = match mechanism {
        Mechanism::Rate => case.saturated,
        _ => case.main,
    };
    let fsync = standby.fsync.simulated_time();
    let uses = |rate: Option<Rate>| rate.map_or(0.0, |rate| run.throughput().over(rate));
    let writes_take_longest = uses(standby.disk_rate.rate()) > MOST_OF_THE_TIME
        || run.mean_fsync() > fsync * 2 + standby.segment_fill;
    // More room helps only if the sender ran out of it, and only up to what the disk takes.
    let disk_could_take_more = mechanism == Mechanism::Rate && uses(ceiling(run)) < LEAST_USE;
    let lacks_room = disk_could_take_more
        && (run.tcp()).is_some_and(|tcp| tcp.rwnd_limited + tcp.sndbuf_limited > MOST_OF_THE_TIME);
    let room = buffers::with_room_for(case, fsync)
        .map(|it| it.because("The buffers need room for what is sent during an fsync."));
    let remedies = [
        loss::against_overflows(case, run).filter(|_| disk_could_take_more && writes_take_longest),
        faster_writes(case).filter(|_| writes_take_longest),
        (standby.segment_fill > fsync * 2).then(without_zero_fill),
        room.filter(|_| lacks_room),
        Some(quicker_fsync(case)),
    ];
    remedies.into_iter().flatten().collect()
}

fn faster_writes(case: &Case) -> Option<Remedy> {
    let present = case.main.standby()?.disk_rate.rate()?;
    let faster = in_round_mebibytes(case.needed(present, 4.0, 1));
    let text = format!(
        "Give the standby's pg_wal a faster disk, such as {}.",
        faster.spell()
    );
    Some(Remedy::say(text).set(Setting::DiskRate, &faster))
}

fn without_zero_fill() -> Remedy {
    Remedy::say("Let the standby make new segments without filling them.")
        .line("wal_init_zero = off")
        .set(Setting::SegmentFill, &Duration::ZERO)
}

pub fn quicker_fsync(case: &Case) -> Remedy {
    const TEXT: &str = "Give the standby's pg_wal a quicker fsync";
    let fsync = case.main.standby().map(|it| it.fsync.simulated_time() / 4);
    match fsync.filter(|time| !time.is_zero()) {
        Some(quicker) => Remedy::say(format!("{TEXT}, such as {}.", words::time(quicker)))
            .set(Setting::Fsync, &quicker),
        None => Remedy::say(format!("{TEXT}.")),
    }
}
