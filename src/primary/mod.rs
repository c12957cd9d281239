//! A primary that is writing WAL.

mod wal_rate;

pub use wal_rate::{Step, WalRate};

use crate::units::keywords;

keywords! {
    /// What a commit waits for.
    pub enum SynchronousCommit {
        Local = "local",
        RemoteWrite = "remote_write",
        On = "on",
        RemoteApply = "remote_apply",
    }
}
