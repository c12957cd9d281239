//! The links, and how the connections on them open, carry packets and close.

use std::ops::Range;
use std::time::Duration;

use super::agenda::Agenda;
use super::connection::{Connection, Generation, SocketState};
use super::leap::LinkClock;
use super::{Chance, sockets};
use crate::network::shaper::{Counters, Direction, Packet, PerDirection, Pipe, SharedLine};
use crate::network::tcp::{Handshake, Segment, Socket};
use crate::network::tcp_settings::Role;
use crate::network::topology::{LinkId, NodeId, Topology};
use crate::values::units::{Moment, Size};

/// Names one end of one standby's connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EndpointId {
    pub standby: NodeId,
    pub role: Role,
}

impl EndpointId {
    /// The direction in which this end's packets cross the link.
    fn direction(self) -> Direction {
        match self.role {
            Role::Sender => Direction::Forward,
            Role::Receiver => Direction::Back,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum PacketKind {
    Syn,
    SynAck,
    Established,
    /// It stands for FIN too, since either tells the peer's loop that the connection is gone.
    Reset,
}

#[derive(Debug, Clone, Copy)]
struct TcpPacket {
    standby: NodeId,
    generation: Generation,
    kind: PacketKind,
    segment: Segment,
}

impl Packet for TcpPacket {
    type Piece = Self;

    fn segments(&self) -> usize {
        self.segment.segments()
    }

    fn segment_size(&self, index: usize) -> Size {
        self.segment.segment_size(index)
    }

    fn cut(&self, segments: Range<usize>) -> Self {
        Self {
            segment: self.segment.cut(segments),
            ..*self
        }
    }
}

#[derive(Debug)]
pub struct Network {
    /// In the order of the topology's standbys.
    connections: Vec<Connection>,
    /// In the order of the topology's links.
    links: Vec<PerDirection<Pipe<TcpPacket>>>,
    /// Every moment here is by the clock of its link, unless it is said to be in the time of the run.
    clocks: Vec<LinkClock>,
    /// When each link next has a packet to deliver either way, in the time of the run.
    arrivals: Agenda,
    primary_line: Option<SharedLine>,
}

impl Network {
    pub fn new(topology: &Topology, chance: Chance) -> Self {
        let connection = |standby| {
            Connection::new(
                topology.uplink(standby).link,
                sockets::config(topology, standby, Role::Sender, chance.tcp),
                sockets::config(topology, standby, Role::Receiver, chance.tcp),
            )
        };
        let primary_line = topology.primary_line().and_then(SharedLine::new);
        let pipes = |link| {
            PerDirection::from_fn(|direction| {
                let mut pipe = Pipe::new(&chance.link(topology.link(link)), direction);
                pipe.start_clock(Moment::START);
                if direction == Direction::Forward && topology.is_on_primary_line(link) {
                    pipe.begin_on(primary_line.clone());
                }
                pipe
            })
        };
        Self {
            connections: topology.standbys().map(connection).collect(),
            links: topology.links().map(pipes).collect(),
            clocks: topology.links().map(|_| LinkClock::default()).collect(),
            arrivals: Agenda::new(topology.links().count()),
            primary_line,
        }
    }

    pub fn connection(&self, standby: NodeId) -> &Connection {
        &self.connections[standby.standby_index()]
    }

    pub fn connection_mut(&mut self, standby: NodeId) -> &mut Connection {
        &mut self.connections[standby.standby_index()]
    }

    pub fn counters(&self, link: LinkId) -> Counters {
        let pipes = &self.links[link.index()];
        Counters {
            forward: pipes.forward.tally(),
            back: pipes.back.tally(),
            tolerance_us: 0,
        }
    }

    pub fn clock(&self, standby: NodeId) -> LinkClock {
        self.clocks[self.connection(standby).link.index()]
    }

    pub fn stop_clock(&mut self, standby: NodeId) {
        let link = self.connection(standby).link.index();
        self.clocks[link].is_stopped = true;
        self.primary_line.iter().for_each(SharedLine::hold);
        self.note_next_arrival(link);
    }

    /// Starts the clocks that have stood still for `length`.
    pub fn start_clocks(&mut self, length: Duration) {
        self.primary_line.iter().for_each(|line| line.leap(length));
        for link in 0..self.links.len() {
            if std::mem::take(&mut self.clocks[link].is_stopped) {
                self.clocks[link].leapt += length;
                self.links[link].forward.leap(length);
                self.links[link].back.leap(length);
                self.note_next_arrival(link);
            }
        }
    }

    /// See [`Socket::age`].
    pub fn age(&mut self, standby: NodeId, time: Duration) {
        if let SocketState::Open(socket) = &mut self.connection_mut(standby).sender.state {
            socket.age(time);
        }
    }

    /// In the time of the run.
    pub fn next_arrival(&self) -> Moment {
        self.arrivals.first().0
    }

    /// Call whenever a packet has entered or left the link with this index.
    fn note_next_arrival(&mut self, link: usize) {
        let pipes = &self.links[link];
        let due = pipes.forward.next_due().min(pipes.back.next_due());
        self.arrivals.set(link, self.clocks[link].run_time(due));
    }

    /// Starts the standby's handshake, and returns the new generation.
    pub fn connect(&mut self, standby: NodeId, now: Moment) -> Generation {
        let endpoint = &mut self.connection_mut(standby).receiver;
        endpoint.generation += 1;
        let generation = endpoint.generation;
        let handshake = Handshake::begin(&endpoint.config, now);
        self.send_syn(standby, Some(handshake), now);
        generation
    }

    /// Without a handshake, the attempt has failed.
    fn send_syn(&mut self, standby: NodeId, handshake: Option<Handshake>, now: Moment) {
        let endpoint = &mut self.connection_mut(standby).receiver;
        let generation = endpoint.generation;
        endpoint.state = SocketState::Closed;
        if handshake.is_some() {
            endpoint.state = SocketState::Opening {
                since: now,
                handshake,
            };
            let from = EndpointId {
                standby,
                role: Role::Receiver,
            };
            self.send_control(from, generation, PacketKind::Syn, now);
        }
    }

    pub fn close(&mut self, id: EndpointId, generation: Generation, now: Moment) {
        let endpoint = &mut self.connection_mut(id.standby)[id.role];
        if endpoint.generation == generation
            && matches!(std::mem::take(&mut endpoint.state), SocketState::Open(_))
        {
            self.send_control(id, generation, PacketKind::Reset, now);
        }
    }

    /// Sends a packet that carries no data.
    fn send_control(
        &mut self,
        from: EndpointId,
        generation: Generation,
        kind: PacketKind,
        now: Moment,
    ) {
        let packet = TcpPacket {
            standby: from.standby,
            generation,
            kind,
            segment: Segment::default(),
        };
        let link = self.connection(from.standby).link;
        self.links[link.index()][from.direction()].offer(now, &packet);
        self.note_next_arrival(link.index());
    }

    /// Sends what an endpoint has to send, and returns when to call again.
    pub fn transmit(&mut self, id: EndpointId, now: Moment) -> Moment {
        let connection = &mut self.connections[id.standby.standby_index()];
        let link = connection.link.index();
        let pipe = &mut self.links[link][id.direction()];
        let endpoint = &mut connection[id.role];
        let timer = endpoint.next_timer();
        if !std::mem::take(&mut endpoint.needs_transmit) && timer > now {
            return timer;
        }
        match endpoint.state {
            SocketState::Open(ref mut socket) => {
                let generation = endpoint.generation;
                socket.transmit(now, |&segment| {
                    let packet = TcpPacket {
                        standby: id.standby,
                        generation,
                        kind: PacketKind::Established,
                        segment,
                    };
                    pipe.offer(now, &packet)
                });
                if socket.has_given_up() {
                    endpoint.state = SocketState::Closed;
                }
                self.note_next_arrival(link);
            }
            SocketState::Opening { handshake, .. } if timer <= now => {
                self.send_syn(id.standby, handshake.and_then(Handshake::repeat), now)
            }
            _ => {}
        }
        self.connection(id.standby)[id.role].next_timer()
    }

    /// Delivers one packet if one is due, and says where it went. `now` is in the time of the run.
    pub fn deliver(&mut self, now: Moment) -> Option<EndpointId> {
        let (_, link) = self.arrivals.first();
        let now = self.clocks[link].own_time(now);
        let pipes = &mut self.links[link];
        let (pipe, role) = if pipes.forward.next_due() <= now {
            (&mut pipes.forward, Role::Receiver)
        } else {
            (&mut pipes.back, Role::Sender)
        };
        let mut arrived = None;
        pipe.release(now, |packet| arrived.replace(packet).is_none());
        self.note_next_arrival(link);
        let packet = arrived.as_ref()?;
        let to = EndpointId {
            standby: packet.standby,
            role,
        };
        let endpoint = &mut self.connection_mut(to.standby)[role];
        match &mut endpoint.state {
            SocketState::Open(socket)
                if packet.kind == PacketKind::Established
                    && packet.generation == endpoint.generation =>
            {
                socket.receive(&packet.segment, now);
                endpoint.needs_transmit = true;
            }
            _ => self.open_or_close(packet, to, now),
        }
        Some(to)
    }

    fn open_or_close(&mut self, packet: &TcpPacket, at: EndpointId, now: Moment) {
        let generation = packet.generation;
        let run_time = (now + self.clock(at.standby).leapt).since_start();
        let connection = self.connection_mut(at.standby);
        let is_refused = connection.refused.cover(run_time);
        let endpoint = &mut connection[at.role];
        let is_current = generation == endpoint.generation;
        match (packet.kind, &endpoint.state) {
            (PacketKind::Reset, _) if is_current => endpoint.state = SocketState::Closed,
            (PacketKind::Syn, _) if is_refused => {
                self.send_control(at, generation, PacketKind::Reset, now)
            }
            // A standby that connects again has given up its last connection, even if its reset was lost.
            (PacketKind::Syn, _)
                if generation > endpoint.generation || (is_current && endpoint.is_opening()) =>
            {
                if !is_current {
                    let reset = endpoint
                        .socket()
                        .map(|it| it.next_timer() + it.report(now).least_rtt);
                    endpoint.generation = generation;
                    endpoint.state = SocketState::Opening {
                        since: now,
                        handshake: None,
                    };
                    endpoint.needs_transmit = false;
                    connection.old_sender_is_reset_at = reset.unwrap_or(now);
                    (connection.messages, connection.replies) = Default::default();
                }
                self.send_control(at, generation, PacketKind::SynAck, now);
            }
            (PacketKind::SynAck | PacketKind::Established, &SocketState::Opening { since, .. })
                if is_current =>
            {
                let mut socket = Box::new(Socket::new(&endpoint.config, now - since, now));
                if packet.kind == PacketKind::Established {
                    socket.receive(&packet.segment, now);
                }
                endpoint.state = SocketState::Open(socket);
                endpoint.needs_transmit = true;
            }
            (PacketKind::Established, _) => {
                self.send_control(at, generation, PacketKind::Reset, now)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::network::shaper::Impairments;
    use crate::network::tcp_settings::TcpSettings;

    #[test]
    fn each_handshake_takes_the_round_trip_of_its_own_link() {
        let mut topology = Topology::new(TcpSettings::PLAIN);
        let [far, near] = [80, 20].map(|millis| {
            let link = Impairments {
                rtt: Duration::from_millis(millis),
                ..Impairments::NONE
            };
            let link = topology.add_link(NodeId::PRIMARY, link, TcpSettings::PLAIN);
            topology.add_standby(link)
        });
        let mut network = Network::new(&topology, Chance::USUAL);
        network.connect(far, Moment::START);
        network.connect(near, Moment::START);
        let mut opened = Vec::new();
        while network.next_arrival() < Moment::NEVER {
            let now = network.next_arrival();
            let at = network.deliver(now).unwrap();
            if network.connection(at.standby)[at.role].socket().is_some() {
                opened.push((at.standby, now.since_start().as_millis()));
            }
        }
        assert_eq!(opened, [(near, 20), (far, 80)]);
    }
}
