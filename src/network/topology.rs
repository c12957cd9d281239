//! The nodes of a run, and the links between them.
//!
//! A node is a primary or a standby. Each standby streams from one upstream node, over one link.
//! A link joins two hosts. Standbys that share a link also share the host at its far end.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::shaper::{Direction, Impairments, Outage};
use super::tcp_settings::TcpSettings;
use crate::values::units::{Rate, RateLimit, Size};

/// The primary is node 0, and the standbys are numbered from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(u32);

impl NodeId {
    pub const PRIMARY: Self = Self(0);
    pub const FIRST_STANDBY: Self = Self(1);

    /// The standby that is at `index` in [`Topology::standbys`].
    pub fn standby(index: usize) -> Self {
        Self(Self::FIRST_STANDBY.0 + index as u32)
    }

    /// The position of this standby in [`Topology::standbys`]. The primary has none.
    pub fn standby_index(self) -> usize {
        (self.0 - Self::FIRST_STANDBY.0) as usize
    }

    pub fn number(self) -> u32 {
        self.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId(u32);

impl LinkId {
    /// The position of this link in [`Topology::links`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A host has one network stack: in a lab, one network namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(u32);

impl HostId {
    /// The position of this host in [`Topology::hosts`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a standby gets its WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Uplink {
    pub upstream: NodeId,
    pub link: LinkId,
}

#[derive(Debug, Clone, PartialEq)]
struct Node {
    host: HostId,
    /// The primary has none.
    link: Option<LinkId>,
}

#[derive(Debug, Clone, PartialEq)]
struct Link {
    impairments: Impairments,
    upstream: NodeId,
    /// The host at the near end, if it is not the upstream's own.
    sending_host: Option<HostId>,
    downstream: HostId,
    is_on_primary_line: bool,
}

/// An id means something only in the topology that gave it. With another id, a method may panic.
#[derive(Debug, Clone, PartialEq)]
pub struct Topology {
    nodes: Vec<Node>,
    links: Vec<Link>,
    /// The TCP settings of each host.
    hosts: Vec<TcpSettings>,
    /// What links from the primary begin on. Only its bandwidth and its queue act on packets.
    primary_line: Option<Impairments>,
}

impl Topology {
    /// A primary with no link yet.
    pub fn new(tcp: TcpSettings) -> Self {
        Self {
            nodes: vec![Node {
                host: HostId(0),
                link: None,
            }],
            links: Vec::new(),
            hosts: vec![tcp],
            primary_line: None,
        }
    }

    /// A primary whose standbys are all behind one link.
    pub fn shared_link(link: Impairments, tcp: TcpSettings, standbys: u32) -> Self {
        let mut topology = Self::new(tcp);
        let link = topology.add_link(NodeId::PRIMARY, link, tcp);
        for _ in 0..standbys {
            topology.add_standby(link);
        }
        topology
    }

    /// Adds a link from `upstream` to a new host, which has the settings `tcp`.
    pub fn add_link(
        &mut self,
        upstream: NodeId,
        impairments: Impairments,
        tcp: TcpSettings,
    ) -> LinkId {
        let link = LinkId(self.links.len() as u32);
        let downstream = HostId(self.hosts.len() as u32);
        self.hosts.push(tcp);
        self.links.push(Link {
            impairments,
            upstream,
            sending_host: None,
            downstream,
            is_on_primary_line: false,
        });
        link
    }

    /// Gives the near end of `link` a host of its own, for a sender whose TCP settings are not its node's. Some of
    /// them can only be set for a whole network stack.
    pub fn add_sending_host(&mut self, link: LinkId, tcp: TcpSettings) {
        self.links[link.index()].sending_host = Some(HostId(self.hosts.len() as u32));
        self.hosts.push(tcp);
    }

    /// The links to `standbys` begin on one line. Without a `queue`, it gets that of the longest of them.
    pub fn share_primary_line(
        &mut self,
        standbys: &[NodeId],
        bandwidth: Rate,
        queue: Option<Size>,
    ) {
        for &standby in standbys {
            let link = self.uplink(standby).link;
            self.links[link.index()].is_on_primary_line = true;
        }
        let links = standbys.iter().map(|&it| self.link_to(it));
        let longest = links.max_by_key(|it| it.rtt);
        self.primary_line = longest.map(|longest| Impairments {
            rtt: longest.rtt,
            mtu: longest.mtu,
            bandwidth: RateLimit::At(bandwidth),
            queue,
            ..Impairments::NONE
        });
    }

    pub fn primary_line(&self) -> Option<&Impairments> {
        self.primary_line.as_ref()
    }

    pub fn is_on_primary_line(&self, link: LinkId) -> bool {
        self.links[link.index()].is_on_primary_line
    }

    /// The primary's line, if the link to `standby` begins on it.
    pub fn line_to(&self, standby: NodeId) -> Option<&Impairments> {
        let link = self.uplink(standby).link;
        self.primary_line()
            .filter(|_| self.is_on_primary_line(link))
    }

    pub fn standbys_on_primary_line(&self) -> impl Iterator<Item = NodeId> {
        self.standbys().filter(|&it| self.line_to(it).is_some())
    }

    /// From `start` on, nothing gets to or from the primary.
    pub fn cut_off_primary(&mut self, start: Duration) {
        let for_good = Outage {
            start,
            length: Duration::from_hours(24 * 365),
        };
        for link in self
            .links
            .iter_mut()
            .filter(|it| it.upstream == NodeId::PRIMARY)
        {
            let outages = &mut link.impairments.outage;
            *outages = outages.iter().chain([for_good]).collect();
        }
    }

    pub fn has_sending_host(&self, link: LinkId) -> bool {
        self.links[link.index()].sending_host.is_some()
    }

    /// Adds a standby on the host at the far end of `link`.
    pub fn add_standby(&mut self, link: LinkId) -> NodeId {
        let standby = NodeId(self.nodes.len() as u32);
        self.nodes.push(Node {
            host: self.links[link.index()].downstream,
            link: Some(link),
        });
        standby
    }

    pub fn standbys(&self) -> impl Iterator<Item = NodeId> + use<> {
        (NodeId::FIRST_STANDBY.0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn standby_count(&self) -> u32 {
        self.nodes.len() as u32 - 1
    }

    pub fn links(&self) -> impl Iterator<Item = LinkId> + use<> {
        (0..self.links.len() as u32).map(LinkId)
    }

    pub fn hosts(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    pub fn uplink(&self, standby: NodeId) -> Uplink {
        let link = self.node(standby).link.expect("the primary has no uplink");
        Uplink {
            upstream: self.links[link.index()].upstream,
            link,
        }
    }

    /// The standby that `standby` streams from, unless that is the primary.
    pub fn upstream_standby(&self, standby: NodeId) -> Option<NodeId> {
        Some(self.uplink(standby).upstream).filter(|&upstream| upstream != NodeId::PRIMARY)
    }

    /// The standbys that stream from `node`.
    pub fn followers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.standbys()
            .filter(move |&standby| self.uplink(standby).upstream == node)
    }

    /// All standbys, each after the one that it streams from.
    pub fn upstreams_first(&self) -> Vec<NodeId> {
        let mut standbys: Vec<_> = self.standbys().collect();
        tiny_sort::stable::sort_by_key(&mut standbys, |&id| self.path(id).count());
        standbys
    }

    /// `standby`, and then each standby that its WAL has passed through.
    pub fn path(&self, standby: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(standby), |&node| self.upstream_standby(node))
    }

    /// The times in which any link that leads to `standbys` is down. They are in order, and no two overlap.
    pub fn outages_of(&self, standbys: impl Iterator<Item = NodeId>) -> Vec<Outage> {
        let links: BTreeSet<_> = standbys.map(|standby| self.uplink(standby).link).collect();
        let outages = links.into_iter().flat_map(|it| self.link(it).outage.iter());
        Outage::joined(outages)
    }

    pub fn link(&self, link: LinkId) -> &Impairments {
        &self.links[link.index()].impairments
    }

    pub fn link_to(&self, standby: NodeId) -> &Impairments {
        self.link(self.uplink(standby).link)
    }

    pub fn standbys_on(&self, link: LinkId) -> u32 {
        self.nodes
            .iter()
            .filter(|node| node.link == Some(link))
            .count() as u32
    }

    pub fn host(&self, node: NodeId) -> HostId {
        self.node(node).host
    }

    /// The host whose packets cross `link` in `direction`.
    pub fn source_host(&self, link: LinkId, direction: Direction) -> HostId {
        let link = &self.links[link.index()];
        match direction {
            Direction::Forward => link
                .sending_host
                .unwrap_or_else(|| self.host(link.upstream)),
            Direction::Back => link.downstream,
        }
    }

    pub fn tcp(&self, node: NodeId) -> &TcpSettings {
        self.host_tcp(self.host(node))
    }

    /// The settings of the socket that sends to `standby`.
    pub fn sender_tcp(&self, standby: NodeId) -> &TcpSettings {
        self.host_tcp(self.source_host(self.uplink(standby).link, Direction::Forward))
    }

    pub fn host_tcp(&self, host: HostId) -> &TcpSettings {
        &self.hosts[host.index()]
    }

    fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standbys_share_a_host_only_if_they_share_a_link() {
        let mut topology = Topology::shared_link(Impairments::NONE, TcpSettings::PLAIN, 2);
        let (first, second) = (NodeId::standby(0), NodeId::standby(1));
        let cascade = topology.add_link(second, Impairments::NONE, TcpSettings::PLAIN);
        let third = topology.add_standby(cascade);

        assert_eq!(Vec::from_iter(topology.standbys()), [first, second, third]);
        assert_eq!(topology.standby_count(), 3);
        assert_eq!(topology.standbys_on(topology.uplink(first).link), 2);
        assert_eq!(topology.uplink(third).upstream, second);
        assert_eq!(topology.host(first), topology.host(second));
        assert_ne!(topology.host(second), topology.host(third));
        assert_eq!(
            topology.source_host(cascade, Direction::Forward),
            topology.host(second)
        );
    }
}
