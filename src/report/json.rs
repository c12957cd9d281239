//! One JSON object for each cell.

use serde_json::{Map, Value, json};

use super::metrics::{present, wording};
use super::optional::OptionalFigure;
use super::servers::mean_wait_events;
use crate::answers::analysis::{Cell, Comparison, Estimate, Study};
use crate::values::metric::Metric;

pub fn json(study: &Study) -> String {
    let fields = Fields::of(study);
    let line = |cell: &Cell| {
        let mut object = Map::from_iter([("settings".to_owned(), json!(cell.setup.texts()))]);
        object.insert("variant".to_owned(), json!(cell.setup.variant()));
        object.extend(fields.figures(cell));
        object.insert("metric".to_owned(), json!(study.metric));
        let metrics = fields
            .metrics(cell)
            .map(|(metric, estimate)| (wording(metric).key, estimate));
        object.insert("metrics".to_owned(), metrics.collect());
        let answer = cell.answer();
        object.insert("answer".to_owned(), json!(answer));
        if let Some(events) = mean_wait_events(cell) {
            object.insert("wait_events".to_owned(), json!(events));
        }
        if study.has_clusters() {
            object.insert("standbys".to_owned(), json!(cell.standbys()));
        }
        Value::Object(object).to_string() + "\n"
    };
    study.cells.iter().map(line).collect()
}

/// What the cells of a study tell. Every cell has the same keys.
pub struct Fields<'a> {
    compare: Option<&'a str>,
    metric: Metric,
    /// Those that some run has.
    metrics: Vec<Metric>,
    optional: Vec<&'static OptionalFigure>,
    has_clusters: bool,
}

impl<'a> Fields<'a> {
    pub fn of(study: &'a Study) -> Self {
        Self {
            compare: study.compared().map(|axis| axis.name.as_str()),
            metric: study.metric,
            metrics: present(study).collect(),
            optional: OptionalFigure::present_in(study),
            has_clusters: study.has_clusters(),
        }
    }

    /// The plain figures and words. The ratio and the verdict here are those of the study's metric.
    pub fn figures(&self, cell: &Cell) -> Vec<(String, Value)> {
        let (throughput, run) = (cell.estimate(Metric::Throughput), cell.typical_run());
        let advice = run.and_then(|run| run.advice.as_ref());
        let interval = throughput.interval();
        let mut fields = vec![
            ("bytes_per_second", json!(throughput.mean())),
            ("bytes_per_second_low", json!(interval.map(|it| it.low))),
            ("bytes_per_second_high", json!(interval.map(|it| it.high))),
        ];
        fields.extend(comparison(cell.estimate(self.metric).comparison));
        fields.extend([
            ("compare", json!(self.compare)),
            ("limit", json!(cell.limit())),
            ("runs", json!(cell.run_count(Metric::Throughput))),
            ("failed_runs", json!(cell.failed_count())),
            ("modelled", json!(cell.is_modelled())),
        ]);
        fields.extend(
            self.optional
                .iter()
                .map(|figure| (figure.key, json!(figure.of(cell)))),
        );
        if self.has_clusters {
            let cluster = run.and_then(|run| run.cluster.as_ref());
            let awaited = cluster.and_then(|it| it.commits.as_ref()?.waited_for.first());
            fields.extend([
                (
                    "deciding_standby",
                    json!(cluster.map(|it| &it.deciding_standby)),
                ),
                ("commits_wait_for", json!(awaited.map(|it| &it.standby))),
            ]);
        }
        let warnings: Vec<_> = cell
            .warnings()
            .into_iter()
            .map(|warning| warning.text)
            .collect();
        fields.extend([
            ("evidence", json!(run.map(|run| &run.evidence))),
            ("advice", json!(advice.map(|advice| &advice.text))),
            (
                "advice_lines",
                json!(advice.map_or(&[][..], |advice| &advice.lines)),
            ),
            ("warnings", json!(warnings)),
        ]);
        fields
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }

    /// An object for each metric.
    pub fn metrics(&self, cell: &Cell) -> impl Iterator<Item = (Metric, Value)> {
        let entry = |&metric: &Metric| (metric, estimate(cell.estimate(metric)));
        self.metrics.iter().map(entry)
    }
}

fn estimate(estimate: &Estimate) -> Value {
    let interval = estimate.interval();
    let mean = [
        ("mean", json!(estimate.mean())),
        ("low", json!(interval.map(|it| it.low))),
        ("high", json!(interval.map(|it| it.high))),
    ];
    mean.into_iter()
        .chain(comparison(estimate.comparison))
        .collect()
}

fn comparison(comparison: Comparison) -> [(&'static str, Value); 4] {
    [
        ("ratio", json!(comparison.ratio)),
        ("ratio_low", json!(comparison.interval.map(|it| it.low))),
        ("ratio_high", json!(comparison.interval.map(|it| it.high))),
        ("verdict", json!(comparison.verdict)),
    ]
}
