//! What happened during a run, and when.

use serde::{Deserialize, Serialize};

use crate::values::glossary::explained;

explained! {
    pub enum EventKind {
        /// The link to the standby went down.
        OutageBegan = "outage-began",
        /// The link carries packets again. TCP may take as long again to notice.
        OutageEnded = "outage-ended",
        /// The standby lost its connection, or hung up after `wal_receiver_timeout`.
        Disconnected = "disconnected",
        /// The standby streams again, on a new connection.
        Reconnected = "reconnected",
        /// After an outage, the standby's lag is back to what its round trip and its disk explain.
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
