//! What became of the WAL in a run where it is finite.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::details::objects;
use crate::values::units::Size;

/// As it was measured for one standby. The times are among its events.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct KeptWal {
    pub peak_pg_wal: Size,
    pub peak_unarchived: Size,
    /// The most that the primary had to keep for this standby.
    pub peak_needed: Size,
    pub restored: Size,
    /// The primary no longer had the WAL that it needed when the run ended.
    pub lacks_wal: bool,
    /// It can never stream again.
    pub is_stranded: bool,
    /// A standby that restores is refused only once it has all that the archive has.
    pub stranded_at: Option<Duration>,
}

objects! {
    /// Of the deciding standby.
    pub struct Retention {
        /// The least `max_slot_wal_keep_size`, or without a slot `wal_keep_size`.
        pub least_keep_size_bytes: Option<u64>,
        /// The least `pg_wal_size`.
        pub least_pg_wal_bytes: Option<u64>,
        /// The most WAL that waited for the archive, and the WAL restored from it.
        pub peak_unarchived_bytes: u64,
        /// See above.
        pub restored_bytes: u64,
        /// Whether the standby can stream again.
        pub streams_again: bool,
        /// The time to copy `data_size`, if it has lost its WAL.
        pub new_copy_seconds: Option<f64>,
    }
}
