//! What is wrong at one review.

mod commits;
mod wal;

use std::time::Duration;

use super::search::consumer;
use super::standby::{self, Judged};
use super::track::TrackId;
use super::watch::{Server, Watched};
use super::{slots, target};
use crate::results::observation::{Cause, Found, Health, IncidentKind};

pub struct Raised {
    pub kind: IncidentKind,
    /// The place of the server whose views show it.
    pub server: usize,
    pub subject: String,
    /// It tells standbys with one name apart.
    track: Option<TrackId>,
    /// For how long it has gone on, at least.
    pub lasted: Duration,
    pub found: Found,
}

impl Raised {
    fn new(kind: IncidentKind, server: &Server, subject: &str, found: Found) -> Self {
        Self {
            kind,
            server: server.index,
            subject: subject.to_owned(),
            track: None,
            lasted: server.span(),
            found,
        }
    }

    fn lasting(self, lasted: Duration) -> Self {
        Self { lasted, ..self }
    }

    /// It is the same incident, at another review.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.server, &self.subject, self.track)
            == (other.kind, other.server, &other.subject, other.track)
    }
}

/// A client that hangs commits is not healthy, so that changes its verdict.
pub fn raise(watched: &Watched, judged: &mut [Judged]) -> Vec<Raised> {
    let mut raised: Vec<_> = (watched.answering())
        .filter_map(|it| commits::hung(it, judged))
        .collect();
    let judged = &*judged;
    let slots: Vec<_> = slots::all(watched, judged).collect();
    for standby in judged {
        let slot = slots.iter().find(|it| {
            it.user
                .is_some_and(|user| user.track.id == standby.track.id)
        });
        raised.extend(of_standby(watched, standby).map(|mut it| {
            it.found = it
                .found
                .before(&slot.and_then(|it| it.warning()).unwrap_or_default());
            it
        }));
    }
    for (server, diagnosis) in standby::without_answer(watched, judged) {
        let (kind, first) = (IncidentKind::NotStreaming, &watched.servers[0]);
        let is_gone = diagnosis.verdict == Health::Disconnected;
        let found = Raised::new(kind, first, &server.label, diagnosis.found);
        raised.extend(is_gone.then(|| found.lasting(Duration::ZERO)));
    }
    for server in watched.answering() {
        raised.extend(of_lone_subscriptions(server, judged));
        raised.extend(wal::of_server(server));
    }
    let of_slots: Vec<_> = slots
        .iter()
        .filter_map(|it| wal::of_slot(it, &raised))
        .collect();
    raised.extend(of_slots);
    raised
}

fn of_standby(watched: &Watched, standby: &Judged) -> Option<Raised> {
    use Cause::*;
    let Judged { track, diagnosis } = standby;
    let is_tolerated = |lag| diagnosis.verdict != Health::Stuck && target::allows(lag, diagnosis);
    let kind = match (diagnosis.verdict, diagnosis.found.cause) {
        (Health::Healthy | Health::Unknown, _) => return Option::None,
        // These are incidents of its commits or its slot.
        (_, LateFlush | NeverApplies | SlotInvalidated) => return Option::None,
        (_, SubscriptionDisabled | ApplyError | TableSyncError | NoWorker) => {
            IncidentKind::SubscriptionFailing
        }
        (Health::Disconnected, _) => IncidentKind::NotStreaming,
        (_, Unconfirmed) => IncidentKind::WalPilingUp,
        // It does what it was set to do.
        (_, ReplayDelay) => return Option::None,
        _ if watched.max_lag.is_some_and(is_tolerated) => return Option::None,
        _ => IncidentKind::StandbyLagging,
    };
    let lasted = match kind {
        IncidentKind::NotStreaming => track.time_without_stream(),
        _ => track.last().age(),
    };
    Some(Raised {
        track: Some(track.id),
        ..Raised::new(kind, track.upstream, &track.name, diagnosis.found.clone()).lasting(lasted)
    })
}

/// Those whose publisher is not watched, or no longer has their slot.
fn of_lone_subscriptions<'a>(
    server: &'a Server,
    judged: &'a [Judged],
) -> impl Iterator<Item = Raised> {
    let all = server.latest().subscriptions.iter();
    all.filter_map(move |subscription| {
        let is_it = |it: &Judged| {
            it.track.has_own(server)
                && it
                    .track
                    .subscription
                    .is_some_and(|it| it.id == subscription.id)
        };
        let found = consumer::fault_without_publisher(server, subscription)?;
        let kind = IncidentKind::SubscriptionFailing;
        (!judged.iter().any(is_it)).then(|| Raised::new(kind, server, &subscription.name, found))
    })
}
