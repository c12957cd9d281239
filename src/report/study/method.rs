//! How a study's figures and intervals were found.

use crate::answers::analysis::{Cell, Origin, Study};
use crate::report::text::count;
use crate::results::{Limit, LoadVerdict};
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

/// What a reader needs for the table, after its own `legend`.
pub fn in_brief(study: &Study, legend: &str) -> String {
    let mut sentences: Vec<_> = (!legend.is_empty())
        .then(|| legend.to_owned())
        .into_iter()
        .collect();
    let usual = study.usual_settings();
    if !usual.is_empty() {
        sentences.push(format!(
            "Unless a row says otherwise: {}.",
            usual.join(", ")
        ));
    }
    let measured = study.cells.iter().filter(|cell| !cell.is_modelled());
    let runs = measured
        .map(|cell| cell.run_count(study.metric))
        .filter(|&runs| runs > 0);
    let has_pairs = |cell: &Cell| cell.estimate(study.metric).comparison.pairs > Some(1);
    sentences.extend(match runs.clone().min().zip(runs.max()) {
        Some((_, 1)) if !study.cells.iter().any(has_pairs) => {
            Some("One run gives no interval, and so no verdict: use --repeat 3 or more.".to_owned())
        }
        Some((least, most)) if least == most => Some(format!(
            "Means of {}, with 95% intervals.",
            count(most, "run")
        )),
        Some((least, most)) => Some(format!(
            "Means of {least} to {most} runs, with 95% intervals."
        )),
        None => None,
    });
    if study.cells.iter().any(Cell::is_modelled) {
        sentences.push("~ is modelled, and its interval is the model's known error.".to_owned());
    }
    let has_one_pair = |cell: &Cell| cell.estimate(study.metric).comparison.pairs == Some(1);
    if (study.cells.iter()).any(|cell| cell.is_modelled() && has_one_pair(cell)) {
        sentences.push("Under loss one run gives no verdict: use --repeat 3 or more.".to_owned());
    }
    if study.metric == Metric::Commits
        && study.runs.iter().any(|run| run.servers.catch_up.is_some())
    {
        sentences.push("The commits are those that the standby replays in a second.".to_owned());
    }
    if let Some(asked) = study.metric_of_the_sweep().filter(|&it| !study.has(it)) {
        sentences.push(format!(
            "The sweep asked for the metric {asked}, which no run has."
        ));
    }
    sentences.extend(pairs_would_help(study));
    sentences.join(" ")
}

/// The rest, for the table of every figure.
pub fn in_full(study: &Study) -> String {
    let metric = study.metric;
    let estimates = || study.cells.iter().map(|cell| cell.estimate(metric));
    let is_measured = estimates().any(|it| it.origin == Origin::Measured && it.margin().is_some());
    let comparisons = study.comparisons(metric);
    let shared =
        format!("The intervals of the ratios allow for there being {comparisons} comparisons.");
    let pairing = pairing(study);
    let sentences = [
        (
            true,
            "+/- is half of the mean's interval, and ! marks a cell with a warning.",
        ),
        (is_measured && comparisons > 1, &shared),
        (pairing.is_some(), pairing.as_deref().unwrap_or_default()),
        (
            study.has_clusters(),
            "A cluster's throughput, lag and headroom are those of its worst standby.",
        ),
        (
            metric.is_delay()
                && study
                    .cells
                    .iter()
                    .any(|it| it.verdict() == Some(LoadVerdict::No)),
            "Where a cell falls behind, a longer run would show a longer delay.",
        ),
        (
            estimates().any(|it| it.origin == Origin::ModelledNearCapacity),
            "Where the load is within the model's error of the capacity, a delay has no interval.",
        ),
        (
            study.runs.iter().any(|run| run.seeding.is_some()),
            "Where a copy has no catch-up, the standby did not catch up.",
        ),
    ];
    let true_ones = sentences
        .into_iter()
        .filter_map(|(holds, text)| holds.then_some(text));
    true_ones.collect::<Vec<_>>().join(" ")
}

fn pairing(study: &Study) -> Option<String> {
    let comparisons = study
        .cells
        .iter()
        .map(|it| it.estimate(study.metric).comparison);
    let pairs = comparisons
        .filter(|it| it.interval.is_some())
        .map(|it| it.pairs);
    let fewest = pairs.clone().flatten().min()?;
    let text = format!(
        "Compared cells took turns or lost the same segments, and each ratio's interval comes \
         from {fewest} pairs or more"
    );
    Some(match pairs.filter(Option::is_none).count() {
        0 => format!("{text}."),
        others => format!(
            "{text}, but for {} whose runs have no partners.",
            count(others, "cell")
        ),
    })
}

/// Pairs would settle what the machine's noise has left open.
fn pairs_would_help(study: &Study) -> Option<String> {
    let noisy = study.cells.iter().find(|cell| {
        let comparison = cell.estimate(study.metric).comparison;
        comparison.interval.is_some()
            && comparison.verdict == Verdict::Inconclusive
            && cell.limit() == Some(Limit::Cpu)
            && !cell.is_sliced()
    })?;
    let can_be_cut =
        noisy.setup.is_local() && noisy.verdict().is_none() && !noisy.setup.is_untimed();
    let flags = if can_be_cut {
        "--slices 10"
    } else {
        "--slices 1 --repeat 10"
    };
    Some(format!(
        "Where a CPU is the limit, {flags} compares cells in pairs, which cancels much of the \
         noise."
    ))
}
