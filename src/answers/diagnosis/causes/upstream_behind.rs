//! A cascading standby has all that its upstream has, and that is not all.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::standby::Judged;
use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Diagnosis, Health};
use crate::values::units::Size;

pub struct UpstreamBehind {
    name: String,
    is_cut_off: bool,
}

impl UpstreamBehind {
    /// The diagnosis that replaces `healthy`, if the standby's upstream lacks WAL.
    pub fn diagnose(standby: &Judged, all: &[Judged]) -> Option<Diagnosis> {
        let Judged { track, diagnosis } = standby;
        if diagnosis.verdict != Health::Healthy || track.is_alone() || track.is_temporary() {
            return None;
        }
        let above = all.iter().find(|it| it.track.is(track.upstream))?;
        let (its, last) = (&above.diagnosis, above.track.last());
        // A standby passes on WAL that it has flushed, but decodes only what it has replayed.
        let has_the_wal = its.found.waits_for() == Some("replay") && !track.is_logical();
        let is_cut_off = its.verdict == Health::Disconnected;
        if its.verdict <= Health::Unknown || has_the_wal && !is_cut_off {
            return None;
        }
        let found = Self {
            name: track.upstream.label.clone(),
            is_cut_off,
        };
        let unflushed = (last.behind().flush.map(Size::bytes)).filter(|_| !track.is_logical());
        let lag = match its.found.cause {
            Cause::UpstreamBehind => its.lag_bytes,
            _ => its.lag_bytes.map(|it| unflushed.unwrap_or(it)),
        };
        Some(Diagnosis {
            verdict: its.verdict.min(Health::Stuck),
            found: found.found(),
            lag_bytes: lag.map(|it| it.saturating_add(diagnosis.lag_bytes.unwrap_or_default())),
            ..its.clone()
        })
    }
}

impl Finding for UpstreamBehind {
    const CAUSE: Cause = Cause::UpstreamBehind;
    const MEANING: &'static str =
        "A cascading standby keeps up with its upstream, but that is behind or cut off.";

    fn evidence(&self) -> String {
        let state = if self.is_cut_off {
            "does not stream"
        } else {
            "is behind"
        };
        format!(
            "It keeps up with its upstream {}, but that {state}.",
            self.name
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("Mend its upstream.")
    }
}
