//! The loss of the primary, and the standby that takes its place.

use std::time::Duration;

use crate::network::topology::NodeId;
use crate::values::units::{BadValue, Spelling, TimeOfDay};

/// When the primary is lost for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailoverTime {
    After(Duration),
    OnTheClock(TimeOfDay),
    /// The whole story is played, and each of its moments is looked at as if it were the last.
    Worst,
}

impl FailoverTime {
    pub(super) fn elapsed(self) -> Option<Duration> {
        match self {
            Self::After(time) => Some(time),
            Self::OnTheClock(_) | Self::Worst => None,
        }
    }
}

impl Spelling for FailoverTime {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("worst") {
            Ok(Self::Worst)
        } else if text.contains(':') {
            TimeOfDay::parse(text).map(Self::OnTheClock)
        } else {
            let refusal = |_| BadValue::new(text, "is not worst, or a time such as 90s or 02:20");
            Duration::parse(text).map(Self::After).map_err(refusal)
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::After(time) => time.spell(),
            Self::OnTheClock(time) => time.spell(),
            Self::Worst => "worst".to_owned(),
        }
    }
}

/// Its time, if it has one, is the end of the story.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FailoverSpec {
    /// None takes the standby that has the most WAL.
    pub to: Option<NodeId>,
}
