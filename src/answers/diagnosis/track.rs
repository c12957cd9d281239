//! One standby over the recent looks: how far it had come at each, and how long its WAL had waited.

use std::time::Duration;

use super::waits::{is_idle, waits_for_a_snapshot};
use super::watch::{Client, Reference, Server, Watched};
use crate::backends::postgres::inspect::rows::{Look, Process, Sender, Subscription, Worker};
use crate::replication::primary::Stages;
use crate::results::observation::StandbyKind;
use crate::values::tcp_info::TcpConnection;
use crate::values::units::{Rate, Size};
use crate::wal::lsn::Lsn;

/// A flush that ends at a page boundary may leave this much of a record that cannot be replayed yet.
const PARTIAL_RECORD: Size = Size::kib(64);
/// A sender asks for a reply after half of `wal_sender_timeout`. This is that at its default.
const USUAL_REPLY_REQUEST: Duration = Duration::from_secs(30);
const TIME_TO_REPLY: Duration = Duration::from_secs(5);

/// What makes a track the same at the next review. Each holds the place of a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TrackId {
    /// A client in that server's roster.
    Row(usize, u32),
    /// That server itself, which has no row.
    Server(usize),
    /// A subscription of that server's, which has no row.
    Subscription(usize, u32),
}

/// Whether the server that a standby is measured against is the one that it connects to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Certain,
    Assumed,
    Elsewhere,
}

pub struct Track<'a> {
    pub id: TrackId,
    pub watched: &'a Watched,
    pub upstream: &'a Server,
    pub origin: Origin,
    pub name: String,
    pub kind: StandbyKind,
    pub slot: Option<&'a str>,
    /// One for each look at the upstream since it first appeared. There is at least one.
    pub points: Vec<Point<'a>>,
    pub client: Option<&'a Client>,
    pub own: Option<&'a Server>,
    pub subscription: Option<&'a Subscription>,
    pub has_exact_position: bool,
}

#[derive(Clone, Default)]
pub struct Point<'a> {
    pub at: Duration,
    /// The upstream's position.
    pub position: Lsn,
    pub sender: Option<&'a Sender>,
    /// The standby's own views at about that time.
    pub own: Option<&'a Look>,
    /// Its subscription's apply worker.
    pub leader: Option<&'a Worker>,
    /// The best that either server knows. For a client that does not replay, `apply` is what it has been given.
    pub reached: Stages<Option<Lsn>>,
    /// How long the oldest WAL that each stage lacks has waited, at least.
    pub waited: Stages<Option<Duration>>,
    /// Its age is close to the truth, and not only a lower bound.
    pub is_age_known: bool,
    /// A reply has come since the look before.
    pub has_replied: bool,
    pub reply_age: Option<Duration>,
    is_logical: bool,
}

impl<'a> Point<'a> {
    pub fn behind(&self) -> Stages<Option<Size>> {
        self.reached.map(|at| Some(self.position - at?))
    }

    pub fn lag(&self) -> Size {
        self.behind().apply.unwrap_or_default()
    }

    pub fn age(&self) -> Duration {
        self.waited.apply.unwrap_or_default()
    }

    pub fn tcp(&self) -> Option<&'a TcpConnection> {
        self.sender?.tcp.as_deref()
    }

    pub fn walsender(&self) -> Option<&'a Process> {
        self.sender?.process.as_ref()
    }

    /// A look holds a snapshot too, so replay may wait for the very look that sees it wait. Such a look says nothing.
    pub fn startup(&self) -> Option<&'a Process> {
        let own = self.own?;
        let waits_for_us = |it: &Process| waits_for_a_snapshot(it) && own.oldest_snapshot.is_none();
        own.startup.as_ref().filter(|it| !waits_for_us(it))
    }

    /// It is no PostgreSQL server but a client, such as `pg_receivewal` or one that captures changes.
    /// Those report their positions only now and then.
    pub fn only_receives(&self) -> bool {
        let is_client = |it: &Sender| {
            it.positions.sent.is_some()
                && (it.positions.apply.is_none()
                    || self.is_logical && it.is_subscriber == Some(false))
        };
        self.own.is_none() && self.sender.is_some_and(is_client)
    }

    /// The end of the last WAL that reached it. After a reconnect that is before what it has, since it
    /// streams its segment again from the start.
    pub fn arrived(&self) -> Option<Lsn> {
        let reported = self.sender.filter(|_| !self.only_receives());
        let own = || self.own?.receiver()?.written;
        (reported.and_then(|it| it.positions.write).or_else(own)).or(self.reached.write)
    }

    pub fn streams_again(&self) -> bool {
        !self.is_logical
            && self.arrived().is_some()
            && self.arrived() < self.reached.flush.max(self.reached.apply)
            && self.has_nothing_to_replay()
    }

    /// Replay has taken every whole record that the standby has flushed.
    fn has_nothing_to_replay(&self) -> bool {
        let Some((flushed, applied)) = self.reached.flush.zip(self.reached.apply) else {
            return false;
        };
        let waits_for_wal = self.startup().and_then(|it| it.wait.as_ref());
        let waits_for_wal = waits_for_wal.is_some_and(|wait| wait.is_idle())
            && self.own.and_then(|it| it.received) == Some(flushed);
        flushed <= applied
            || flushed.is_page_start() && (flushed - applied <= PARTIAL_RECORD || waits_for_wal)
    }
}

impl<'a> Track<'a> {
    pub fn new(id: TrackId, watched: &'a Watched, upstream: &'a Server, name: String) -> Self {
        let mut track = Self {
            id,
            watched,
            upstream,
            origin: Origin::Certain,
            name,
            kind: StandbyKind::Physical,
            slot: None,
            points: Vec::new(),
            client: None,
            own: None,
            subscription: None,
            has_exact_position: upstream.reference.is_exact,
        };
        let reference = track.reference();
        let point = |look: &Look| Point {
            at: look.at,
            position: reference.at(look),
            ..Point::default()
        };
        track.points = upstream.looks.iter().map(point).collect();
        track
    }

    fn reference(&self) -> &'a Reference {
        match self.is_alone() {
            true => &self.upstream.told,
            false => &self.upstream.reference,
        }
    }

    /// Its upstream is not watched, so it knows only of the WAL that has reached it.
    pub fn is_alone(&self) -> bool {
        self.id == TrackId::Server(self.upstream.index)
    }

    pub fn has_own(&self, server: &Server) -> bool {
        self.own.is_some_and(|own| own.index == server.index)
    }

    /// It is how `server` gets its WAL.
    pub fn is(&self, server: &Server) -> bool {
        self.has_own(server) && !self.is_logical()
    }

    pub fn last(&self) -> &Point<'a> {
        self.points.last().expect("a track has a point")
    }

    pub fn last_sender(&self) -> Option<&'a Sender> {
        Some(&self.client?.sender)
    }

    pub fn only_receives(&self) -> bool {
        self.points
            .iter()
            .rfind(|it| it.sender.is_some())
            .is_some_and(Point::only_receives)
    }

    pub fn is_logical(&self) -> bool {
        self.kind == StandbyKind::Logical
    }

    /// No look showed how long its WAL had waited, so the truth may be far more than the watch could count.
    pub fn is_age_a_lower_bound(&self) -> bool {
        !self.points.iter().any(|point| point.is_age_known)
    }

    pub fn noun(&self) -> &'static str {
        match self.kind {
            _ if self.only_receives() => "client",
            StandbyKind::Logical => "subscriber",
            StandbyKind::Physical => "standby",
        }
    }

    /// What advice calls the host of its walsender.
    pub fn sending_host(&self) -> String {
        match self.origin {
            Origin::Elsewhere => "its upstream".to_owned(),
            _ => self.upstream.in_advice(),
        }
    }

    /// A standby that has no row on the upstream is taken at its own word.
    pub fn is_connected(&self) -> bool {
        let last = self.last();
        let own = self.own.filter(|it| it.is_answering()).map(Server::latest);
        // A refused view is no sign of a lost connection.
        let receives = |own: &Look| {
            let view = own.receiver.as_ref();
            own.in_recovery && view.is_none_or(|it| it.as_ref().is_some_and(|it| it.is_streaming()))
        };
        match (self.client, self.kind) {
            (Some(_), StandbyKind::Logical) => last.sender.is_some(),
            // A walsender outlives a standby that has gone without a word.
            (Some(_), StandbyKind::Physical) => last.sender.is_some() && own.is_none_or(receives),
            (None, StandbyKind::Logical) => last.leader.is_some_and(|it| it.received.is_some()),
            (None, StandbyKind::Physical) => own.is_some_and(receives),
        }
    }

    /// For how long it has not streamed, at least.
    pub fn time_without_stream(&self) -> Duration {
        let slot = self.slot.and_then(|it| self.upstream.latest().slot(it));
        let inactive = slot.and_then(|it| it.inactive_for).unwrap_or_default();
        let seen = self
            .client
            .map_or(self.upstream.first_look_at, |it| it.last_seen);
        match self.client {
            Some(_) => self.last().at - seen,
            None => inactive.max(self.last().at - seen),
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.client.is_some_and(Client::is_temporary)
    }

    /// It cannot be a server that the user named and that did not answer.
    pub fn is_accounted_for(&self) -> bool {
        self.own.is_some() || !self.is_connected() || self.is_temporary() || self.only_receives()
    }

    /// The shortest round trip, which only the socket tells.
    pub fn round_trip(&self) -> Option<Duration> {
        self.client?.min_rtt
    }

    /// Fills in all that follows from the rows.
    pub fn complete(&mut self) {
        self.time_replies();
        let (upstream, reference, is_logical) =
            (self.upstream, self.reference(), self.is_logical());
        let timeout = upstream.facts.time("wal_sender_timeout");
        let reply_due = timeout.map_or(USUAL_REPLY_REQUEST, |it| it / 2) + TIME_TO_REPLY;
        let last_known = self.last_sender().map(|it| it.positions);
        let mut before = last_known.unwrap_or_default();
        before.apply = before.apply.or(before.write);
        let (mut worker, slot) = (WorkerProgress::default(), self.slot.filter(|_| is_logical));
        for (point, look) in self
            .points
            .iter_mut()
            .rev()
            .zip(upstream.looks.iter().rev())
            .rev()
        {
            point.is_logical = is_logical;
            let subscription = self.subscription.zip(point.own);
            point.leader = subscription.and_then(|(it, own)| own.leader_of(it.id));
            let mut now = reached(point, self.kind, reply_due, before);
            let confirmed = slot.and_then(|it| look.slot(it)?.confirmed);
            now.flush = now.flush.max(confirmed);
            now.apply = now.apply.max(confirmed).max(worker.applied(point.leader));
            (point.reached, before) = (now, now);
            time_waits(point, self.kind, reference);
        }
    }

    /// For a client that reads all and does not confirm it, which keeps the WAL just the same.
    pub fn count_only_what_is_confirmed(&mut self) {
        let reference = self.reference();
        for point in &mut self.points {
            (point.reached.apply, point.waited.apply) = (point.reached.flush, point.waited.flush);
            let wait = point.reached.flush.map(|it| reference.wait(it, point.at));
            point.is_age_known = wait.is_some_and(|(_, most)| most.is_some());
        }
    }

    /// A reply that came during the watch is timed by our own clock, since the standby's may be wrong.
    fn time_replies(&mut self) {
        let reply = |point: &Point| {
            let sender = point.sender?;
            let Stages {
                write,
                flush,
                apply,
                ..
            } = sender.positions;
            Some((sender.reply_time, write, flush, apply))
        };
        let first = reply(&self.points[0]);
        let is_silent = self.points.iter().all(|point| reply(point) == first);
        let (mut before, mut since) = (first, self.points[0].at);
        for point in &mut self.points {
            point.has_replied = point.sender.is_some() && reply(point) != before;
            if point.has_replied {
                (before, since) = (reply(point), point.at);
            }
            let sender = point.sender.filter(|it| it.state.is_some());
            point.reply_age = sender.map(|sender| {
                let told = sender.reply_age.filter(|_| is_silent).unwrap_or_default();
                told.max(point.at - since)
            });
        }
    }
}

/// How far an apply worker has got. It notes a message's position before it applies the message, and
/// that of a commit is the transaction's end.
#[derive(Default)]
struct WorkerProgress {
    received: Option<Lsn>,
    /// What it had received before that, and so has applied.
    earlier: Option<Lsn>,
}

impl WorkerProgress {
    fn applied(&mut self, worker: Option<&Worker>) -> Option<Lsn> {
        let received = worker.and_then(|it| it.received);
        let has_moved = self.received.is_some() && received > self.received;
        if received != self.received {
            (self.earlier, self.received) = (self.received.filter(|_| has_moved), received);
        }
        match worker?.process.as_ref() {
            Some(process) if is_idle(process) => received,
            _ if has_moved => received.map(|it| Lsn(it.0 - 1)),
            _ => self.earlier,
        }
    }
}

fn reached(
    point: &Point,
    kind: StandbyKind,
    reply_due: Duration,
    before: Stages<Option<Lsn>>,
) -> Stages<Option<Lsn>> {
    let mut reached = point.sender.map_or(before, |sender| sender.positions);
    if point.only_receives() {
        // A subscriber's socket carries rows, whose size says nothing about the WAL.
        let tcp = point.tcp().filter(|_| kind == StandbyKind::Physical);
        let queued = tcp.map_or(Size::ZERO, |tcp| tcp.info.in_flight + tcp.info.unsent);
        let given = reached
            .sent
            .map(|sent| Lsn(sent.0.saturating_sub(queued.bytes())));
        let is_overdue = point.reply_age > Some(reply_due) && reached.write.is_some();
        reached.apply = reached.write.max(given.filter(|_| !is_overdue));
    }
    if let Some(own) = point.own.filter(|_| kind == StandbyKind::Physical) {
        reached.apply = reached.apply.max(own.replayed);
        reached.flush = reached.flush.max(own.received).max(own.replayed);
        reached.write = reached.write.max(reached.flush);
    }
    reached
}

/// PostgreSQL's own times are those of the last reply, so the looks raise them when they are stale, and cap them.
fn time_waits(point: &mut Point, kind: StandbyKind, reference: &Reference) {
    let now = match (point.sender, point.own) {
        (None, Some(own)) => own.at.min(point.at),
        _ => point.at,
    };
    let sender = point.sender.filter(|_| !point.only_receives());
    let (reported, mut told) = sender.map(|it| (it.positions, it.lags)).unwrap_or_default();
    let is_physical = kind == StandbyKind::Physical && !point.only_receives();
    let is_replayed = is_physical && point.has_nothing_to_replay();
    // A standby replies as soon as replay runs out of WAL, so WAL that waited at its last reply still does.
    if is_physical && reported.flush > point.reached.apply {
        told.apply = told.apply.max(point.reply_age);
    }
    let mut reached = point.reached;
    if is_replayed {
        reached.apply = reached.apply.max(reached.flush);
    }
    let position = point.position;
    point.waited = reached.zip(told).map(|(reached, told)| {
        if reached? >= position {
            return Some(Duration::ZERO);
        }
        let (least, most) = reference.wait(reached?, now);
        let most = most.filter(|_| reference.is_exact).unwrap_or(Duration::MAX);
        Some(told.unwrap_or_default().min(most).max(least))
    });
    let is_of_the_watch = |at: Option<Lsn>| {
        at.is_some_and(|at| at >= position || reference.wait(at, now).1.is_some())
    };
    let is_told = point.has_replied && point.sender.is_some_and(|it| it.lags.apply.is_some());
    // PostgreSQL's times start when the walsender comes to the WAL, so they miss a backlog that waits before it.
    let is_sender_behind = match kind {
        StandbyKind::Physical => point.sender.and_then(|it| it.state.as_deref()) == Some("catchup"),
        StandbyKind::Logical => !is_of_the_watch(reached.sent),
    };
    point.is_age_known = is_of_the_watch(reached.apply) || is_told && !is_sender_behind;
}

/// The time from the first of these points to the last.
pub fn span(points: &[Point]) -> Duration {
    let ends = points.first().zip(points.last());
    ends.map_or(Duration::ZERO, |(first, last)| last.at - first.at)
}

/// How fast a position moved over these points.
pub fn rate(points: &[Point], position: impl Fn(&Point) -> Option<Lsn>) -> Option<Rate> {
    let moved = position(points.last()?)? - position(points.first()?)?;
    (points.len() > 1).then(|| Rate::of(moved, span(points)))
}

/// The share of the items for which something holds; zero if there are none.
pub fn share<T>(items: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    items.iter().filter(|it| holds(it)).count() as f64 / items.len().max(1) as f64
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values
        .into_iter()
        .fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + it));
    (count > 0.0).then(|| sum / count)
}

pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort();
    let middle = values.len() / 2;
    values.into_iter().nth(middle)
}
