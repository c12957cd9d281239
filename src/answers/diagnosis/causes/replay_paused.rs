//! Replay is paused, by a user or by the standby itself.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::diagnosis::verdict::is_paused;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::{Rate, RateLimit, Spelling};
use crate::values::words;

/// From version 14 a standby pauses when it has less of one of these than its primary. Resuming then
/// shuts it down.
const AT_LEAST_THE_PRIMARYS: [&str; 5] = [
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    "max_prepared_transactions",
    "max_locks_per_transaction",
];

pub enum ReplayPaused {
    /// Nothing else can have paused it.
    ByAUser,
    /// The settings that are too low, with the primary's values.
    ByASetting(Vec<(&'static str, u64)>),
    Unexplained,
}

impl ReplayPaused {
    pub fn find(track: &Track) -> Option<Self> {
        let own = track.own.filter(|_| is_paused(track.last()))?;
        let (facts, primary) = (&own.facts, track.watched.primary_of(own));
        let too_low = |name| {
            let wanted = primary?.facts.number(name)?;
            (facts.number(name)? < wanted).then_some((name, wanted))
        };
        let too_low: Vec<_> = AT_LEAST_THE_PRIMARYS
            .into_iter()
            .filter_map(too_low)
            .collect();
        Some(match facts.version.major() {
            // A recovery target is no setting of the server's there, so it cannot be ruled out.
            ..12 => Self::Unexplained,
            12..14 => Self::ByAUser,
            _ if !too_low.is_empty() => Self::ByASetting(too_low),
            _ if primary.is_some() => Self::ByAUser,
            _ => Self::Unexplained,
        })
    }
}

impl Finding for ReplayPaused {
    const CAUSE: Cause = Cause::ReplayPaused;
    const MEANING: &'static str = "Someone paused replay, or the standby did because the primary \
                                   has raised a setting such as `max_connections` above its own. \
                                   Resuming shuts such a standby down, so walsim gives that line \
                                   only when it has compared the two servers.";

    fn evidence(&self) -> String {
        match self {
            Self::ByASetting(settings) => {
                let names: Vec<_> = settings.iter().map(|(name, _)| name.to_string()).collect();
                format!(
                    "Its replay is paused, and it has less {} than the primary.",
                    words::list(&names)
                )
            }
            _ => "Its replay is paused.".to_owned(),
        }
    }

    fn remedy(&self) -> Remedy {
        match self {
            Self::ByAUser => Remedy::say("Resume replay, unless it was paused for a reason.")
                .line("SELECT pg_wal_replay_resume();  -- on the standby")
                .set(Setting::ApplyRate, &RateLimit::Unlimited),
            Self::ByASetting(settings) => settings.iter().fold(
                Remedy::say(
                    "Raise that, and restart the standby. Resuming replay would shut it down.",
                ),
                |it, (name, value)| {
                    it.line(format!(
                        "ALTER SYSTEM SET {name} = {value};  -- on the standby"
                    ))
                },
            ),
            Self::Unexplained => Remedy::say(
                "Read the standby's log before you resume replay. If it paused for a setting that \
                 is too low, resuming shuts it down, and at a recovery target resuming promotes \
                 it.",
            ),
        }
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        vec![(Setting::ApplyRate, Rate::ZERO.spell())]
    }
}
