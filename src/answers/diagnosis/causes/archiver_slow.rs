//! The archiver works, and is far behind.

use std::time::Duration;

use crate::answers::diagnosis::backlog::Backlog;
use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Look;
use crate::results::observation::Cause;
use crate::values::units::{Rate, Size};

/// A burst leaves a backlog too, which a healthy archiver has cleared after this long.
const LASTING: Duration = Duration::from_secs(10);

pub struct ArchiverSlow {
    archived: Rate,
    backlog: Backlog,
}

impl ArchiverSlow {
    pub fn find(server: &Server) -> Option<Self> {
        let backlog = Backlog::of(server)?;
        let count = |look: &Look| Some(look.archiver.as_ref()?.archived);
        let files = count(server.latest())?.saturating_sub(count(&server.looks[0])?);
        let size = Size(files.saturating_mul(server.facts.segment_size().bytes()));
        let is_far_behind =
            backlog.size() >= server.many_segments() && backlog.age >= Some(LASTING);
        is_far_behind.then(|| Self {
            archived: Rate::of(size, server.span()),
            backlog,
        })
    }
}

impl Finding for ArchiverSlow {
    const CAUSE: Cause = Cause::ArchiverSlow;
    const MEANING: &'static str = "The archiver succeeds, but eight segments or more wait for it, \
                                   the oldest for 10 s or more. It archives one file at a time.";

    fn evidence(&self) -> String {
        match self.archived {
            Rate::ZERO => format!(
                "The archiver takes seconds for each segment.{}",
                self.backlog
            ),
            rate => format!("The archiver stores {rate}.{}", self.backlog),
        }
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "If that lasts, use quicker compression, or a command that sends several files at \
             once, as pgBackRest and WAL-G can.",
        )
    }
}
