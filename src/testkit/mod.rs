//! A primary that runs inside your test, injects faults, and judges your replication client.
//!
//! [`TestPrimary`] serves a [`Generator`](crate::wal::Generator)'s WAL on a free port of
//! `127.0.0.1`, in PostgreSQL's physical replication protocol. It needs no PostgreSQL and no async
//! runtime. It judges by the same [`Rule`]s as `walsim check-client` and `walsim sender`.
//!
//! ```
//! use std::time::Duration;
//! use walsim::testkit::{Fault, Rule, TestPrimary};
//! use walsim::wal::Generator;
//!
//! let wal = Generator::builder().build()?;
//! let start = wal.start();
//! let primary = TestPrimary::builder(&wal, start + (1 << 20))
//!     .fault(Fault::Disconnect(start + 300_000))
//!     .start()?;
//!
//! // Run your client here, against `primary.address()`. This example has none, so it fails.
//!
//! let broken = primary.verdict(Duration::from_millis(100)).unwrap_err();
//! assert_eq!((broken.rule, broken.position), (Rule::NoProgress, start));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `tests/clients/reader.rs` in walsim's source is a whole client with its tests.

mod background_server;
#[cfg(feature = "cli")]
pub(crate) mod check;
mod client_watch;
mod stored;
mod test_primary;

pub use test_primary::{BrokenRule, Fault, StartError, TestPrimary, TestPrimaryBuilder};

pub use crate::replication::judge::Rule;
