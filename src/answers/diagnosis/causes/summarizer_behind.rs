//! The WAL summarizer has not come to WAL that a checkpoint would have removed.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::holders::unsummarized_from;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Look;
use crate::results::observation::Cause;
use crate::values::units::Size;

/// On a quiet server it sleeps for longer and longer, but a checkpoint wakes it.
const LASTING: Duration = Duration::from_secs(2);

pub struct SummarizerBehind {
    waiting: Size,
}

impl SummarizerBehind {
    pub fn find(server: &Server) -> Option<Self> {
        let (start, latest) = (unsummarized_from(server)?, server.latest());
        // It reads all the time, and writes a summary at each checkpoint.
        let is_held = |look: &Look| {
            let short = look.redo.map(|redo| redo - start);
            look.summarizer_reached == latest.summarizer_reached
                && short >= Some(server.many_segments())
        };
        let waiting = latest.position()? - start;
        (server.lately(is_held).1 >= LASTING).then_some(Self { waiting })
    }
}

impl Finding for SummarizerBehind {
    const CAUSE: Cause = Cause::SummarizerBehind;
    const MEANING: &'static str = "With `summarize_wal`, WAL is kept until it has been summarized \
                                   for incremental backups, and the summarizer stands still \
                                   before the last checkpoint.";

    fn evidence(&self) -> String {
        format!(
            "The WAL summarizer stands still, and {} wait for it.",
            self.waiting
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "The server's log says what stops it. Turning summarize_wal off frees the WAL too, \
             but the next backup must then be a full one.",
        )
    }
}
