//! Replay has paused, and a recovery target is set.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::diagnosis::verdict::is_paused;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

const TARGETS: [&str; 5] = [
    "recovery_target",
    "recovery_target_lsn",
    "recovery_target_name",
    "recovery_target_time",
    "recovery_target_xid",
];

pub struct RecoveryTarget<'a> {
    setting: &'static str,
    value: &'a str,
}

impl<'a> RecoveryTarget<'a> {
    pub fn find(track: &Track<'a>) -> Option<Self> {
        let facts = &track.own.filter(|_| is_paused(track.last()))?.facts;
        let set = |setting| {
            Some(Self {
                setting,
                value: facts.setting(setting)?,
            })
        };
        TARGETS.into_iter().find_map(set)
    }
}

impl Finding for RecoveryTarget<'_> {
    const CAUSE: Cause = Cause::RecoveryTarget;
    const MEANING: &'static str = "Replay is paused and a `recovery_target` setting is set, as \
                                   one may be that was left over from a restore. At the target, \
                                   resuming replay promotes the standby.";

    fn evidence(&self) -> String {
        format!(
            "Its replay is paused, and it has {} = {}.",
            self.setting, self.value
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(format!(
            "Do not resume replay, which at the target promotes it. If it should follow its \
             upstream and not stay at that point, remove {} and restart it.",
            self.setting
        ))
    }
}
