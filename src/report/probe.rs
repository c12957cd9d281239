//! The report of `walsim probe`.

use serde_json::{Value, json};

use super::csv::field;
use super::document::{Document, Tone};
use super::text::{mib, milliseconds, number, ratio, sentence, size};
use crate::results::ProbeResult;

pub fn document(probe: &ProbeResult) -> Document {
    let mut document = Document::new("The path to a standby");
    let tone = if probe.warnings.is_empty() {
        Tone::Plain
    } else {
        Tone::Doubtful
    };
    document.answer(tone, answer(probe));
    for warning in &probe.warnings {
        document.warning(sentence(warning));
    }
    let bandwidth = probe.bandwidth_bytes_per_second;
    let bandwidth = bandwidth.map(|bytes| format!("{} Mbit/s", number(bytes * 8.0 / 1e6)));
    document
        .fact("Round trip", round_trip(probe))
        .fact("Loss", loss(probe))
        .fact("Bandwidth", bandwidth.unwrap_or("not reached".to_owned()))
        .fact("Disk", disk(probe).unwrap_or_default())
        .fact("Evidence", &probe.evidence);
    if let Some(advice) = &probe.advice {
        document.fact("Advice", &advice.text).paste(&advice.lines);
    }
    document.details("The hosts and the scenario", |part| {
        let (wmem, rmem) = (
            size(probe.tcp_wmem_bytes as f64),
            size(probe.tcp_rmem_bytes as f64),
        );
        let check = probe.predicted_bytes_per_second.map(|bytes| {
            let ratio = ratio(bytes / probe.bytes_per_second);
            format!(
                "gives {} MiB/s on the model, {ratio}x what was probed",
                mib(bytes)
            )
        });
        part.fact("Primary", format!("tcp_wmem {wmem}, {}", probe.congestion))
            .fact("Standby", format!("tcp_rmem {rmem}"))
            .fact("Measured", format!("over {:.1} s", probe.measured_seconds))
            .fact("Scenario", check.unwrap_or_default());
    });
    document
}

/// A header and one row: the JSON's plain fields, and the advice.
pub fn rows(probe: &ProbeResult) -> [Vec<String>; 2] {
    let (mut fields, advice) = (json!(probe), probe.advice.as_ref());
    fields["advice"] = json!(advice.map(|it| &it.text));
    fields["advice_lines"] = json!(advice.map_or(&[][..], |it| &it.lines));
    let is_plain = |(name, _): &(&String, &Value)| !matches!(name.as_str(), "scenario" | "tcp");
    let fields = fields.as_object().into_iter().flatten().filter(is_plain);
    let (names, values) = fields
        .map(|(name, value)| (name.clone(), field(value)))
        .unzip();
    [names, values]
}

fn answer(probe: &ProbeResult) -> String {
    let rate = mib(probe.bytes_per_second);
    match probe.cap_bytes_per_second.filter(|_| probe.capped) {
        Some(cap) => format!(
            "One stream carries at least {rate} MiB/s; it was capped at {} MiB/s.",
            mib(cap)
        ),
        None => format!(
            "One stream carries {rate} MiB/s, and its limit is {}.",
            probe.limit
        ),
    }
}

fn round_trip(probe: &ProbeResult) -> String {
    let loaded = probe
        .loaded_rtt_ms
        .map(|ms| format!("; {} while streaming", milliseconds(ms)));
    format!(
        "{} idle, with a jitter of {} each way{}",
        milliseconds(probe.measured_rtt_ms),
        milliseconds(probe.jitter_ms),
        loaded.unwrap_or_default()
    )
}

fn disk(probe: &ProbeResult) -> Option<String> {
    let mut text = format!("takes {} for an fsync", milliseconds(probe.fsync_ms?));
    if let Some(bytes) = probe.disk_bytes_per_second {
        text += &format!(", and writes {} MiB/s", mib(bytes));
    }
    if let Some(bytes) = probe.bytes_per_second_without_disk {
        text += &format!("; without it the stream carries {} MiB/s", mib(bytes));
    }
    Some(text)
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
