//! Sorts the rows of the recent looks into tracks, and finds the track of each watched server.

use std::collections::HashMap;
use std::time::Duration;

use super::track::{Origin, Point, Track, TrackId};
use super::watch::{Server, Watched};
use crate::backends::postgres::inspect::rows::{Look, Process, Receiver, Subscription};
use crate::results::observation::StandbyKind;
use crate::values::units::Size;

/// A walsender starts within this many seconds of the receiver that connects to it.
const TIME_TO_CONNECT: f64 = 10.0;
/// A standby's look may come this much later than the looks' own rhythm explains.
const SLOW_ANSWER: Duration = Duration::from_secs(2);
/// A name is cut to this length on the server that is given it.
const LONGEST_NAME: usize = 63;

pub struct Paired<'a> {
    watched: &'a Watched,
    pub tracks: Vec<Track<'a>>,
    /// The row of each server that has one.
    pub pairs: HashMap<usize, TrackId>,
    pub notes: Vec<String>,
}

pub fn pair(watched: &Watched) -> Paired<'_> {
    let tracks = watched.answering().flat_map(|it| from_senders(watched, it));
    let mut paired = Paired {
        watched,
        tracks: tracks.collect(),
        pairs: HashMap::new(),
        notes: Vec::new(),
    };
    let seen = || watched.servers.iter().filter(|it| !it.looks.is_empty());
    paired.match_rows(seen().filter(|it| it.is_answering()));
    for server in seen() {
        let subscriptions = server.latest().subscriptions.iter();
        let subscribed = subscriptions.filter(|it| paired.add_subscription(server, it));
        if subscribed.count() == 0 && !paired.pairs.contains_key(&server.index) {
            paired.add_without_row(server);
        }
    }
    paired.tracks.iter_mut().for_each(Track::complete);
    paired
}

fn from_senders<'a>(watched: &'a Watched, server: &'a Server) -> Vec<Track<'a>> {
    let (clients, mut tracks) = (&server.roster.clients, Vec::new());
    let mut places = HashMap::new();
    for (&number, client) in clients {
        places.insert(number, tracks.len());
        let id = TrackId::Row(server.index, number);
        let mut track = Track::new(id, watched, server, client.sender.name.clone());
        track.points.retain(|it| it.at >= client.first_seen);
        track.client = Some(client);
        track.slot = client.slot.as_ref().map(|it| it.name.as_str());
        track.kind = StandbyKind::of(client.slot.as_ref().is_some_and(|it| it.is_logical));
        tracks.push(track);
    }
    for (from_end, look) in server.looks.iter().rev().enumerate() {
        for sender in look.senders() {
            let points = places.get(&sender.client).map(|&it| &mut tracks[it].points);
            if let Some(point) = points.and_then(|it| it.iter_mut().nth_back(from_end)) {
                point.sender = Some(sender);
            }
        }
    }
    tracks
}

impl<'a> Paired<'a> {
    /// Rows need not have unique names, so all standbys are matched together: first each that has only
    /// one row left, and then the pair that fits best.
    fn match_rows(&mut self, servers: impl Iterator<Item = &'a Server>) {
        let mut open = Vec::new();
        for server in servers {
            let Some(receiver) = server.latest().receiver() else {
                continue;
            };
            let rows = self.tracks.iter().enumerate();
            open.extend(
                rows.filter_map(|(row, it)| Some((misfit(it, server, receiver)?, server, row))),
            );
        }
        tiny_sort::stable::sort_by_key(&mut open, |&(misfit, ..)| misfit);
        while !open.is_empty() {
            let mut choices = HashMap::<_, usize>::new();
            for (_, server, _) in &open {
                *choices.entry(server.index).or_default() += 1;
            }
            let forced = open
                .iter()
                .find(|(_, server, _)| choices[&server.index] == 1);
            let &(_, server, row) = forced.unwrap_or(&open[0]);
            open.retain(|it| it.1.index != server.index && it.2 != row);
            self.attach(row, server);
        }
    }

    fn add_without_row(&mut self, server: &'a Server) {
        let (watched, label) = (self.watched, &server.label);
        let (first, latest) = (&watched.servers[0], server.latest());
        let slot = server.facts.setting("primary_slot_name");
        let had = |track: &Track| {
            let has_left = track.last().sender.is_none();
            let was_its_row = watched.pairs.get(&server.index) == Some(&track.id);
            let had_its_slot = has_left && slot.is_some() && track.slot == slot;
            track.own.is_none() && (was_its_row || had_its_slot && latest.in_recovery)
        };
        let is_streaming = server.is_answering() && latest.receiver().is_some();
        if let Some(row) = self.tracks.iter().position(had).filter(|_| !is_streaming) {
            return self.attach(row, server);
        }
        let is_a_second_primary = server.index > 0
            && !first.latest().in_recovery
            && first.shares_cluster_with(server)
            && latest.subscriptions.is_empty();
        if !latest.in_recovery && !is_a_second_primary {
            return;
        }
        let (upstream, origin) = upstream_of(watched, server);
        if is_streaming && server.index > 0 {
            self.notes.push(format!(
                "{label} has no row in a watched server's pg_stat_replication, so it is taken at \
                 its own word"
            ));
        }
        let name = if server.index == 0 {
            "(this server)"
        } else {
            label
        };
        self.tracks.push(Track {
            slot,
            origin,
            ..Track::new(
                TrackId::Server(server.index),
                watched,
                upstream,
                name.to_owned(),
            )
        });
        self.attach(self.tracks.len() - 1, server);
    }

    /// False if no watched server has its slot.
    fn add_subscription(&mut self, server: &'a Server, subscription: &'a Subscription) -> bool {
        let found = self.watched.answering().find_map(|publisher| {
            let slot = publisher.latest().slot(subscription.slot.as_ref()?)?;
            (slot.is_logical && !slot.is_synced).then_some((publisher, slot.name.as_str()))
        });
        let Some((publisher, slot)) = found else {
            return false;
        };
        let is_its = |it: &Track| it.upstream.index == publisher.index && it.slot == Some(slot);
        let row = self.tracks.iter().position(is_its).unwrap_or_else(|| {
            let id = TrackId::Subscription(server.index, subscription.id);
            self.tracks.push(Track {
                kind: StandbyKind::Logical,
                slot: Some(slot),
                ..Track::new(id, self.watched, publisher, subscription.name.clone())
            });
            self.tracks.len() - 1
        });
        self.tracks[row].subscription = Some(subscription);
        self.attach(row, server);
        true
    }

    /// Gives each point the server's look that is nearest in time, unless it was not answering then.
    fn attach(&mut self, row: usize, server: &'a Server) {
        let track = &mut self.tracks[row];
        if matches!(track.id, TrackId::Row(..)) && !track.is_logical() {
            self.pairs.insert(server.index, track.id);
            // A walsender holds its slot only while it streams.
            track.slot = track.slot.or(server.facts.setting("primary_slot_name"));
        }
        track.own = Some(server);
        let interval = track.upstream.span() / (track.upstream.looks.len() as u32 - 1).max(1);
        for point in &mut track.points {
            let index = (server.looks).partition_point(|look| look.at <= point.at + interval / 2);
            let patience = match server.failure {
                Some(_) if index == server.looks.len() => interval / 2,
                _ => interval + SLOW_ANSWER,
            };
            let look = &server.looks[index.saturating_sub(1)];
            point.own = Some(look).filter(|look| look.at.abs_diff(point.at) <= patience);
        }
    }
}

/// How badly a row fits a standby, with the weightiest sign first. None if it cannot be its row.
fn misfit(track: &Track, standby: &Server, receiver: &Receiver) -> Option<([bool; 3], u64, Size)> {
    let (row, own) = (track.last(), standby.latest());
    let sender = row.sender?;
    let start = |at: Duration, process: Option<&Process>| {
        Some(at.as_secs_f64() - process?.age?.as_secs_f64())
    };
    let starts =
        start(row.at, sender.process.as_ref()).zip(start(own.at, receiver.process.as_ref()));
    let distance = starts.map_or(0.0, |(its, ours)| (its - ours).abs());
    // Without privileges the receiver's row has only its pid.
    let name = receiver
        .name
        .as_deref()
        .or(standby.facts.setting("cluster_name"));
    let name = receiver
        .status
        .as_ref()
        .map(|_| name.unwrap_or("walreceiver"));
    // A server replaces all but ASCII in a name, and a keyword in one cannot be told from the next.
    let name = name.filter(|it| it.is_ascii() && !sender.name.contains('='));
    let is_possible = track.upstream.index != standby.index
        && track.upstream.shares_cluster_with(standby)
        && !track.is_logical()
        && !track.is_temporary()
        && !(row.only_receives() && receiver.is_streaming() && sender.positions.write.is_some())
        && distance < TIME_TO_CONNECT
        && name.is_none_or(|it| it[..it.len().min(LONGEST_NAME)] == sender.name)
        && (receiver.slot.as_deref().zip(track.slot)).is_none_or(|(its, ours)| its == ours);
    // A row cannot be ahead of what its standby says at the same time or later.
    let is_ahead = |look: &Look, row: &Point| {
        row.at <= look.at && row.sender.and_then(|it| it.positions.apply) > look.replayed
    };
    let port = receiver.upstream_port.map(u64::from);
    let signs = [
        track.points.iter().any(|it| is_ahead(own, it)) || track.slot != receiver.slot.as_deref(),
        port.is_some() && port != track.upstream.facts.number("port"),
        sender.address != standby.facts.address,
    ];
    let gap = (sender.positions.apply.zip(own.replayed)).map(|(a, b)| (a - b).max(b - a));
    is_possible.then_some((signs, distance as u64, gap.unwrap_or_default()))
}

/// The watched server to measure a standby against that has no row. It is itself if there is none.
fn upstream_of<'a>(watched: &'a Watched, standby: &'a Server) -> (&'a Server, Origin) {
    let (source, latest) = (&standby.facts.source, standby.latest());
    let names = |list: &Option<String>, wanted: [Option<String>; 2]| {
        let mut items = list.as_ref()?.split(',');
        Some(items.any(|it| wanted.iter().flatten().any(|wanted| wanted == it)))
    };
    let origin = |server: &Server| {
        let (host, port) = server.label.rsplit_once(':').unzip();
        let (facts, owned) = (&server.facts, |it: Option<&str>| it.map(str::to_owned));
        let ports = names(&source.port, [owned(port), owned(facts.setting("port"))]);
        let hosts = names(
            &source.host,
            [owned(host), facts.address.map(|it| it.to_string())],
        );
        match (ports, hosts) {
            (Some(false), _) => Origin::Elsewhere,
            (_, Some(true)) => Origin::Certain,
            _ => Origin::Assumed,
        }
    };
    let is_streaming = latest.receiver().is_some_and(Receiver::is_streaming);
    let others = watched.answering().filter(|it| it.index != standby.index);
    let candidates = others.map(|it| (it, origin(it))).filter(|&(it, origin)| {
        let is_its_primary = !it.latest().in_recovery && it.shares_cluster_with(standby);
        is_its_primary || origin == Origin::Certain && !is_streaming
    });
    let best = candidates.min_by_key(|&(it, origin)| (origin, it.index));
    best.unwrap_or((standby, Origin::Elsewhere))
}
