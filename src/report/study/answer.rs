//! What a report on a live load says first: how many cells carry it, and what mends the others.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::answers::analysis::{Cell, Study};
use crate::report::document::{Column, Field, Table, Tone};
use crate::report::metrics::tone_of_answer;
use crate::report::run;
use crate::report::text::{count, listed, sentence};
use crate::results::setup::distinct;
use crate::results::{Advice, Answer, LoadVerdict};
use crate::spec::Texts;

pub struct Headline {
    pub tone: Tone,
    pub text: String,
    /// Why, for the worst cell.
    pub reason: Option<String>,
}

struct Answered<'a> {
    cell: &'a Cell<'a>,
    answer: Cow<'a, Answer>,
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
        let cells: Vec<_> = study.cells.iter().filter_map(answered).collect();
        let worst = cells
            .iter()
            .min_by_key(|it| Reverse((it.answer.verdict, it.has_stalled())))?;
        let tone = tone_of_answer(worst.answer.verdict);
        if study.cells.len() == 1 {
            let text = run::verdict(&worst.answer);
            return Some(Self {
                tone,
                text,
                reason: None,
            });
        }
        let failing = cells
            .iter()
            .filter(|it| it.answer.verdict == LoadVerdict::No);
        let mut text = tally(&cells);
        text.extend(remedy(&Vec::from_iter(failing.map(|it| it.cell))).map(|it| format!("; {it}")));
        text.push('.');
        match study.cells.len() - cells.len() {
            0 => {}
            1 => text += " One more cell has no answer.",
            others => text += &format!(" {others} more cells have no answer."),
        }
        let has_news = worst.answer.verdict != LoadVerdict::Yes || worst.has_stalled();
        let reason = || {
            format!(
                "{}: {}",
                study.label(worst.cell),
                sentence(&worst.answer.reason)
            )
        };
        Some(Self {
            tone,
            text,
            reason: has_news.then(reason),
        })
    }
}

impl Answered<'_> {
    /// Commits may stand still for seconds and miss no target, which nobody should have to look for.
    fn has_stalled(&self) -> bool {
        let mut clusters = self.cell.good_runs().filter_map(|run| run.cluster.as_ref());
        clusters.any(|cluster| cluster.stalled_by.is_some())
    }

    /// What it does, as said of one cell and of several.
    fn outcome(&self) -> [String; 2] {
        let answer = &self.answer;
        let missed = answer
            .targets
            .iter()
            .filter(|it| it.verdict == LoadVerdict::No);
        let missed = missed.map(|it| &it.setting).chain(&answer.missed_targets);
        let words = match (answer.verdict, missed.into_iter().next()) {
            (LoadVerdict::Yes, _) => ["keeps up", "keep up"],
            (LoadVerdict::Marginal, _) => ["is marginal", "are marginal"],
            _ if answer.falls_behind => ["falls behind", "fall behind"],
            (_, Some(target)) => return [format!("misses {target}"), format!("miss {target}")],
            (_, None) => ["does not carry its load", "do not carry their load"],
        };
        words.map(String::from)
    }
}

/// Each target, and in how many cells it was met.
pub fn targets(study: &Study) -> Table {
    let mut counts: BTreeMap<String, [usize; 3]> = BTreeMap::new();
    let answers = study.cells.iter().filter_map(Cell::answer);
    for target in answers.flat_map(|answer| answer.into_owned().targets) {
        counts.entry(target.setting).or_default()[target.verdict as usize] += 1;
    }
    let fixed = study.fixed_settings();
    let row = |(setting, counts): (String, [usize; 3])| {
        let value = match study.axes.iter().any(|axis| axis.name == setting) {
            true => "(varies)",
            false => fixed
                .iter()
                .find(|it| it.0 == setting)
                .map_or(study.cells[0].setup.get(&setting), |it| &it.1),
        };
        let tones = [Tone::Good, Tone::Doubtful, Tone::Bad]
            .into_iter()
            .zip(counts);
        let counts = tones.map(|(tone, cells)| match cells {
            0 => Field::default(),
            _ => Field::toned(tone, count(cells, "cell")),
        });
        [Field::from(&setting), value.into()]
            .into_iter()
            .chain(counts)
            .collect::<Vec<_>>()
    };
    let figures = ["set", "pass", "too near to tell", "fail"].map(Column::number);
    Table::new([Column::key("target")].into_iter().chain(figures))
        .with_rows(counts.into_iter().map(row))
}

/// The cells that keep up are named only if all do. Those that fail come last, since the remedy that
/// follows speaks of them.
fn tally(cells: &[Answered]) -> String {
    let mut counts = BTreeMap::new();
    for it in cells {
        *counts.entry((it.answer.verdict, it.outcome())).or_insert(0) += 1;
    }
    let clause = |((_, [one, many]), count): (&(_, [String; 2]), &usize)| match (count, cells.len())
    {
        (1, 1) => format!("One cell {one}"),
        (1, all) => format!("1 of {all} {one}"),
        (2, 2) => format!("Both {many}"),
        (&count, all) if count == all => format!("All {all} {many}"),
        (count, all) => format!("{count} of {all} {many}"),
    };
    let with = |verdict: LoadVerdict| {
        let alike = counts.iter().filter(|(key, _)| key.0 == verdict);
        listed(&Vec::from_iter(alike.map(clause)))
    };
    let mut sentences = vec![with(LoadVerdict::Marginal), with(LoadVerdict::No)];
    sentences.retain(|sentence| !sentence.is_empty());
    match sentences.is_empty() {
        true => with(LoadVerdict::Yes),
        false => sentences.join(". "),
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
            _ => name.clone(),
        }
    };
    Some(listed(&widest.keys().map(setting).collect::<Vec<_>>()))
}
