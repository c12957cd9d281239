//! What happened during a run, and when.

use serde::{Deserialize, Serialize};

use crate::values::units::keywords;

keywords! {
    pub enum EventKind {
        OutageBegan = "outage-began",
        OutageEnded = "outage-ended",
        Disconnected = "disconnected",
        Reconnected = "reconnected",
        CaughtUp = "caught-up",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// From the start of the run.
    pub at_seconds: f64,
    pub kind: EventKind,
    pub standby: String,
}
