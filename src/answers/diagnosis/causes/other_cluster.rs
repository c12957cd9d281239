//! The standby is a copy of another cluster.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct OtherCluster<'a> {
    upstream: &'a str,
}

impl<'a> OtherCluster<'a> {
    pub fn find(upstream: &'a Server, standby: &Server) -> Option<Self> {
        (!upstream.shares_cluster_with(standby)).then_some(Self {
            upstream: &upstream.label,
        })
    }
}

impl Finding for OtherCluster<'_> {
    const CAUSE: Cause = Cause::OtherCluster;
    const MEANING: &'static str = "The standby's system identifier is not its upstream's. It is a \
                                   copy of another cluster, or the upstream was made anew, as \
                                   `pg_upgrade` does.";

    fn evidence(&self) -> String {
        format!(
            "Its system identifier is not that of {}, which it connects to.",
            self.upstream
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("Point its primary_conninfo at its own cluster, or replace it with a new copy.")
    }
}
