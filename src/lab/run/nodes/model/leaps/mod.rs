//! Leaping through the steady parts of a long run.
//!
//! The model plays packet by packet wherever something changes. Once two stretches in a row show the same *regime*
//! (`regime.rs`), it remembers that regime's rates, levels and latencies (`memory.rs`), and leaps through it
//! (`leap.rs`) until the next change: an event or a step of the load (`story.rs`), a queue that runs dry, or news from
//! a link that carries no WAL. A leap moves the primary, and gives each standby what its rate would have brought. The
//! loops and TCP notice nothing but a longer or a shorter backlog.
//!
//! A step of the load is leapt too if a harder one has been played. TCP is then still set for some earlier load. So
//! before the next change that must be played, the model lets TCP settle *off the record*: the samples and the
//! latencies of that time are the regime's, not those of a step that the story does not have.

mod figures;
mod leap;
mod memory;
mod regime;
mod story;
mod stretch;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use figures::{Counts, Levels};
use leap::{Course, note_typical};
use memory::{Memory, Rise, Typical, is_same};
use regime::{Commits, Flow, Rules, State, whole_cycles};
use story::{INSTANT, LoadStep, Story};
use stretch::{StreamStretch, Stretch, has_caught_up};

use crate::backends::model::Simulation;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::sample::{Sample, Samples};
use crate::network::topology::NodeId;
use crate::replication::primary::Primary;
use crate::replication::receiver;
use crate::replication::streaming::Shared;
use crate::spec::{RunSpec, StandbySpec, WalStream};
use crate::values::failure::Result;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

/// A story up to this long is played in full.
const SHORT_STORY: Duration = Duration::from_secs(120);
/// A pause at each segment's end changes no rate or percentile if a segment takes this many times as long.
const RARE_PAUSE: u32 = 400;
/// It still sets the greatest lag, so the model plays for up to this long to meet one.
const LONGEST_WAIT_FOR_A_SEGMENT: Duration = Duration::from_secs(300);

/// A leap that is about to be made.
struct Plan {
    length: Duration,
    /// Its place among [`Memory::regimes`].
    regime: usize,
    typical: Rc<Typical>,
}

/// What the samples show in place of their own levels.
struct StandIn {
    state: State,
    typical: Rc<Typical>,
    /// The commits that have returned off the record.
    commits: u64,
}

/// What is kept of each stream from one sample to the next.
#[derive(Clone, Default)]
struct Stream {
    receiver: Shared<receiver::Stats>,
    /// What it would have counted in leaps.
    counts: Counts,
    connections: [Option<u32>; 2],
    shown_flush: Lsn,
}

pub struct Leaps<'a> {
    rules: Rules<'a>,
    story: Story<'a>,
    memory: Memory,
    primary: Option<Shared<Primary>>,
    /// In the order of the standbys.
    streams: Vec<Stream>,
    /// With their own levels.
    last: Option<Samples>,
    /// The background load's rate now, and when TCP last ran.
    load: Rate,
    load_played: Rate,
    /// The positions at which the primary's rate changed, and that some standby has yet to pass.
    turns: VecDeque<Lsn>,

    /// The time played since the last change, and the last two stretches of it.
    played: Duration,
    earlier: Option<Stretch>,
    stretch: Stretch,
    /// The rise that began it, with the stretches before those two.
    rise: Option<(Rise, Stretch)>,
    /// Set while the regime is steady.
    state: Option<State>,
    /// How much of this regime has been leapt.
    reached: Duration,
    /// What stands in for the time after a rise that was leapt, and until when.
    aftermath: Option<(Rc<Typical>, Moment)>,
    stand_in: Option<StandIn>,
    is_leaping: bool,
    /// The last leap was cut short.
    had_news: bool,
    part_of_a_commit: f64,
    leaps: u64,
    skipped: Duration,
}

impl<'a> Leaps<'a> {
    pub fn new(
        spec: &'a RunSpec,
        wal: &'a WalStream,
        primary: Option<Shared<Primary>>,
        receivers: impl Iterator<Item = Shared<receiver::Stats>>,
    ) -> Self {
        let story = Story::new(spec, &wal.load.wal_rate);
        let stream = |receiver| Stream {
            receiver,
            ..Stream::default()
        };
        Self {
            rules: Rules::new(spec, wal, story.cycle),
            story,
            memory: Memory::default(),
            primary,
            streams: receivers.map(stream).collect(),
            last: None,
            load: Rate::ZERO,
            load_played: Rate::ZERO,
            turns: VecDeque::new(),
            played: Duration::ZERO,
            earlier: None,
            stretch: Stretch::new(&spec.topology),
            rise: None,
            state: None,
            reached: Duration::ZERO,
            aftermath: None,
            stand_in: None,
            is_leaping: false,
            had_news: false,
            part_of_a_commit: 0.0,
            leaps: 0,
            skipped: Duration::ZERO,
        }
    }

    fn started(&self) -> Option<Moment> {
        self.primary.as_ref()?.lock().started()
    }

    fn step(&self, now: Moment) -> LoadStep {
        self.story.step(now, self.started())
    }

    /// Leaps, no further than `horizon`, and says whether it did. If not, the caller must play.
    pub fn leap(&mut self, simulation: &mut Simulation, horizon: Moment) -> Result<bool> {
        let from = simulation.now();
        if let Some(plan) = self.plan(simulation, horizon) {
            self.make(&plan, simulation)?;
        }
        let has_leapt = simulation.now() > from;
        if std::mem::replace(&mut self.is_leaping, has_leapt) && !has_leapt {
            self.resume_playing(from);
        }
        Ok(has_leapt)
    }

    /// TCP is set for another load than there is.
    fn is_stale(&self) -> bool {
        self.state.as_ref().is_some_and(|it| it.follows_load)
            && !is_same(self.load, self.load_played)
    }

    fn resume_playing(&mut self, now: Moment) {
        self.stretch = Stretch::new(self.rules.topology);
        let stand_in = self.stand_in.take().filter(|_| self.is_stale());
        if let Some((mut stand_in, primary)) = stand_in.zip(self.primary.clone()) {
            if let Some(regime) = self.memory.regimes(&stand_in.state, self.load).first() {
                stand_in.typical = Rc::clone(&regime.typical);
            }
            self.begin_anew(now);
            primary.lock().latency_tap().diverts = true;
            self.stand_in = Some(stand_in);
        }
    }

    /// Counts the last commits, and returns the time that was leapt.
    pub fn finish(&mut self, now: Moment) -> Duration {
        self.go_on_record(now);
        self.skipped
    }

    /// Ends a time off the record.
    fn go_on_record(&mut self, now: Moment) {
        if let Some((stand_in, primary)) = self.stand_in.take().zip(self.primary.as_ref()) {
            let mut primary = primary.lock();
            primary.latency_tap().diverts = false;
            note_typical(&mut primary, &stand_in.typical, stand_in.commits, now, 0.5);
        }
    }

    /// Something has changed, so what was seen before tells nothing of what comes.
    fn begin_anew(&mut self, now: Moment) {
        self.go_on_record(now);
        self.stretch = Stretch::new(self.rules.topology);
        (self.played, self.reached) = (Duration::ZERO, Duration::ZERO);
        (self.earlier, self.rise, self.state, self.aftermath) = (None, None, None, None);
    }

    fn plan(&self, simulation: &Simulation, horizon: Moment) -> Option<Plan> {
        let (state, samples, now) = (self.state.as_ref()?, self.last.as_ref()?, simulation.now());
        let story = self.story.length.max(now.since_start());
        let is_near = horizon - now <= SAMPLE_INTERVAL && !self.is_stale();
        if self.had_news
            || story <= SHORT_STORY
            || is_near
            || !self.has_met_a_segment_end(state, simulation)
        {
            return None;
        }
        let reach = |evidence| {
            self.rules
                .reach(state, evidence, self.load, story)
                .saturating_sub(self.reached)
        };
        let regimes = self.memory.regimes(state, self.load);
        let regime = regimes
            .iter()
            .position(|it| reach(&it.evidence) >= SAMPLE_INTERVAL)?;
        let (evidence, typical) = (&regimes[regime].evidence, &regimes[regime].typical);
        let course = self.course(state, evidence, typical, samples);

        // The leap ends before whatever must be played.
        let step = self.step(now);
        let mut change = self.story.next_event(now, self.started());
        if state.follows_load && step.ends < change {
            let (next, commits_wait) = (
                self.step(step.ends).rate,
                self.rules.spec.has_synchronous_commits(),
            );
            if !self.memory.knows_step(state, step.rate, next, commits_wait) {
                change = step.ends;
            }
        }
        let primary = self.primary.as_ref().map(Shared::lock);
        let lasts = course.lasts(simulation, primary.as_deref());
        let until_change = lasts.min((change - now).saturating_sub(INSTANT));
        if until_change < SAMPLE_INTERVAL || (self.is_stale() && until_change < step.ends - now) {
            return None;
        }

        // It also ends wherever the recorder needs a sample, since that draws straight lines between them.
        let mut length = until_change
            .min(reach(evidence))
            .min((horizon - now).max(SAMPLE_INTERVAL));
        let aftermath = self.aftermath.as_ref().filter(|(_, ends)| now < *ends);
        if let Some(cycle) = self.story.cycle {
            let most = if self.is_leaping { u32::MAX.into() } else { 1 };
            length = cycle * (length.as_nanos() / cycle.as_nanos()).min(most) as u32;
        } else if !self.is_leaping {
            length = SAMPLE_INTERVAL;
        }
        if self.story.cycle.is_none() {
            let ends = aftermath.map_or(step.ends, |(_, ends)| step.ends.min(*ends));
            length = length.min(ends - now).min(course.next_turn(&self.turns));
        }
        (!length.is_zero()).then(|| Plan {
            length,
            regime,
            typical: Rc::clone(aftermath.map_or(typical, |(typical, _)| typical)),
        })
    }

    fn course<'b>(
        &'b self,
        state: &'b State,
        evidence: &'b Stretch,
        typical: &Typical,
        samples: &'b Samples,
    ) -> Course<'b> {
        Course {
            rules: &self.rules,
            state,
            evidence,
            samples,
            load: self.load,
            load_seen: typical.load,
            cycle: self.story.cycle,
        }
    }

    fn has_met_a_segment_end(&self, state: &State, simulation: &Simulation) -> bool {
        self.rules.wal.standbys.iter().all(|(&standby, own)| {
            let played = self.streams[standby.standby_index()]
                .receiver
                .lock()
                .mark
                .flushed;
            state.of(standby).flow != Flow::KeepingUp
                || segment_pause(own) * 20 <= self.rules.topology.link_to(standby).rtt
                || played > self.rules.wal.segment_size.size()
                || simulation.own_time(standby).since_start() > LONGEST_WAIT_FOR_A_SEGMENT
        })
    }

    fn make(&mut self, plan: &Plan, simulation: &mut Simulation) -> Result<()> {
        let (Some(state), Some(samples)) = (self.state.clone(), &self.last) else {
            return Ok(());
        };
        let from = simulation.now();
        let overdue = self.primary.as_ref().map(|it| it.lock().overdue(from));
        self.had_news = self.let_time_pass(&state, simulation, from + plan.length)?;
        let (now, length) = (simulation.now(), simulation.now() - from);

        let regime = self.memory.regimes(&state, self.load)[plan.regime];
        let course = self.course(&state, &regime.evidence, &regime.typical, samples);
        let mut part_of_a_commit = self.part_of_a_commit;
        let commits = course.commits(length, &mut part_of_a_commit);
        let mut primary = self.primary.as_ref().map(Shared::lock);
        let leap = primary.as_mut().map(|it| it.leap(from, length, commits));
        if let Some((primary, commits)) = primary.as_mut().zip(commits) {
            if state.commits == Commits::Overdue {
                course.note_overdue(primary, commits, overdue.unwrap_or_default(), from, now);
            } else {
                let offset = (self.leaps as f64 * std::f64::consts::SQRT_2).fract();
                note_typical(
                    primary,
                    &plan.typical,
                    commits.count,
                    from + length / 2,
                    offset,
                );
            }
        }
        let written = leap.map(|it| it.written);
        let gains = course.gains(simulation, length, written.unwrap_or_default());
        let mut counts: Vec<_> = self.streams.iter().map(|it| it.counts).collect();
        for ((standby, gained), counts) in
            self.rules.topology.standbys().zip(gains).zip(&mut counts)
        {
            let supplied = self
                .rules
                .topology
                .upstream_standby(standby)
                .map(|_| gained.upstream);
            simulation.carry(
                standby,
                gained,
                supplied.or(written).is_none_or(|it| it == gained.flushed),
            );
            course.count(simulation, standby, gained, counts);
            if let Some((primary, leap)) = primary.as_mut().zip(leap) {
                let (flush, apply) = course.reported(standby, gained);
                primary.carry(standby, &leap, flush, apply);
            }
        }
        drop(primary);
        self.streams
            .iter_mut()
            .zip(counts)
            .for_each(|(it, counts)| it.counts = counts);
        self.part_of_a_commit = part_of_a_commit;
        self.leaps += 1;
        self.reached += length;
        self.skipped += length;
        self.stand_in = (!length.is_zero()).then(|| StandIn {
            state,
            typical: Rc::clone(&plan.typical),
            commits: 0,
        });
        Ok(())
    }

    /// Runs the links that carry no WAL until `moment`, unless something happens there first. Says whether it did.
    fn let_time_pass(
        &self,
        state: &State,
        simulation: &mut Simulation,
        moment: Moment,
    ) -> Result<bool> {
        let news = |simulation: &Simulation, standby: NodeId| {
            let flush_position = self.streams[standby.standby_index()]
                .receiver
                .lock()
                .flush_position;
            let received =
                (state.of(standby).flow == Flow::Stalled).then(|| simulation.received(standby));
            let commits = self.primary.as_ref().map(|it| it.lock().commits());
            (
                simulation.open_connections(standby),
                flush_position,
                received,
                commits,
            )
        };
        let standbys = || self.rules.topology.standbys();
        let before: Vec<_> = standbys().map(|it| news(simulation, it)).collect();
        let has_news = |simulation: &Simulation, it: NodeId| {
            news(simulation, it) != before[it.standby_index()]
        };
        self.primary.as_ref().inspect(|it| it.lock().hold());
        let flowing = standbys().filter(|&it| state.of(it).flow.carries_wal());
        simulation.leap(moment, flowing, has_news)?;
        Ok(standbys().any(|it| has_news(simulation, it)))
    }

    /// Takes the samples after a leap or after playing, and adds what the loops have not seen.
    pub fn complete(&mut self, samples: &mut Samples, simulation: &Simulation) {
        let now = simulation.now();
        let mut has_changed = std::mem::take(&mut self.had_news);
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
            let latencies = primary.latency_tap().latencies.drain(..);
            if let Some(stand_in) = &mut self.stand_in {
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
        let wanted = self.rules.shortest.max((self.played - length) / 3);
        let segment = self.rules.wal.segment_size.size().bytes();
        let holds_whole_segments = |(own, stream): (&StandbySpec, &StreamStretch)| {
            let is_rare = Rate::of(stream.flushed, length).size_in(segment_pause(own) * RARE_PAUSE)
                < Size(segment);
            is_rare
                || (stream.flushed.bytes() >= segment
                    && stream.flushed.bytes() % segment < stream.largest_flush.bytes())
        };
        let mut streams = self.rules.wal.standbys.values().zip(&self.stretch.streams);
        length >= whole_cycles(wanted, self.story.cycle)
            && (self.story.cycle.is_some()
                || streams.all(holds_whole_segments)
                || length >= wanted * 2
                    && self
                        .stretch
                        .streams
                        .iter()
                        .all(|it| it.flushed.bytes() >= segment))
    }

    fn end_stretch(&mut self, samples: &Samples, now: Moment) {
        let later = std::mem::replace(&mut self.stretch, Stretch::new(self.rules.topology));
        if let Some(earlier) = self.earlier.take() {
            let state = self.rules.state([&earlier, &later], self.load, samples);
            tracing::trace!(?now, length = ?later.length, ?state, "a stretch was played");
            if let Some(state) = &state {
                self.go_on_record(now);
                if self.state.as_ref() != Some(state) {
                    let still_holds =
                        |known: &Stretch| self.rules.have_same_rates(state, [known, &later]);
                    self.memory.learn(state, self.load, &earlier, still_holds);
                }
                self.memory.learn(state, self.load, &later, |_| true);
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

/// How much longer than usual a standby reads nothing when a segment ends.
fn segment_pause(standby: &StandbySpec) -> Duration {
    let fsync = standby.fsync.simulated_time();
    if standby.recycles_segments {
        fsync
    } else {
        fsync * 2 + standby.segment_fill
    }
}
