//! A lab for PostgreSQL WAL streaming over long links.
//!
//! The stable interface is the `walsim` command and its results files. The library holds the command's
//! entry point, and two modules for the tests of programs that read WAL:
//!
//! - [`wal`] generates WAL, verifies it, and checks where messages end.
//! - `testkit` runs a primary inside a test, injects faults, and judges the client.
//!
//! Nothing in those two prints, or installs a signal handler. With `default-features = false` there is only
//! [`wal`]. The feature `testkit` adds that module, and `cli` adds the command.

// Without the command, much of what the library shares with it has no caller.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, unused_macros))]

#[cfg(feature = "cli")]
mod answers;
#[cfg(feature = "testkit")]
mod backends;
#[cfg(feature = "cli")]
mod cli;
#[cfg(any(test, fuzzing))]
#[path = "../tests/fuzz/targets.rs"]
mod fuzz;
#[cfg(feature = "cli")]
mod lab;
#[cfg(feature = "testkit")]
mod network;
#[cfg(feature = "testkit")]
mod protocol;
#[cfg(feature = "testkit")]
mod replication;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod results;
#[cfg(feature = "cli")]
mod spec;
#[cfg(feature = "testkit")]
mod sys;
#[cfg(test)]
mod testing;
#[cfg(feature = "testkit")]
#[warn(missing_docs)]
pub mod testkit;
mod values;
#[warn(missing_docs)]
pub mod wal;

#[cfg(feature = "cli")]
pub use cli::main;
