use std::time::Duration;

use super::{BadValue, Spelling};

const SECONDS_A_DAY: u64 = 86_400;

/// A time on a 24-hour clock, in whole seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeOfDay(u64);

impl TimeOfDay {
    pub const MIDNIGHT: Self = Self(0);

    /// What the clock shows that long after some midnight.
    pub fn after_midnight(time: Duration) -> Self {
        Self(time.as_secs() % SECONDS_A_DAY)
    }

    /// How long it is from `earlier` until the clock next shows this.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs((self.0 + SECONDS_A_DAY - earlier.0) % SECONDS_A_DAY)
    }
}

impl Spelling for TimeOfDay {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let parts = text.trim().split(':').map(|part| part.parse::<u64>().ok());
        let (hours, minutes, seconds) = match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[hours @ ..24, minutes @ ..60]) => (hours, minutes, 0),
            Some(&[hours @ ..24, minutes @ ..60, seconds @ ..60]) => (hours, minutes, seconds),
            _ => return Err(BadValue::new(text, "is not a time from 00:00 to 23:59:59")),
        };
        Ok(Self((hours * 60 + minutes) * 60 + seconds))
    }

    fn spell(&self) -> String {
        let (hours, minutes) = (self.0 / 3600, self.0 / 60 % 60);
        match self.0 % 60 {
            0 => format!("{hours:02}:{minutes:02}"),
            seconds => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        }
    }
}
