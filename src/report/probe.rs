//! A probe's result, in each format.

use serde_json::{Value, json};

use super::advice::describe_advice;
use super::csv::field;
use super::markdown::{code, escape};
use super::text::{mib, milliseconds, number, printable, ratio, size, wrap};
use crate::results::ProbeResult;

/// A name and its text.
type Row = (&'static str, String);

pub fn terminal(probe: &ProbeResult) -> String {
    let lines = |rows: Vec<Row>| -> String {
        let line = |(name, text): &Row| wrap(&format!("{name:12}"), text);
        rows.iter().map(line).collect()
    };
    let pasted: String = advice_lines(probe)
        .iter()
        .map(|line| format!("{:14}{line}\n", ""))
        .collect();
    lines(findings(probe)) + &pasted + &lines(closing(probe))
}

pub fn markdown(probe: &ProbeResult) -> String {
    let item = |(name, text): &Row| format!("- **{name}:** {}\n", escape(text));
    let rows = [findings(probe), closing(probe)].concat();
    let list: String = rows.iter().map(item).collect();
    match advice_lines(probe) {
        [] => list,
        lines => format!("{list}\n{}", code(&lines.join("\n"))),
    }
}

/// One row: the JSON's plain fields, and the advice.
pub fn csv(probe: &ProbeResult) -> String {
    let mut fields = json!(probe);
    fields["advice"] = json!(probe.advice.as_ref().map(|advice| &advice.text));
    fields["advice_lines"] = json!(advice_lines(probe));
    let is_plain = |(name, _): &(&String, &Value)| !matches!(name.as_str(), "scenario" | "tcp");
    let fields = fields.as_object().into_iter().flatten().filter(is_plain);
    let (names, values): (Vec<_>, Vec<_>) = fields
        .map(|(name, value)| (name.clone(), field(value)))
        .unzip();
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for record in [names, values] {
        writer
            .write_record(record)
            .expect("rows are equally long, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn advice_lines(probe: &ProbeResult) -> &[String] {
    probe.advice.as_ref().map_or(&[], |advice| &advice.lines)
}

fn findings(probe: &ProbeResult) -> Vec<Row> {
    let loaded = probe
        .loaded_rtt_ms
        .map(|ms| format!("; {} while streaming", milliseconds(ms)));
    let round_trip = format!(
        "{} idle, with a jitter of {} each way{}",
        milliseconds(probe.measured_rtt_ms),
        milliseconds(probe.jitter_ms),
        loaded.unwrap_or_default()
    );
    let bandwidth = match probe.bandwidth_bytes_per_second {
        Some(bytes) => format!("{} Mbit/s", number(bytes * 8.0 / 1e6)),
        None => "not reached".to_owned(),
    };
    let hosts = format!(
        "the primary has tcp_wmem {} and {}; the standby has tcp_rmem {}",
        size(probe.tcp_wmem_bytes as f64),
        printable(&probe.congestion),
        size(probe.tcp_rmem_bytes as f64)
    );
    let mut rows = vec![
        ("Throughput", throughput(probe)),
        ("Round trip", round_trip),
        ("Loss", loss(probe)),
        ("Bandwidth", bandwidth),
        ("Hosts", hosts),
    ];
    rows.extend(probe.fsync_ms.map(|ms| {
        let rate = probe
            .disk_bytes_per_second
            .map(|bytes| format!(", and writes {} MiB/s", mib(bytes)));
        let text = format!("takes {} for an fsync", milliseconds(ms));
        ("Disk", text + &rate.unwrap_or_default())
    }));
    rows.push(("Limit", format!("{}: {}", probe.limit, probe.evidence)));
    rows.extend((probe.advice.as_ref()).map(|advice| ("Advice", describe_advice(advice))));
    rows
}

fn throughput(probe: &ProbeResult) -> String {
    let without_disk = probe
        .bytes_per_second_without_disk
        .map(|bytes| format!("; {} MiB/s without the disk", mib(bytes)));
    format!(
        "{} MiB/s in one stream{}, over {:.1} s{}",
        mib(probe.bytes_per_second),
        if probe.capped { ", at its cap" } else { "" },
        probe.measured_seconds,
        without_disk.unwrap_or_default()
    )
}

fn loss(probe: &ProbeResult) -> String {
    let percent = |share: f64| format!("{}%", number(share * 100.0));
    let resent = format!(
        "{} of the segments were sent again",
        percent(probe.loss_share)
    );
    match probe.random_loss_share {
        _ if probe.loss_share == 0.0 => "no segment was sent again".to_owned(),
        0.0 => format!("{resent}, all because the stream filled the path's queue"),
        random if random >= probe.loss_share => resent,
        random => format!("{resent}; {} while the queue had room", percent(random)),
    }
}

fn closing(probe: &ProbeResult) -> Vec<Row> {
    let check = probe.predicted_bytes_per_second.map(|bytes| {
        let text = format!(
            "gives {} MiB/s on the model, {}x what was probed",
            mib(bytes),
            ratio(bytes / probe.bytes_per_second)
        );
        ("Scenario", text)
    });
    let warnings = probe.warnings.iter().map(|it| ("Warning", it.clone()));
    check.into_iter().chain(warnings).collect()
}
