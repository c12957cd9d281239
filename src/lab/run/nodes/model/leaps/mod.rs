//! Leaping through the steady parts of a long run.
//!
//! The model plays packet by packet wherever something changes. Once two stretches in a row show the same *regime*
//! (`regime.rs`), it remembers that regime's rates, levels and latencies (`memory.rs`), and leaps through it
//! (`plan.rs`, `leap.rs`) until the next change: an event or a step of the load (`story.rs`), a queue that runs dry, or news from
//! a link that carries no WAL. A leap moves the primary, and gives each standby what its rate would have brought. The
//! loops and TCP notice nothing but a longer or a shorter backlog.
//!
//! A step of the load is leapt too if a harder one has been played. TCP is then still set for some earlier load. So
//! before the next change that must be played, the model lets TCP settle *off the record*: the samples and the
//! latencies of that time are the regime's, not those of a step that the story does not have.

mod figures;
mod leap;
mod memory;
mod plan;
mod regime;
mod story;
mod stretch;
mod trust;
mod watch;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use figures::Counts;
use leap::note_typical;
use memory::{Memory, Rise, Typical, is_same};
use regime::{Commits, Rules, State};
use story::{LoadStep, Story};
use stretch::Stretch;

use crate::backends::model::Simulation;
use crate::lab::run::sample::Samples;
use crate::replication::primary::Primary;
use crate::replication::receiver;
use crate::replication::streaming::Shared;
use crate::spec::{RunSpec, StandbySpec, WalStream};
use crate::values::failure::Result;
use crate::values::units::{Moment, Rate};
use crate::wal::lsn::Lsn;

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
    /// Where the WAL ends.
    end: Lsn,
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
    /// How much has been leapt since the last playing.
    in_a_row: Duration,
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
        end: Lsn,
        receivers: impl Iterator<Item = Shared<receiver::Stats>>,
    ) -> Self {
        let story = Story::new(spec, &wal.load);
        let stream = |receiver| Stream {
            receiver,
            ..Stream::default()
        };
        Self {
            rules: Rules::new(spec, wal, story.cycle),
            story,
            memory: Memory::default(),
            end,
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
            in_a_row: Duration::ZERO,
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
        let undisturbed = self
            .primary
            .as_ref()
            .map(|it| it.lock().streams_are_left_alone_until());
        let horizon = horizon.min(undisturbed.unwrap_or(Moment::NEVER));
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
        self.in_a_row = Duration::ZERO;
        self.stretch = Stretch::new(self.rules.topology);
        let stand_in = self.stand_in.take().filter(|_| self.is_stale());
        if let Some((mut stand_in, primary)) = stand_in.zip(self.primary.clone()) {
            if let Some(regime) = self.memory.regimes(&stand_in.state, self.load).first() {
                stand_in.typical = Rc::clone(&regime.typical);
            }
            self.begin_anew(now);
            // Commits that wait in a queue have latencies of their own, whatever TCP does.
            primary.lock().latency_tap().diverts = stand_in.state.commits == Commits::Served;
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
