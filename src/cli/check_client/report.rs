//! The verdicts as a document: the answer, each failure, and what to do.

use super::Args;
use super::rows::word_for;
use crate::replication::judge::{Breach, Rule};
use crate::report::document::{Column, Document, Table, Tone};
use crate::report::text::listed;
use crate::testkit::check::{TrialResult, Verdict};

/// How many of a failed client's last lines are shown, and how much of each.
const SHOWN_LINES: usize = 3;
const SHOWN_LETTERS: usize = 160;

pub fn document(results: &[TrialResult], args: &Args) -> Document {
    let mut document = Document::new("A replication client's trials");
    let failures: Vec<_> = results.iter().filter_map(failure).collect();
    let skipped: Vec<_> = results.iter().filter_map(skipped).collect();
    let held = results.len() - skipped.len();
    match (failures.len(), held) {
        (_, 0) => document.answer(Tone::Doubtful, "No trial could judge the client."),
        (0, 1) => document.answer(Tone::Good, "The client passed the trial."),
        (0, _) => document.answer(Tone::Good, format!("The client passed all {held} trials.")),
        (_, 1) => document.answer(Tone::Bad, "The client failed the trial."),
        (failed, _) => document.answer(
            Tone::Bad,
            format!("The client failed {failed} of {held} trials."),
        ),
    };
    for (reason, trials) in grouped(skipped.iter().map(|&(trial, reason)| (reason, trial))) {
        document.warning(format!("Skipped {}: {reason}.", listed(&trials)));
    }
    for doubt in doubts(results, args) {
        document.warning(doubt);
    }
    let by_rule = failures.iter().map(|it| (it.1.rule, it.0));
    for (rule, trials) in grouped(by_rule) {
        let first = results.iter().find(|it| it.trial == trials[0]);
        describe(&mut document, rule, &trials, first, args);
    }
    if !failures.is_empty() {
        document.note(
            "`walsim explain` says more of any rule or trial, and --details lists all trials.",
        );
    }
    let columns = [
        Column::key("trial"),
        Column::text("verdict"),
        Column::prose("reason"),
    ];
    let rows = results.iter().map(|result| {
        let verdict = word_for(&result.verdict).to_string();
        [result.trial.clone(), verdict, result.verdict.reason()]
    });
    let table = Table::new(columns).with_rows(rows);
    document.details("Every trial", |details| {
        details.table(table);
    });
    document
}

/// One broken rule, by the first trial that showed it.
fn describe(
    document: &mut Document,
    rule: Rule,
    trials: &[String],
    first: Option<&TrialResult>,
    args: &Args,
) {
    let Some(TrialResult {
        trial,
        verdict:
            Verdict::Fail {
                breach,
                output,
                kept_directory,
                ..
            },
        ..
    }) = first
    else {
        return;
    };
    document.heading(rule.to_string());
    document.paragraph(format!("In {trial}, {}.", breach.detail));
    document.fact("Position", breach.position.to_string());
    document.fact("Also in", listed(&trials[1..]));
    if let Some(directory) = kept_directory {
        document.fact("Its files", directory.display().to_string());
    }
    let lines: Vec<_> = output.trim_end().lines().collect();
    let last_lines = lines[lines.len().saturating_sub(SHOWN_LINES)..].iter();
    for (line, label) in last_lines.zip(["It printed", "", ""]) {
        document.fact(label, format!("{line:.SHOWN_LETTERS$}"));
    }
    document.paragraph("To repeat the trial:");
    document.command(args.repeat(trial));
}

fn failure(result: &TrialResult) -> Option<(&str, &Breach)> {
    match &result.verdict {
        Verdict::Fail { breach, .. } => Some((&result.trial, breach)),
        _ => None,
    }
}

fn skipped(result: &TrialResult) -> Option<(&str, &'static str)> {
    match result.verdict {
        Verdict::Skipped(reason) => Some((&result.trial, reason)),
        _ => None,
    }
}

/// Each key with its trials, in the order in which the keys first come.
fn grouped<'a, K: PartialEq>(pairs: impl Iterator<Item = (K, &'a str)>) -> Vec<(K, Vec<String>)> {
    let mut groups: Vec<(K, Vec<String>)> = Vec::new();
    for (key, trial) in pairs {
        match groups.iter_mut().find(|group| group.0 == key) {
            Some(group) => group.1.push(trial.to_owned()),
            None => groups.push((key, vec![trial.to_owned()])),
        }
    }
    groups
}

/// Signs that the client failed for how it was run, and not for what it is.
pub fn doubts(results: &[TrialResult], args: &Args) -> Vec<&'static str> {
    let has_streamed = |result: &TrialResult| match result.verdict {
        Verdict::Pass(_) => Some(true),
        Verdict::Fail { has_streamed, .. } => Some(has_streamed),
        Verdict::Skipped(_) => None,
    };
    let streamed: Vec<_> = results.iter().filter_map(has_streamed).collect();
    let has_stored = results.iter().any(|it| match it.verdict {
        Verdict::Pass(_) => true,
        Verdict::Fail { has_stored, .. } => has_stored,
        Verdict::Skipped(_) => false,
    });
    let lacks_files = results.iter().filter_map(failure).any(|(_, breach)| {
        matches!(
            breach.rule,
            Rule::StoredWrongly | Rule::FlushedNotStored | Rule::ChangeLost
        )
    });
    let mut doubts = Vec::new();
    // Every trial begins alike, so a client that starts in only some was probably in its own way.
    if args.jobs > 1 && streamed.contains(&true) && streamed.contains(&false) {
        doubts.push(
            "The client started in only some trials. If its copies share a port or a file, give \
             --jobs 1.",
        );
    }
    if !args.logical && !streamed.is_empty() && !streamed.contains(&true) {
        doubts.push("The client never streamed. If it reads logical replication, give --logical.");
    }
    if lacks_files && !has_stored && !args.stores_nothing && results.len() > 1 {
        doubts.push(match args.logical {
            true => {
                "Rows are looked for as plain text, in $WALSIM_DIR or else on standard output. If \
                 the client is not meant to keep them there, give --stores-nothing."
            }
            false => {
                "Files are looked for in $WALSIM_DIR. If the client is not meant to keep any, give \
                 --stores-nothing."
            }
        });
    }
    doubts
}
