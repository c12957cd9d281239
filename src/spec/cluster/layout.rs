//! From the standbys' settings to the topology and to the rule for commits.

use super::named::{NamedStandby, NamedStandbys, NodeName};
use super::{OF_A_STANDBY, standby_key};
use crate::network::PerNode;
use crate::network::link::LinkKind;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::{SyncMethod, SyncRule};
use crate::spec::run_spec::best_rate;
use crate::spec::standby_names::SynchronousStandbyNames;
use crate::spec::{Setting, Settings};
use crate::values::failure::Result;
use crate::values::units::{BadValue, Rate, RateLimit};

impl Settings {
    /// In the order of the topology's standbys.
    pub(in crate::spec) fn standby_names(&self) -> Vec<String> {
        if self.named.is_empty() {
            (0..self.standbys as usize)
                .map(NodeId::standby)
                .map(NodeName::numbered)
                .collect()
        } else {
            self.named.names()
        }
    }

    pub(in crate::spec) fn has_several_standbys(&self) -> bool {
        self.standbys > 1 || self.named.0.len() > 1
    }

    /// The settings of a pair with this standby's link, TCP and receiver.
    pub(in crate::spec) fn of_standby(&self, standby: NodeId) -> Self {
        let named = self.named.0.get(standby.standby_index());
        named.map_or_else(
            || self.clone(),
            |named| {
                self.overlaid(named, &|_| false)
                    .expect("only a setting that counts as given is refused")
            },
        )
    }

    pub(super) fn overlaid(
        &self,
        standby: &NamedStandby,
        is_given: &dyn Fn(Setting) -> bool,
    ) -> Result<Self> {
        let mut settings = Self {
            named: NamedStandbys::default(),
            ..self.clone()
        };
        for (&setting, text) in &standby.own {
            settings.set(setting, text)?;
        }
        if standby.own.contains_key(&Setting::Profile) {
            settings.take_profile(&|setting| standby.own.contains_key(&setting));
        }
        settings.apply_exclusions(is_given)?;
        Ok(settings)
    }

    /// Those of a pair that has only this standby, fed by the primary. Standbys that share a link stay together.
    pub(in crate::spec) fn alone(&self, standby: NodeId) -> Self {
        Self {
            upstream: Self::default().upstream,
            synchronous_standby_names: SynchronousStandbyNames::Auto,
            uplink: self.share_of_the_uplink(standby),
            ..self.of_standby(standby)
        }
    }

    /// What a standby can count on when all want more. They share alike, but for what a narrower link cannot use.
    fn share_of_the_uplink(&self, standby: NodeId) -> RateLimit {
        let Some(mut left) = self.uplink.rate().filter(|_| !self.named.is_empty()) else {
            return self.uplink;
        };
        let topology = self.topology();
        if topology.line_to(standby).is_none() {
            return RateLimit::Unlimited;
        }
        let others = topology
            .standbys_on_primary_line()
            .filter(|&it| it != standby);
        let most = |other| best_rate(&topology, other).unwrap_or(left);
        let mut others: Vec<_> = others.map(most).collect();
        tiny_sort::stable::sort(&mut others);
        for (sharers, most) in (2..=others.len() + 1).rev().zip(others) {
            let taken = most.min(left.times((sharers as f64).recip()));
            left = Rate::from_bits_per_second(left.bits_per_second() - taken.bits_per_second());
        }
        RateLimit::At(left)
    }

    /// Whether a change that is meant for one standby can be made for it alone. What is set on the primary's host
    /// changes for all the standbys that inherit it, but a route can have a congestion control of its own.
    fn changes_alone(&self, standby: NodeId, setting: Setting) -> bool {
        let has_own_sender = self.postgres.is_none() && self.link != LinkKind::Loopback;
        self.named
            .0
            .get(standby.standby_index())
            .is_some_and(|named| {
                named.own.contains_key(&setting)
                    || OF_A_STANDBY.contains(&setting)
                        && (setting != Setting::TcpRmem || self.link != LinkKind::Loopback)
                    || setting.is_of_the_sending_host()
                        && has_own_sender
                        && (setting == Setting::Congestion
                            || self.named.upstream(standby) != Ok(NodeId::PRIMARY))
            })
    }

    /// The key under which [`Self::set_for`] makes a change.
    pub(in crate::spec) fn key_for(&self, standby: NodeId, setting: Setting) -> String {
        if self.changes_alone(standby, setting) {
            standby_key(&self.named.0[standby.standby_index()].name, setting)
        } else {
            setting.name().to_owned()
        }
    }

    /// Changes a setting for one standby, as far as real hosts could.
    pub(in crate::spec) fn set_for(
        &mut self,
        standby: NodeId,
        setting: Setting,
        text: &str,
    ) -> Result<(), BadValue> {
        if !self.changes_alone(standby, setting) {
            return self.set(setting, text);
        }
        let text = setting.declaration().canonical(text)?;
        self.named.0[standby.standby_index()]
            .own
            .insert(setting, text);
        Ok(())
    }

    pub fn topology(&self) -> Topology {
        let mut topology = self.nodes_and_links();
        if let Some(uplink) = self.uplink.rate() {
            let direct = topology.followers(NodeId::PRIMARY);
            let sharers = Vec::from_iter(direct.filter(|&it| self.of_standby(it).use_uplink));
            topology.share_primary_line(&sharers, uplink, self.queue.given());
        }
        topology
    }

    fn nodes_and_links(&self) -> Topology {
        if self.named.is_empty() {
            return Topology::shared_link(self.impairments(), self.tcp(), self.standbys);
        }
        let mut topology = Topology::new(self.tcp());
        for index in 0..self.named.0.len() {
            let standby = NodeId::standby(index);
            let upstream = self
                .named
                .upstream(standby)
                .expect("upstreams are checked as they are read");
            let own = self.of_standby(standby);
            let upstream_tcp = if upstream == NodeId::PRIMARY {
                self.tcp()
            } else {
                self.of_standby(upstream).tcp()
            };
            let mut impairments = own.impairments();
            // With one seed, all links would lose their packets together.
            impairments.seed = impairments.seed.wrapping_add((index as u64) << 48);
            let link = topology.add_link(upstream, impairments, own.tcp());
            topology.add_standby(link);
            if !own.tcp().sends_like(&upstream_tcp) {
                topology.add_sending_host(link, own.tcp());
            }
        }
        topology
    }

    /// Only a standby that streams from the primary can be synchronous.
    pub(in crate::spec) fn sync_rule(&self, topology: &Topology) -> SyncRule {
        let mut direct = topology.followers(NodeId::PRIMARY);
        match &self.synchronous_standby_names {
            SynchronousStandbyNames::Auto => {
                SyncRule::only(direct.next().unwrap_or(NodeId::FIRST_STANDBY))
            }
            SynchronousStandbyNames::None => SyncRule {
                method: SyncMethod::First,
                count: 1,
                priorities: PerNode::default(),
            },
            SynchronousStandbyNames::List(list) => {
                let names = self.standby_names();
                let priority = |standby: NodeId| {
                    Some((standby, list.priority_of(&names[standby.standby_index()])?))
                };
                SyncRule {
                    method: list.method,
                    count: list.count as usize,
                    priorities: direct.filter_map(priority).collect(),
                }
            }
        }
    }
}
