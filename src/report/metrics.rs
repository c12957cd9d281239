//! What each metric is called in a report, and how its figures are printed.

use super::document::Tone;
use super::text::{MIB, percent, ratio, significant, time_within};
use crate::answers::analysis::{Cell, Comparison, Estimate, METRICS, Study};
use crate::results::LoadVerdict;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

/// The ends of a wider interval say nothing that a reader could use.
const WIDEST_INTERVAL: f64 = 10.0;

pub struct Wording {
    /// In JSON and CSV.
    pub key: &'static str,
    /// Starts a title.
    pub title: &'static str,
    /// Stands in a sentence.
    pub noun: &'static str,
    /// Of a column, with the unit unless each figure has its own.
    pub heading: &'static str,
    /// Empty for a time, where each figure has its own.
    unit: &'static str,
}

pub fn wording(metric: Metric) -> Wording {
    let new = |key, title, noun, heading, unit| Wording {
        key,
        title,
        noun,
        heading,
        unit,
    };
    match metric {
        Metric::Throughput => new(
            "bytes_per_second",
            "WAL throughput",
            "throughput",
            "MiB/s",
            "MiB/s",
        ),
        Metric::Commits => new(
            "commits_per_second",
            "The commit rate",
            "the commit rate",
            "commits/s",
            "commits/s",
        ),
        Metric::CommitP50 => new(
            "commit_p50_ms",
            "Commit p50",
            "commit p50",
            "commit p50",
            "",
        ),
        Metric::CommitP99 => new(
            "commit_p99_ms",
            "Commit p99",
            "commit p99",
            "commit p99",
            "",
        ),
        Metric::Lag => new(
            "flush_lag_ms",
            "Mean flush lag",
            "flush lag",
            "flush lag",
            "",
        ),
        Metric::Replay => new(
            "applied_bytes_per_second",
            "WAL replay",
            "the replay rate",
            "replay MiB/s",
            "MiB/s",
        ),
        Metric::Cpu => new(
            "cpu_seconds_per_gib",
            "CPU time of both ends",
            "CPU time",
            "CPU s/GiB",
            "s/GiB",
        ),
        Metric::SenderCpu => new(
            "sender_cpu_seconds_per_gib",
            "The sender's CPU time",
            "the sender's CPU time",
            "sender CPU s/GiB",
            "s/GiB",
        ),
    }
}

impl Wording {
    /// As in `throughput in MiB/s`.
    pub fn in_legend(&self) -> String {
        let noun = self.noun.trim_start_matches("the ");
        match self.unit {
            "" | "commits/s" => noun.to_owned(),
            unit => format!("{noun} in {unit}"),
        }
    }
}

/// With the digits that `margin` allows, and with no unit unless it is a time.
fn figure(metric: Metric, value: f64, margin: Option<f64>) -> String {
    match metric {
        Metric::Throughput | Metric::Replay => significant(value / MIB, margin),
        _ if metric.is_delay() => time_within(value, margin),
        _ => significant(value, margin),
    }
}

/// What the study compares, to start a title.
pub fn subject(study: &Study) -> &'static str {
    if study.metric == Metric::Throughput
        && !study.cells.iter().all(|cell| cell.setup.streams_wal())
    {
        "Throughput"
    } else {
        wording(study.metric).title
    }
}

/// Those that some run has.
pub fn present(study: &Study) -> impl Iterator<Item = Metric> {
    METRICS.into_iter().filter(|&metric| study.has(metric))
}

/// A figure where no heading says what it is.
pub fn with_unit(metric: Metric, value: f64) -> String {
    let (Wording { heading, noun, .. }, figure) = (wording(metric), figure(metric, value, None));
    match metric {
        Metric::Replay => format!("{figure} MiB/s replayed"),
        _ if metric.is_delay() => format!("{noun} {figure}"),
        _ => format!("{figure} {heading}"),
    }
}

/// As in `47 MiB/s +/- 2.8%`.
pub fn with_margin(estimate: &Estimate) -> Option<String> {
    let figure = figure(estimate.metric, estimate.mean()?, estimate.margin());
    let mut text = format!("{figure} {}", wording(estimate.metric).unit)
        .trim_end()
        .to_owned();
    text.extend(estimate.margin().map(|it| format!(" +/- {}", margin(it))));
    Some(text)
}

pub fn margin(share: f64) -> String {
    match share {
        1.0.. => ">100%".to_owned(),
        _ => percent(share),
    }
}

/// A modelled figure has a tilde, so that even one row, quoted alone, does not pass for a measurement.
pub fn mean_of(cell: &Cell, metric: Metric) -> String {
    let estimate = cell.estimate(metric);
    match estimate
        .mean()
        .map(|it| figure(metric, it, estimate.margin()))
    {
        Some(mean) if cell.is_modelled() => format!("~{mean}"),
        Some(mean) => mean,
        None if cell.failed_count() > 0 => "failed".to_owned(),
        None => "none".to_owned(),
    }
}

/// A ratio, or an end of its interval, with the digits that the interval allows. Near 1 it keeps two
/// decimals, which show on which side it lies.
fn ratio_within(value: f64, comparison: Comparison) -> String {
    let margin = comparison
        .interval
        .map(|it| (it.high / it.low).sqrt() - 1.0);
    match value {
        2.0..1e6 => significant(value, margin),
        _ => ratio(value),
    }
}

/// Empty where there is no ratio.
pub fn times(comparison: Comparison) -> String {
    let shown = comparison.ratio.map(|it| ratio_within(it, comparison));
    shown.unwrap_or_default()
}

/// Of a very wide one, only the end that decides the verdict.
pub fn interval(comparison: Comparison) -> Option<String> {
    let (interval, end) = (comparison.interval?, |it| ratio_within(it, comparison));
    Some(match (interval.low, interval.high) {
        (low, high) if high <= WIDEST_INTERVAL * low => format!("{}-{}", end(low), end(high)),
        (low @ 1.0.., _) => format!("over {}", end(low)),
        (_, high @ ..1.0) => format!("under {}", end(high)),
        _ => "too wide".to_owned(),
    })
}

/// As in `0.73x (0.67-0.79)`.
pub fn ratio_in_words(comparison: Comparison) -> String {
    let interval = interval(comparison).map(|it| format!(" ({it})"));
    format!("{}x{}", times(comparison), interval.unwrap_or_default())
}

/// A delay is better or worse. "Faster" beside a ratio below 1 would puzzle.
pub fn verdict_word(verdict: Verdict, metric: Metric) -> &'static str {
    match verdict {
        Verdict::Faster if metric.is_better_when_lower() => "better",
        Verdict::Slower if metric.is_better_when_lower() => "worse",
        _ => verdict.word(),
    }
}

pub fn tone_of_answer(verdict: LoadVerdict) -> Tone {
    match verdict {
        LoadVerdict::Yes => Tone::Good,
        LoadVerdict::Marginal => Tone::Doubtful,
        LoadVerdict::No => Tone::Bad,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::stats::Interval;

    #[test]
    fn a_ratio_has_the_digits_that_its_interval_allows() {
        for (ratio, factor, words) in [
            (0.7312, 1.08, "0.73x (0.68-0.79)"),
            (2.564, 1.2, "2.6x (2.1-3.1)"),
            (2.564, 1.005, "2.56x (2.55-2.58)"),
            (132.4, 1.4, "130x (95-190)"),
            (0.8, 4e4, "0.80x (too wide)"),
            (5e4, 100.0, "50000x (over 500)"),
            (2e-5, 100.0, "<0.001x (under 0.002)"),
        ] {
            let comparison = Comparison {
                ratio: Some(ratio),
                interval: Interval::around_ratio(ratio, f64::ln(factor)),
                ..Comparison::NONE
            };
            assert_eq!(ratio_in_words(comparison), words);
        }
    }

    #[test]
    fn a_figure_has_the_digits_that_its_error_allows() {
        for (metric, value, margin, shown) in [
            (Metric::Throughput, 115.04 * MIB, Some(0.03), "115"),
            (Metric::Throughput, 47.96 * MIB, Some(0.08), "48"),
            (Metric::Throughput, 42.63 * MIB, Some(0.013), "42.6"),
            (Metric::Commits, 13_480.4, Some(0.15), "13500"),
            (Metric::Commits, 0.0, Some(0.0), "0"),
            (Metric::Lag, 81.34, Some(0.15), "81 ms"),
            (Metric::Lag, 81.34, Some(0.0), "81.3 ms"),
            (Metric::Lag, 963_305.0, None, "16.1 min"),
        ] {
            assert_eq!(figure(metric, value, margin), shown);
        }
    }
}
