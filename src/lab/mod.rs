//! One run, many runs, and a watch of live servers.

pub mod calibration;
pub mod observe;
pub mod probe;
pub mod run;
pub mod sweep;
pub mod wal_history;
