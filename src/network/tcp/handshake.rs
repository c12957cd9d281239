//! When a host that is opening a connection repeats its SYN, and when it gives up.

use super::{Config, JIFFY, NEVER, Nanos, SECOND, timer_expiry};
use crate::values::units::Moment;

/// This many SYNs are followed by a wait of a second (`tcp_syn_linear_timeouts`). After them the wait doubles.
const LINEAR_SYNS: u32 = 5;
/// `tcp_syn_retries` more follow before `connect` fails.
const MOST_SYNS: u32 = LINEAR_SYNS + 6;

#[derive(Debug, Clone, Copy)]
pub struct Handshake {
    syns: u32,
    timer: Nanos,
    gives_up_at: Nanos,
}

impl Handshake {
    /// The first SYN leaves `now`. The wait for its answer is never cut short.
    pub fn begin(config: &Config, now: Moment) -> Self {
        let now = now.as_nanos();
        Self {
            syns: 1,
            timer: timer_expiry(now, SECOND),
            gives_up_at: config
                .user_timeout
                .map_or(NEVER, |time| now.saturating_add(time.as_nanos() as Nanos)),
        }
    }

    pub fn next_timer(self) -> Moment {
        Moment::from_nanos(self.timer)
    }

    /// Call when the timer is due. Another SYN leaves, or with `None` the attempt has failed.
    pub fn repeat(self) -> Option<Self> {
        let (now, syns) = (self.timer, self.syns + 1);
        if syns > MOST_SYNS || (self.syns > 1 && now >= self.gives_up_at) {
            return None;
        }
        let wait = SECOND << syns.saturating_sub(LINEAR_SYNS);
        let left = self.gives_up_at.saturating_sub(now).max(JIFFY);
        Some(Self {
            syns,
            timer: timer_expiry(now, wait.min(left)),
            ..self
        })
    }
}
