//! What the primary's own views show once a plant has taken, whatever walsim makes of them.

use std::time::Duration;

use super::pair::Pair;

/// WAL that has not reached a stage after this long lags there. It is several times the longest round trip.
const LAG: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    KeepsUp,
    Unsent,
    Unflushed,
    /// It is flushed in time, so replay itself is at fault.
    Unreplayed,
    /// A subscriber reads no further while it applies.
    Unapplied,
    NoStream,
}

impl Symptom {
    /// Takes [`LAG`] to tell.
    pub fn shows(self, pair: &Pair) -> bool {
        let primary = &pair.primary.cluster;
        let mark = primary.sql("select pg_current_wal_flush_lsn()");
        std::thread::sleep(LAG);
        let condition = match self {
            Self::KeepsUp => format!("bool_and(replay_lsn >= '{mark}')"),
            Self::Unsent => format!("bool_and(sent_lsn < '{mark}')"),
            Self::Unflushed => format!("bool_and(flush_lsn < '{mark}')"),
            Self::Unreplayed => {
                format!("bool_and(flush_lsn >= '{mark}' and replay_lsn < '{mark}')")
            }
            Self::Unapplied => format!("bool_and(coalesce(replay_lsn < '{mark}', true))"),
            Self::NoStream => "count(*) = 0".to_owned(),
        };
        primary.sql(&format!("select {condition} from pg_stat_replication")) == "t"
    }

    /// A fault may build up while it is watched, but health must last throughout.
    pub fn has_taken(self, looks: &[bool]) -> bool {
        match self {
            Self::KeepsUp => !looks.contains(&false),
            _ => looks.last() == Some(&true),
        }
    }
}
