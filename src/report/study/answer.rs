//! What a report on a live load says first: how many cells carry it, and what mends the others.

use std::cmp::Reverse;

use crate::answers::analysis::{Cell, Study};
use crate::report::document::{Column, Field, Table, Tone};
use crate::report::metrics::tone_of_answer;
use crate::report::text::{listed, milliseconds, sentence};
use crate::results::setup::distinct;
use crate::results::{Advice, Answer, LoadVerdict, RunResult};
use crate::spec::Texts;

pub struct Headline {
    pub tone: Tone,
    pub text: String,
    /// Why, for the worst cell.
    pub reasons: Vec<String>,
}

struct Answered<'a> {
    cell: &'a Cell<'a>,
    answer: Answer,
}

impl Answered<'_> {
    /// A load may be carried in the long run, although commits stood still for a minute.
    fn has_stalled(&self) -> bool {
        let mut clusters = self.cell.good_runs().filter_map(|run| run.cluster.as_ref());
        clusters.any(|cluster| cluster.stalled_by.is_some())
    }
}

impl Headline {
    /// None unless some cell had a live load.
    pub fn of(study: &Study) -> Option<Self> {
        let answered = |cell| {
            Some(Answered {
                cell,
                answer: Cell::answer(cell)?,
            })
        };
        let mut cells: Vec<_> = study.cells.iter().filter_map(answered).collect();
        cells.sort_by_key(|it| Reverse(it.answer.verdict));
        let worst = cells.first()?.answer.verdict;
        let mut text = tally(
            &cells,
            if study.has_clusters() {
                "cluster"
            } else {
                "standby"
            },
        );
        let failing: Vec<_> = cells
            .iter()
            .filter(|it| it.answer.verdict == LoadVerdict::No)
            .map(|it| it.cell)
            .collect();
        if let Some(remedy) = remedy(&failing) {
            text += &format!("; {remedy}");
        }
        text.push('.');
        match cells.iter().filter(|it| it.has_stalled()).count() {
            0 => {}
            stalled if stalled == cells.len() => text += " Commits stall in the outage.",
            stalled => {
                text += &format!(
                    " In {stalled} of {}, commits stall in the outage.",
                    cells.len()
                )
            }
        }
        match study.cells.len() - cells.len() {
            0 => {}
            1 => text += " One more cell has no answer.",
            others => text += &format!(" {others} more cells have no answer."),
        }
        let mut reasons = reasons(study, &cells);
        reasons.extend(longest_stall(study));
        Some(Self {
            tone: tone_of_answer(worst),
            text,
            reasons,
        })
    }
}

/// Each target that was missed, and how often.
pub fn targets(study: &Study) -> Table {
    let answers: Vec<_> = study.cells.iter().filter_map(Cell::answer).collect();
    let missed = || answers.iter().flat_map(|answer| &answer.missed_targets);
    let row = |target: &str| {
        let count = missed().filter(|it| *it == target).count();
        let result = format!("missed in {count} of {}", answers.len());
        [target.into(), Field::toned(Tone::Bad, result)]
    };
    let targets = distinct(missed().map(String::as_str)).into_iter();
    Table::new([Column::key("target"), Column::text("result")]).with_rows(targets.map(row))
}

/// A standby whose lag has a peak is not falling behind, even if that peak is too high.
fn only_misses_target(answer: &Answer) -> bool {
    !answer.missed_targets.is_empty() && !answer.falls_behind
}

fn tally(cells: &[Answered], subject: &str) -> String {
    let with = |verdict| {
        cells
            .iter()
            .map(|it| &it.answer)
            .filter(move |it| it.verdict == verdict)
    };
    let missing = || with(LoadVerdict::No).filter(|answer| only_misses_target(answer));
    let targets = missing().flat_map(|answer| &answer.missed_targets);
    let targets = distinct(targets.map(String::as_str)).join(" or ");
    let clause = |count: usize, one: &str, many: &str| {
        (count > 0).then(|| match (count, cells.len()) {
            (1, 1) => format!("The {subject} {one}"),
            (1, all) => format!("1 of {all} {one}"),
            (2, 2) => format!("Both {many}"),
            (count, all) if count == all => format!("All {all} {many}"),
            (count, all) => format!("{count} of {all} {many}"),
        })
    };
    let behind = with(LoadVerdict::No).count() - missing().count();
    let troubles = [
        clause(behind, "does not carry its load", "do not carry their load"),
        clause(
            missing().count(),
            &format!("misses {targets}"),
            &format!("miss {targets}"),
        ),
    ];
    let marginal = clause(
        with(LoadVerdict::Marginal).count(),
        "is marginal",
        "are marginal",
    );
    let troubles: Vec<_> = troubles.into_iter().flatten().collect();
    match (troubles.is_empty(), marginal) {
        (true, None) => clause(cells.len(), "keeps up", "keep up").unwrap_or_default(),
        (true, Some(marginal)) => marginal,
        (false, None) => listed(&troubles),
        // The remedy that follows speaks of the last that are named.
        (false, Some(marginal)) => format!("{marginal}. {}", listed(&troubles)),
    }
}

/// Claims that a change mends a cell only if a run with it carried the load.
fn remedy(failing: &[&Cell]) -> Option<String> {
    let advised: Vec<_> = failing
        .iter()
        .filter_map(|cell| cell.typical_run()?.advice.as_ref())
        .collect();
    let verdicts: Vec<_> = advised
        .iter()
        .filter_map(|advice| advice.verified.as_ref()?.verdict)
        .collect();
    let mended = verdicts
        .iter()
        .filter(|&&verdict| verdict == LoadVerdict::Yes)
        .count();
    let them = match failing.len() {
        0 => return None,
        1 => "it".to_owned(),
        2 => "both".to_owned(),
        all => format!("all {all}"),
    };
    let change = common_change(&advised).filter(|_| advised.len() == failing.len());
    Some(match change {
        Some(change) if mended == failing.len() => format!("one change mends {them}: {change}"),
        None if mended == failing.len() => format!("the advised changes mend {them}"),
        _ if mended > 0 => format!("the advice mends {mended} of them"),
        _ if !verdicts.is_empty() => "the advice was tried, and is not enough".to_owned(),
        Some(change) if failing.len() == 1 => format!("the advice is {change}"),
        Some(change) => format!("the same change is advised for {them}: {change}"),
        None => return None,
    })
}

/// The settings that one piece of advice changes, if the others change none but those.
fn common_change(advised: &[&Advice]) -> Option<String> {
    fn changed(advice: &Advice) -> Texts {
        let tried = advice.verified.as_ref().map(|outcome| &outcome.changed);
        tried
            .filter(|tried| !tried.is_empty())
            .cloned()
            .unwrap_or_else(|| advice.settings.to_texts())
    }
    let changes: Vec<_> = advised.iter().map(|advice| changed(advice)).collect();
    let widest = changes.iter().max_by_key(|change| change.len())?;
    let is_within =
        |change: &Texts| !change.is_empty() && change.keys().all(|name| widest.contains_key(name));
    if !changes.iter().all(is_within) {
        return None;
    }
    let setting = |name: &String| {
        let values = changes.iter().filter_map(|change| change.get(name));
        match distinct(values.map(String::as_str)).as_slice() {
            [value] => format!("{name} {value}"),
            _ => format!("{name} (sized for each)"),
        }
    };
    Some(listed(&widest.keys().map(setting).collect::<Vec<_>>()))
}

/// A cluster can keep up although its commits stood still for a minute, which nobody should have to look for.
fn longest_stall(study: &Study) -> Option<String> {
    const NOTABLE_MS: f64 = 1000.0;
    let stall = |run: &RunResult| Some(run.cluster.as_ref()?.commits.as_ref()?.longest_stall_ms);
    let longest = |cell| {
        Some((
            cell,
            Cell::good_runs(cell).filter_map(stall).reduce(f64::max)?,
        ))
    };
    let stalled: Vec<_> = study
        .cells
        .iter()
        .filter_map(longest)
        .filter(|(_, ms)| *ms >= NOTABLE_MS)
        .collect();
    let &(cell, ms) = stalled.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(match study.cells.len() {
        1 => format!("Commits stalled for {}.", milliseconds(ms)),
        all => format!(
            "Commits stalled in {} of {all}, at worst for {}, at {}.",
            stalled.len(),
            milliseconds(ms),
            study.label(cell)
        ),
    })
}

fn reasons(study: &Study, cells: &[Answered]) -> Vec<String> {
    let is_alone = study.cells.len() == 1;
    let reason = |it: &Answered| match is_alone {
        true => sentence(&it.answer.reason),
        false => format!("{}: {}", study.label(it.cell), sentence(&it.answer.reason)),
    };
    let has_news = |it: &&Answered| {
        !it.answer.reason.is_empty()
            && (is_alone || it.has_stalled() || it.answer.verdict != LoadVerdict::Yes)
    };
    cells.iter().filter(has_news).map(reason).take(1).collect()
}
