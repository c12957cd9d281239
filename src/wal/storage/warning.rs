//! What is worth telling about stored WAL that can still be read.

use serde::{Deserialize, Serialize};

use crate::wal::PgVersion;
use crate::wal::lsn::{Lsn, Timeline};

use super::name::history_name;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WalWarning {
    #[error(
        "page magic {magic:04X} belongs to no release up to {}; taking it for a development build",
        PgVersion::LATEST
    )]
    UnknownMagic { magic: u16 },
    #[error("timeline {newest} is read, and not timeline {timeline}, which goes on beside it")]
    BranchLeftOut {
        timeline: Timeline,
        newest: Timeline,
    },
    #[error(
        "{} is missing, and PostgreSQL's own receivers will ask for it",
        history_name(*timeline)
    )]
    MissingHistory { timeline: Timeline },
    /// The last page is invalid, as it may be in a `pg_wal` or a `.partial` after a crash. The records before it are served.
    #[error("the WAL is taken to end at {end}: {cause}")]
    BadLastPage { end: Lsn, cause: String },
    #[error("{directory} is left out: {reason}")]
    DirectoryLeftOut { directory: String, reason: String },
    #[error(
        "{first}{} left out, as a temporary file or one with an unknown suffix",
        if *count == 1 { " is".to_owned() } else { format!(" and {} more are each", count - 1) }
    )]
    FilesLeftOut { first: String, count: usize },
    #[error(
        "{file} announces timeline {timeline}, which forks at {fork}, but none of that timeline's \
         WAL is here"
    )]
    TimelineWithoutWal {
        file: String,
        timeline: Timeline,
        fork: Lsn,
    },
    #[error("{file} may be cut short, as its last position has no reason or newline after it")]
    CutHistory { file: String },
    #[error(
        "{status} stands beside a segment whose WAL ends at {end}; the rest is lost, unless it \
         came from a backup of a standby or from a .partial file"
    )]
    DoneButNotFull { status: String, end: Lsn },
    #[error(
        "the backup that {file} describes cannot be restored from this archive, which lacks {missing}{}",
        if *older == 0 { String::new() } else { format!("; nor can {older} more") }
    )]
    BackupWithoutWal {
        file: String,
        missing: String,
        older: usize,
    },
    /// A directory that is being followed has more to give, but it cannot be reached.
    #[error("the WAL stops at {end} for now: {cause}")]
    Stalled { end: Lsn, cause: String },
}
