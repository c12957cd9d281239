//! The reasons not to trust the figures of a finished run.

use super::schedule::{ENOUGH_DELIVERIES, Schedule};
use super::stream::{StreamRecord, Window};
use super::warmup::expected_losses;
use crate::results::{Outcomes, Payload, StreamMeasurement, Warning};
use crate::spec::STEADY_DURATION;
use crate::values::units::Rate;

/// The halves of a steady window differ by less than this; under loss, by less than three times this.
const DRIFT: f64 = 0.15;
/// With fewer losses in the window, another seed gives a very different figure.
const ENOUGH_LOSSES: f64 = 5.0;
/// A thread that waited for a core this much of the time was held back by the machine.
const STARVED: f64 = 0.3;

pub fn of(
    stream: &StreamRecord,
    schedule: &Schedule,
    measured: &StreamMeasurement,
) -> Vec<Warning> {
    let Some((window, figures)) = stream
        .usable_window(schedule.gave_up)
        .zip(measured.window.as_ref())
    else {
        return Vec::new();
    };
    let ended_early = stream.telling_window(schedule.gave_up).is_none() && !schedule.gave_up;
    let waiting = figures.cpu.as_ref().and_then(|cpu| cpu.waiting_for_core);
    let doubts = [
        ended_early.then_some(Warning::EndedInWarmup(payload(stream))),
        why_unsettled(stream, schedule, window),
        why_too_short(stream, schedule, window),
        outage_after_the_end(stream),
        waiting
            .filter(|&share| share > STARVED)
            .map(|share| Warning::WaitedForCore { share }),
    ];
    let of_link = figures.link.iter().flat_map(|counters| counters.warnings());
    doubts
        .into_iter()
        .flatten()
        .chain(of_link.map(Warning::LinkFellBehind))
        .collect()
}

pub fn of_outcomes(outcomes: Outcomes) -> Option<Warning> {
    outcomes.differ().then(|| Warning::SettlesByChance {
        low: Rate::from_bytes_per_second(outcomes.low_bytes_per_second),
        high: Rate::from_bytes_per_second(outcomes.high_bytes_per_second),
    })
}

fn payload(stream: &StreamRecord) -> Payload {
    stream.spec.wal().map_or(Payload::Other, |_| Payload::Wal)
}

pub fn why_unsettled(
    stream: &StreamRecord,
    schedule: &Schedule,
    window: &Window,
) -> Option<Warning> {
    // Under loss the window saws for ever, and a run that spans many of its teeth needs no steady start.
    let for_losses = (stream.spec.story.time_for_losses).filter(|&it| it > STEADY_DURATION);
    let spans_losses = for_losses.is_some() && stream.spec.measuring.duration() >= for_losses;
    if schedule.warmup.was_cut_short && !spans_losses {
        return Some(Warning::NeverSettled);
    }
    let link = stream.link();
    let is_meant_to_vary = stream.spec.story.period.is_some()
        || !stream.spec.story.events.is_empty()
        || stream.spec.writes_page_images();
    let (from, to) = (window.from.at, stream.window_end(schedule.gave_up));
    let half = from + (to - from) / 2;
    let (first_half, second_half) = (
        stream.timeline.rate(from, half),
        stream.timeline.rate(half, to),
    );
    // A half may hold one delivery, or one round trip's burst, more than the other.
    let deliveries = stream.last.progress.last.index - window.from.index;
    let steps = (deliveries as f64).min((to - from).div_duration_f64(link.rtt));
    let allowed = DRIFT * if link.loss.fraction() > 0.0 { 3.0 } else { 1.0 } + 2.0 / steps;
    let drift = (second_half.bytes_per_second() / first_half.bytes_per_second())
        .ln()
        .abs();
    (drift > allowed && !is_meant_to_vary && window.from.index > 0).then_some(Warning::Drifted {
        first_half,
        second_half,
    })
}

fn why_too_short(stream: &StreamRecord, schedule: &Schedule, window: &Window) -> Option<Warning> {
    let (link, progress) = (stream.link(), stream.last.progress);
    let count = progress.last.index - window.from.index;
    let length = stream.window_end(schedule.gave_up) - window.from.at;
    let losses = expected_losses(link, stream.totals(window).crossed());
    if schedule.gave_up {
        Some(Warning::Stalled {
            silence: stream.last.at - progress.last.at,
            connections: progress.connections,
        })
    } else if count < ENOUGH_DELIVERIES {
        Some(Warning::FewDeliveries {
            count,
            payload: payload(stream),
        })
    } else if length < link.rtt * 10 && window.from.index > 0 {
        Some(Warning::FewRoundTrips)
    } else if losses > 0.0 && losses < ENOUGH_LOSSES && stream.spec.live_load().is_none() {
        Some(Warning::FewLosses { expected: losses })
    } else {
        None
    }
}

/// Only a volume can run out before an outage.
fn outage_after_the_end(stream: &StreamRecord) -> Option<Warning> {
    let mut outages = stream.link().outage.iter();
    let outage = outages.find(|outage| outage.start >= stream.last.at.since_start())?;
    Some(Warning::EndedBeforeOutage {
        start: outage.start,
    })
}
