//! What waits for a server's archiver.

use std::fmt;
use std::time::Duration;

use super::watch::Server;
use crate::values::units::Size;
use crate::values::words;

/// Before version 12, `pg_monitor` cannot see any of its figures.
pub struct Backlog {
    pub files: Option<u64>,
    segment: Size,
    /// For how long the oldest file has waited.
    pub age: Option<Duration>,
    /// For how long a file has waited with none being archived.
    pub standstill: Option<Duration>,
}

impl Backlog {
    /// None if the server does not archive.
    pub fn of(server: &Server) -> Option<Self> {
        let (facts, look) = (&server.facts, server.latest());
        let archives = match facts.setting("archive_mode")? {
            "on" => !look.in_recovery,
            mode => mode == "always",
        };
        let age = facts.unarchived.as_ref().and_then(|it| it.age);
        let since_success = look.archiver.as_ref().and_then(|it| it.since_success);
        archives.then(|| Self {
            files: facts.unarchived.as_ref().map(|it| it.count),
            segment: facts.segment_size(),
            age,
            standstill: age.map(|age| age.min(since_success.unwrap_or(age))),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.files == Some(0)
    }

    pub fn size(&self) -> Size {
        Size(
            self.segment
                .bytes()
                .saturating_mul(self.files.unwrap_or_default()),
        )
    }
}

/// A sentence with a space before it, or nothing.
impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(age) = self.age.map(words::time) else {
            return Ok(());
        };
        write!(
            f,
            " {} of WAL wait for it, the oldest for {age}.",
            self.size()
        )
    }
}
