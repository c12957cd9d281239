//! The upstream has no slot of the name that the standby asks for.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::sql;
use crate::answers::diagnosis::track::Track;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct SlotMissing<'a> {
    name: &'a str,
    host: String,
}

impl<'a> SlotMissing<'a> {
    pub fn find(track: &Track<'a>) -> Option<Self> {
        let name = track.own?.facts.setting("primary_slot_name")?;
        let is_refused = track
            .upstream
            .facts
            .refusals
            .iter()
            .any(|it| it.what == "its slots");
        let is_missing = track.upstream.latest().slot(name).is_none() && !is_refused;
        is_missing.then(|| Self {
            name,
            host: track.sending_host(),
        })
    }
}

impl Finding for SlotMissing<'_> {
    const CAUSE: Cause = Cause::SlotMissing;
    const MEANING: &'static str = "The standby's `primary_slot_name` does not exist on its \
                                   upstream. A failover does not carry physical slots over.";

    fn evidence(&self) -> String {
        format!(
            "Its primary_slot_name is {}, and its upstream has no such slot.",
            self.name
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("Correct the name, or make the slot.").line(format!(
            "SELECT pg_create_physical_replication_slot({}, true);  -- on {}",
            sql::literal(self.name),
            self.host
        ))
    }
}
