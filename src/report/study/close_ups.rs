//! The largest gain and the largest loss, each laid over its baseline for a few round trips.

use super::difference::{self, LEAST_SYNCING};
use super::ranking::at_group;
use crate::answers::analysis::{Cell, Study, figure_of};
use crate::lab::run::close_up_of;
use crate::report::document::{Chart, Document, Event, Line, Panel, Shown, Unit};
use crate::report::metrics::{times, verdict_word};
use crate::report::text::capitalised;
use crate::results::{CloseUp, Excerpt, RunResult};
use crate::spec::VARIANT_KEY;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

/// A window or the send buffer gets a panel if it held either run back for this share of the time.
const HELD_OFTEN: f64 = 0.2;
const NEARLY_ALL: f64 = 0.95;
/// Each takes two replays.
const MOST_OTHER_VARIANTS: usize = 6;

/// A cell that is faster or slower than its baseline.
#[derive(Clone, Copy)]
struct Change<'a> {
    cell: &'a Cell<'a>,
    baseline: &'a Cell<'a>,
    verdict: Verdict,
    /// The logarithm of the ratio, without its sign.
    distance: f64,
}

/// Of named variants, this shows the first that changes anything.
pub fn add(document: &mut Document, study: &Study) {
    let Some(changes) = by_variant(study).into_iter().next() else {
        return;
    };
    for verdict in [Verdict::Faster, Verdict::Slower] {
        let mut alike = changes.iter().filter(|it| it.verdict == verdict);
        let Some(largest) = alike.next() else {
            continue;
        };
        add_change(document, study, largest);
        // Where another limit holds the baseline, another mechanism is at work.
        if let Some(other) = alike.find(|it| it.baseline.limit() != largest.baseline.limit()) {
            add_change(document, study, other);
        }
    }
}

pub fn add_other_variants(document: &mut Document, study: &Study) {
    for changes in by_variant(study).iter().skip(1).take(MOST_OTHER_VARIANTS) {
        for verdict in [Verdict::Faster, Verdict::Slower] {
            let largest = changes.iter().find(|it| it.verdict == verdict);
            largest.inspect(|it| add_change(document, study, it));
        }
    }
}

/// The changes of each variant that has any, the largest first. Without variants there is one list.
fn by_variant<'a>(study: &'a Study) -> Vec<Vec<Change<'a>>> {
    let mut changes = Vec::new();
    for group in study.groups() {
        let Some(baseline) = group.iter().find(|it| it.is_baseline()) else {
            continue;
        };
        for cell in group {
            let comparison = cell.estimate(study.metric).comparison;
            let (verdict, ratio) = (comparison.verdict, comparison.ratio.unwrap_or(1.0));
            if matches!(verdict, Verdict::Faster | Verdict::Slower) {
                changes.push(Change {
                    cell,
                    baseline,
                    verdict,
                    distance: ratio.ln().abs(),
                });
            }
        }
    }
    let variants = study.compared().filter(|axis| axis.name == VARIANT_KEY);
    let rank = |it: &Change| variants.map(|axis| axis.rank(&it.cell.setup));
    tiny_sort::stable::sort_by(&mut changes, |a, b| {
        (rank(a).cmp(&rank(b))).then(b.distance.total_cmp(&a.distance))
    });
    let lists = changes.chunk_by(|a, b| rank(a) == rank(b));
    lists.map(<[_]>::to_vec).collect()
}

fn add_change(document: &mut Document, study: &Study, change: &Change) {
    let close_up = |cell| typical_close_up(cell, change.distance);
    let (Some(compared), Some(baseline), Some(variant)) = (
        study.compared(),
        close_up(change.baseline),
        close_up(change.cell),
    ) else {
        return;
    };
    // The stream explains a change only if it carried more or less itself.
    let throughput = change.cell.estimate(Metric::Throughput).comparison;
    let is_faster = throughput.verdict == Verdict::Faster;
    let gain = throughput.ratio.unwrap_or(1.0).ln().abs().exp();
    let text = difference::sentence(&variant, &baseline, is_faster, gain);
    let Some(text) = text.filter(|_| throughput.verdict == change.verdict) else {
        return;
    };
    let ratio = times(change.cell.estimate(study.metric).comparison);
    let (name, group) = (compared.shown(change.cell), at_group(study, change.cell));
    let place = match compared.name.as_str() {
        VARIANT_KEY => format!("{name}{group}"),
        setting => format!("{setting} {name}{group}"),
    };
    let label = capitalised(verdict_word(change.verdict, study.metric));
    document.fact(label, format!("{ratio}x with {place}: {text}."));
    let runs = [
        (compared.shown(change.baseline), &*baseline),
        (name, &*variant),
    ];
    document.part(Shown::OnlyOnPage, |page| {
        page.chart(chart(format!("A few round trips with {place}"), runs));
    });
}

/// That of the run nearest to the cell's mean. It must be nearer than a third of the `distance` to be explained.
fn typical_close_up(cell: &Cell, distance: f64) -> Option<Box<CloseUp>> {
    let mean = cell.estimate(Metric::Throughput).mean()?;
    let off = |rate: f64| (rate / mean).ln().abs();
    let off_of = |run: &RunResult| figure_of(run, Metric::Throughput).map_or(f64::MAX, off);
    let runs = cell.good_runs();
    let runs = runs.filter(|run| run.is_modelled() || run.close_up.is_some());
    let close_up = close_up_of(runs.min_by(|a, b| off_of(a).total_cmp(&off_of(b)))?)?;
    (off(close_up.bytes_per_second) <= (distance / 3.0).min(0.5)).then_some(close_up)
}

fn chart(title: String, runs: [(&str, &CloseUp); 2]) -> Chart {
    // An excerpt holds the changes of each figure.
    let panel = |title: &str, unit, changes: fn(&Excerpt) -> &Vec<i64>| {
        let scale = if unit == Unit::Bytes { 1024.0 } else { 1.0 };
        let line = |(name, run): (&str, &CloseUp)| {
            let times = (0..).map(|step| f64::from(step) * run.excerpt.step_ms / 1e3);
            let sums = changes(&run.excerpt).iter().scan(0.0, |sum, &change| {
                *sum += change as f64 * scale;
                Some(*sum)
            });
            Line::new(name, times.zip(sums))
        };
        Panel::new(title, unit, runs.map(line))
    };
    let sizes = |title, changes| panel(title, Unit::Bytes, changes);
    let is_often = |share: fn(&CloseUp) -> f64| runs.iter().any(|it| share(it.1) >= HELD_OFTEN);
    let has_unsent = (runs.iter()).any(|it| it.1.in_flight_bytes < NEARLY_ALL * it.1.queued_bytes);
    let mut queued = match has_unsent {
        true => sizes("In the send buffer, sent or not", |it| &it.queued_kib),
        false => sizes("In the send buffer, nearly all in flight", |it| {
            &it.queued_kib
        }),
    };
    let [first, second] = runs.map(|it| it.1.send_buffer_bytes);
    queued.level = (first == second).then(|| (first, "the buffer's size".to_owned()));
    let wakes = panel("The sender's wake-ups so far", Unit::Count, |it| &it.wakes);
    let (by_buffer, by_receiver) = (
        is_often(CloseUp::held_by_send_buffer),
        is_often(|it| it.held_by_receive_window),
    );
    let panels = [
        by_buffer.then_some(queued),
        (has_unsent || !by_buffer).then(|| sizes("In flight", |it| &it.in_flight_kib)),
        is_often(|it| it.held_by_cwnd).then(|| sizes("Congestion window", |it| &it.cwnd_kib)),
        by_receiver.then(|| sizes("Receive window", |it| &it.receive_window_kib)),
        by_buffer.then_some(wakes),
    ];
    // Fsyncs act on the stream through the receive window.
    let syncing = (runs.iter()).filter(|it| by_receiver && it.1.syncing >= LEAST_SYNCING);
    let fsyncs = syncing.flat_map(|(name, run)| {
        run.excerpt.fsyncs_ms.iter().map(move |&(from, to)| Event {
            label: format!("fsync with {name}"),
            from: f64::from(from) / 1e3,
            to: Some(f64::from(to) / 1e3),
        })
    });
    Chart::over_time(title, panels.into_iter().flatten(), fsyncs.collect())
}
