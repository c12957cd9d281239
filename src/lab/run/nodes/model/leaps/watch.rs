//! Watching the samples for changes and for steady regimes.

use std::rc::Rc;
use std::time::Duration;

use super::figures::Levels;
use super::memory::Rise;
use super::regime::{Commits, Flow, State, whole_cycles};
use super::stretch::{StreamStretch, Stretch, has_caught_up};
use super::{Leaps, StandIn, segment_pause};
use crate::backends::model::Simulation;
use crate::lab::run::sample::{Sample, Samples};
use crate::network::topology::NodeId;
use crate::replication::streaming::Shared;
use crate::spec::StandbySpec;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

/// A pause at each segment's end changes no rate or percentile if a segment takes this many times as long.
const RARE_PAUSE: u32 = 400;

impl Leaps<'_> {
    /// Takes the samples after a leap or after playing, and adds what the loops have not seen.
    pub fn complete(&mut self, samples: &mut Samples, simulation: &Simulation) {
        let now = simulation.now();
        let mut has_changed = std::mem::take(&mut self.had_news);
        has_changed |= self
            .primary
            .as_ref()
            .is_some_and(|it| it.lock().take_upset());
        for ((&standby, sample), stream) in samples.iter_mut().zip(&mut self.streams) {
            let connections = simulation.open_connections(standby);
            if connections[0] != stream.connections[0] {
                stream.counts.forget_connection();
            }
            has_changed |= std::mem::replace(&mut stream.connections, connections) != connections;
            if !self.skipped.is_zero() {
                stream.counts.add_to(sample);
            }
        }
        if let Some(before) = self.last.take() {
            has_changed |= self.has_changed(&before, samples);
            if !self.is_leaping {
                self.watch(&before, samples, now);
            }
        }
        self.follow_load(samples, now, has_changed);
        if !self.is_leaping && self.stretch_is_whole() {
            self.end_stretch(samples, now);
        }
        self.last = Some(samples.clone());
        self.show_typical_levels(samples);
    }

    fn has_changed(&self, before: &Samples, samples: &Samples) -> bool {
        let [from, now] = [before, samples].map(|it| it[&NodeId::FIRST_STANDBY].at);
        let has_left_state = |state: &State| {
            let is_on_time = || {
                self.primary
                    .as_ref()
                    .is_some_and(|it| it.lock().overdue(now).is_zero())
            };
            let has_left = |(standby, sample): (&NodeId, &Sample)| match state.of(*standby).flow {
                Flow::Behind => has_caught_up(&before[standby], sample),
                Flow::Stalled | Flow::Idle => {
                    before[standby].progress.bytes != sample.progress.bytes
                }
                Flow::KeepingUp => false,
            };
            samples.iter().any(has_left) || (state.commits == Commits::Overdue && is_on_time())
        };
        let is_synchronous = |it: &Sample| it.load.map(|load| load.is_synchronous);
        self.story.next_event(from, self.started()) < now
            || self.state.as_ref().is_some_and(has_left_state)
            || !before
                .values()
                .map(is_synchronous)
                .eq(samples.values().map(is_synchronous))
    }

    fn watch(&mut self, before: &Samples, samples: &Samples, now: Moment) {
        self.played += now - before[&NodeId::FIRST_STANDBY].at;
        self.load_played = self.load;
        self.stretch.add(self.rules.topology, before, samples);
        if let Some(mut primary) = self.primary.as_ref().map(Shared::lock) {
            let overdue = primary.overdue(now);
            let tap = primary.latency_tap();
            let latencies = tap.latencies.drain(..);
            if let Some(stand_in) = self.stand_in.as_mut().filter(|_| tap.diverts) {
                stand_in.commits += latencies.len() as u64;
            }
            self.stretch.add_commits(latencies, overdue);
        }
    }

    /// Notes a step of the load, and begins anew after that or another change.
    fn follow_load(&mut self, samples: &Samples, now: Moment, has_changed: bool) {
        let rise = Rise {
            from: self.load,
            to: self.step(now).rate,
        };
        self.load = rise.to;
        let has_stepped = rise.from != rise.to;
        if has_stepped || has_changed {
            self.note_turn(samples);
        }
        let keeps_up = |stretch: &Stretch| stretch.streams.iter().any(|it| it.has_caught_up);
        let follows_load = match &self.state {
            Some(state) => state.follows_load,
            None => self.earlier.as_ref().is_none_or(keeps_up) || keeps_up(&self.stretch),
        };
        if has_changed {
            self.begin_anew(now);
        } else if has_stepped && follows_load && self.is_leaping {
            let state = self.state.as_ref().filter(|_| rise.to > rise.from);
            let aftermath = state.and_then(|state| self.memory.aftermath(state, rise));
            self.aftermath = aftermath.map(|it| (Rc::clone(&it), now + it.length));
            (self.reached, self.earlier) = (Duration::ZERO, None);
        } else if has_stepped && follows_load {
            let was_steady = self.state.is_some();
            self.begin_anew(now);
            if was_steady && rise.to > rise.from {
                self.rise = Some((rise, Stretch::new(self.rules.topology)));
            }
        }
    }

    fn note_turn(&mut self, samples: &Samples) {
        let loads = || samples.values().filter_map(|it| it.load);
        if let Some((load, lag)) = loads()
            .next()
            .zip(loads().map(|it| it.lags.apply.bytes).max())
        {
            let flushed = load.primary.flushed;
            self.turns
                .drain(..self.turns.partition_point(|&turn| flushed - turn >= lag));
            self.turns.push_back(flushed);
        }
    }

    /// Stretches grow with the time that a regime takes to show, and hold whole segments where their ends matter.
    fn stretch_is_whole(&self) -> bool {
        let length = self.stretch.length;
        let longest = self
            .state
            .as_ref()
            .and(self.earlier.as_ref())
            .map(|it| it.length.max(self.rules.long_stretch()));
        let grown = ((self.played - length) / 3).min(longest.unwrap_or(Duration::MAX));
        let wanted = self.rules.shortest.max(grown);
        let segment = self.rules.wal.segment_size.size().bytes();
        let holds_whole_segments = |(own, stream): (&StandbySpec, &StreamStretch)| {
            let is_rare = Rate::of(stream.flushed, length).size_in(segment_pause(own) * RARE_PAUSE)
                < Size(segment);
            let ends_with_one = stream.flushed.bytes() % segment < stream.largest_flush.bytes();
            // The segments of several streams may never end together.
            let holds_some = stream.flushed.bytes() >= segment;
            is_rare || holds_some && (ends_with_one || length >= wanted * 2)
        };
        let mut streams = self.rules.wal.standbys.values().zip(&self.stretch.streams);
        length >= whole_cycles(wanted, self.story.cycle)
            && (self.story.cycle.is_some() || streams.all(holds_whole_segments))
    }

    fn end_stretch(&mut self, samples: &Samples, now: Moment) {
        let later = std::mem::replace(&mut self.stretch, Stretch::new(self.rules.topology));
        if let Some(earlier) = self.earlier.take() {
            // The first stretch holds the change itself, so it can confirm a regime but teaches nothing.
            let is_first = self.played == earlier.length + later.length && self.state.is_none();
            let state = self
                .rules
                .state([&earlier, &later], self.load, samples)
                .filter(|state| !is_first || !self.memory.regimes(state, self.load).is_empty());
            tracing::trace!(?now, length = ?later.length, ?state, "a stretch was played");
            if let Some(state) = &state {
                self.go_on_record(now);
                let is_new = self.state.as_ref() != Some(state);
                let still_holds =
                    |known: &Stretch| !is_new || self.rules.have_same_rates(state, [known, &later]);
                self.memory.learn(state, self.load, &later, still_holds);
                if is_new && !is_first {
                    self.memory.learn(state, self.load, &earlier, |_| true);
                } else if let Some((_, aftermath)) = &mut self.rise {
                    aftermath.absorb(&earlier);
                }
                if let Some((rise, aftermath)) = self.rise.take() {
                    self.memory.learn_rise(state, rise, &aftermath);
                }
            } else if let Some((_, aftermath)) = &mut self.rise {
                aftermath.absorb(&earlier);
            }
            self.state = state;
        }
        self.earlier = Some(later);
    }

    /// The lags of a standby that is behind are the true ones. Other levels swing, and the recorder needs their means.
    fn show_typical_levels(&mut self, samples: &mut Samples) {
        for ((&standby, sample), stream) in samples.iter_mut().zip(&mut self.streams) {
            let stand_in = self.stand_in.as_ref();
            if let Some(StandIn { state, typical, .. }) =
                stand_in.filter(|it| it.state.of(standby).flow.carries_wal())
            {
                let (own, state) = (sample.load, state.of(standby));
                let [load, seen, written] =
                    [self.load, typical.load, typical.written].map(Rate::bytes_per_second);
                let scale = if state.is_level && written > 0.0 {
                    1.0 + (load - seen) / written
                } else {
                    1.0
                };
                let mut levels = Levels::default();
                levels.add_scaled(&typical.levels[standby.standby_index()], scale, 1.0);
                levels.put_in(sample);
                if let Some((load, own)) = sample.load.as_mut().zip(own) {
                    if !state.is_level {
                        load.lags = own.lags;
                    } else if state.replay_is_behind {
                        load.lags.apply = own.lags.apply;
                    }
                    let reported = Lsn(load
                        .primary
                        .flushed
                        .0
                        .saturating_sub(load.lags.flush.bytes.bytes()));
                    stream.shown_flush = stream.shown_flush.max(reported);
                }
            }
            // No standby seems to have reported more than it has.
            sample.flush_position = sample.flush_position.max(stream.shown_flush);
        }
    }
}
