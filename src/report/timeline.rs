//! A run over time.

use super::document::{Chart, Line, Panel, Unit};
use crate::results::{RunResult, Second};

pub fn timeline(title: &str, run: &RunResult) -> Chart {
    let line = |name: &str, figure: fn(&Second) -> Option<f64>| {
        let point = |second: &Second| Some((second.seconds, figure(second)?));
        Line::new(name, run.series.iter().filter_map(point))
    };
    let panels = [
        Panel::new(
            "Throughput",
            Unit::BytesPerSecond,
            [line("", |it| {
                Some(it.wire_bytes_per_second.unwrap_or(it.bytes_per_second))
            })],
        ),
        Panel::new(
            "Apply lag",
            Unit::Bytes,
            [line("", |it| Some(it.apply_lag_bytes? as f64))],
        ),
        Panel::new(
            "Commits a second",
            Unit::Count,
            [line("", |it| Some(it.commits? as f64))],
        ),
    ];
    Chart::over_time(title, panels, Vec::new())
}
