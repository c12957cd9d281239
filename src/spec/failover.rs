//! The loss of the primary, and the standby that takes its place.

use std::time::Duration;

use crate::network::topology::NodeId;
use crate::values::units::{BadValue, Spelling, TimeOfDay};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Time {
    After(Duration),
    OnTheClock(TimeOfDay),
}

/// When the primary is lost for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FailoverTime {
    /// The whole story is played, and each of its moments is looked at as if it were the last.
    pub is_worst: bool,
    /// Beside `worst`, this moment too is only looked at.
    time: Option<Time>,
}

impl FailoverTime {
    pub const WORST: Self = Self {
        is_worst: true,
        time: None,
    };

    pub(super) fn elapsed(self) -> Option<Duration> {
        match self.time? {
            Time::After(time) => Some(time),
            Time::OnTheClock(_) => None,
        }
    }

    pub(super) fn ends_the_run(self) -> Option<Duration> {
        self.elapsed().filter(|_| !self.is_worst)
    }
}

impl Spelling for FailoverTime {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let refusal = || {
            BadValue::new(
                text,
                "is not worst, a time such as 90s or 02:20, or worst/02:20",
            )
        };
        let (worst, times): (Vec<_>, Vec<_>) =
            (text.split('/')).partition(|it| it.trim().eq_ignore_ascii_case("worst"));
        let time = match times[..] {
            [] => None,
            [time] if time.contains(':') => Some(Time::OnTheClock(TimeOfDay::parse(time)?)),
            [time] => Some(Time::After(Duration::parse(time).map_err(|_| refusal())?)),
            _ => return Err(refusal()),
        };
        let is_worst = !worst.is_empty();
        Ok(Self { is_worst, time })
    }

    fn spell(&self) -> String {
        let time = self.time.map(|time| match time {
            Time::After(time) => time.spell(),
            Time::OnTheClock(time) => time.spell(),
        });
        let worst = self.is_worst.then(|| "worst".to_owned());
        Vec::from_iter(worst.into_iter().chain(time)).join("/")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FailoverSpec {
    /// None takes the standby that has the most WAL.
    pub to: Option<NodeId>,
    /// The time that was given. Without `worst`, it is the end of the story.
    pub at: Option<Duration>,
}
