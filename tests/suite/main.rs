//! Tests that drive the `walsim` binary as a user would.
//!
//! Those that need PostgreSQL, privileges or other programs are ignored by plain `cargo test`;
//! `tests/run` installs what they need and runs them all.

mod answers;
mod audit;
mod check_client;
mod check_logical_client;
mod clusters;
mod connections;
mod crashes;
mod docs;
mod events;
mod examples;
mod experiments;
mod failovers;
mod finite_wal;
mod guides;
mod incidents;
mod layers;
mod leaps;
mod link;
mod manners;
mod measured;
mod model;
mod model_of_live_loads;
mod modelled_sweeps;
mod netem_vm;
mod obeyed;
mod observe;
mod plants;
mod probe;
#[path = "../clients/reader.rs"]
mod reader;
mod real_clients;
mod real_primaries;
mod real_servers;
mod report;
mod row_locks;
mod run;
mod seeding;
mod sender_in_ci;
mod snapshots;
mod standalone;
mod stories;
mod strangers_files;
mod support;
mod sweep;
mod test_primary;
mod timeline;
mod variants;
mod wal;
mod wal_access;
mod wal_archives;
mod wal_stats;
mod wal_timelines;
mod walsender;
mod workloads;
