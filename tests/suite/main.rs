//! Tests that drive the `walsim` binary as a user would.
//!
//! Those that need PostgreSQL, privileges or other programs are ignored by plain `cargo test`;
//! `tests/run` installs what they need and runs them all.

mod link;
mod netem_vm;
mod observe;
mod real_servers;
mod report;
mod support;
mod sweep;
mod wal;
