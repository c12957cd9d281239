//! Fewer standbys stream than commits wait for.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, Sender};
use crate::results::observation::Cause;
use crate::spec::StandbyList;
use crate::values::words;

pub struct SyncStandbyMissing {
    wanted: u32,
    serving: usize,
    /// The listed names that no standby which could serve has.
    missing: Vec<String>,
    /// The standbys that stream and are not listed.
    others: Vec<String>,
    pub lasted: Duration,
}

impl SyncStandbyMissing {
    /// As in `SyncRepGetCandidateStandbys`: one that catches up, or reports no flush, does not count.
    pub fn can_serve(sender: &Sender) -> bool {
        matches!(sender.state.as_deref(), Some("streaming" | "stopping"))
            && sender.positions.flush.is_some()
    }

    pub fn find(server: &Server, list: &StandbyList) -> Option<Self> {
        let is_listed = |it: &Sender| list.priority_of(&it.name).is_some();
        let serving = |look: &Look| {
            let all = look.senders().iter();
            all.filter(|it| is_listed(it) && Self::can_serve(it))
                .count()
        };
        let (looks, lasted) = server.lately(|look| serving(look) < list.count as usize);
        let able = || {
            server
                .latest()
                .senders()
                .iter()
                .filter(|it| Self::can_serve(it))
        };
        let is_missing =
            |name: &&String| *name != "*" && able().all(|it| !it.name.eq_ignore_ascii_case(name));
        Some(Self {
            wanted: list.count,
            serving: serving(looks.last()?),
            missing: list.names.iter().filter(is_missing).cloned().collect(),
            others: able()
                .filter(|it| !is_listed(it))
                .map(|it| it.name.clone())
                .take(3)
                .collect(),
            lasted,
        })
    }
}

impl Finding for SyncStandbyMissing {
    const CAUSE: Cause = Cause::SyncStandbyMissing;
    const MEANING: &'static str = "Fewer of the standbys in `synchronous_standby_names` stream \
                                   than it asks for, so every synchronous commit waits. One that \
                                   is still catching up does not count.";

    fn evidence(&self) -> String {
        let mut text = format!(
            "synchronous_standby_names asks for {}, and has {}.",
            self.wanted, self.serving
        );
        if !self.missing.is_empty() {
            text += &format!(" Missing: {}.", words::list(&self.missing));
        }
        if !self.others.is_empty() {
            text += &format!(" Streaming, but not listed: {}.", words::list(&self.others));
        }
        text
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Bring that standby back, or correct the name, which must be its application_name. \
             Emptying the setting and reloading also frees the commits, but with no second copy.",
        )
    }
}
