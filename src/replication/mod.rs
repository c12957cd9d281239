//! The walsender's and the walreceiver's loops, and the primary that feeds them. Nothing here does
//! I/O or reads a clock.

pub mod judge;
pub mod pg_wal;
pub mod primary;
pub mod receiver;
pub mod sender;
pub mod streaming;
