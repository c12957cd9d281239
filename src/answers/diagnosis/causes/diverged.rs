//! The standby has WAL that is not in its upstream's history.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::wal::lsn::{Lsn, Timeline};

pub struct Diverged {
    timeline: Timeline,
    upstreams: Timeline,
    replayed: Lsn,
}

impl Diverged {
    /// `pg_monitor` may not read a history file, so the fork is known only to within a segment.
    pub fn find(upstream: &Server, standby: &Server) -> Option<Self> {
        let (upstreams, first_segment) = upstream.facts.timeline()?;
        let (timeline, _) = standby.facts.timeline()?;
        let (facts, replayed) = (&standby.facts, standby.latest().replayed?);
        // A standby that has fetched the history switches to the new timeline, unless it is past the fork.
        let stays_behind = facts.known_timeline() >= Some(upstreams)
            && facts.setting("recovery_target_timeline") == Some("latest")
            && replayed >= first_segment
            && standby.looks.iter().all(|it| it.replayed == Some(replayed));
        let is_past_the_fork = replayed >= first_segment + facts.segment_size() || stays_behind;
        let is_ahead =
            timeline > upstreams || upstream.latest().position().is_some_and(|it| replayed > it);
        let has_diverged = match timeline < upstreams {
            true => is_past_the_fork,
            // An upstream that is a standby itself may only be behind.
            false => is_ahead && !upstream.latest().in_recovery,
        };
        has_diverged.then_some(Self {
            timeline,
            upstreams,
            replayed,
        })
    }
}

impl Finding for Diverged {
    const CAUSE: Cause = Cause::Diverged;
    const MEANING: &'static str = "The standby has WAL that is not in its upstream's history, as \
                                   an old primary has that rejoins without `pg_rewind`. It can \
                                   never stream, and has no lag to speak of.";

    fn evidence(&self) -> String {
        let Self {
            timeline,
            upstreams,
            replayed,
        } = self;
        let its = format!("it has replayed timeline {timeline} to {replayed}");
        match timeline < upstreams {
            true => format!(
                "The timelines have diverged: {its}, past where timeline {upstreams} forked."
            ),
            false => format!(
                "The histories have diverged: {its}, which timeline {upstreams} upstream lacks."
            ),
        }
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "It needs pg_rewind or a new copy. Both discard what it has past the fork, so first \
             save any commits that exist only there.",
        )
    }
}
