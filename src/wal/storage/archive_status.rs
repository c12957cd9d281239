//! What a `pg_wal`'s `archive_status` says about how far its WAL went.
//!
//! A server makes `NAME.ready` when it has finished a segment, and renames it to `NAME.done` once that is
//! archived. A status file may also stand beside a segment that is not full:
//!
//! - A walreceiver makes either kind for the segment in which a timeline ends.
//! - `pg_basebackup --wal-method fetch` makes `.done` for every segment, and a standby cannot finish the
//!   last one. A segment that `restore_command` delivers gets it too, even one that was `.partial`.

use std::fs;
use std::path::{Path, PathBuf};

use super::name::{FileName, SegmentName, Suffix};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize};

/// What tells a `pg_wal` from any other directory of segments.
pub const STATUS_DIRECTORY: &str = "archive_status";

#[derive(Debug, Clone, Copy)]
pub struct StatusFile {
    pub segment: SegmentName,
    is_done: bool,
}

impl StatusFile {
    pub fn of(path: &Path) -> Option<Self> {
        let (stem, status) = path.file_name()?.to_str()?.split_once('.')?;
        let (FileName::Segment { name, .. }, Suffix::Known) = FileName::classify(stem)? else {
            return None;
        };
        ["ready", "done"].contains(&status).then_some(Self {
            segment: name,
            is_done: status == "done",
        })
    }

    /// Call this before the WAL is read, since a running server moves on.
    pub fn all_in(pg_wal: &Path) -> Vec<Self> {
        let entries = fs::read_dir(pg_wal.join(STATUS_DIRECTORY));
        let entries = entries.into_iter().flatten().flatten();
        entries.filter_map(|it| Self::of(&it.path())).collect()
    }

    pub fn path(self) -> PathBuf {
        let status = if self.is_done { "done" } else { "ready" };
        Path::new(STATUS_DIRECTORY).join(format!("{}.{status}", self.segment))
    }

    /// How far the WAL surely went, unless its timeline ended in this segment.
    pub fn reached(self, size: SegmentSize) -> Option<Lsn> {
        let start = self.segment.start(size)?;
        Some(start + if self.is_done { Size(1) } else { size.size() })
    }
}
