//! Another connection has the standby's slot.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Look;
use crate::results::observation::Cause;

pub struct SlotInUse<'a> {
    name: &'a str,
    pid: u32,
    host: String,
}

impl<'a> SlotInUse<'a> {
    pub fn find(track: &Track<'a>) -> Option<Self> {
        let name = track.own?.facts.setting("primary_slot_name")?;
        let user = |look: &Look| look.slot(name)?.active_pid;
        let pid = user(track.upstream.latest())?;
        // The standby's own attempts hold it for a moment.
        let (looks, _) = track.upstream.lately(|look| user(look) == Some(pid));
        let is_its_own = track.own?.latest().receiver().is_some();
        (looks.len() > 1 && !is_its_own).then(|| Self {
            name,
            pid,
            host: track.sending_host(),
        })
    }
}

impl Finding for SlotInUse<'_> {
    const CAUSE: Cause = Cause::SlotInUse;
    const MEANING: &'static str = "Another connection has the standby's slot: a second standby \
                                   with the same `primary_slot_name`, or its own old walsender, \
                                   which ends after `wal_sender_timeout`.";

    fn evidence(&self) -> String {
        format!(
            "Its slot {} is in use by process {} upstream.",
            self.name, self.pid
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("If that process serves another client, give each a slot of its own.").line(
            format!(
                "SELECT application_name, client_addr, backend_start FROM pg_stat_replication \
                 WHERE pid = {};  -- on {}",
                self.pid, self.host
            ),
        )
    }
}
