//! Runs a plan: a thread for each lab, and every decision on the caller's thread.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use super::capacity::Cost;
use super::pace::{self, Pace};
use super::plan::Done;
use super::{Capacity, Plan, Task};
use crate::results::RunResult;
use crate::spec::RunSpec;
use crate::values::failure::{Context, Failure, FailureKind, Result};

/// Ctrl-C reaches the labs too, and one may die of it before this process hears of it.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);
/// After Ctrl-C, how long labs get to tidy up. They die with this process.
const GRACE: Duration = Duration::from_millis(500);

/// Takes the measurements.
pub trait Lab: Send + Sync + 'static {
    fn measure(&self, spec: &RunSpec, verify_advice: bool) -> Result<RunResult>;
    fn expected_warmup(&self, spec: &RunSpec) -> Duration;
}

pub enum Progress<'a> {
    /// `left` counts the runs that are known to be needed still.
    Finished {
        task: Task,
        run: &'a RunResult,
        /// The metric of the task's run, unless some of its slices are still to come.
        whole: Option<Option<f64>>,
        left: usize,
        /// How long those take, at the pace so far.
        time_left: Duration,
    },
    Starved(Task),
}

enum Event {
    Ended(Task, Box<Result<RunResult>>),
    Interrupted,
}

struct Job {
    task: Task,
    cost: Cost,
    had_company: bool,
    started: SystemTime,
}

pub struct Runner<'a, L> {
    plan: &'a Plan,
    lab: Arc<L>,
    capacity: Capacity,
    verify_advice: bool,
    done: Done,
    running: Vec<Job>,
    events: (Sender<Event>, Receiver<Event>),
}

impl<'a, L: Lab> Runner<'a, L> {
    pub fn new(
        plan: &'a Plan,
        lab: L,
        capacity: Capacity,
        verify_advice: bool,
        done: Done,
    ) -> Self {
        Self {
            plan,
            lab: Arc::new(lab),
            capacity,
            verify_advice,
            done,
            running: Vec::new(),
            events: channel(),
        }
    }

    /// Stops the sweep from any thread.
    pub fn interrupter(&self) -> impl Fn() + Send + 'static + use<L> {
        let events = self.events.0.clone();
        move || drop(events.send(Event::Interrupted))
    }

    /// The number of runs known to be needed, and about how long they take.
    pub fn estimate(&self) -> (usize, Duration) {
        let tasks = self.plan.missing(&self.done);
        (tasks.len(), self.time_for(&tasks))
    }

    fn time_for(&self, tasks: &[Task]) -> Duration {
        let run = |&task: &Task| (self.job(task).cost, self.expected_length(task));
        self.capacity.time_for(tasks.iter().map(run))
    }

    /// A failed run is reported like any other. An error means that the sweep was interrupted, or that
    /// `report` could not go on.
    pub fn run(mut self, report: &mut dyn FnMut(Progress) -> Result<()>) -> Result<()> {
        let mut pace = Pace::default();
        loop {
            let tasks = self.plan.missing(&self.done);
            if tasks.is_empty() {
                return Ok(());
            }
            let lengths = tasks.iter().map(|&task| self.expected_length(task));
            pace.begin(lengths, self.time_for(&tasks));
            let mut queue: VecDeque<_> = tasks.into_iter().map(|task| self.job(task)).collect();
            while !(queue.is_empty() && self.running.is_empty()) {
                self.admit(&mut queue)?;
                let (mut job, run) = self.next_ended()?;
                if run.starved && job.had_company {
                    report(Progress::Starved(job.task))?;
                    self.capacity.back_off();
                    (job.cost.must_be_alone, job.had_company) = (true, false);
                    queue.push_back(job);
                } else {
                    self.plan.finish(job.task, &run, &mut self.done);
                    let taken = job.started.elapsed().unwrap_or_default();
                    pace.note(self.expected_length(job.task), taken);
                    report(Progress::Finished {
                        task: job.task,
                        run: &run,
                        whole: self.plan.figure(job.task, &self.done),
                        left: queue.len() + self.running.len(),
                        time_left: pace.time_left(),
                    })?;
                }
            }
        }
    }

    /// Advice is tried once for each cell.
    fn verifies(&self, task: Task) -> bool {
        self.verify_advice && task.repeat == 0 && task.slice == 0
    }

    fn job(&self, task: Task) -> Job {
        Job {
            task,
            cost: Cost::of(&self.plan.cells[task.cell].spec, self.verifies(task)),
            had_company: false,
            started: SystemTime::now(),
        }
    }

    fn expected_length(&self, task: Task) -> Duration {
        let spec = self.plan.cells[task.cell].spec_of_a_task();
        let warmup = self.lab.expected_warmup(spec);
        let length = pace::expected_length(spec, warmup, self.plan.slices() > 1);
        length.saturating_mul(if self.verifies(task) { 2 } else { 1 })
    }

    /// Strictly in the plan's order, which would not stay shuffled if cheap runs could overtake.
    fn admit(&mut self, queue: &mut VecDeque<Job>) -> Result<()> {
        let costs = |running: &[Job]| running.iter().map(|job| job.cost).collect::<Vec<_>>();
        while let Some(job) =
            queue.pop_front_if(|job| self.capacity.admits(job.cost, &costs(&self.running)))
        {
            self.start(job.task)?;
            self.running.push(Job {
                started: SystemTime::now(),
                ..job
            });
        }
        if self.running.len() > 1 {
            self.running
                .iter_mut()
                .for_each(|job| job.had_company = true);
        }
        Ok(())
    }

    fn start(&self, task: Task) -> Result<()> {
        let (lab, events) = (Arc::clone(&self.lab), self.events.0.clone());
        let (spec, verifies) = (self.plan.spec(task), self.verifies(task));
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| measure(&*lab, &spec, verifies)));
            let outcome =
                outcome.unwrap_or_else(|_| Err(Failure::failed("the run's thread panicked")));
            // Nobody listens once the sweep has been interrupted.
            let _ = events.send(Event::Ended(task, Box::new(outcome)));
        };
        std::thread::Builder::new()
            .spawn(work)
            .map(drop)
            .or_fail("cannot start another run; lower --jobs")
    }

    fn next_ended(&mut self) -> Result<(Job, RunResult)> {
        let Ok(Event::Ended(task, outcome)) = self.events.1.recv() else {
            return Err(self.wind_down());
        };
        let index = self
            .running
            .iter()
            .position(|job| job.task == task)
            .expect("only a started run ends");
        let job = self.running.swap_remove(index);
        let run = match *outcome {
            Ok(run) => run,
            Err(failure) if failure.kind == FailureKind::Interrupted => {
                return Err(self.wind_down());
            }
            Err(failure) => {
                RunResult::failed(&self.plan.spec(task), failure).made_here(job.started)
            }
        };
        Ok((job, self.plan.placed(task, run)))
    }

    fn wind_down(&mut self) -> Failure {
        let deadline = Instant::now() + GRACE;
        for _ in self.running.drain(..) {
            let _ = self
                .events
                .1
                .recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        Failure::interrupted()
    }
}

fn measure(lab: &impl Lab, spec: &RunSpec, verifies: bool) -> Result<RunResult> {
    let let_a_signal_overtake = |_: &Failure| std::thread::sleep(SIGNAL_DELAY);
    lab.measure(spec, verifies)
        .inspect_err(let_a_signal_overtake)
}
