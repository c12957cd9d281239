//! One row for each cell: the swept settings, the figures, the other settings, the other metrics,
//! the answer, and the figures of each of a cluster's standbys.

use serde_json::{Value, json};

use super::json::Fields;
use super::metrics::wording;
use crate::answers::analysis::{Cell, Study, magnitude};
use crate::results::RunResult;
use crate::results::setup::distinct;
use crate::values::metric::Metric;

/// Members of a standby's summary. Each is a column for each standby, such as `virginia.verdict`.
const OF_EACH_STANDBY: [&str; 10] = [
    "verdict",
    "limit",
    "bytes_per_second",
    "flush_lag_ms",
    "most_lag_ms",
    "most_lag_bytes",
    "lacked_bytes",
    "lacked_seconds",
    "catch_up_seconds",
    "advice",
];

/// All but the mean, which has a column among the figures.
fn estimate_columns((metric, estimate): &(Metric, Value)) -> impl Iterator<Item = (String, Value)> {
    let members = estimate.as_object().into_iter().flatten();
    members
        .filter(|(name, _)| *name != "mean")
        .map(|(name, value)| (format!("{}_{name}", wording(*metric).key), value.clone()))
}

pub fn csv(study: &Study) -> String {
    let known = Fields::of(study);
    let leading = distinct(
        study
            .axis_names()
            .into_iter()
            .chain(["rtt", "max_wal_send"]),
    );
    let unit = |name: &str| {
        study
            .cells
            .iter()
            .find_map(|cell| magnitude(name, cell.setup.get(name)))
            .map(|(_, unit)| unit)
    };
    let units: Vec<_> = leading.iter().map(|name| unit(name)).collect();
    let mut others = distinct(
        study
            .cells
            .iter()
            .flat_map(|cell| cell.setup.texts().keys().map(String::as_str)),
    );
    others.retain(|name| !leading.contains(name));

    let standbys = study.runs.iter().flat_map(RunResult::cluster_standbys);
    let standbys = distinct(standbys.map(|standby| standby.name.as_str()));

    let row = |cell: &Cell| {
        let setting = |name: &str| (name.to_owned(), json!(cell.setup.get(name)));
        let mut fields = Vec::new();
        for (name, unit) in leading.iter().zip(&units) {
            let amount = magnitude(name, cell.setup.get(name)).map(|(amount, _)| amount);
            fields.push(setting(name));
            fields.extend(unit.map(|unit| (format!("{name}_{unit}"), json!(amount))));
        }
        fields.extend(known.figures(cell));
        fields.extend(others.iter().map(|name| setting(name)));
        fields.push(("metric".to_owned(), json!(study.metric)));
        let metrics: Vec<_> = known.metrics(cell).collect();
        let those = |test: fn(Metric) -> bool| metrics.iter().filter(move |it| test(it.0));
        let of_others = those(|metric| !metric.is_cpu_time() && metric != Metric::Throughput);
        fields.extend(of_others.flat_map(estimate_columns));
        let answer = json!(cell.answer());
        for name in [
            "verdict",
            "reason",
            "missed_targets",
            "peak_lag_ms",
            "peak_lag_bytes",
        ] {
            fields.push((format!("answer_{name}"), answer[name].clone()));
        }
        let summaries = cell.standbys();
        for standby in &standbys {
            let summary = json!(summaries.iter().find(|it| it.name == *standby));
            fields.extend(OF_EACH_STANDBY.map(|name| {
                let value = summary[name].get("text").unwrap_or(&summary[name]);
                (format!("{standby}.{name}"), value.clone())
            }));
        }
        // Every measured run has these, so anywhere but last they would move the columns that scripts know.
        let both_ends = those(|metric| metric == Metric::Cpu).next();
        fields.extend(
            both_ends.map(|(metric, it)| (wording(*metric).key.to_owned(), it["mean"].clone())),
        );
        fields.extend(those(Metric::is_cpu_time).flat_map(estimate_columns));
        // The interval of throughput is among the figures.
        let of_throughput = those(|metric| metric == Metric::Throughput).flat_map(estimate_columns);
        fields.extend(of_throughput.skip(2));
        fields
    };
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for (index, fields) in study.cells.iter().map(row).enumerate() {
        let header = (index == 0).then(|| {
            fields
                .iter()
                .map(|(name, _)| as_text(name))
                .collect::<Vec<_>>()
        });
        for record in header
            .into_iter()
            .chain([fields.iter().map(|(_, value)| field(value)).collect()])
        {
            writer
                .write_record(record)
                .expect("rows are equally long, and go to memory");
        }
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// The header and the row of a JSON object.
pub fn csv_record(record: &Value) -> [Vec<String>; 2] {
    let members = record.as_object().into_iter().flatten();
    let (names, fields) = members.map(|(name, it)| (name.clone(), field(it))).unzip();
    [names, fields]
}

pub(super) fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_text(text),
        Value::Array(items) => items.iter().map(field).collect::<Vec<_>>().join("; "),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Keeps a spreadsheet from taking text for a formula.
pub(super) fn as_text(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}
