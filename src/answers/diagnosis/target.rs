//! The exit status of a watch. A check for monitoring must not pass because nothing could be seen.

use std::time::Duration;

use crate::results::observation::{Diagnosis, Health, Observation, ObservedStandby};
use crate::spec::LagTarget;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};
use crate::values::words;

/// Fails if an incident goes on or could be hidden, or if `max_lag` is missed.
pub fn check(observation: &Observation, max_lag: Option<LagTarget>) -> Result<()> {
    let lag = max_lag.map_or(Ok(()), |target| check_max_lag(observation, target));
    let Some(worst) = observation.ongoing().next() else {
        return lag.and(match &observation.unseen_servers[..] {
            [] => Ok(()),
            unseen => Err(Failure::failed(format!(
                "an incident cannot be ruled out, since not all of {} could be seen",
                words::list(unseen)
            ))),
        });
    };
    let also = lag.err().map(|it| format!("; {}", it.message));
    Err(Failure::target_missed(format!(
        "an incident goes on: {} ({}){}",
        worst.kind,
        worst.subject,
        also.unwrap_or_default()
    )))
}

/// Whether a standby's present lag is known to be within the target.
pub fn allows(target: LagTarget, diagnosis: &Diagnosis) -> bool {
    match target {
        LagTarget::Size(most) => diagnosis.lag_bytes.is_some_and(|it| Size(it) <= most),
        LagTarget::Time(most) => {
            let is_within = diagnosis
                .lag_seconds
                .is_some_and(|it| it <= most.as_secs_f64());
            is_within && !diagnosis.lag_seconds_is_lower_bound
        }
    }
}

fn check_max_lag(observation: &Observation, target: LagTarget) -> Result<()> {
    let standbys: Vec<_> = (observation.standbys.iter())
        .filter(|it| !it.is_temporary)
        .collect();
    let mut misses: Vec<_> = standbys.iter().filter_map(|it| miss(it, target)).collect();
    if standbys.is_empty() {
        misses.push(
            "no standby was seen; for a subscriber, observe its publisher and give it as --standby"
                .to_owned(),
        );
    }
    if !misses.is_empty() {
        let message = format!(
            "max_lag {} is missed: {}",
            target.spell(),
            misses.join("; ")
        );
        return Err(Failure::target_missed(message));
    }
    match standbys.iter().find_map(|it| doubt(it, target)) {
        Some(doubt) => Err(Failure::failed(format!(
            "max_lag cannot be checked: {doubt}"
        ))),
        None => Ok(()),
    }
}

fn miss(standby: &ObservedStandby, target: LagTarget) -> Option<String> {
    let (name, diagnosis) = (&standby.name, &standby.diagnosis);
    if diagnosis.verdict == Health::Disconnected {
        return Some(format!("{name} is disconnected"));
    }
    let peak = match target {
        LagTarget::Size(most) => diagnosis
            .peak_lag_bytes
            .map(Size)
            .filter(|&it| it > most)?
            .to_string(),
        LagTarget::Time(most) => words::time(
            diagnosis
                .peak_lag_seconds
                .map(Duration::from_secs_f64)
                .filter(|&it| it > most)?,
        ),
    };
    Some(format!("{name} was {peak} behind"))
}

/// Why a standby that was not seen to miss the target may miss it all the same.
fn doubt(standby: &ObservedStandby, target: LagTarget) -> Option<String> {
    let (name, diagnosis) = (&standby.name, &standby.diagnosis);
    let is_known = match target {
        // A standby that hears nothing from its upstream sees no lag.
        LagTarget::Size(_)
            if diagnosis.verdict == Health::Unknown && diagnosis.peak_lag_bytes == Some(0) =>
        {
            false
        }
        LagTarget::Size(_) => diagnosis.peak_lag_bytes.is_some(),
        LagTarget::Time(most) if diagnosis.lag_seconds_is_lower_bound => {
            return Some(format!(
                "{name} has been behind since before the watch; give a --duration of more than {}",
                most.spell()
            ));
        }
        LagTarget::Time(_) => diagnosis.verdict != Health::Unknown,
    };
    (!is_known).then(|| format!("the lag of {name} is not known"))
}
