//! `walsim sweep`.

use std::collections::HashSet;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::consent::Consent;
use super::flags::{self, ForSweep, SettingFlags, StandbyFlags};
use super::output::{self, Format, Printing};
use super::report::{Pictures, show};
use super::sweep_time::{self, Forecast};
use super::timeline::TimelineFlag;
use crate::answers::analysis::Study;
use crate::backends::transport::event_loop;
use crate::lab::run;
use crate::lab::sweep::{BUILT_IN, Capacity, Lab, Plan, Progress, Runner, Scenario, Task};
use crate::network::link::LinkKind;
use crate::report::document::Document;
use crate::report::text::printable;
use crate::report::with_unit;
use crate::results::file::{Appender, Loaded};
use crate::results::{Limit, RunResult};
use crate::spec::{
    Choices, Detail, RunSpec, Scope, Setting, SettingsFile, SweepOptions, Variant, acts_of_a_file,
};
use crate::values::failure::{Context, Failure, FailureKind, Result};

#[derive(clap::Args)]
#[command(after_help = "\
Any setting takes a list, such as 0ms,80ms. A size also takes a range, such as 128KiB..16MiB, \
                        which doubles at each step. Each combination of values is compared with \
                        its baseline.

Examples:
  walsim sweep --max-wal-send 128KiB..16MiB --rtt 20ms,80ms
  walsim sweep --postgres OLD/bin,NEW/bin --rtt 0ms,80ms --output study.jsonl")]
pub struct Args {
    /// Settings to start from: a TOML file, a built-in scenario's name, or a results file to run again. Flags
    /// override it. If you give neither this nor a list of values, the scenario named default runs
    scenario: Option<String>,
    /// List the built-in scenarios
    #[arg(long, conflicts_with_all = ["scenario", "print"])]
    list: bool,
    /// Print the settings as a scenario in TOML, to save as a file, and run nothing
    #[arg(long)]
    print: bool,
    /// Show the cells and about how long they will take. It runs nothing but two seconds of the model
    #[arg(long)]
    dry_run: bool,
    /// Run each cell once more with the advised change, and show what it gained
    #[arg(long)]
    verify_advice: bool,
    /// A named set of settings, as NAME:setting=value,setting=value. Give it once for each; the others are
    /// ranked against the first
    #[arg(long, value_name = "NAME[:SETTINGS]")]
    variant: Vec<String>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    pictures: Pictures,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    settings: SettingFlags<ForSweep>,
    #[command(flatten)]
    standbys: StandbyFlags,
}

struct RealLab(run::DataSets, Detail);

impl Lab for RealLab {
    fn measure(&self, spec: &RunSpec, verify_advice: bool) -> Result<RunResult> {
        let asked = run::Asked {
            verify_advice,
            margins: false,
            detail: self.1,
        };
        run::measure(&self.0, spec, asked, &mut |event| {
            if let run::Event::Preparing(step) = event {
                output::say(step);
            }
        })
    }

    fn expected_warmup(&self, spec: &RunSpec) -> Duration {
        run::expected_warmup(spec)
    }
}

pub fn run(args: Args) -> Result<()> {
    if args.list {
        return list();
    }
    let mut flags = args
        .standbys
        .added_to(&args.settings.choices, args.scenario.as_deref())?;
    for text in &args.variant {
        let added = Variant::parse(text).and_then(|it| flags.add_variant(it));
        added.or_refuse("--variant")?;
    }
    if args.print {
        return print(&args, &flags);
    }
    let scenario = Scenario::load(args.scenario.as_deref(), &flags)?;
    match args
        .consent
        .check(args.scenario.as_deref(), &scenario.grids, &flags)
    {
        Err(refusal) if args.dry_run => output::say(format_args!("note: {refusal}")),
        consent => consent?,
    }
    let plan = Plan::new(&scenario)?;
    flags::announce_a_run(&scenario.common, plan.cells.first().map(|cell| &cell.spec))?;
    // Checking real servers runs their programs, which a dry run does only if flags say it all.
    let may_run = !args.dry_run || acts_of_a_file(&scenario.grids, &flags).is_empty();
    check_cells(&plan, may_run)?;
    let specs = plan.cells.iter().map(|cell| &cell.spec);
    (args.timeline).check(specs, &args.pictures, plan.options.output.as_deref())?;

    let (file, mut earlier) = open_results(&plan.options, args.dry_run)?;
    earlier
        .notices
        .iter()
        .for_each(|notice| output::say(format_args!("note: {notice}")));
    let found = earlier.runs.len();
    let done = plan.adopt(&mut earlier.runs);
    if found > 0 {
        output::say(format_args!(
            "resuming: {} of the file's {found} runs are finished runs of this sweep",
            done.count()
        ));
    }
    let runner = Runner::new(
        &plan,
        RealLab(
            Default::default(),
            args.timeline.detail().unwrap_or(Detail::CloseUp),
        ),
        Capacity::new(plan.options.jobs),
        args.verify_advice,
        done,
    );
    if args.dry_run {
        let cells: String = (0..plan.cells.len())
            .map(|cell| format!("  {}\n", printable(&plan.label(cell))))
            .collect();
        return output::print(format_args!(
            "{}\n{cells}{}",
            printable(&plan.place.command),
            sweep_time::outline_of_a_dry_run(&plan, runner)
        ));
    }
    carry_out(
        &args,
        &plan,
        runner,
        Log {
            runs: earlier.runs,
            file,
        },
    )
}

/// Flags are checked as for a sweep, so that a mistake shows now and not when the file is used.
fn print(args: &Args, flags: &Choices) -> Result<()> {
    let text = Scenario::print_sweep(args.scenario.as_deref(), flags)?;
    if !flags.is_empty() {
        let scenario = Scenario::load(args.scenario.as_deref(), flags)?;
        Plan::new(&scenario)?;
        flags::announce(&scenario.common, Scope::Sweep)?;
    }
    output::print(text)
}

fn list() -> Result<()> {
    let mut document = Document::default();
    for (name, text) in BUILT_IN {
        let description = SettingsFile::parse(text, Scope::Sweep)?.description;
        document.fact(*name, description.unwrap_or_default());
    }
    output::print(document.draw(output::terminal(), false))
}

/// Refuses before the first run what would fail hours later.
fn check_cells(plan: &Plan, may_run_programs: bool) -> Result<()> {
    let mut said = HashSet::new();
    for (index, cell) in plan.cells.iter().enumerate() {
        if cell.spec.postgres_nodes().is_some() && !may_run_programs {
            continue;
        }
        for warning in
            run::check(&cell.spec).map_err(|failure| failure.within(plan.label(index)))?
        {
            if said.insert(warning.to_string()) {
                output::say(format_args!("warning: {warning}"));
            }
        }
    }
    Ok(())
}

fn open_results(options: &SweepOptions, dry_run: bool) -> Result<(Option<Appender>, Loaded)> {
    match &options.output {
        Some(path) if dry_run && options.resume && path.exists() => {
            Ok((None, Loaded::read(std::slice::from_ref(path))?))
        }
        Some(path) if !dry_run && options.resume => {
            Appender::resume(path).map(|(file, runs)| (Some(file), runs))
        }
        Some(path) if !dry_run => Ok((Some(Appender::create(path)?), Loaded::default())),
        _ => Ok((None, Loaded::default())),
    }
}

/// The sweep's runs so far.
struct Log {
    runs: Vec<RunResult>,
    file: Option<Appender>,
}

fn carry_out(args: &Args, plan: &Plan, runner: Runner<RealLab>, mut log: Log) -> Result<()> {
    on_interrupt(runner.interrupter())?;
    // Modelled runs end in any order, so they are printed last, in one that repeats.
    let streams = args.printing.format == Format::Json
        && plan
            .cells
            .iter()
            .any(|cell| cell.spec.link != LinkKind::Model);
    let stream = |run: &RunResult| {
        if streams {
            output::print(run.to_json())
        } else {
            Ok(())
        }
    };
    log.runs.iter().try_for_each(stream)?;
    let estimate = runner.estimate();
    let (mut forecast, outline) = Forecast::new(plan, estimate);
    output::say(outline);
    let bar = progress_bar(log.runs.len(), estimate.0);
    let mut timeline = args.timeline.for_cells(plan.cells.len());
    let ended = runner.run(&mut |progress| match progress {
        Progress::Starved(task) => {
            bar.suspend(|| {
                output::say(format_args!(
                    "{}: short of CPU; it will run again alone",
                    plan.label(task.cell)
                ))
            });
            Ok(())
        }
        Progress::Finished {
            task,
            run,
            whole,
            left,
            time_left,
        } => {
            let (mut kept, spec) = (run.clone(), &plan.cells[task.cell].spec);
            timeline.add(task.cell, &plan.label(task.cell), spec, &mut kept);
            log.runs.push(kept);
            let saved = log.file.as_mut().map_or(Ok(()), |file| file.append(run));
            let (done, total) = (log.runs.len(), log.runs.len() + left);
            bar.set_length(total as u64);
            bar.inc(1);
            bar.suspend(|| {
                if whole.is_some() || run.error.is_some() {
                    let line = progress_line(plan, task, run, whole.flatten());
                    output::say(format_args!("[{done}/{total}] {line}"));
                }
                forecast.revise(time_left).into_iter().for_each(output::say);
                stream(run).and(saved)
            })
        }
    });
    bar.finish_and_clear();

    if !log.runs.is_empty() {
        let mut study = Study::new(&log.runs, None)?;
        // Runs that were resumed may name another metric. Lacking this one must not cost the report.
        if let Err(failure) = study.choose_metric(plan.options.metric) {
            output::say(format_args!("note: {failure}"));
        }
        let unprinted = study
            .cells
            .iter()
            .flat_map(|cell| &cell.runs)
            .filter(|_| !streams);
        if args.printing.format != Format::Json {
            output::say("");
        }
        show(&study, args.printing, &args.pictures, || {
            output::json_lines(unprinted)
        })?;
    }
    timeline.save()?;
    ended.map_err(|failure| with_way_to_resume(failure, &log))?;
    verdict_on(&log.runs, plan)
}

fn progress_bar(done: usize, left: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {elapsed_precise}");
    let bar = ProgressBar::new((done + left) as u64).with_position(done as u64);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_secs(1));
    bar
}

fn progress_line(plan: &Plan, task: Task, run: &RunResult, figure: Option<f64>) -> String {
    let label = plan.label(task.cell);
    if let Some(failure) = &run.error {
        return format!("{label}: failed: {failure}");
    }
    let Some(figure) = figure else {
        return format!("{label}: no figure");
    };
    let mut line = format!("{label}: {}", with_unit(plan.metric, figure));
    if run.is_modelled() {
        line += " (modelled)";
    }
    if let Some(answer) = &run.answer {
        line += &format!(", answer {}", answer.verdict);
    }
    if run.limit != Limit::WalSupply {
        line += &format!(", limit {}", run.limit);
    }
    line
}

/// Ctrl-C, or the end of a batch job's time. A second one ends the process at once.
fn on_interrupt(stop: impl Fn() + Send + 'static) -> Result<()> {
    const PROBLEM: &str = "cannot watch for Ctrl-C";
    let runtime = event_loop()?;
    let listen = |kind| runtime.block_on(async { signal(kind) }).or_fail(PROBLEM);
    let (mut interrupt, mut terminate) = (
        listen(SignalKind::interrupt())?,
        listen(SignalKind::terminate())?,
    );
    std::thread::spawn(move || {
        let mut wait = || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            })
        };
        wait();
        stop();
        wait();
        std::process::exit(Failure::interrupted().exit_status().into());
    });
    Ok(())
}

fn with_way_to_resume(mut failure: Failure, log: &Log) -> Failure {
    if failure.kind == FailureKind::Interrupted && log.file.is_some() {
        failure.message +=
            "; finished runs are saved, and the same command with --resume runs the rest";
    }
    failure
}

/// A broken invariant outranks any other failure, and a failure outranks a missed target.
fn verdict_on(runs: &[RunResult], plan: &Plan) -> Result<()> {
    // A sweep is meant to find cells that fail, so a target that is only a default does not count.
    let is_set = |target: &String| plan.limits_stalls || target != Setting::MaxCommitStall.name();
    let failures: Vec<_> = runs.iter().filter_map(|run| run.error.as_ref()).collect();
    let tally = format!("{} of {} runs failed", failures.len(), runs.len());
    match (
        failures
            .iter()
            .find(|failure| failure.kind == FailureKind::Invariant),
        failures.first(),
    ) {
        (Some(broken), _) => Err(Failure::invariant(broken).within(tally)),
        (None, Some(first)) => Err(Failure::failed(first).within(tally)),
        (None, None) => match runs
            .iter()
            .filter(|run| run.missed_targets().iter().any(is_set))
            .count()
        {
            0 => Ok(()),
            missed => Err(Failure::target_missed(format!(
                "{missed} of {} runs missed a target",
                runs.len()
            ))),
        },
    }
}
