//! Archiving is on, and nothing does it.

use crate::answers::diagnosis::backlog::Backlog;
use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct NoArchiveCommand(Backlog);

impl NoArchiveCommand {
    pub fn find(server: &Server) -> Option<Self> {
        let facts = &server.facts;
        let is_unset =
            facts.is_unset("archive_command") && facts.setting("archive_library").is_none();
        Backlog::of(server).filter(|_| is_unset).map(Self)
    }
}

impl Finding for NoArchiveCommand {
    const CAUSE: Cause = Cause::NoArchiveCommand;
    const MEANING: &'static str = "`archive_mode` is on, but neither `archive_command` nor \
                                   `archive_library` is set. The server keeps every segment until \
                                   one is.";

    fn evidence(&self) -> String {
        format!(
            "archive_mode is on, and archive_command is empty.{}",
            self.0
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Set archive_command and reload. If no archive is wanted, turn archive_mode off and \
             restart.",
        )
    }
}
