//! The tables and charts of a watch.

use std::cmp::Reverse;
use std::time::Duration;

use crate::replication::primary::Stages;
use crate::report::document::{
    Chart, Column, Document, Event, Field, Line, Panel, Shown, Table, Tone, Unit,
};
use crate::results::observation::{
    Cause, Health, HolderKind, Observation, ObservedStandby, SeenLag, TimeOfDay, WalHolder,
};
use crate::values::units::{Rate, Size};
use crate::values::words;

/// The short report and the charts have only so many standbys, and so many servers: the worst.
const WORST: usize = 8;
/// The short report names so many of a server's holders of WAL.
const LARGEST: usize = 2;

pub fn label(standby: &ObservedStandby) -> String {
    let address = standby.address.as_deref().unwrap_or_default();
    format!("{} {address}", standby.name).trim().to_owned()
}

fn worst_first(observation: &Observation) -> Vec<&ObservedStandby> {
    let mut standbys: Vec<_> = observation.standbys.iter().collect();
    tiny_sort::stable::sort_by_key(&mut standbys, |it| Reverse(it.diagnosis.verdict));
    standbys
}

pub fn in_brief(document: &mut Document, observation: &Observation) {
    let by_server = observation
        .wal_holders
        .chunk_by(|a, b| a.server == b.server);
    // A standby that keeps only what it keeps in any case is no news.
    let is_news = |holders: &&[WalHolder]| {
        use HolderKind::{Checkpoint, Recycled, WalKeepSize};
        holders[0].server == observation.server
            || ![Checkpoint, Recycled, WalKeepSize].contains(&holders[0].kind)
    };
    for holders in by_server.filter(is_news).take(WORST) {
        let held = |it: &WalHolder| format!("{} ({})", name_of(it), Size(it.bytes));
        let largest: Vec<_> = holders.iter().take(LARGEST).map(held).collect();
        let size = holders[0].pg_wal_bytes.map(|it| format!("{} ", Size(it)));
        let (size, server) = (size.unwrap_or_default(), &holders[0].server);
        document.fact(
            "pg_wal",
            format!("{size}on {server}, held by {}", words::list(&largest)),
        );
    }
    let standbys = worst_first(observation);
    let (worst, rest) = standbys.split_at(standbys.len().min(WORST));
    document.part(Shown::InBrief, |part| {
        part.table(verdicts(worst));
        if let [next, ..] = rest {
            let (count, verdict) = (rest.len(), next.diagnosis.verdict);
            part.note(format!(
                "--details has {count} more, of which the worst is {verdict}."
            ));
        }
    });
    document.part(Shown::HandedOn, |part| {
        part.table(verdicts(&standbys));
    });
}

fn name_of(holder: &WalHolder) -> String {
    let subject = holder.subject.as_deref().unwrap_or_default();
    format!("{} {subject}", holder.kind).trim_end().to_owned()
}

fn verdicts(standbys: &[&ObservedStandby]) -> Table {
    let row = |standby: &&ObservedStandby| {
        let it = &standby.diagnosis;
        let bound = |is_bound| if is_bound { "≥ " } else { "" };
        let time = it
            .lag_seconds
            .filter(|&it| it > 0.0)
            .map(Duration::from_secs_f64);
        let time =
            time.map(|time| bound(it.lag_seconds_is_lower_bound).to_owned() + &words::time(time));
        let size = it
            .lag_bytes
            .map(|size| format!("{}{}", bound(it.lag_bytes_is_lower_bound), Size(size)));
        let growth = it
            .lag_growth_bytes_per_second
            .filter(|it| it.abs() >= 1024.0);
        let trend = growth.map(|it| {
            let sign = if it < 0.0 { '-' } else { '+' };
            format!("{sign}{}", Rate::from_bytes_per_second(it.abs()))
        });
        let tone = match it.verdict {
            Health::Healthy => Tone::Good,
            Health::Unknown | Health::CatchingUp | Health::Behind => Tone::Doubtful,
            _ => Tone::Bad,
        };
        let cause = Some(it.found.cause).filter(|&it| it != Cause::None);
        [
            label(standby).into(),
            standby.sync_state.clone().unwrap_or_default().into(),
            Field::toned(tone, it.verdict.word()),
            cause.map_or("", Cause::word).into(),
            both(size, time).into(),
            trend.unwrap_or_default().into(),
        ]
    };
    let texts = ["sync", "verdict", "cause"].map(Column::text);
    let columns = [Column::key("standby")].into_iter().chain(texts);
    Table::new(columns.chain(["lag", "trend"].map(Column::number)))
        .with_rows(standbys.iter().map(row))
}

fn both(size: Option<String>, time: Option<String>) -> String {
    size.into_iter().chain(time).collect::<Vec<_>>().join(", ")
}

pub fn charts(document: &mut Document, observation: &Observation) {
    let lag = |standby: &ObservedStandby| {
        let line = |(stage, name): (usize, &str)| {
            let point = |(at, lags): &(Duration, [Option<Size>; 4])| {
                Some((at.as_secs_f64(), lags[stage]?.bytes() as f64))
            };
            Line::new(name, standby.series.iter().filter_map(point))
        };
        let lines = Stages::NAMES.into_iter().enumerate().map(line);
        Panel::new(format!("Lag of {}", label(standby)), Unit::Bytes, lines)
    };
    let rates = observation.intervals.iter().scan(0.0, |seconds, interval| {
        *seconds += interval.seconds;
        Some((*seconds, interval.bytes as f64 / interval.seconds))
    });
    let written = Panel::new("WAL written", Unit::BytesPerSecond, [Line::new("", rates)]);
    let seconds = |time: TimeOfDay| time.since(observation.began_at).as_secs_f64();
    let events = observation.incidents.iter().take(WORST).map(|it| Event {
        label: it.found.cause.to_string(),
        from: seconds(it.began_at),
        to: Some(it.ended_at.map_or(observation.seconds, seconds)),
    });
    let panels = worst_first(observation).into_iter().take(WORST).map(lag);
    let title = format!("From {}", observation.began_at.with_date());
    document.chart(Chart::over_time(
        title,
        panels.chain([written]),
        events.collect(),
    ));
}

pub fn in_detail(document: &mut Document, observation: &Observation) {
    let standbys = worst_first(observation);
    document.details("Each standby", |part| {
        for standby in &standbys {
            part.fact(label(standby), &standby.diagnosis.found.evidence);
        }
        let commits = observation.waiting_commits.as_ref();
        part.paragraph(
            commits
                .and_then(|it| it.evidence.clone())
                .unwrap_or_default(),
        );
    });
    document.details("Mean lag of each stage", |part| {
        let cell = |lag: SeenLag| {
            let time = lag
                .mean_ms
                .map(|it| words::time(Duration::from_secs_f64(it / 1e3)));
            both(lag.mean_bytes.map(|it| Size(it as u64).to_string()), time)
        };
        let row = |it: &&ObservedStandby| {
            let facts = [
                label(it),
                it.kind.to_string(),
                it.state.clone().unwrap_or_default(),
            ];
            let waits_for = it.waits_for.unwrap_or_default().to_owned();
            facts
                .into_iter()
                .chain(it.lag.in_order().map(cell))
                .chain([waits_for])
        };
        let facts = [
            Column::key("standby"),
            Column::text("kind"),
            Column::text("state"),
        ];
        let columns = facts.into_iter().chain(Stages::NAMES.map(Column::number));
        part.table(
            Table::new(columns.chain([Column::text("waits for")]))
                .with_rows(standbys.iter().map(row)),
        );
    });
    document.details("What holds pg_wal", |part| {
        let row = |it: &WalHolder| {
            [
                it.server.clone(),
                name_of(it),
                Size(it.bytes).to_string(),
                it.evidence.clone(),
            ]
        };
        let columns = [
            Column::key("server"),
            Column::key("holder"),
            Column::number("WAL"),
            Column::prose("why"),
        ];
        part.table(Table::new(columns).with_rows(observation.wal_holders.iter().map(row)));
    });
}
