//! What a cluster's settings may not say.

use super::named::{NamedStandby, unknown};
use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::replication::sender::Boundary;
use crate::spec::Setting as S;
use crate::spec::standby_names::{ANY_STANDBY, StandbyList, SynchronousStandbyNames};
use crate::spec::{Settings, rules, workload_rules};
use crate::values::failure::{Failure, Result};

impl Settings {
    /// Checks each named standby as a pair would be checked.
    pub(in crate::spec) fn check_named_standbys(&self) -> Result<()> {
        if self.standbys > 1 {
            let reason = "each [[standby]] is one standby with a link of its own; leave it out";
            return Err(rules::cannot_obey(self, S::Standbys, reason));
        }
        let needs_a_pair =
            |it: &&rules::Exclusion| it.settings.contains(&S::Standbys) && (it.holds)(self);
        if let Some(exclusion) = rules::all_exclusions().find(needs_a_pair) {
            return Err(Failure::input(format!(
                "[[standby]] cannot be obeyed: {}",
                exclusion.reason
            )));
        }
        if workload_rules::catches_up(self) {
            return Err(Failure::input(
                "[[standby]] cannot be obeyed: without clients, a workload times one standby's \
                 catching up; add --clients",
            ));
        }
        for standby in &self.named.0 {
            self.check_named(standby)
                .map_err(|failure| failure.within(format_args!("standby {}", standby.name)))?;
        }
        Ok(())
    }

    fn check_named(&self, standby: &NamedStandby) -> Result<()> {
        let own = self.overlaid(standby, &|setting| standby.own.contains_key(&setting))?;
        rules::check_ranges(&own)?;
        own.check_pair()?;
        for &setting in standby
            .own
            .keys()
            .filter(|&&it| own.get(it) != self.get(it))
        {
            let reason = match setting {
                S::Congestion | S::TcpWmem | S::TcpRmem | S::TcpSlowStartAfterIdle
                    if self.link == LinkKind::Loopback =>
                {
                    "on loopback all nodes are on one host; put it at the top"
                }
                _ if setting.is_of_the_sending_host() && self.postgres.is_some() => {
                    "a real server has one value for all the standbys that it serves; put it at \
                     the top"
                }
                S::Upstream
                    if self.boundary == Boundary::Record
                        && self.named.find(&own.upstream.0).is_some() =>
                {
                    "a standby forwards WAL as soon as it is flushed, also within a record; use \
                     boundary = page"
                }
                _ => continue,
            };
            return Err(rules::cannot_obey(&own, setting, reason));
        }
        Ok(())
    }

    pub(in crate::spec) fn check_sync_rule(&self) -> Result<()> {
        let SynchronousStandbyNames::List(
            list @ StandbyList {
                names: entries,
                count,
                ..
            },
        ) = &self.synchronous_standby_names
        else {
            return Ok(());
        };
        let refuse = |reason: String| {
            Err(rules::cannot_obey(
                self,
                S::SynchronousStandbyNames,
                &reason,
            ))
        };
        let names = self.standby_names();
        let is_known = |entry: &String| {
            entry == ANY_STANDBY || names.iter().any(|name| name.eq_ignore_ascii_case(entry))
        };
        if let Some(entry) = entries.iter().find(|entry| !is_known(entry)) {
            return refuse(unknown(entry, &names).0);
        }
        let able = self.sync_rule(&self.topology()).priorities.len();
        if able >= *count as usize {
            return Ok(());
        }
        let cascading = self.cascading_candidates(list);
        let why = if cascading.is_empty() {
            String::new()
        } else {
            format!(
                ", since a cascading standby ({}) cannot be synchronous",
                cascading.join(", ")
            )
        };
        refuse(format!(
            "the quorum can never be met; it needs {count} of the standbys, and only {able} can \
             count{why}"
        ))
    }

    /// The standbys that the list names in vain, since they do not stream from the primary.
    pub(in crate::spec) fn cascading_candidates(&self, list: &StandbyList) -> Vec<String> {
        let is_cascading = |name: &String| {
            self.named
                .find(name)
                .is_some_and(|it| self.named.upstream(it) != Ok(NodeId::PRIMARY))
        };
        list.names
            .iter()
            .filter(|name| is_cascading(name))
            .cloned()
            .collect()
    }
}
