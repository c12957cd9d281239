//! The standby's disk holds up its WAL receiver, which reads nothing while it syncs.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, mean, median, rate, share, span};
use crate::answers::diagnosis::waits::{FEWEST_LOOKS, MOSTLY, Waits, is_busy};
use crate::answers::diagnosis::wal_written::readable;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words;

/// WAL waits for the fsync that is running, for its own, and for that of a new segment.
const FSYNCS_OF_LAG: u32 = 4;
/// A standby that is seen in an fsync less often than this has time to spare.
const SELDOM: f64 = 0.25;
/// Every segment size is a multiple of this.
const SMALLEST_SEGMENT: Size = Size::mib(1);

/// How the standby's fsyncs look from outside.
pub struct ReceiverFlush {
    /// The share of the looks at which it was writing or syncing.
    busy: f64,
    /// How long one takes.
    time: Option<Duration>,
    flushed: Rate,
    /// It flushes only when a segment is full, as it does when more WAL is always waiting in its socket.
    by_segments: bool,
    pub has_flushed: bool,
}

/// A standby replies before each fsync and after it, so its last reply shows whether it is in one.
fn unflushed(point: &Point) -> Option<Size> {
    let positions = point.sender.filter(|_| !point.only_receives())?.positions;
    Some(positions.write? - positions.flush?).filter(|&it| it > Size::ZERO)
}

impl ReceiverFlush {
    pub fn of(points: &[Point]) -> Self {
        let receiver = Waits::of(points, |point| point.own?.receiver()?.process.as_ref());
        let busy = match receiver.are_enough() {
            true => receiver.share(is_busy),
            false => share(points, |point| unflushed(point).is_some()),
        };
        let steps = (points.windows(2)).filter(|it| it[1].reached.flush > it[0].reached.flush);
        let flushes: Vec<_> = steps.map(|it| &it[1]).collect();
        let flushed = rate(points, |point| point.reached.flush);
        let time = match flushes[..] {
            _ if flushes.len() * 3 > points.len() * 2 => {
                let batch = mean(
                    points
                        .iter()
                        .filter_map(unflushed)
                        .map(|it| it.bytes() as f64),
                );
                batch
                    .zip(flushed)
                    .map(|(batch, rate)| rate.time_for(Size(batch as u64)))
            }
            [] => Some(span(points)),
            [only] => Some((only.at - points[0].at).max(points[points.len() - 1].at - only.at)),
            [first, .., last] => {
                Some((last.at - first.at).mul_f64(busy) / (flushes.len() as u32 - 1))
            }
        };
        let is_at_segment_end = |point: &&Point| {
            (point.reached.flush).is_some_and(|it| it.0.is_multiple_of(SMALLEST_SEGMENT.bytes()))
        };
        let whole_millis = |time: Duration| Duration::from_millis(time.as_millis().max(1) as u64);
        Self {
            busy,
            time: time.filter(|_| busy > 0.0).map(whole_millis),
            flushed: flushed.unwrap_or_default(),
            by_segments: flushes.len() >= FEWEST_LOOKS && flushes.iter().all(is_at_segment_end),
            has_flushed: !flushes.is_empty(),
        }
    }

    /// A few fsyncs take as long as its WAL waits.
    pub fn explains_the_wait(&self, points: &[Point]) -> bool {
        let wait = median(points.iter().filter_map(|point| point.waited.flush)).unwrap_or_default();
        self.busy >= MOSTLY
            && self
                .time
                .is_some_and(|it| wait <= it.saturating_mul(FSYNCS_OF_LAG))
    }

    /// `is_unread` tells whether it leaves WAL in its socket, if that is known.
    pub fn explains_a_backlog(&self, is_unread: Option<bool>) -> bool {
        self.busy >= MOSTLY && is_unread == Some(true)
            || self.by_segments && is_unread != Some(false)
    }

    pub fn is_seldom(&self) -> bool {
        self.busy < SELDOM
    }

    /// With whole segments, the time is that of writing them.
    fn fsync(&self) -> Option<Duration> {
        self.time.filter(|_| !self.by_segments)
    }
}

impl Finding for ReceiverFlush {
    const CAUSE: Cause = Cause::ReceiverFlush;
    const MEANING: &'static str = "The standby's WAL receiver is mostly writing or syncing, and \
                                   either a few fsyncs explain the lag or it leaves its socket \
                                   unread. WAL then waits in the network too, though the network \
                                   is not at fault.";

    fn evidence(&self) -> String {
        let seen = match self.busy >= MOSTLY {
            true => format!(
                "It was writing or syncing WAL at {} of the looks",
                words::percent(self.busy)
            ),
            false => "It flushes only at the end of each segment, since more is always waiting"
                .to_owned(),
        };
        let about = if self.has_flushed {
            "about"
        } else {
            "at least"
        };
        let time = self
            .time
            .map(|it| format!(", and an fsync takes {about} {}", words::time(it)));
        format!("{seen}{}.", time.unwrap_or_default())
    }

    fn remedy(&self) -> Remedy {
        let remedy = Remedy::say(
            "Give the standby's pg_wal a disk with a quicker fsync, or take other writes off that \
             disk. This shows the disk's own times.",
        )
        .line("iostat -x 1 5  # on the standby");
        match self.fsync() {
            Some(time) => remedy.set(Setting::Fsync, &(time / 10)),
            None => remedy,
        }
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        match self.fsync() {
            Some(time) => vec![(Setting::Fsync, time.spell())],
            None if self.flushed > Rate::ZERO => {
                vec![(Setting::DiskRate, readable(self.flushed).spell())]
            }
            None => Vec::new(),
        }
    }
}
