//! What is wrong with live servers, why their `pg_wal` grows, and why a standby does not stream.
//!
//! A [`Watch`] takes the looks at each server. It keeps only the recent ones, and reviews them about
//! once a second:
//!
//! 1. `pairing` sorts their rows into one `Track` for each standby, with what it says of itself.
//! 2. `verdict` tells from a track whether the standby is behind, and which way its lag goes.
//! 3. `search` tries the `causes` in the order that suits the place where its WAL waits.
//! 4. `incidents` adds what concerns a whole server: its commits, its slots, its archiver.
//!
//! Each cause is a type in a file of its own, with its rule, its figures, its advice and its paragraph
//! of the manual. A cause is named only on evidence for it. Otherwise the answer lists those that
//! remain, and `next_look` gives the step that tells them apart.

mod backlog;
mod causes;
mod finding;
mod holders;
mod incidents;
mod next_look;
mod notes;
mod pairing;
mod search;
mod slots;
mod sql;
mod standby;
mod target;
mod track;
mod verdict;
mod waits;
mod wal_written;
mod watch;

pub use causes::glossary;
pub use target::check;
pub use wal_written::WalWritten;
pub use watch::{HostSettings, Watch};

#[cfg(test)]
mod tests;
