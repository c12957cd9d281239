//! A lab for PostgreSQL WAL streaming over long links.
//!
//! The stable interface is the `walsim` command and its results files. The library holds just its entry point.

mod analysis;
mod cli;
mod conninfo;
mod diagnosis;
mod failure;
#[cfg(any(test, fuzzing))]
#[path = "../tests/fuzz/targets.rs"]
mod fuzz;
mod link;
mod lsn;
mod model;
mod postgres;
mod primary;
mod receiver;
mod report;
mod results;
mod run;
mod security;
mod sender;
mod settings;
mod shaper;
mod stats;
mod storage;
mod streaming;
mod sweep;
mod sys;
mod tcp;
#[cfg(test)]
mod testing;
mod transport;
mod units;
mod wal;
mod wire;

pub use cli::main;
