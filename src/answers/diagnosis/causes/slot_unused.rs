//! Nothing reads from a slot, so it keeps all WAL.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::slots::SlotUse;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Slot;
use crate::results::observation::Cause;
use crate::values::words;

pub struct SlotUnused<'a> {
    slot: &'a Slot,
    /// The time until `idle_replication_slot_timeout` may invalidate it.
    timeout: Option<Duration>,
}

impl<'a> SlotUnused<'a> {
    pub fn find(usage: &SlotUse<'a>) -> Option<Self> {
        let slot = Some(usage.slot).filter(|it| it.active_pid.is_none() && it.restart.is_some())?;
        let is_still = usage.stands_still(|it| (it.restart, it.confirmed));
        let was_in_use = usage.user.is_some();
        let is_unused = match slot.is_synced {
            true => is_still && usage.piles_up(),
            // A consumer that polls moves the slot. So does each new attempt at a table's copy.
            false if slot.copies_a_table() => usage.stands_still(|it| it.active_pid),
            false => is_still || was_in_use,
        };
        let seconds = usage.server.facts.number("idle_replication_slot_timeout");
        let timeout = seconds
            .filter(|&it| it > 0 && !slot.is_synced)
            .map(Duration::from_secs);
        is_unused.then(|| Self {
            slot,
            timeout: timeout
                .zip(slot.inactive_for)
                .map(|(most, idle)| most.saturating_sub(idle)),
        })
    }
}

impl Finding for SlotUnused<'_> {
    const CAUSE: Cause = Cause::SlotUnused;
    const MEANING: &'static str = "Nothing is connected to a slot, and it did not move during the \
                                   watch. It keeps all WAL since its consumer left. A consumer \
                                   that polls less often than the watch lasts looks the same.";

    fn evidence(&self) -> String {
        if self.slot.is_synced {
            return "This copy of a slot of the primary's does not move.".to_owned();
        }
        let mut text = match self.slot.inactive_for {
            Some(time) => format!(
                "Nothing has been connected to it for {}.",
                words::time(time)
            ),
            None => "Nothing is connected to it.".to_owned(),
        };
        if let Some(left) = self.timeout.map(words::time) {
            text += &format!(
                " In {left}, idle_replication_slot_timeout lets a checkpoint invalidate it."
            );
        }
        text
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(match self.slot.is_synced {
            true => {
                "See whether the slot moves on the primary, and whether sync_replication_slots is \
                 on."
            }
            false => {
                "Bring its consumer back; if that is a server, name it with --standby to learn why \
                 it is away. Drop the slot only if it is gone for good, since it could not resume."
            }
        })
    }
}
