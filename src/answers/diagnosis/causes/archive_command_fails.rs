//! The archiver tries, and fails.

use std::time::Duration;

use crate::answers::diagnosis::backlog::Backlog;
use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::share;
use crate::answers::diagnosis::waits::MOSTLY;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Archiver, Look};
use crate::results::observation::Cause;
use crate::values::words;

/// An archiver that has not begun on a file for this long is not just about to.
const OVERDUE: Duration = Duration::from_secs(3);

pub struct ArchiveCommandFails<'a> {
    /// None if its failures are not counted.
    counted: Option<&'a Archiver>,
    backlog: Backlog,
}

impl<'a> ArchiveCommandFails<'a> {
    pub fn find(server: &'a Server) -> Option<Self> {
        let (archiver, backlog) = (server.latest().archiver.as_ref()?, Backlog::of(server)?);
        let is_last = |failure| {
            archiver
                .since_success
                .is_none_or(|success| failure < success)
        };
        let has_failed = archiver.since_failure.is_some_and(is_last);
        // A command that is not found, or is killed, takes the archiver with it before that counts it.
        let is_absent = |look: &Look| {
            look.archiver
                .as_ref()
                .is_some_and(|it| it.process.is_none())
        };
        let dies = server.facts.version.major() >= 14
            && share(&server.looks, is_absent) >= MOSTLY
            && backlog.standstill >= Some(OVERDUE);
        (has_failed && !backlog.is_empty() || dies).then(|| Self {
            counted: has_failed.then_some(archiver),
            backlog,
        })
    }
}

impl Finding for ArchiveCommandFails<'_> {
    const CAUSE: Cause = Cause::ArchiveCommandFails;
    const MEANING: &'static str = "The archiver's last attempt failed, or it keeps dying, as it \
                                   does when its command is not found. No segment is removed \
                                   before it is archived.";

    fn evidence(&self) -> String {
        let Some(archiver) = self.counted else {
            return format!(
                "The archiver keeps exiting, and archives nothing.{}",
                self.backlog
            );
        };
        format!(
            "The archiver has failed {} times, last {} ago on {}.{}",
            archiver.failed,
            words::time(archiver.since_failure.unwrap_or_default()),
            archiver.failed_file.as_deref().unwrap_or("a file"),
            self.backlog
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "The server's log has the command's error. Mend that, and the archiver catches up by \
             itself. Removing files from pg_wal would break the archive, and maybe the server.",
        )
    }
}
