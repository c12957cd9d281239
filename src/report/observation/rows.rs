//! A watch as the rows of a spreadsheet.

use serde::Serialize;

use crate::replication::primary::Stages;
use crate::report::csv::as_text;
use crate::results::observation::{
    Cause, Health, IncidentKind, Observation, StandbyKind, TimeOfDay,
};

#[derive(Clone, Default, Serialize)]
pub struct Row {
    wal_bytes_per_second: Option<f64>,
    standby: String,
    address: Option<String>,
    stage: &'static str,
    mean_bytes: Option<f64>,
    max_bytes: Option<u64>,
    mean_ms: Option<f64>,
    max_ms: Option<f64>,
    kind: Option<StandbyKind>,
    sync_state: Option<String>,
    verdict: Option<Health>,
    cause: Option<Cause>,
    lag_growth_bytes_per_second: Option<f64>,
    slot: Option<String>,
    retained_bytes: Option<u64>,
    evidence: String,
    incident: Option<IncidentKind>,
    server: Option<String>,
    subject: String,
    began_at: Option<TimeOfDay>,
    ended_at: Option<TimeOfDay>,
}

/// One for each standby and stage, each other slot, and each incident. With none, one has the rate.
pub fn rows(observation: &Observation) -> Vec<Row> {
    let blank = Row {
        wal_bytes_per_second: observation.wal_bytes_per_second,
        ..Row::default()
    };
    let text = |it: &Option<String>| it.as_deref().map(as_text);
    let (mut rows, mut slots) = (Vec::new(), Vec::from_iter(&observation.slots));
    for standby in &observation.standbys {
        let its = (standby.server.as_ref(), standby.slot.as_ref());
        let slot = slots
            .extract_if(.., |it| (Some(&it.server), Some(&it.name)) == its)
            .next();
        let diagnosis = &standby.diagnosis;
        let stages = Stages::NAMES.into_iter().zip(standby.lag.in_order());
        rows.extend(stages.map(|(stage, lag)| Row {
            standby: as_text(&standby.name),
            address: text(&standby.address),
            stage,
            mean_bytes: lag.mean_bytes,
            max_bytes: lag.max_bytes,
            mean_ms: lag.mean_ms,
            max_ms: lag.max_ms,
            kind: Some(standby.kind),
            sync_state: text(&standby.sync_state),
            verdict: Some(diagnosis.verdict),
            cause: Some(diagnosis.found.cause),
            lag_growth_bytes_per_second: diagnosis.lag_growth_bytes_per_second,
            slot: text(&standby.slot),
            retained_bytes: slot.and_then(|it| it.retained_bytes),
            evidence: as_text(&diagnosis.found.evidence),
            server: text(&standby.server),
            ..blank.clone()
        }));
    }
    rows.extend(slots.iter().map(|slot| Row {
        kind: Some(slot.kind),
        slot: Some(as_text(&slot.name)),
        retained_bytes: slot.retained_bytes,
        evidence: as_text(&slot.evidence),
        server: Some(as_text(&slot.server)),
        ..blank.clone()
    }));
    rows.extend(observation.incidents.iter().map(|it| Row {
        incident: Some(it.kind),
        server: Some(as_text(&it.server)),
        subject: as_text(&it.subject),
        began_at: Some(it.began_at),
        ended_at: it.ended_at,
        cause: Some(it.found.cause),
        evidence: as_text(&it.found.evidence),
        ..blank.clone()
    }));
    if rows.is_empty() {
        rows.push(blank);
    }
    rows
}
