//! The standby is set not to follow its upstream onto a new timeline.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::wal::lsn::Timeline;

pub struct TimelinePinned<'a> {
    setting: &'a str,
    upstreams: Timeline,
}

impl<'a> TimelinePinned<'a> {
    pub fn find(upstream: &Server, standby: &'a Server) -> Option<Self> {
        let (upstreams, fork) = upstream.facts.timeline()?;
        let setting = standby.facts.setting("recovery_target_timeline")?;
        let (timeline, _) = standby.facts.timeline()?;
        let wanted = setting.parse().map_or(timeline, Timeline);
        let is_at_the_fork = standby.latest().replayed? >= fork;
        (setting != "latest" && wanted < upstreams && is_at_the_fork)
            .then_some(Self { setting, upstreams })
    }
}

impl Finding for TimelinePinned<'_> {
    const CAUSE: Cause = Cause::TimelinePinned;
    const MEANING: &'static str = "The upstream is on a newer timeline, and the standby's \
                                   `recovery_target_timeline` keeps it from following.";

    fn evidence(&self) -> String {
        format!(
            "Its upstream is on timeline {}, and its recovery_target_timeline is {}.",
            self.upstreams, self.setting
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "If it should follow, set recovery_target_timeline to latest and restart it. It \
             cannot return to the old timeline afterwards.",
        )
    }
}
