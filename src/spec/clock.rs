//! Events at a time of day, such as `failover = 02:20`.
//!
//! Settings keep such a time as it was given. A run gets the time that has elapsed by then.

use std::time::Duration;

use super::rules::cannot_obey;
use super::trace::DAY;
use super::{DECLARATIONS, Kind, Setting, Settings};
use crate::values::failure::Result;
use crate::values::units::{BadValue, OrAuto, Spelling, TimeOfDay};
use crate::values::words;

pub fn has_clock_times(setting: Setting, text: &str) -> bool {
    setting.declaration().kind == Kind::Events && text.contains(':')
}

/// The clock that a load was recorded by.
struct Clock {
    start: Option<TimeOfDay>,
    /// After this the load repeats, while the clock goes on.
    lasts: Option<Duration>,
}

impl Clock {
    fn of(settings: &Settings) -> Self {
        let period = settings.wal_rate.period();
        let is_whole_days = period.is_some_and(|it| it.as_nanos().is_multiple_of(DAY.as_nanos()));
        Self {
            start: match settings.starts_at {
                OrAuto::Given(start) => start,
                OrAuto::Auto => is_whole_days.then_some(TimeOfDay::MIDNIGHT),
            },
            lasts: settings.wal_rate.varies_over(),
        }
    }

    fn elapsed(&self, time: &str) -> Result<Duration, BadValue> {
        let start = self.start.ok_or(BadValue(
            "the load has no clock, as it is neither a day nor one trace with times of day; give \
             starts_at, or the time from the start of the run, as in 2h20min"
                .to_owned(),
        ))?;
        let elapsed = TimeOfDay::parse(time)?.since(start);
        match self.lasts.filter(|&lasts| elapsed >= lasts) {
            Some(lasts) => Err(BadValue(format!(
                "the load covers only {} from {}",
                words::time(lasts),
                start.spell()
            ))),
            None => Ok(elapsed),
        }
    }

    /// The events of `text`, each with its start as an elapsed time.
    fn translate(&self, setting: Setting, text: &str) -> Result<String, BadValue> {
        let translate_one = |event: &str| {
            if !event.contains(':') {
                return Ok(event.to_owned());
            }
            let (start, length) = event.split_at(event.find('+').unwrap_or(event.len()));
            Ok(self.elapsed(start)?.spell() + length)
        };
        let events: Result<Vec<_>, BadValue> = text.split('/').map(translate_one).collect();
        setting.declaration().canonical(&events?.join("/"))
    }
}

impl Settings {
    /// The time of day at which the run starts. None unless some event was given by the clock.
    pub(super) fn clock_start(&self) -> Option<TimeOfDay> {
        let is_on_the_clock = |settings: Self| {
            let mut events = DECLARATIONS.iter().filter(|it| it.kind == Kind::Events);
            events.any(|it| has_clock_times(it.setting, &settings.get(it.setting)))
        };
        let mut standbys = self.topology().standbys().map(|it| self.of_standby(it));
        Clock::of(self)
            .start
            .filter(|_| standbys.any(is_on_the_clock))
    }

    /// The same, with every clock time counted from the start of the run.
    pub(super) fn with_elapsed_times(&self) -> Result<Self> {
        let (clock, mut settings) = (Clock::of(self), self.clone());
        for declared in DECLARATIONS.iter().filter(|it| it.kind == Kind::Events) {
            let (setting, text) = (declared.setting, self.get(declared.setting));
            if has_clock_times(setting, &text) {
                let elapsed = clock.translate(setting, &text);
                settings.set(
                    setting,
                    &elapsed.map_err(|bad| cannot_obey(self, setting, &bad.0))?,
                )?;
            }
        }
        for (&setting, text) in settings.named.own_settings_mut() {
            if has_clock_times(setting, text) {
                let refuse = |bad| {
                    BadValue(format!(
                        "{} = {text} cannot be obeyed: {bad}",
                        setting.name()
                    ))
                };
                *text = clock.translate(setting, text).map_err(refuse)?;
            }
        }
        Ok(settings)
    }
}
