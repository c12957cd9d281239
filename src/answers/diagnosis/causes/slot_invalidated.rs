//! The server has given up a slot.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Slot;
use crate::results::observation::Cause;

pub struct SlotInvalidated<'a>(&'a Slot);

impl<'a> SlotInvalidated<'a> {
    pub fn find(slot: &'a Slot) -> Option<Self> {
        slot.is_lost().then_some(Self(slot))
    }

    /// Why, and what prevents it. Before version 16 there is only the one reason.
    fn reason(&self) -> (&str, &'static str) {
        match self.0.invalidation.as_deref().unwrap_or("wal_removed") {
            "wal_removed" => ("its WAL was removed", "raise max_slot_wal_keep_size"),
            "rows_removed" => (
                "vacuum removed catalog rows that it needs",
                "give this standby a slot and hot_standby_feedback",
            ),
            "wal_level_insufficient" => {
                ("the primary's wal_level is too low", "set that to logical")
            }
            "idle_timeout" => (
                "it was idle for too long",
                "raise idle_replication_slot_timeout",
            ),
            other => (other, "see the server's log"),
        }
    }
}

impl Finding for SlotInvalidated<'_> {
    const CAUSE: Cause = Cause::SlotInvalidated;
    const MEANING: &'static str = "The server has invalidated a slot: for \
                                   `max_slot_wal_keep_size`, for `idle_replication_slot_timeout`, \
                                   or on a standby for a conflict. It cannot be used again.";

    fn evidence(&self) -> String {
        format!("The slot {} is lost: {}.", self.0.name, self.reason().0)
    }

    fn remedy(&self) -> Remedy {
        let consumer = match self.0.is_logical {
            true => "its consumer has missed changes, and must copy the data again",
            false => "its consumer needs the missing WAL from an archive, or a new copy",
        };
        Remedy::say(format!(
            "Replace the slot with a new one; {consumer}. To prevent it, {}.",
            self.reason().1
        ))
    }
}
