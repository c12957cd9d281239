//! `walsim run`: one measurement.

use super::consent::Consent;
use super::flags::{self, ForRun, SettingFlags, StandbyFlags};
use super::output::{self, Printing};
use super::report::Pictures;
use super::timeline::TimelineFlag;
use crate::answers::judge::WhatIf;
use crate::lab::run::{self, Asked, DataSets, Event};
use crate::lab::sweep::Scenario;
use crate::results::{Answer, LoadVerdict, Second};
use crate::spec::{LONGEST_UNASKED_WAIT, RunSpec};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Size};
use crate::values::words;

#[derive(clap::Args)]
#[command(after_help = "\
Without --wal-rate or --clients, it measures how fast a standby catches up. A no exits with 4.

Examples:
  walsim run --profile europe-singapore --wal-rate 30MiB/s --max-lag 1min
  walsim run --clients 16 --synchronous-commit on --fsync 2ms")]
pub struct Args {
    /// Settings to start from: a TOML file, a built-in scenario's name, or the saved result of a run. It must
    /// have one value for each setting. Flags override it
    scenario: Option<String>,
    /// Print the settings as a scenario in TOML, to save as a file, and run nothing
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    printing: Printing,
    /// Try the advice on this run's own link and servers, and not only on the model
    #[arg(long)]
    verify_advice: bool,
    /// Exit with status 4 on a marginal verdict too
    #[arg(long)]
    strict: bool,
    /// Leave out the replays that find how much worse each cost may be
    #[arg(long)]
    no_margins: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    flags: SettingFlags<ForRun>,
    #[command(flatten)]
    standbys: StandbyFlags,
    #[command(flatten)]
    pictures: Pictures,
    #[command(flatten)]
    timeline: TimelineFlag,
}

pub fn run(args: Args) -> Result<()> {
    let scenario = args.scenario.as_deref();
    let flags = args.standbys.added_to(&args.flags.choices, scenario)?;
    let (choices, phrasing) = Scenario::load_run(scenario, &flags)?;
    if !args.print {
        args.consent
            .check(scenario, std::slice::from_ref(&choices), &flags)?;
    }
    let spec = RunSpec::resolve(&choices.single()?)?;
    flags::announce_a_run(&choices, Some(&spec))?;
    if args.print {
        return output::print(Scenario::print_run(&choices)?);
    }
    (args.timeline).check([&spec].into_iter(), &args.pictures, None)?;
    super::signals::exit_on_interrupt()?;
    run::check(&spec)?
        .iter()
        .for_each(|warning| output::say(format_args!("warning: {warning}")));
    if let Some(length) = spec
        .planned_length()
        .filter(|&it| it > LONGEST_UNASKED_WAIT && !spec.is_modelled())
    {
        let length = words::time(length);
        output::say(format_args!(
            "this takes {length} in real time, and then any recovery"
        ));
    }
    let asked = Asked {
        verify_advice: args.verify_advice,
        margins: !args.no_margins,
        detail: args.timeline.detail().unwrap_or_default(),
    };
    let result = run::measure(
        &DataSets::default(),
        &spec,
        asked,
        &mut |event| match event {
            Event::Second(second) => output::say(progress_line(second)),
            Event::Preparing(step) => output::say(step),
            Event::Playing(WhatIf::Advice) => output::say("running again with the advice"),
            Event::Playing(_) => output::say("running with a backlog, for the headroom"),
        },
    )?;
    let (mut result, mut timeline) = (phrasing.added_to(result), args.timeline.for_cells(1));
    timeline.add(0, "", &spec, &mut result);
    super::report::show_run(&result, args.printing, &args.pictures)?;
    timeline.save()?;
    if args.verify_advice && result.advice.is_none() {
        output::say("note: there is no advice to try");
    }
    let answer = result.answer.as_ref();
    answer.map_or(Ok(()), |answer| exit_status(answer, args.strict))
}

fn exit_status(answer: &Answer, is_strict: bool) -> Result<()> {
    match (answer.verdict, answer.missed_targets.as_slice()) {
        (LoadVerdict::Yes, _) => Ok(()),
        (LoadVerdict::Marginal, _) if !is_strict => Ok(()),
        (verdict, []) => Err(Failure::target_missed(format!("the verdict is {verdict}"))),
        (_, missed) => Err(Failure::target_missed(format!(
            "the run missed {}",
            words::list(missed)
        ))),
    }
}

fn progress_line(second: &Second) -> String {
    let warmup = second.warmup.then(|| "(warm-up)".to_owned());
    if let Some(trips) = &second.round_trips {
        let (mean, deviation) = (
            trips.mean_ms.unwrap_or(0.0),
            trips.deviation_ms.unwrap_or(0.0),
        );
        return format!(
            "{:4.0} s {:8.0} round trips a second  latency {mean:.3} ms  deviation {deviation:.3} \
             ms  {}",
            second.seconds,
            trips.per_second,
            warmup.unwrap_or_default()
        );
    }
    let parts = [
        Some(format!(
            "{:4.0} s {:>14} flushed",
            second.seconds,
            Rate::from_bytes_per_second(second.bytes_per_second)
        )),
        second
            .in_flight_bytes
            .map(|bytes| format!("{:>10} in flight", Size(bytes as u64))),
        second.rtt_ms.map(|ms| format!("rtt {ms:5.1} ms")),
        second
            .flush_lag_bytes
            .map(|bytes| format!("lag {:>10}", Size(bytes))),
        second.commits.map(|commits| format!("{commits} commits")),
        warmup,
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}
