//! The JSON in which Prometheus and CloudWatch answer, as rows. Each sample counts as a line.

use serde::Deserialize;

use super::table::Row;
use crate::values::units::BadValue;

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Prometheus {
        data: Matrix,
    },
    #[serde(rename_all = "PascalCase")]
    MetricStatistics {
        datapoints: Vec<Datapoint>,
    },
    #[serde(rename_all = "PascalCase")]
    MetricData {
        metric_data_results: Vec<MetricDataResult>,
    },
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    values: Vec<(f64, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Datapoint {
    timestamp: String,
    average: f64,
    unit: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MetricDataResult {
    timestamps: Vec<String>,
    values: Vec<f64>,
}

pub fn rows(text: &str) -> Result<Vec<Row>, BadValue> {
    let json: serde_json::Value = serde_json::from_str(text)
        .map_err(|error| BadValue(format!("its JSON is broken: {error}")))?;
    let answer = Answer::deserialize(&json).map_err(|_| {
        BadValue(
            "it is JSON, but not from Prometheus's query_range, CloudWatch's get-metric-data, or \
             its get-metric-statistics with the statistic Average; export CSV"
                .to_owned(),
        )
    })?;
    let (unit, samples): (_, Vec<_>) = match answer {
        Answer::Prometheus { data } => {
            let samples = only(data.result)?.values.into_iter();
            let sample = |(time, value): (f64, String)| (time.to_string(), value);
            (None, samples.map(sample).collect())
        }
        Answer::MetricStatistics { mut datapoints } => {
            // CloudWatch gives them in no order.
            datapoints.sort_by_cached_key(|it| it.timestamp.parse::<jiff::Timestamp>().ok());
            let unit = datapoints.first().map(|it| it.unit.clone());
            let sample = |it: Datapoint| (it.timestamp, it.average.to_string());
            (unit, datapoints.into_iter().map(sample).collect())
        }
        Answer::MetricData {
            metric_data_results,
        } => {
            let MetricDataResult { timestamps, values } = only(metric_data_results)?;
            let values = values.iter().map(f64::to_string);
            (None, timestamps.into_iter().zip(values).collect())
        }
    };
    let row = |(line, (time, value))| Row {
        line,
        cells: vec![time, value],
    };
    let header = unit.map(|unit| (0, ("Timestamp".to_owned(), unit)));
    Ok(header
        .into_iter()
        .chain((1..).zip(samples))
        .map(row)
        .collect())
}

fn only<T>(series: Vec<T>) -> Result<T, BadValue> {
    let [one] = <[T; 1]>::try_from(series)
        .map_err(|all| BadValue(format!("it holds {} series; query for one", all.len())))?;
    Ok(one)
}
