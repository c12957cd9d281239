//! What `walsim sweep` says of how long it takes.

use std::time::{Duration, Instant};

use crate::lab::sweep::{Lab, Plan, Progress, Runner};
use crate::report::rounded_time;
use crate::spec::Repeat;
use crate::values::failure::Failure;
use crate::values::stats::stopping;

/// A sweep that takes longer than this is worth saving.
const LONG: Duration = Duration::from_secs(300);
/// The runs of a shorter time are too few to give the pace.
const TRIAL: Duration = Duration::from_secs(2);
/// A dry run waits no longer for its first run.
const LONGEST_TRIAL: Duration = Duration::from_secs(4);
/// An estimate is corrected once it is off by more than this.
const CLOSE: std::ops::Range<f64> = 0.8..1.25;

pub struct Forecast<'a> {
    plan: &'a Plan,
    started: Instant,
    /// The whole time that was last announced.
    whole: Option<Duration>,
    quiet_until: Duration,
}

impl<'a> Forecast<'a> {
    /// Comes with the sweep's first line. A measured run's time follows from its settings, but the model's depends
    /// on the machine.
    pub fn new(plan: &'a Plan, (runs, time): (usize, Duration)) -> (Self, String) {
        let forecast = Self {
            plan,
            started: Instant::now(),
            whole: (!is_modelled(plan)).then_some(time),
            quiet_until: TRIAL,
        };
        let outline = outline(plan, runs, forecast.whole);
        (forecast, outline)
    }

    /// A line to print, if the pace so far says something new.
    pub fn revise(&mut self, left: Duration) -> Option<String> {
        let elapsed = self.started.elapsed();
        let whole = elapsed.saturating_add(left);
        let is_known = (self.whole).is_some_and(|it| CLOSE.contains(&whole.div_duration_f64(it)));
        if is_known || elapsed < self.quiet_until || left < TRIAL {
            return None;
        }
        (self.whole, self.quiet_until) = (Some(whole), elapsed * 2);
        let (left, note) = (rounded_time(left), note_on_saving(self.plan, left));
        Some(format!("about {left} to go{note}"))
    }
}

/// The model touches nothing, so a dry run can time its first runs.
pub fn outline_of_a_dry_run(plan: &Plan, runner: Runner<impl Lab>) -> String {
    let ((runs, guess), started) = (runner.estimate(), Instant::now());
    if !is_modelled(plan) || runs == 0 {
        return outline(plan, runs, Some(guess));
    }
    let (interrupt, mut time) = (runner.interrupter(), None);
    std::thread::spawn(move || {
        std::thread::sleep(LONGEST_TRIAL);
        interrupt();
    });
    // It ends only by an interruption, or with the last run.
    let _ = runner.run(&mut |progress| {
        if let Progress::Finished { time_left, .. } = progress {
            time = Some(started.elapsed().saturating_add(time_left));
        }
        match started.elapsed() < TRIAL {
            true => Ok(()),
            false => Err(Failure::interrupted()),
        }
    });
    let outline = outline(plan, runs, time);
    match time {
        Some(_) => outline,
        None => format!(
            "{outline}\nnote: a run takes over {} here",
            rounded_time(LONGEST_TRIAL)
        ),
    }
}

fn is_modelled(plan: &Plan) -> bool {
    plan.cells.iter().all(|cell| cell.spec.is_modelled())
}

fn outline(plan: &Plan, runs: usize, time: Option<Duration>) -> String {
    if plan.cells.is_empty() {
        return "nothing to run: there are more shards than groups of compared cells".to_owned();
    }
    let noun = if plan.slices() > 1 { "slices" } else { "runs" };
    let mut text = format!("{} cells, {runs} {noun}", plan.cells.len());
    if let Some(time) = time.filter(|_| runs > 0) {
        text += &format!(", about {}", rounded_time(time));
    }
    if runs > 0 && plan.options.repeat == Repeat::Auto {
        let most = stopping::MOST;
        text += &format!("; then up to {most} repeats where a comparison is open");
    }
    text + note_on_saving(plan, time.unwrap_or_default())
}

fn note_on_saving(plan: &Plan, time: Duration) -> &'static str {
    match time > LONG && plan.options.output.is_none() {
        true => "\nnote: add --output FILE to keep the results, and to be able to resume",
        false => "",
    }
}
