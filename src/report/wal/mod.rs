//! The reports of `walsim wal`.

pub mod check;
pub mod stats;
