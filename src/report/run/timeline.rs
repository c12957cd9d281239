//! A run over time: the load, the lag and the events.

use std::collections::HashMap;
use std::time::Duration;

use crate::report::document::{Chart, Event, Line, Panel, Unit};
use crate::results::{EventKind, RunResult, Second};
use crate::spec::{PRIMARY_NAME, Setting};
use crate::values::units::{Size, Spelling};

type Figure = fn(&Second) -> Option<f64>;

fn line(name: &str, series: &[Second], figure: Figure) -> Line {
    let point = |second: &Second| Some((second.seconds, figure(second)?));
    Line::new(name, series.iter().filter_map(point))
}

pub fn timeline(title: &str, run: &RunResult) -> Chart {
    let each_standby = |figure: Figure| match run.cluster_standbys() {
        [] => vec![line("standby", &run.series, figure)],
        all => all
            .iter()
            .map(|it| line(&it.name, &it.series, figure))
            .collect(),
    };
    let of_the_primary = |figure| line(PRIMARY_NAME, &run.series, figure);
    if run.answer.is_none() {
        // Flushes come in whole messages, so what crossed the link is smoother.
        let rates =
            each_standby(|it| Some(it.wire_bytes_per_second.unwrap_or(it.bytes_per_second)));
        let trips = of_the_primary(|it| Some(it.round_trips.as_ref()?.per_second));
        let panels = [
            Panel::new("Received", Unit::BytesPerSecond, rates),
            Panel::new(
                "In flight",
                Unit::Bytes,
                each_standby(|it| it.in_flight_bytes),
            ),
            Panel::new("Round trips a second", Unit::Count, [trips]),
        ];
        return Chart::over_time(
            title,
            panels,
            warmup(run).into_iter().chain(events(run)).collect(),
        );
    }

    let written = of_the_primary(|it| it.written_bytes_per_second);
    let rates = [written]
        .into_iter()
        .chain(each_standby(|it| Some(it.bytes_per_second)));
    let bytes = each_standby(|it| Some(it.max_apply_lag_bytes.or(it.apply_lag_bytes)? as f64));
    let times = each_standby(|it| Some(it.apply_lag_ms? / 1e3));
    let name = Setting::MaxLag.name();
    let target = run.typed.get(name).or(run.settings.get(name));
    let level = |figure: fn(&str) -> Option<f64>| {
        target.and_then(|text| Some((figure(text)?, format!("{name} {text}"))))
    };
    let panels = [
        Panel::new("WAL written and flushed", Unit::BytesPerSecond, rates),
        Panel {
            level: level(|text| Some(Size::parse(text).ok()?.bytes() as f64)),
            ..Panel::new("Apply lag", Unit::Bytes, bytes)
        },
        Panel {
            level: level(|text| Some(Duration::parse(text).ok()?.as_secs_f64())),
            ..Panel::new("Apply lag as a time", Unit::Seconds, times)
        },
        Panel::new("Commits a second", Unit::Count, [commit_rates(&run.series)]),
    ];
    Chart::over_time(title, panels, events(run))
}

/// What the two ends waited for.
pub fn stalls(run: &RunResult) -> Chart {
    let lines = [
        line("the sender, for its socket", &run.series, |it| {
            it.sender_blocked
        }),
        line("the receiver, for fsync", &run.series, |it| {
            it.receiver_syncing
        }),
    ];
    let panel = Panel::new("", Unit::Share, lines);
    Chart::over_time("The share of the time spent waiting", [panel], events(run))
}

/// An entry of a long run counts the commits of many seconds.
fn commit_rates(series: &[Second]) -> Line {
    let starts = [0.0].into_iter().chain(series.iter().map(|it| it.seconds));
    let point =
        |(start, it): (f64, &Second)| Some((it.seconds, it.commits? as f64 / (it.seconds - start)));
    Line::new(PRIMARY_NAME, starts.zip(series).filter_map(point))
}

fn warmup(run: &RunResult) -> Option<Event> {
    let seconds = run.window.as_ref()?.warmup_seconds;
    (seconds > 0.0).then(|| Event {
        label: "warm-up".to_owned(),
        from: 0.0,
        to: Some(seconds),
    })
}

/// An outage is one span, which lasts to the end of the chart unless it ended.
fn events(run: &RunResult) -> Vec<Event> {
    let (mut events, mut outages) = (Vec::<Event>::new(), HashMap::new());
    for event in &run.events {
        let (label, to) = match event.kind {
            EventKind::OutageEnded => {
                if let Some(index) = outages.remove(&event.standby) {
                    let outage: &mut Event = &mut events[index];
                    outage.to = Some(event.at_seconds);
                }
                continue;
            }
            EventKind::OutageBegan => {
                outages.insert(&event.standby, events.len());
                ("outage".to_owned(), Some(f64::MAX))
            }
            kind => (kind.to_string(), None),
        };
        events.push(Event {
            label: match run.cluster {
                Some(_) => format!("{label} ({})", event.standby),
                None => label,
            },
            from: event.at_seconds,
            to,
        });
    }
    events
}
