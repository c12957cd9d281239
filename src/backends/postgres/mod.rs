//! Real servers: connecting to them, watching them, and running throw-away ones.

mod activity;
mod cluster;
pub mod inspect;
mod installation;
mod monitor;
mod pgbench;
mod scratch;
mod segments;
mod session;
mod shim;
mod version;
mod writer;

pub use activity::{ActivityQuery, ProcessKind, ProcessState, WaitEvent, WalUsage};
pub use cluster::{Cluster, ClusterConfig, DataDirectories, Server, StandbyConfig, standby_name};
pub use installation::{Account, Installation, finish};
pub use monitor::{Follower, Monitor, Snapshot};
pub use pgbench::{Pgbench, PgbenchRun, PgbenchScript, Transaction};
pub use scratch::{Scratch, ScratchLocation};
pub use segments::{Recycler, spare_segments};
pub use session::{SqlContext, connect};
pub use shim::{Disk, Flush, Flushes};
pub use version::Version;
pub use writer::{CLIENT_NAME, Committed, Writer};
