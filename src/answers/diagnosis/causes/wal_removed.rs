//! The upstream no longer has the WAL that the standby needs next.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::wal::lsn::Lsn;

pub struct WalRemoved {
    needed: Lsn,
    oldest: Lsn,
    has_slot: bool,
}

impl WalRemoved {
    pub fn find(upstream: &Server, standby: &Server) -> Option<Self> {
        let (needed, oldest) = (standby.latest().replayed?, upstream.facts.oldest_wal()?);
        let has_slot = standby.facts.setting("primary_slot_name").is_some();
        (needed < oldest).then_some(Self {
            needed,
            oldest,
            has_slot,
        })
    }
}

impl Finding for WalRemoved {
    const CAUSE: Cause = Cause::WalRemoved;
    const MEANING: &'static str =
        "The standby's next segment is older than the oldest in its upstream's `pg_wal`.";

    fn evidence(&self) -> String {
        format!(
            "It needs the WAL at {}, which its upstream has removed: the oldest there is at {}.",
            self.needed, self.oldest
        )
    }

    fn remedy(&self) -> Remedy {
        let remedy = Remedy::say(
            "If an archive has that WAL, give the standby a restore_command that reads it. \
             Otherwise it needs a new copy.",
        );
        match self.has_slot {
            true => remedy,
            false => remedy.adding("A slot would keep its WAL in future."),
        }
    }
}
