//! A topology whose links are up, with a network namespace for each host.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use super::netem::NetemLink;
use super::tun::TunLink;
use super::{HostTcp, LinkKind, namespace, ping, source_address};
use crate::network::shaper::{Counters, Direction, Impairments, SharedLine};
use crate::network::socket_options::congestion_failure;
use crate::network::tcp_settings::TcpSettings;
use crate::network::topology::{HostId, LinkId, NodeId, Topology};
use crate::sys::{self, Interface, NetNamespace};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};

/// The lists are in the order of the topology's links and hosts.
#[derive(Debug)]
enum Network {
    Tun {
        links: Vec<TunLink>,
        hosts: Vec<NetNamespace>,
    },
    Netem {
        links: Vec<NetemLink>,
        hosts: Vec<NetNamespace>,
    },
    PrivateLoopback(NetNamespace),
    HostLoopback,
    /// Unix sockets need no network.
    None,
}

#[derive(Debug)]
pub struct Lab {
    network: Network,
    topology: Topology,
}

impl Lab {
    /// Call once in a process, before any thread starts.
    ///
    /// Where namespaces are allowed, it returns in a new process (see [`sys::isolate`]). Every program
    /// started from then on dies with the lab, even after `kill -9`, and process ids are the lab's own.
    pub fn open(kind: LinkKind, topology: &Topology) -> Result<Self> {
        let lab = Self::open_for_programs(kind, topology)?;
        // This is refused only where there are no namespaces at all.
        let _ = sys::isolate_shared_memory();
        Ok(lab)
    }

    /// Keeps the host's System V shared memory, by which PostgreSQL sees that a user's data directory
    /// already has a server.
    pub fn open_for_programs(kind: LinkKind, topology: &Topology) -> Result<Self> {
        topology
            .links()
            .try_for_each(|link| topology.link(link).check())?;
        let network = match kind {
            LinkKind::Tun => {
                namespace::isolate()?;
                open_tun(topology)?
            }
            LinkKind::Netem => {
                namespace::isolate()?;
                let (links, hosts) = NetemLink::open_all(topology)?;
                Network::Netem { links, hosts }
            }
            LinkKind::Loopback => open_loopback(topology.tcp(NodeId::PRIMARY))?,
            LinkKind::Unix => {
                if sys::can_isolate() {
                    namespace::isolate()?;
                }
                Network::None
            }
            LinkKind::Auto | LinkKind::Model => {
                return Err(Failure::input(format!(
                    "link {kind} carries no packets; use netem, tun or loopback"
                )));
            }
        };
        Ok(Self {
            network,
            topology: topology.clone(),
        })
    }

    fn is_shaped(&self) -> bool {
        matches!(self.network, Network::Tun { .. } | Network::Netem { .. })
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// What the link to `standby` really does to a packet, which on loopback is nothing.
    pub fn impairments(&self, standby: NodeId) -> &Impairments {
        static NONE: Impairments = Impairments::NONE;
        if self.is_shaped() {
            self.topology.link_to(standby)
        } else {
            &NONE
        }
    }

    /// Moves the calling thread to the node's host. Threads and programs that it starts are there too.
    pub fn enter(&self, node: NodeId) -> Result<()> {
        self.enter_host(self.topology.host(node))
    }

    fn enter_host(&self, host: HostId) -> Result<()> {
        let namespace = match &self.network {
            Network::Tun { hosts, .. } | Network::Netem { hosts, .. } => &hosts[host.index()],
            Network::PrivateLoopback(namespace) => namespace,
            Network::HostLoopback | Network::None => return Ok(()),
        };
        namespace.enter().or_fail("cannot enter the lab's network")
    }

    /// Does `job` on the node's host, without moving the calling thread.
    pub fn at<T: Send>(&self, node: NodeId, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        namespace::on_own_thread(|| self.enter(node).and_then(|()| job()))
    }

    /// The address at which `standby` reaches its upstream node.
    pub fn upstream_address(&self, standby: NodeId) -> IpAddr {
        self.source_address(standby, Direction::Forward)
    }

    /// Does `job` on the host that sends in `direction` over the uplink of `standby`.
    pub fn at_source<T: Send>(
        &self,
        standby: NodeId,
        direction: Direction,
        job: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let host = self
            .topology
            .source_host(self.topology.uplink(standby).link, direction);
        namespace::on_own_thread(|| self.enter_host(host).and_then(|()| job()))
    }

    /// The address that the host of [`Self::at_source`] has on that link.
    pub(super) fn source_address(&self, standby: NodeId, direction: Direction) -> IpAddr {
        if self.is_shaped() {
            source_address(self.topology.uplink(standby).link, direction).into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        }
    }

    /// A socket that sends in `direction` over the uplink of `standby`.
    pub(super) fn udp_socket(&self, standby: NodeId, direction: Direction) -> Result<UdpSocket> {
        self.at_source(standby, direction, || {
            UdpSocket::bind((self.source_address(standby, direction), 0))
                .or_fail("cannot open a UDP socket")
        })
    }

    /// The median of a few probes. Call while the link is idle. It fails if the link does not give the
    /// round trip that was asked of it.
    pub fn measure_rtt(&self, standby: NodeId) -> Result<Duration> {
        /// A busy machine delays some probes, but not all of so many rounds.
        const ROUNDS: usize = 10;
        let link = self.impairments(standby);
        // Jitter calls for more probes, but also spaces them out.
        let probes = match link.jitter.as_millis() {
            _ if link.jitter.is_zero() => 7,
            ..=25 => 15,
            _ => 5,
        };
        let mut median = Duration::ZERO;
        for _ in 0..ROUNDS {
            let mut trips = self.round_trips(standby, probes)?;
            trips.sort();
            median = trips[trips.len() / 2];
            if !self.is_shaped() || trips.iter().any(|&trip| is_as_asked(link, trip)) {
                return Ok(median);
            }
        }
        Err(Failure::failed(format!(
            "rtt = {} cannot be obeyed: the idle link took {:.1} ms; stop other work on this \
             machine, or use --link model",
            link.rtt.spell(),
            median.as_secs_f64() * 1e3
        )))
    }

    /// Returns `count` round trips. If nearly every packet is lost there are fewer, but at least one.
    pub(super) fn round_trips(&self, standby: NodeId, count: usize) -> Result<Vec<Duration>> {
        let link = self.impairments(standby);
        // Closer probes would queue, or be held back by the jitter of the one before.
        let sending = time_to_send_both_ways(link, Size(32));
        let spacing = (2 * link.jitter + 2 * sending).max(Duration::from_micros(500));
        let near = self.udp_socket(standby, Direction::Forward)?;
        let far = self.udp_socket(standby, Direction::Back)?;
        let trips = ping::round_trips(&near, &far, count, spacing, link.rtt);
        self.check()?;
        match trips.or_fail("cannot measure the round trip")? {
            trips if trips.is_empty() => Err(Failure::failed(format!(
                "no packet came back across the link, whose loss is {}",
                link.loss.spell()
            ))),
            trips => Ok(trips),
        }
    }

    /// Outages, and the emulator's random choices, count from the first call.
    pub fn start_clock(&self) {
        match &self.network {
            Network::Tun { links, .. } => links.iter().for_each(|link| link.emulator.start_clock()),
            Network::Netem { links, .. } => links.iter().for_each(NetemLink::start_clock),
            _ => {}
        }
    }

    /// Totals since the link came up.
    pub fn counters(&self, link: LinkId) -> Option<Counters> {
        match &self.network {
            Network::Tun { links, .. } => links[link.index()].counters(),
            Network::Netem { links, .. } => links[link.index()].counters(),
            _ => None,
        }
    }

    /// The CPU time of all emulators. It includes the kernel's TCP work on each packet that they deliver.
    pub fn emulator_cpu(&self) -> Option<Duration> {
        match &self.network {
            Network::Tun { links, .. } => links.iter().map(|link| link.emulator.cpu_time()).sum(),
            _ => None,
        }
    }

    /// Fails once a thread that a link depends on has failed. What was measured since then is wrong.
    pub fn check(&self) -> Result<()> {
        match &self.network {
            Network::Tun { links, .. } => links.iter().try_for_each(|link| link.emulator.check()),
            Network::Netem { links, .. } => links.iter().try_for_each(NetemLink::check),
            _ => Ok(()),
        }
    }

    /// Call once the lab has carried all that matters. See [`namespace::expire_orphans`].
    pub fn expire_orphans(&self) {
        if let Network::Tun { hosts, .. } | Network::Netem { hosts, .. } = &self.network
            && let Err(failure) = hosts.iter().try_for_each(namespace::expire_orphans)
        {
            tracing::warn!("{failure}");
        }
    }

    pub(super) fn is_in_hosts_network(&self) -> bool {
        matches!(self.network, Network::HostLoopback)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.expire_orphans();
    }
}

fn time_to_send_both_ways(link: &Impairments, size: Size) -> Duration {
    Direction::BOTH
        .into_iter()
        .filter_map(|direction| link.rate(direction))
        .map(|rate| rate.time_for(size))
        .sum()
}

fn is_as_asked(link: &Impairments, round_trip: Duration) -> bool {
    /// A probe with its headers, which takes a while to send on a slow link.
    const PACKET: Size = Size(100);
    let allowed = (link.rtt / 20).max(Duration::from_millis(1))
        + link.jitter * 2
        + time_to_send_both_ways(link, PACKET);
    round_trip.abs_diff(link.rtt) <= allowed
}

fn open_tun(topology: &Topology) -> Result<Network> {
    let hosts = topology
        .hosts()
        .map(|host| namespace::on_own_thread(|| namespace::enter_new(topology.host_tcp(host))))
        .collect::<Result<Vec<_>>>()?;
    let line = topology.primary_line().and_then(SharedLine::new);
    let line_of = |link| line.clone().filter(|_| topology.is_on_primary_line(link));
    let links = topology
        .links()
        .map(|link| TunLink::open(topology, link, &hosts, line_of(link)))
        .collect::<Result<_>>()?;
    Ok(Network::Tun { links, hosts })
}

fn open_loopback(tcp: &TcpSettings) -> Result<Network> {
    if !sys::can_isolate() {
        return hosts_loopback(tcp);
    }
    namespace::isolate()?;
    namespace::on_own_thread(|| {
        let Ok(namespace) = namespace::enter_new(tcp) else {
            return Ok(None);
        };
        Interface::open("lo")
            .and_then(|lo| lo.set_route(Ipv4Addr::LOCALHOST, &tcp.congestion.spell()))
            .map_err(|error| congestion_failure(tcp.congestion, error))?;
        Ok(Some(Network::PrivateLoopback(namespace)))
    })?
    .map_or_else(|| hosts_loopback(tcp), Ok)
}

fn hosts_loopback(tcp: &TcpSettings) -> Result<Network> {
    if HostTcp::read()?.provides(tcp) {
        return Ok(Network::HostLoopback);
    }
    Err(Failure::input(
        "no private network can be made here, so tcp_wmem, tcp_rmem and tcp_slow_start_after_idle \
         must be the host's",
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_round_trip_may_miss_by_a_twentieth_or_a_millisecond() {
        use super::*;

        let passes = |asked, micros| {
            let link = Impairments {
                rtt: Duration::from_millis(asked),
                ..Impairments::NONE
            };
            is_as_asked(&link, Duration::from_micros(micros))
        };
        assert!(passes(80, 83_900) && passes(2, 2_900));
        assert!(!passes(80, 84_100) && !passes(80, 40_000) && !passes(2, 3_100));
    }

    #[cfg(all(target_os = "linux", feature = "linux"))]
    #[test]
    #[ignore = "needs TUN and root"]
    fn each_standby_is_reached_over_its_own_link() {
        use super::*;

        let mut topology = Topology::new(TcpSettings::PLAIN);
        let mut add = |upstream, millis| {
            let link = Impairments {
                rtt: Duration::from_millis(millis),
                ..Impairments::NONE
            };
            let link = topology.add_link(upstream, link, TcpSettings::PLAIN);
            topology.add_standby(link)
        };
        let near = add(NodeId::PRIMARY, 2);
        let standbys = [near, add(NodeId::PRIMARY, 40), add(near, 20)];
        // `Lab::open` would fork, which a test's thread must not.
        let lab = Lab {
            network: open_tun(&topology).unwrap(),
            topology,
        };
        for standby in standbys {
            let link = lab.topology.uplink(standby).link;
            assert_eq!(lab.counters(link).unwrap().forward.offered_segments, 0);
            assert!(lab.measure_rtt(standby).unwrap() >= lab.impairments(standby).rtt);
            assert!(lab.counters(link).unwrap().forward.offered_segments > 0);
        }
    }

    #[cfg(all(target_os = "linux", feature = "linux"))]
    #[test]
    #[ignore = "needs TUN and root"]
    fn unsent_bytes_do_not_outlive_the_lab_for_long() {
        use std::io::Write;
        use std::net::{TcpListener, TcpStream};
        use std::time::Instant;

        use super::*;

        let link = Impairments {
            rtt: Duration::from_millis(2),
            ..Impairments::NONE
        };
        let topology = Topology::shared_link(link, TcpSettings::PLAIN, 1);
        let lab = Lab {
            network: open_tun(&topology).unwrap(),
            topology,
        };
        let address = (lab.upstream_address(NodeId::FIRST_STANDBY), 5432);
        let (listener, sockets) = lab
            .at(NodeId::PRIMARY, || {
                let sockets = std::fs::File::open("/proc/thread-self/net/tcp").unwrap();
                Ok((TcpListener::bind(address).unwrap(), sockets))
            })
            .unwrap();
        let connect = || TcpStream::connect(address).or_fail("cannot connect");
        let _receiver = lab.at(NodeId::FIRST_STANDBY, connect).unwrap();
        let (mut sender, _) = listener.accept().unwrap();
        sender.set_nonblocking(true).unwrap();
        while sender.write(&[0; 8192]).is_ok() {}
        drop(listener);
        let count_sockets = || {
            std::io::Seek::rewind(&mut &sockets).unwrap();
            std::io::read_to_string(&sockets).unwrap().lines().count() - 1
        };
        assert_eq!(count_sockets(), 1);

        drop(lab);
        drop(sender);
        let deadline = Instant::now() + Duration::from_secs(30);
        while count_sockets() > 0 {
            assert!(
                Instant::now() < deadline,
                "the closed socket is still there"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
