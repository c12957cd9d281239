//! The standby is set to replay each commit late.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, Track};
use crate::answers::diagnosis::waits::{Waits, waits_in};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Process;
use crate::results::observation::Cause;
use crate::values::units::Spelling;

pub struct ReplayDelay {
    /// Before version 12 it is no setting of the server's.
    delay: Option<Duration>,
}

impl ReplayDelay {
    pub fn find(track: &Track, points: &[Point]) -> Option<Self> {
        let is_delayed = |it: &Process| waits_in(it, |wait| wait.name == "RecoveryApplyDelay");
        Waits::of(points, Point::startup).held_in(is_delayed)?;
        Some(Self {
            delay: track.own?.facts.time("recovery_min_apply_delay"),
        })
    }
}

impl Finding for ReplayDelay {
    const CAUSE: Cause = Cause::ReplayDelay;
    const MEANING: &'static str = "Replay waits for `recovery_min_apply_delay`. That is taken to \
                                   be meant, so it is no incident.";

    fn evidence(&self) -> String {
        let delay = self.delay.map(|it| format!(" of {}", it.spell()));
        format!(
            "Replay waits for its recovery_min_apply_delay{}.",
            delay.unwrap_or_default()
        )
    }

    fn remedy(&self) -> Remedy {
        let how = match self.delay {
            Some(_) => "set it to 0 and reload",
            None => "take it out of recovery.conf and restart",
        };
        Remedy::say(format!(
            "If the delay is not meant, {how}. The standby then gives up its copy of the past at \
             once."
        ))
    }
}
