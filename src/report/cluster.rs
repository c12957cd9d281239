//! What every report says of a cluster: a row for each standby, and how commits fared.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::advice::add_advice;
use super::document::{Column, Document, Field, Node, Table, Tone};
use super::metrics::tone_of_answer;
use super::text::{count, mib, milliseconds, percent, seconds, sentence, size};
use crate::answers::analysis::{Cell, StandbySummary};
use crate::results::{CommitPhase, LoadVerdict, RunResult, SynchronousCommits, WaitedFor};
use crate::spec::{PRIMARY_NAME, Setting};

pub struct ClusterSection<'a> {
    /// The run that speaks for the cell.
    run: &'a RunResult,
    standbys: Vec<StandbySummary<'a>>,
}

impl<'a> ClusterSection<'a> {
    /// None unless it is of a cluster.
    pub fn of_cell(cell: &Cell<'a>) -> Option<Self> {
        Some(Self {
            run: cell.typical_run().filter(|run| run.cluster.is_some())?,
            standbys: cell.standbys(),
        })
    }

    fn commits(&self) -> Option<&'a SynchronousCommits> {
        self.run.cluster.as_ref()?.commits.as_ref()
    }

    /// As many as a short report has room for, and a word on the others.
    pub fn add_worst_standbys(&self, document: &mut Document) {
        const MOST: usize = 3;
        let deciding = self
            .run
            .cluster
            .as_ref()
            .map(|it| it.deciding_standby.as_str());
        let mut worst: Vec<_> = self.standbys.iter().collect();
        if worst.len() > MOST {
            tiny_sort::stable::sort_by_key(&mut worst, |it| {
                Reverse((it.verdict, Some(it.name) == deciding))
            });
        }
        let others = worst.split_off(worst.len().min(MOST)).len();
        document.table(self.table(&worst, false));
        if others > 0 {
            document.note(format!(
                "The details have {}.",
                count(others, "more standby")
            ));
        }
    }

    pub fn add_standbys(&self, document: &mut Document) {
        document.table(self.table(&Vec::from_iter(&self.standbys), true));
        if self.standbys.iter().any(|it| it.lacked_bytes.is_some()) {
            document.note(
                "\"Lacked\" is the most committed WAL that a failover to it would have lost in \
                 this run.",
            );
        }
    }

    fn table(&self, standbys: &[&StandbySummary], is_whole: bool) -> Table {
        let has_cascade = self.standbys.iter().any(|it| it.upstream != PRIMARY_NAME);
        let mark = if self.run.is_modelled() { "~" } else { "" };
        let columns = [
            Column::key("standby"),
            Column::text("upstream").spare(0),
            Column::text("answer"),
            Column::text("limit"),
            Column::number("MiB/s").spare(1),
            Column::number("flush lag"),
            Column::number("most lag"),
            Column::number("lacked"),
            Column::number("for"),
            Column::number("catch-up"),
        ];
        let row = |it: &StandbySummary| {
            let limit = if it.is_unhindered() {
                "none".to_owned()
            } else {
                it.limit.to_string()
            };
            let answer = it
                .verdict
                .map(|it| Field::toned(tone_of_answer(it), it.to_string()));
            let figures = [
                Some(limit),
                it.bytes_per_second
                    .map(|rate| format!("{mark}{}", mib(rate))),
                it.flush_lag_ms.map(|ms| seconds(ms / 1e3)),
                it.most_lag_ms
                    .map(|ms| seconds(ms / 1e3))
                    .or(it.most_lag_bytes.map(size)),
                it.lacked_bytes.filter(|_| is_whole).map(size),
                it.lacked_seconds.filter(|_| is_whole).map(seconds),
                it.catch_up_seconds.map(seconds),
            ];
            let upstream = if has_cascade { it.upstream } else { "" };
            [it.name.into(), upstream.into(), answer.unwrap_or_default()]
                .into_iter()
                .chain(figures.map(|text| Field::from(text.unwrap_or_default())))
        };
        Table::new(columns).with_rows(standbys.iter().copied().map(row))
    }

    /// Each standby under the server that it streams from.
    pub fn add_topology(&self, document: &mut Document) {
        let rule = self
            .run
            .settings
            .get(Setting::SynchronousStandbyNames.name());
        let rule = rule.filter(|rule| self.commits().is_some() && *rule != "auto");
        document.tree(Node {
            name: PRIMARY_NAME.to_owned(),
            caption: rule.cloned().unwrap_or_default(),
            tone: Tone::Plain,
            children: self.followers(PRIMARY_NAME, &mut HashSet::new()),
        });
    }

    /// A results file may have been edited into a cycle, so each name is placed once.
    fn followers(&self, upstream: &str, placed: &mut HashSet<&'a str>) -> Vec<Node> {
        let mut nodes = Vec::new();
        for standby in self.standbys.iter().filter(|it| it.upstream == upstream) {
            if !placed.insert(standby.name) {
                continue;
            }
            let mut caption = format!("{} away", milliseconds(standby.rtt_ms));
            caption.extend(standby.verdict.map(|verdict| format!(", answer {verdict}")));
            let mut shares = self.commits().into_iter().flat_map(|it| &it.waited_for);
            let share = shares.find(|it| it.standby == standby.name);
            caption.extend(
                share.map(|it| format!(", commits wait for it {} of the time", percent(it.share))),
            );
            nodes.push(Node {
                name: standby.name.to_owned(),
                caption,
                tone: standby.verdict.map_or(Tone::Plain, tone_of_answer),
                children: self.followers(standby.name, placed),
            });
        }
        nodes
    }

    /// How commits fared around an outage.
    pub fn add_commits(&self, document: &mut Document) {
        let Some(commits) = self.commits() else {
            return;
        };
        let figures = ["commits", "p50", "p99", "max"].map(Column::number);
        let columns = [Column::key("outage")].into_iter().chain(figures);
        let row = |(when, phase): (&str, &CommitPhase)| {
            [
                when.to_owned(),
                phase.commits.to_string(),
                milliseconds(phase.latency_ms.p50),
                milliseconds(phase.latency_ms.p99),
                milliseconds(phase.latency_ms.max),
                waited_for(&phase.waited_for),
            ]
        };
        let table = Table::new(columns.chain([Column::prose("waited for")]));
        document.table(table.with_rows(commits.phases().map(row)));
    }

    /// Those of the standbys that are hindered, but for the deciding one, whose limit is the run's own.
    /// Advice is given once.
    pub fn add_other_limits(&self, document: &mut Document) {
        let deciding = self
            .run
            .cluster
            .as_ref()
            .map(|it| it.deciding_standby.as_str());
        let mut given: HashSet<_> = self.run.advice.iter().map(|advice| &advice.text).collect();
        let is_other = |it: &&StandbySummary| Some(it.name) != deciding && !it.is_unhindered();
        for it in self.standbys.iter().filter(is_other) {
            let reason = it.reason.filter(|_| it.verdict != Some(LoadVerdict::Yes));
            let sentences: Vec<_> = reason
                .into_iter()
                .chain([it.evidence])
                .map(sentence)
                .collect();
            document.fact(
                "Limit",
                format!("{}, for {}. {}", it.limit, it.name, sentences.join(" ")),
            );
            add_advice(
                document,
                it.advice.filter(|advice| given.insert(&advice.text)),
            );
        }
    }
}

fn waited_for(shares: &[WaitedFor]) -> String {
    let notable: Vec<_> = shares.iter().filter(|it| it.is_notable()).collect();
    let with_share = |it: &&WaitedFor| format!("{} {}", it.standby, percent(it.share));
    match notable.as_slice() {
        [only] => only.standby.clone(),
        several => several
            .iter()
            .map(with_share)
            .collect::<Vec<_>>()
            .join(", "),
    }
}
