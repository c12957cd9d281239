//! The rate at which stored WAL was written, as a load that a run can play.

use std::time::Duration;

use crate::replication::primary::{Step, WalRate};
use crate::spec::Setting;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words::{self, percent};
use crate::wal::lsn::SegmentSize;
use crate::wal::stats::{NOTABLE_SHARE, Stats, share};
use crate::wal::storage::Counted;

pub fn wal_rate(stats: &Stats) -> Result<WalRate> {
    if let Some(record) = stats.commit_times.clock_jump {
        return Err(Failure::input(format!(
            "the server's clock jumps at {record}; take one side of that, with --from or --to"
        )));
    }
    let mut steps = Vec::new();
    for (size, length) in stats.commit_times.intervals() {
        let length = Duration::from_millis(length.as_millis() as u64);
        let length = Step::check_length(length).map_err(|_| {
            Failure::input(format!(
                "no transaction ended for {}; take one side of that pause, with --from or --to",
                words::time(length)
            ))
        })?;
        steps.push(Step {
            rate: Rate::of(size, length),
            length,
        });
    }
    WalRate::from_steps(steps).map_err(|_| {
        Failure::input(
            "a rate takes commit records that are a second or more apart, and this WAL has none",
        )
    })
}

/// The settings of a scenario that plays `rate` once.
pub fn scenario(counted: &Counted, rate: &WalRate) -> Vec<(Setting, String)> {
    let mut settings = vec![
        (Setting::Duration, rate.period().unwrap_or_default().spell()),
        (Setting::Warmup, Duration::ZERO.spell()),
        (Setting::Repeat, "1".to_owned()),
    ];
    let segment_size = counted.identity.segment_size;
    if segment_size != SegmentSize::DEFAULT {
        settings.push((Setting::WalSegmentSize, segment_size.spell()));
    }
    settings.push((Setting::WalRate, rate.spell()));
    settings
}

/// Only the end of a transaction has a time, so the peaks of a long one cannot be seen.
pub fn doubts(Counted { stats, span, .. }: &Counted) -> Vec<String> {
    let (times, mut timed, mut spread) = (&stats.commit_times, Size::ZERO, Size::ZERO);
    for (size, length) in times.intervals() {
        timed += size;
        if length > times.resolution() * 5 {
            spread += size;
        }
    }
    let parts = [
        (
            span.size() - timed,
            "lies before the first commit or after the last, and is left out".to_owned(),
        ),
        (
            spread,
            format!(
                "was written while no transaction ended for over {}; it is spread evenly, so the \
                 real peaks may be higher",
                words::time(times.resolution() * 5)
            ),
        ),
    ];
    let doubt = |(size, remark): (Size, String)| {
        let share = share(size, span.size());
        (share >= NOTABLE_SHARE).then(|| format!("{} of the WAL {remark}", percent(share)))
    };
    parts.into_iter().filter_map(doubt).collect()
}
