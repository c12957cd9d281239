//! What limits the answer as a whole.

use super::watch::{Server, Watched};
use crate::results::observation::{Health, ObservedStandby};

fn hides_much(server: &Server) -> bool {
    !server.facts.sees_all || server.latest().senders.is_none()
}

/// The servers that do not answer, or hide their processes from this user.
pub fn unseen(watched: &Watched) -> Vec<String> {
    let servers = watched.servers.iter();
    let unseen = servers.filter(|it| !it.is_answering() || hides_much(it));
    unseen.map(|it| it.label.clone()).collect()
}

/// Something may be wrong that the watch could not see.
pub fn is_partial(watched: &Watched, standbys: &[ObservedStandby]) -> bool {
    !unseen(watched).is_empty()
        || (standbys.iter()).any(|it| it.diagnosis.verdict == Health::Unknown)
}

pub fn of(watched: &Watched, standbys: &[ObservedStandby]) -> Vec<String> {
    let first = &watched.servers[0];
    let mut notes = Vec::new();
    for server in watched.servers.iter().filter(|it| !it.looks.is_empty()) {
        let label = &server.label;
        if hides_much(server) {
            let step = match server.facts.version.major() {
                ..10 => "use a superuser, since this version has no pg_monitor",
                _ => "GRANT pg_monitor to it",
            };
            notes.push(format!(
                "on {label} this user may not see processes and lags; {step}"
            ));
        }
        let refusals = server.facts.refusals.iter();
        notes.extend(
            refusals.map(|it| format!("{label} refuses to give {}: {}", it.what, it.message)),
        );
        notes.extend((server.failure.iter()).map(|it| format!("{label} stopped answering: {it}")));
        for subscription in &server.latest().subscriptions {
            let is_listed = |it: &ObservedStandby| it.slot == subscription.slot;
            if subscription.is_enabled && !standbys.iter().any(is_listed) {
                notes.push(format!(
                    "no watched server has the slot of the subscription {}, so its lag is not \
                     known",
                    subscription.name
                ));
            }
        }
    }
    for alone in standbys
        .iter()
        .filter(|it| it.diagnosis.lag_bytes_is_lower_bound)
    {
        notes.push(format!(
            "{} knows only of the WAL that has reached it, so its lag is a lower bound; watch its \
             primary too",
            alone.name
        ));
    }
    if standbys.is_empty() && !hides_much(first) && first.latest().slots.is_empty() {
        notes.push("no standby was connected".to_owned());
    }
    notes
}
