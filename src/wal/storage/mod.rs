//! Segment files: reading them as people keep them, and writing them as `pg_receivewal` does.
//!
//! Reading goes in steps. `location` finds the directory or file that holds the WAL, and `index` or
//! `tar_file` gives the names in it. `listing` reads each file's first page, `inventory` tells the branches
//! apart, and `catalog` picks the files of one. `segments` reads them by position, and `scan` verifies them.
//! `check`, `count` and `directory` are the users of all this.

mod archive_status;
mod backups;
mod catalog;
mod check;
mod compare;
mod compression;
mod cores;
mod count;
mod directory;
mod file;
mod follow;
mod generate;
mod index;
mod inventory;
mod listing;
mod location;
mod name;
mod range;
mod scan;
mod segments;
mod stream;
mod stretches;
mod tar_file;
#[cfg(test)]
mod tests;
mod unpack;
mod warning;
mod witness;
mod writer;

pub use check::{Checked, CheckedBranch, Demands, check};
pub use compare::Original;
pub use count::{Counted, count};
pub use directory::WalDirectory;
pub use file::{SegmentFile, StoredFile};
pub use generate::generate;
pub use index::segments_in;
pub use inventory::Branch;
pub use name::{SegmentName, history_name};
pub use warning::WalWarning;
pub use writer::{Readers, ResumePoint, SegmentWriter};
