//! The standby has not been told where to stream from.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct NoConninfo {
    has_archive: bool,
}

impl NoConninfo {
    pub fn find(standby: &Server) -> Option<Self> {
        let has_archive = standby.facts.setting("restore_command").is_some();
        standby
            .facts
            .is_unset("primary_conninfo")
            .then_some(Self { has_archive })
    }
}

impl Finding for NoConninfo {
    const CAUSE: Cause = Cause::NoConninfo;
    const MEANING: &'static str = "The standby's `primary_conninfo` is empty.";

    fn evidence(&self) -> String {
        let rest = if self.has_archive {
            ", so it follows only its archive"
        } else {
            ""
        };
        format!("Its primary_conninfo is empty{rest}.")
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("If it should stream, set primary_conninfo on it and reload.")
    }
}
