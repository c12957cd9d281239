//! Choosing the next leap, and making it.

use std::rc::Rc;
use std::time::Duration;

use super::leap::{Course, note_typical};
use super::memory::Typical;
use super::regime::{Commits, Flow, State};
use super::stretch::Stretch;
use super::{Leaps, StandIn, segment_pause};
use crate::backends::model::Simulation;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::sample::Samples;
use crate::network::topology::NodeId;
use crate::replication::streaming::Shared;
use crate::values::failure::Result;
use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

/// A story up to this long is played in full.
const SHORT_STORY: Duration = Duration::from_secs(120);
/// Playing begins this long before a change.
const LEAD: Duration = Duration::from_millis(100);
/// A pause at each segment's end sets the greatest lag, so the model plays for up to this long to meet one.
const LONGEST_WAIT_FOR_A_SEGMENT: Duration = Duration::from_secs(300);

/// A leap that is about to be made.
pub struct Plan {
    length: Duration,
    /// Its place among [`Memory::regimes`].
    regime: usize,
    typical: Rc<Typical>,
}

impl Leaps<'_> {
    pub(super) fn plan(&self, simulation: &Simulation, horizon: Moment) -> Option<Plan> {
        let (state, samples, now) = (self.state.as_ref()?, self.last.as_ref()?, simulation.now());
        let story = self.story.length.max(now.since_start());
        // Within a cycle of the load, the loops are not where the story is.
        let in_cycle = self
            .story
            .cycle
            .map(|cycle| self.in_a_row.as_nanos() % cycle.as_nanos());
        let in_cycle = Duration::from_nanos_u128(in_cycle.unwrap_or(0));
        let is_near = horizon - now <= SAMPLE_INTERVAL && !self.is_stale() && in_cycle.is_zero();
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
            .position(|it| reach(&it.evidence) >= SAMPLE_INTERVAL || !in_cycle.is_zero())?;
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
        // Replay learns of a leap at the next flush, which must come before a link goes down.
        let until_change = lasts.min((change - now).saturating_sub(LEAD));
        let mut length = until_change.min(reach(evidence));
        if let Some(cycle) = self.story.cycle {
            let cycles = (in_cycle + length).as_nanos() / cycle.as_nanos();
            length = Duration::from_nanos_u128(cycles * cycle.as_nanos()).saturating_sub(in_cycle);
        } else if length < SAMPLE_INTERVAL || (self.is_stale() && until_change < step.ends - now) {
            return None;
        }

        // It also ends wherever the recorder needs a sample, since that draws straight lines between them.
        let aftermath = self.aftermath.as_ref().filter(|(_, ends)| now < *ends);
        let ends = aftermath.map_or(step.ends, |(_, ends)| step.ends.min(*ends));
        let next_sample = match self.is_leaping {
            true => course.next_turn(&self.turns).min(horizon - now),
            false => Duration::ZERO,
        };
        let length = length.min(ends - now).min(next_sample.max(SAMPLE_INTERVAL));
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
            end: self.end,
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

    pub(super) fn make(&mut self, plan: &Plan, simulation: &mut Simulation) -> Result<()> {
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
            let kept_step =
                self.end == Lsn::MAX && supplied.or(written).is_none_or(|it| it == gained.flushed);
            simulation.carry(standby, gained, kept_step);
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
        self.in_a_row += length;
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
}
