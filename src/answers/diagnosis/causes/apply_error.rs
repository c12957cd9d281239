//! The apply worker fails, is started again, and fails at the same change.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::waits::is_idle;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, Subscription};
use crate::results::observation::Cause;

pub struct ApplyError {
    all: u64,
    recent: u64,
}

impl ApplyError {
    pub fn find(server: &Server, subscription: &Subscription) -> Option<Self> {
        let (id, all) = (subscription.id, subscription.apply_errors?);
        let count = |look: &Look| look.subscription(id)?.apply_errors;
        let recent = all.saturating_sub(server.looks.iter().find_map(count)?);
        let (since, _) = server.lately(|look| count(look) == Some(all));
        // One worker that has lasted since then, and has had nothing to do, has got past the error.
        let pid = server.latest().leader_of(id).map(|it| it.pid);
        let lives = since
            .iter()
            .filter_map(|it| it.leader_of(id))
            .filter(|it| Some(it.pid) == pid);
        let has_recovered = lives
            .skip(1)
            .any(|it| it.process.as_ref().is_none_or(is_idle));
        // A single error may be a connection that was lost.
        (recent > 0 && all > 1 && !has_recovered).then_some(Self { all, recent })
    }
}

impl Finding for ApplyError {
    const CAUSE: Cause = Cause::ApplyError;
    const MEANING: &'static str = "The apply worker keeps failing, as it does on a duplicate key, \
                                   a missing column or a missing privilege. The errors are \
                                   counted from version 15.";

    fn evidence(&self) -> String {
        format!(
            "Its apply worker has failed {} times, {} of them just now.",
            self.all, self.recent
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "The subscriber's log names the table and the error. Mend that row or table there, \
             and the worker goes on by itself. Skipping the transaction would lose all its \
             changes.",
        )
    }
}
