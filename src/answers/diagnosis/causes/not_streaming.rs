//! A standby or subscriber does not stream, and no view shows why.

use crate::answers::diagnosis::finding::{Finding, unknown};
use crate::answers::diagnosis::next_look;
use crate::answers::diagnosis::track::{Origin, Track};
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::facts::Facts;
use crate::backends::postgres::inspect::rows::Subscription;
use crate::results::observation::{Cause, Found};

pub enum NotStreaming<'a> {
    /// Only its upstream is watched.
    Unseen,
    Standby {
        facts: &'a Facts,
        origin: Origin,
    },
    Subscription {
        errors: u64,
        has_slot: bool,
    },
}

impl<'a> NotStreaming<'a> {
    pub fn unseen(track: &Track, reasons: Vec<Cause>) -> Found {
        Found {
            possible_causes: if track.only_receives() {
                Vec::new()
            } else {
                reasons
            },
            advice: unknown(&[], "", next_look::at_the_standby(track)).advice,
            ..Self::Unseen.found()
        }
    }

    pub fn of_standby(track: &Track, own: &'a Server) -> Self {
        Self::Standby {
            facts: &own.facts,
            origin: track.origin,
        }
    }

    pub fn of_subscription(subscription: &Subscription, has_slot: bool) -> Self {
        let errors = subscription.apply_errors.unwrap_or_default();
        Self::Subscription { errors, has_slot }
    }
}

impl Finding for NotStreaming<'_> {
    const CAUSE: Cause = Cause::NotStreaming;
    const MEANING: &'static str = "It does not stream, and the views that were read show no \
                                   reason. With both servers watched, what remains is in its log: \
                                   mostly a refused connection or login.";

    fn evidence(&self) -> String {
        match *self {
            Self::Unseen => String::new(),
            Self::Standby { facts, origin } => {
                match (&facts.source.host, &facts.source.port, origin) {
                    (Some(host), Some(port), Origin::Elsewhere) => {
                        format!(
                            "It connects to {host}:{port}, which is not among the watched servers."
                        )
                    }
                    (.., Origin::Elsewhere) => "Its upstream is not watched.".to_owned(),
                    _ => "Neither server's views show a reason.".to_owned(),
                }
            }
            Self::Subscription { errors, has_slot } => [
                Some(
                    "The subscription is enabled, but its apply worker is not connected."
                        .to_owned(),
                ),
                (errors > 0).then(|| format!("It has failed {errors} times in all.")),
                (!has_slot).then(|| "No watched server has its slot.".to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" "),
        }
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Its log has the error with which its last attempt ended, such as a refused \
             connection, a wrong password or no line in pg_hba.conf.",
        )
    }
}
