//! What a report needs of a fine recording: its means, and a few round trips to draw.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::details::objects;
use crate::replication::streaming::{Action, Gauges, Recording};
use crate::values::units::{Moment, Size};

const ROUND_TRIPS: u32 = 4;
const STEPS: u32 = 160;
/// The socket is looked at no more often.
const SHORTEST_STEP: Duration = Duration::from_millis(1);

objects! {
    /// Up to ten seconds after the warm-up. Sizes are means over that time.
    pub struct CloseUp {
        /// Means over up to ten seconds after the warm-up.
        pub bytes_per_second: f64,
        /// See above.
        pub in_flight_bytes: f64,
        /// How long a byte stays in flight.
        pub ack_wait_ms: Option<f64>,
        /// What the send buffer holds, sent or not.
        pub queued_bytes: f64,
        /// Means over up to ten seconds after the warm-up.
        pub send_buffer_bytes: f64,
        /// See above.
        pub cwnd_bytes: f64,
        /// See above.
        pub receive_window_bytes: Option<f64>,
        /// The shares of the time in which each window was the bound.
        pub held_by_cwnd: f64,
        /// See above.
        pub held_by_receive_window: f64,
        /// The rate of fsyncs, and their share of the time.
        pub fsyncs_per_second: f64,
        /// See above.
        pub syncing: f64,
        /// It is null for a real walsender.
        pub sender: Option<SenderFigures>,
        /// A few typical round trips.
        pub excerpt: Excerpt,
    }

    pub struct SenderFigures {
        /// How often it woke, and got a reply.
        pub wakes_per_second: f64,
        /// See above.
        pub replies_per_second: f64,
        /// The most that the socket took in one call.
        pub largest_send_bytes: f64,
        /// The bytes on the wire for each byte of WAL.
        pub wire_share: Option<f64>,
    }

    /// The few round trips that were most like the whole, with a figure for each step. A size is given as its
    /// change since the step before, which is mostly 0 and so is short.
    pub struct Excerpt {
        /// The length of a step.
        pub step_ms: f64,
        /// The change in each step.
        pub in_flight_kib: Vec<i64>,
        /// See above.
        pub queued_kib: Vec<i64>,
        /// See above.
        pub cwnd_kib: Vec<i64>,
        /// See above.
        pub receive_window_kib: Vec<i64>,
        /// How often the sender woke in each step.
        pub wakes: Vec<i64>,
        /// When each fsync began and ended.
        pub fsyncs_ms: Vec<(f32, f32)>,
    }
}

impl CloseUp {
    /// The share of the time in which both windows had room for all that was queued.
    pub fn held_by_send_buffer(&self) -> f64 {
        1.0 - self.held_by_cwnd - self.held_by_receive_window
    }

    /// None if the socket was seen for less than a few round trips.
    pub fn of(recording: &Recording, rtt: Duration, bytes_per_second: f64) -> Option<Self> {
        let gauges = &recording.gauges[..];
        let mean_of =
            |gauge: fn(&Gauges) -> Size| mean(gauges, |it| gauge(it).bytes() as f64).round();
        let share = |holds: fn(&Gauges) -> bool| mean(gauges, |it| f64::from(u8::from(holds(it))));
        let in_flight_bytes = mean_of(|it| it.in_flight);
        let excerpt = Excerpt::of(recording, rtt, in_flight_bytes)?;
        let seconds = (recording.to - recording.from).as_secs_f64();
        let all = |action| (recording.entries.iter()).filter(move |it| it.action == action);
        let per_second = |action| all(action).count() as f64 / seconds;
        let bytes = |action| all(action).map(|it| it.bytes.bytes() as f64);
        let syncing: Duration = all(Action::Fsync).map(|it| it.to - it.from).sum();
        let read: f64 = bytes(Action::Read).sum();
        let sender = |largest_send_bytes| SenderFigures {
            wakes_per_second: per_second(Action::WaitForRoom) + per_second(Action::WaitForWal),
            replies_per_second: per_second(Action::Reply),
            largest_send_bytes,
            wire_share: (read > 0.0).then(|| bytes(Action::Message).sum::<f64>() / read),
        };
        let acked = gauges.windows(2).map(|it| it[1].acked - it[0].acked);
        let acked: f64 = acked.map(|it| it.bytes() as f64).sum();
        Some(Self {
            // By Little's law.
            ack_wait_ms: (acked > 0.0).then(|| in_flight_bytes * seconds / acked * 1e3),
            bytes_per_second,
            in_flight_bytes,
            queued_bytes: mean_of(|it| it.queued),
            send_buffer_bytes: mean_of(|it| it.send_buffer),
            cwnd_bytes: mean_of(|it| it.cwnd),
            receive_window_bytes: gauges[0].receive_window.map(|_| mean_of(receive_window)),
            held_by_cwnd: share(|it| it.cwnd < it.queued.min(receive_window(it))),
            held_by_receive_window: share(|it| {
                receive_window(it) <= it.cwnd && receive_window(it) < it.queued
            }),
            fsyncs_per_second: per_second(Action::Fsync),
            syncing: (syncing.as_secs_f64() / seconds).min(1.0),
            sender: bytes(Action::Send).reduce(f64::max).map(sender),
            excerpt,
        })
    }
}

impl Excerpt {
    fn of(recording: &Recording, rtt: Duration, usual_in_flight: f64) -> Option<Self> {
        let step = (rtt * ROUND_TRIPS / STEPS).max(SHORTEST_STEP);
        let (gauges, length) = (&recording.gauges[..], step * STEPS);
        let index = |at: Moment| gauges.partition_point(|it| it.at <= at).saturating_sub(1);
        let oddness = |from: &Moment| {
            let part = &gauges[index(*from)..=index(*from + length)];
            (mean(part, |it| it.in_flight.bytes() as f64) - usual_in_flight).abs()
        };
        let (first, last) = (gauges.first()?.at, gauges.last()?.at);
        let from = (0..)
            .map(|half| first + length / 2 * half)
            .take_while(|&from| from + length <= last)
            .min_by(|a, b| oddness(a).total_cmp(&oddness(b)))?;
        let curve = |gauge: fn(&Gauges) -> Option<Size>| {
            let sizes = (0..=STEPS).filter_map(|at| gauge(&gauges[index(from + step * at)]));
            let mut before = 0;
            let sizes = sizes.map(|it| (it.bytes() / 1024) as i64);
            sizes
                .map(|it| it - std::mem::replace(&mut before, it))
                .collect()
        };
        let ms = |at: Moment| ((at - from).min(length).as_secs_f32() * 1e4).round() / 10.0;
        let mut excerpt = Self {
            step_ms: step.as_secs_f64() * 1e3,
            in_flight_kib: curve(|it| Some(it.in_flight)),
            queued_kib: curve(|it| Some(it.queued)),
            cwnd_kib: curve(|it| Some(it.cwnd)),
            receive_window_kib: curve(|it| it.receive_window),
            ..Self::default()
        };
        let entries = recording.entries.iter();
        for entry in entries.filter(|it| it.to > from && it.from < from + length) {
            match entry.action {
                Action::WaitForRoom | Action::WaitForWal => {
                    excerpt.wakes.resize(STEPS as usize + 1, 0);
                    let at = (entry.to - from).div_duration_f64(step).ceil() as usize;
                    if let Some(wakes) = excerpt.wakes.get_mut(at) {
                        *wakes += 1;
                    }
                }
                Action::Fsync => match excerpt.fsyncs_ms.last_mut() {
                    Some(last) if f64::from(ms(entry.from) - last.1) < excerpt.step_ms => {
                        last.1 = ms(entry.to);
                    }
                    _ => excerpt.fsyncs_ms.push((ms(entry.from), ms(entry.to))),
                },
                _ => {}
            }
        }
        Some(excerpt)
    }
}

/// A kernel that does not report it is taken to have no limit.
fn receive_window(gauges: &Gauges) -> Size {
    gauges.receive_window.unwrap_or(Size(u64::MAX))
}

/// Each look stands for the time until the next, since a busy machine delays some.
fn mean(gauges: &[Gauges], figure: impl Fn(&Gauges) -> f64) -> f64 {
    let (mut sum, mut seconds) = (0.0, 0.0);
    for pair in gauges.windows(2) {
        let time = (pair[1].at - pair[0].at).as_secs_f64();
        sum += figure(&pair[0]) * time;
        seconds += time;
    }
    sum / seconds.max(f64::MIN_POSITIVE)
}
