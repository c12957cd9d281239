//! What every report says in words, around its tables.

use super::answer::Headline;
use super::causes::{Cause, causes};
use super::figures::{ratio_interval, verdict_word};
use super::metrics::{subject, wording};
use super::servers::{self, ServerNote, describe_build};
use super::text::{count, mib, percent, ratio, sentence};
use super::warnings::warnings;
use crate::answers::analysis::{
    Cell, Estimate, MODEL_ERROR, MODEL_ERROR_OF_P99, MODEL_ERROR_WITH_LOSS, Origin, Study,
};
use crate::results::pasted::checked_recipe;
use crate::results::setup::{distinct, flag_text};
use crate::results::{Advice, Host, Limit, LoadVerdict};
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::stats::Verdict;

pub struct Summary {
    pub title: String,
    /// Under a live load.
    pub headline: Option<Headline>,
    /// How the comparisons came out, and the largest effects.
    pub verdict: Option<String>,
    /// How to read the table.
    pub legend: String,
    pub causes: Vec<Cause>,
    pub warnings: Vec<String>,
    pub servers: Vec<ServerNote>,
    pub fixed_settings: String,
    pub hosts: String,
    pub commands: Vec<String>,
}

impl Summary {
    pub fn new(study: &Study) -> Self {
        let fixed: Vec<_> = study
            .fixed_settings()
            .iter()
            .map(|(name, value)| format!("{name} {value}"))
            .collect();
        // Several builds have a list of their own.
        let has_one_build = servers::builds(study).len() <= 1;
        let host = |host: &Host| match host.postgres_build {
            Some(_) if !has_one_build => describe_host(&Host {
                postgres: None,
                postgres_build: None,
                ..host.clone()
            }),
            _ => describe_host(host),
        };
        let hosts: Vec<_> = study.runs.iter().map(|run| host(&run.host)).collect();
        Self {
            title: title(study),
            // Whoever compares builds wants the ratio first, unless a standby has failed them.
            headline: Headline::new(study).filter(|headline| {
                headline.worst != LoadVerdict::Yes
                    || study.compare.as_deref() != Some(Setting::Postgres.name())
            }),
            verdict: verdict(study),
            legend: legend(study),
            causes: causes(study),
            warnings: [servers::build_warnings(study), warnings(study)].concat(),
            servers: servers::notes(study),
            fixed_settings: if fixed.is_empty() {
                "the defaults".to_owned()
            } else {
                fixed.join(", ")
            },
            hosts: distinct(hosts.iter().map(String::as_str)).join("; "),
            commands: commands(study),
        }
    }
}

/// Whether the figures were measured.
pub fn origin<'a>(cells: impl Iterator<Item = &'a Cell<'a>>) -> &'static str {
    match cells.fold((false, false), |(model, real), cell| {
        (model || cell.is_modelled(), real || !cell.is_modelled())
    }) {
        (true, true) => "partly modelled",
        (true, false) => "modelled, not measured",
        (false, _) => "measured",
    }
}

fn title(study: &Study) -> String {
    let along = study
        .compare
        .as_ref()
        .map(|name| format!(" by {name}"))
        .unwrap_or_default();
    format!("{}{along} ({})", subject(study), origin(study.cells.iter()))
}

fn verdict(study: &Study) -> Option<String> {
    let (compare, metric) = (study.compare.as_ref()?, study.metric);
    let comparison = |cell: &Cell| cell.estimate(metric).comparison;
    let with = |verdict| {
        study
            .cells
            .iter()
            .filter(move |cell| comparison(cell).verdict == verdict)
    };
    let tally = [
        Verdict::Faster,
        Verdict::Slower,
        Verdict::NoDifference,
        Verdict::Inconclusive,
    ]
    .map(|verdict| (with(verdict).count(), verdict_word(verdict, metric)));
    let tally: Vec<_> = tally
        .iter()
        .filter(|(cells, _)| *cells > 0)
        .map(|(cells, word)| format!("{cells} {word}"))
        .collect();
    if tally.is_empty() {
        return None;
    }
    let baselines: Vec<_> = with(Verdict::Baseline)
        .map(|cell| cell.setup.shown(compare))
        .collect();
    let against = if baselines.is_empty() {
        "a baseline that has not run".to_owned()
    } else {
        format!(
            "{compare} {}",
            distinct(baselines.iter().map(AsRef::as_ref)).join(" or ")
        )
    };
    let noun = wording(metric).noun;
    let mut text = match metric {
        Metric::Throughput => format!("Against {against}: {}.", tally.join(", ")),
        _ => format!("Against {against}, by {noun}: {}.", tally.join(", ")),
    };
    let effect_size = |cell: &Cell| comparison(cell).ratio.unwrap_or(1.0).ln().abs();
    for verdict in [Verdict::Faster, Verdict::Slower] {
        let Some(cell) = with(verdict).max_by(|a, b| effect_size(a).total_cmp(&effect_size(b)))
        else {
            continue;
        };
        let effect = match (metric.is_better_when_lower(), verdict) {
            (false, Verdict::Faster) => "The largest gain is",
            (false, _) => "The largest loss is",
            (true, Verdict::Faster) => "At best it falls to",
            (true, _) => "At worst it rises to",
        };
        text += &format!(
            " {effect} {}x ({}), at {}.",
            ratio(comparison(cell).ratio.unwrap_or(1.0)),
            ratio_interval(comparison(cell)).unwrap_or_default(),
            study.label(cell)
        );
    }
    Some(text)
}

fn legend(study: &Study) -> String {
    let metric = study.metric;
    let estimates = || study.cells.iter().map(|cell| cell.estimate(metric));
    let measured = || estimates().filter(|estimate| estimate.origin == Origin::Measured);
    let mut sentences = Vec::new();
    if study.has_clusters() {
        sentences.push(
            "A cluster's throughput, lag and headroom are those of its worst standby.".to_owned(),
        );
    }
    if metric.is_better_when_lower() {
        sentences.push(format!("A lower {} is better.", wording(metric).noun));
        let fails = |cell: &Cell| {
            cell.answer()
                .is_some_and(|answer| answer.verdict == LoadVerdict::No)
        };
        if metric.is_delay() && study.cells.iter().any(fails) {
            sentences.push(
                "Where a cell falls behind, a longer run would show a longer delay.".to_owned(),
            );
        }
    }
    if metric == Metric::Commits && study.runs.iter().any(|run| run.servers.catch_up.is_some()) {
        sentences.push("The commits are those that the standby replays in a second, since these cells need not write the same WAL for each.".to_owned());
    }
    if let Some(asked) = study
        .metric_of_the_sweep()
        .filter(|&asked| !study.has(asked))
    {
        sentences.push(format!(
            "The sweep asked for the metric {asked}, which no run has."
        ));
    }
    if measured().any(|estimate| estimate.margin().is_some()) {
        sentences.push("+/- is the 95% interval of the mean.".to_owned());
    }
    let comparisons = study.comparisons(metric);
    if comparisons > 1 && measured().any(|estimate| estimate.comparison.interval.is_some()) {
        sentences.push(format!(
            "The intervals of the ratios allow for all {comparisons} comparisons."
        ));
    }
    sentences.extend(pairing(study));
    let lacks_interval = |it: &Estimate| it.sample.is_some_and(|sample| sample.count == 1);
    if measured().any(lacks_interval) && !measured().any(|it| it.comparison.pairs > Some(1)) {
        sentences.push(
            "One run gives no interval, and so no verdict: use --repeat 3 or more.".to_owned(),
        );
    }
    if study.cells.iter().any(Cell::is_modelled) {
        let error = match metric {
            Metric::CommitP99 => percent(MODEL_ERROR_OF_P99),
            Metric::Throughput => "which depends on the set-up".to_owned(),
            _ => format!(
                "{}, or {} with loss",
                percent(MODEL_ERROR),
                percent(MODEL_ERROR_WITH_LOSS)
            ),
        };
        sentences.push(format!(
            "~ marks a figure that the model computed; its interval is the model's known error ({error})."
        ));
    }
    let shortcuts = study
        .runs
        .iter()
        .filter_map(|run| run.model.as_ref())
        .filter(|model| model.took_shortcut())
        .count();
    if shortcuts > 0 {
        sentences.push(format!(
            "The model skipped ahead in {shortcuts} of the runs, which changes throughput by under 1%; \
             --skip-ahead off computes them in full."
        ));
    }
    if estimates().any(|estimate| estimate.origin == Origin::ModelledNearCapacity) {
        sentences.push(
            "Where the load is within that error of the capacity, a delay has no interval: measure it.".to_owned(),
        );
    }
    if study.runs.iter().any(|run| run.seeding.is_some()) {
        sentences.push("The copy, the WAL kept and the catch-up are computed from rates, not run. Where a copy has no catch-up, the standby never catches up.".to_owned());
    }
    sentences.join(" ")
}

/// Says that ratios come from pairs, or that pairs would settle what noise has left open.
fn pairing(study: &Study) -> Option<String> {
    let comparison = |cell: &Cell| cell.estimate(study.metric).comparison;
    let compared = || {
        study
            .cells
            .iter()
            .filter(|cell| comparison(cell).interval.is_some())
    };
    let unpaired = || compared().filter(|cell| comparison(cell).pairs.is_none());
    if let Some(fewest) = compared().filter_map(|cell| comparison(cell).pairs).min() {
        let text = format!(
            "Compared cells took turns, and each ratio's interval comes from {fewest} pairs or more"
        );
        return Some(match unpaired().count() {
            0 => format!("{text}."),
            others => format!(
                "{text}, but for {} whose runs were made apart from the baseline's.",
                count(others, "cell")
            ),
        });
    }
    let noisy = unpaired().find(|cell| {
        comparison(cell).verdict == Verdict::Inconclusive
            && cell.limit() == Some(Limit::Cpu)
            && !cell.is_sliced()
    })?;
    let can_be_cut = noisy.setup.is_local()
        && noisy.answer().is_none()
        && noisy.setup.value(Setting::Duration) != "none";
    Some(format!(
        "Where a CPU is the limit, {} compares cells in pairs, which cancels much of the machine's noise.",
        if can_be_cut {
            "--slices 10"
        } else {
            "--slices 1 --repeat 10"
        }
    ))
}

fn commands(study: &Study) -> Vec<String> {
    let of_sweeps = study
        .runs
        .iter()
        .filter_map(|run| run.sweep.as_ref())
        .map(|place| place.command.as_str());
    let mut commands: Vec<_> = distinct(of_sweeps).into_iter().map(str::to_owned).collect();
    for cell in &study.cells {
        let Some(run) = cell.runs.iter().find(|run| run.sweep.is_none()) else {
            continue;
        };
        let seed = run.settings.iter().find(|(name, _)| *name == "seed");
        let given = cell
            .setup
            .texts()
            .iter()
            .filter(|(name, _)| !cell.setup.is_implied(name))
            .chain(seed.filter(|(_, seed)| *seed != "1"));
        let flags: Vec<_> = given
            .map(|(name, value)| flag_text(name, std::slice::from_ref(value)))
            .collect();
        commands.push(format!("walsim run {}", flags.join(" ")));
    }
    commands.into_iter().map(checked_recipe).collect()
}

pub fn describe_host(host: &Host) -> String {
    let known = |text: &str, what: &str| (!text.is_empty()).then(|| format!("{what}{text}"));
    let parts = [
        known(&host.walsim, "walsim "),
        (host.postgres_build.as_deref().map(describe_build)).or(host.postgres.clone()),
        known(&host.kernel, ""),
        (host.cores > 0).then(|| count(host.cores, "core")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        "unknown".to_owned()
    } else {
        parts.join(", ")
    }
}

pub fn describe_advice(advice: &Advice) -> String {
    let outcome = match &advice.verified {
        None => return sentence(&advice.text),
        Some(outcome) if !outcome.summary.is_empty() => sentence(&outcome.summary),
        // Older results have only the figures.
        Some(outcome) => format!(
            "A run with this change gave {} MiB/s ({}x; limit: {}).",
            mib(outcome.bytes_per_second),
            ratio(outcome.ratio),
            outcome.limit
        ),
    };
    format!("{} {outcome}", sentence(&advice.text))
}
