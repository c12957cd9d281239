//! A server of the same cluster is not in recovery.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct Promoted<'a> {
    other: &'a str,
}

impl<'a> Promoted<'a> {
    pub fn find(track: &Track<'a>) -> Option<Self> {
        let other = &track.upstream.label;
        (!track.own?.latest().in_recovery).then_some(Self { other })
    }
}

impl Finding for Promoted<'_> {
    const CAUSE: Cause = Cause::Promoted;
    const MEANING: &'static str = "A server that was named as a standby is not in recovery, so \
                                   two copies of the cluster take writes.";

    fn evidence(&self) -> String {
        format!(
            "It is not in recovery, so both it and {} take writes.",
            self.other
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Decide which one is the primary, and keep clients off the other. Save what was \
             written to that one, since pg_rewind or a new copy discards it.",
        )
    }
}
