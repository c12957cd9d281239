//! The archiver neither succeeds nor fails.

use std::time::Duration;

use crate::answers::diagnosis::backlog::Backlog;
use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::values::words;

/// No working command takes this long for one segment.
const STALLED: Duration = Duration::from_secs(60);
/// With a few segments waiting behind it, this is enough.
const STALLED_UNDER_LOAD: Duration = Duration::from_secs(10);
const A_FEW: u64 = 3;

pub struct ArchiverStalled(Backlog);

impl ArchiverStalled {
    pub fn find(server: &Server) -> Option<Self> {
        let backlog = Backlog::of(server)?;
        let patience = if backlog.files >= Some(A_FEW) {
            STALLED_UNDER_LOAD
        } else {
            STALLED
        };
        (backlog.standstill >= Some(patience)).then_some(Self(backlog))
    }
}

impl Finding for ArchiverStalled {
    const CAUSE: Cause = Cause::ArchiverStalled;
    const MEANING: &'static str = "Segments wait, and the archiver has reported neither a success \
                                   nor a failure for a minute, or for 10 s with three waiting. \
                                   Mostly its command hangs.";

    fn evidence(&self) -> String {
        let time = words::time(self.0.standstill.unwrap_or_default());
        format!("The archiver has finished nothing for {time}.{}", self.0)
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "See what its command waits for, such as a mount or a login, and give it a timeout.",
        )
        .line("ps -eo pid,etime,stat,wchan:24,args --forest | grep -A3 '[a]rchiver'")
    }
}
