//! The incidents of the whole watch, each with its times.

use std::time::Duration;

use super::Watched;
use crate::answers::diagnosis::incidents::Raised;
use crate::results::observation::{Cause, Incident, TimeOfDay};

/// Beyond this many that have ended, the shortest is forgotten.
const MOST_ENDED: usize = 1000;

pub struct Ledger {
    began: TimeOfDay,
    open: Vec<Entry>,
    ended: Vec<Entry>,
}

struct Entry {
    raised: Raised,
    /// The last review that named its cause, since the end of an incident often hides that.
    named: Option<Raised>,
    began: TimeOfDay,
    ended: Option<TimeOfDay>,
    /// What only one review finds is a hiccup, and is not remembered.
    is_confirmed: bool,
}

impl Ledger {
    pub fn new(began: TimeOfDay) -> Self {
        Self {
            began,
            open: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// Takes what is wrong now, and returns what began or ended.
    pub fn update(&mut self, watched: &Watched, mut raised: Vec<Raised>) -> Vec<Incident> {
        let now = self.began + watched.servers[0].latest().at;
        let mut news = Vec::new();
        for mut entry in std::mem::take(&mut self.open) {
            match raised.iter().position(|it| entry.goes_on_in(it)) {
                Some(index) => {
                    let was_confirmed = std::mem::replace(&mut entry.is_confirmed, true);
                    let before = std::mem::replace(&mut entry.raised, raised.remove(index));
                    entry.named = Some(before).filter(is_named).or(entry.named);
                    news.extend((!was_confirmed).then(|| entry.incident(watched)));
                    self.open.push(entry);
                }
                // Nothing says that it has ended.
                None if !watched.servers[entry.raised.server].is_answering() => {
                    self.open.push(entry)
                }
                None if entry.is_confirmed => {
                    let named = entry.named.take().filter(|_| !is_named(&entry.raised));
                    entry.raised = named.unwrap_or(entry.raised);
                    entry.ended = Some(now);
                    // What follows it with another cause begins now.
                    let next = raised.iter_mut().filter(|it| it.is_like(&entry.raised));
                    next.for_each(|it| it.lasted = Duration::ZERO);
                    news.push(entry.incident(watched));
                    self.ended.push(entry);
                }
                None => {}
            }
        }
        self.open.extend(raised.into_iter().map(|raised| Entry {
            began: now.earlier_by(raised.lasted),
            raised,
            named: None,
            ended: None,
            is_confirmed: false,
        }));
        if self.ended.len() > MOST_ENDED {
            tiny_sort::stable::sort_by_key(&mut self.ended, |it| std::cmp::Reverse(it.length()));
            self.ended.truncate(MOST_ENDED);
        }
        news
    }

    /// The worst first: those that go on, and among them the gravest kind.
    pub fn all(&self, watched: &Watched) -> Vec<Incident> {
        let entries = self.open.iter().chain(&self.ended);
        let mut all: Vec<_> = entries.map(|it| it.incident(watched)).collect();
        tiny_sort::stable::sort_by_key(&mut all, |it| {
            (it.ended_at.is_some(), it.kind, it.began_at)
        });
        all
    }
}

fn is_named(raised: &Raised) -> bool {
    raised.found.cause != Cause::Unknown
}

impl Entry {
    /// Catching up after a conflict, say, is an incident of its own, so that both causes are kept.
    fn goes_on_in(&self, raised: &Raised) -> bool {
        let known = Some(&self.raised)
            .filter(|it| is_named(it))
            .or(self.named.as_ref());
        let is_the_same_cause = known.is_none_or(|it| it.found.cause == raised.found.cause);
        raised.is_like(&self.raised) && (is_the_same_cause || !is_named(raised))
    }

    fn length(&self) -> Option<Duration> {
        Some(self.ended?.since(self.began))
    }

    fn incident(&self, watched: &Watched) -> Incident {
        let mut found = self.raised.found.clone();
        if let Some(named) = self.named.as_ref().filter(|_| !is_named(&self.raised)) {
            found = found.before(&format!("Earlier its cause was {}.", named.found.cause));
        }
        // The processes and the state that the lines are about have gone.
        if let Some(advice) = found.advice.as_mut().filter(|_| self.ended.is_some()) {
            advice.lines.clear();
        }
        Incident {
            kind: self.raised.kind,
            server: watched.servers[self.raised.server].label.clone(),
            subject: self.raised.subject.clone(),
            began_at: self.began,
            ended_at: self.ended,
            found,
        }
    }
}
