//! `walsim observe`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::output::{self, Printing};
use super::report::{check_pictures, save_picture};
use super::scenario_file;
use crate::answers::diagnosis::{self, WalWritten, Watch};
use crate::backends::transport::event_loop;
use crate::lab::observe::{Observer, label};
use crate::protocol::conninfo::ConnInfo;
use crate::replication::primary::WalRate;
use crate::report::document::{Medium, printable};
use crate::report::observation;
use crate::results::observation::{Cause, Health, Incident, Observation, ObservedStandby};
use crate::spec::{LagTarget, Setting};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Rate, Spelling};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const MOST_LOOKS: u32 = 1_000_000;
/// Each result of the scenario repeats all the steps, so their number is limited.
const MOST_STEPS: usize = 3600;

#[derive(clap::Args)]
#[command(after_help = "\
It exits with 4 if an incident is going on at the end. Run it on the primary's own host if you \
                        can: only there can it tell the network's causes apart.

Examples:
  walsim observe 'user=monitor dbname=postgres' --standby 'host=db2 user=monitor dbname=postgres'
  walsim observe 'host=db1 user=monitor dbname=postgres' --max-lag 30s --html lag.html
  walsim observe 'host=db1 user=monitor dbname=postgres' --duration 10min --scenario db1.toml
  walsim sweep db1.toml --profile europe-sydney")]
pub struct Args {
    /// The server, as libpq takes it: keywords or a URI
    conninfo: String,
    /// Also look at this standby or subscriber; may be repeated
    #[arg(long, value_name = "CONNINFO")]
    standby: Vec<String>,
    /// How long to watch; Ctrl-C ends it early and keeps what was seen
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = Duration::parse)]
    duration: Duration,
    /// Time between looks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = Duration::parse)]
    interval: Duration,
    /// The apply lag that you accept, as a time (5s) or a size (1GiB); exit 4 if it was exceeded
    #[arg(long, value_name = "LAG", value_parser = LagTarget::parse)]
    max_lag: Option<LagTarget>,
    /// Write the WAL rate, and what was learned of the worst standby, to this new scenario file
    #[arg(long, visible_alias = "output", value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Also write a self-contained page with each standby's lag by stage over time
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(args: Args) -> Result<()> {
    let server = ConnInfo::parse(&args.conninfo)?;
    let standbys = parse_standbys(&args.standby, &server)?;
    check(&args)?;
    let (mut watch, ending) = event_loop()?.block_on(watch(&args, server, standbys))?;
    if watch.looks().len() < 2 {
        return ending;
    }
    let (found, printing) = (watch.conclude(), args.printing);
    let printed = printing.print(
        || observation::document(&found),
        || output::json_lines([&found]),
        || output::csv(observation::rows(&found)),
    );
    for note in found.notes.iter().filter(|_| printing.medium().is_none()) {
        output::say(format_args!("note: {}", printable(note)));
    }
    let page = || observation::document(&found).draw(Medium::Page, printing.details);
    let drawn = args
        .html
        .iter()
        .try_for_each(|path| save_picture(path, &page()));
    let saved =
        (args.scenario.iter()).try_for_each(|path| save_scenario(path, watch.written(), &found));
    let met = diagnosis::check(&found, args.max_lag);
    saved
        .and(drawn)
        .and(printed)
        .and(ending)
        .and(met)
        .map_err(|failure| Failure {
            message: printable(&failure.message),
            ..failure
        })
}

fn parse_standbys(texts: &[String], server: &ConnInfo) -> Result<Vec<ConnInfo>> {
    let mut standbys: Vec<ConnInfo> = Vec::new();
    for text in texts {
        let info = ConnInfo::parse(text).map_err(|failure| failure.within("--standby"))?;
        // One list of hosts can name two servers, by target_session_attrs.
        let is_same = |it: &ConnInfo| {
            it.targets() == info.targets() && it.session_attrs == info.session_attrs
        };
        if standbys.iter().chain([server]).any(is_same) {
            return Err(Failure::input(format!(
                "--standby {} names a server that is watched already",
                label(&info)
            )));
        }
        standbys.push(info);
    }
    Ok(standbys)
}

fn check(args: &Args) -> Result<()> {
    if args.interval < SHORTEST_INTERVAL || args.duration < SHORTEST_INTERVAL {
        return Err(Failure::input(format!(
            "interval and duration must be at least {}",
            SHORTEST_INTERVAL.spell()
        )));
    }
    if args.duration / MOST_LOOKS > args.interval {
        return Err(Failure::input(format!(
            "that is over {MOST_LOOKS} looks; give a longer --interval"
        )));
    }
    check_pictures(args.html.as_deref(), args.scenario.as_deref())?;
    args.scenario
        .iter()
        .try_for_each(|path| scenario_file::check_new(path))
}

/// What was seen, and how the watch ended.
async fn watch(
    args: &Args,
    server: ConnInfo,
    standbys: Vec<ConnInfo>,
) -> Result<(Watch, Result<()>)> {
    let mut observer = Observer::start(server, standbys, args.max_lag).await?;
    let mut interrupt = signal(SignalKind::interrupt()).or_fail("cannot catch Ctrl-C")?;
    let mut terminate = signal(SignalKind::terminate()).or_fail("cannot catch SIGTERM")?;
    let ending = tokio::select! {
        ending = observer.follow(args.duration, args.interval, show_progress) => ending,
        _ = interrupt.recv() => Err(Failure::interrupted()),
        _ = terminate.recv() => Err(Failure::interrupted()),
    };
    Ok((observer.finish(), ending))
}

/// A line for the last look, and one for each incident that began or ended.
fn show_progress(watch: &Watch, news: &[Incident]) {
    let [.., before, look] = watch.looks() else {
        return;
    };
    let now = watch.time_of(look).without_date();
    let mut line = format!("{now}  WAL position unknown");
    if let Some((position, earlier)) = look.position().zip(before.position()) {
        line = format!(
            "{now}  WAL {:>12}",
            Rate::of(position - earlier, look.at - before.at)
        );
        if let Some(replayed) = look.replayed {
            line += &format!("  to replay {}", position - replayed);
        }
        let reached = look
            .senders()
            .iter()
            .filter_map(|it| Some((it.positions.apply.or(it.positions.sent)?, &it.name)));
        if let Some((last, name)) = reached.min() {
            line += &format!("  greatest lag {} ({name})", position - last);
        }
    }
    output::say(printable(&line));
    for Incident {
        kind,
        subject,
        ended_at,
        found,
        ..
    } in news
    {
        let change = if ended_at.is_some() { "ended" } else { "found" };
        let line = format!("{now}  {change}: {kind} ({subject}), cause {}", found.cause);
        output::say(printable(&line));
    }
}

fn save_scenario(path: &Path, written: &WalWritten, found: &Observation) -> Result<()> {
    if written.total().is_none() {
        return Err(Failure::failed(
            "the server does not give its WAL position, so there is no scenario to write",
        ));
    }
    let trace = WalRate::from_steps(written.steps(MOST_STEPS)).map_err(|_| {
        Failure::failed(
            "the server wrote no WAL, so there is no scenario to write; watch it while it is busy",
        )
    })?;
    let mut settings = vec![
        (
            Setting::Duration,
            trace.period().unwrap_or_default().spell(),
        ),
        (Setting::Warmup, Duration::ZERO.spell()),
        (Setting::Repeat, "1".to_owned()),
    ];
    let known = found
        .standbys
        .iter()
        .filter(|it| !it.diagnosis.found.learned.is_empty() || cause_left_out(it).is_some());
    let worst = known.max_by_key(|it| {
        (
            it.diagnosis.verdict != Health::Disconnected,
            it.diagnosis.verdict,
            it.diagnosis.lag_bytes,
        )
    });
    settings.extend(
        worst
            .into_iter()
            .flat_map(|it| it.diagnosis.found.learned.clone()),
    );
    settings.push((Setting::WalRate, trace.spell()));

    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    let mut description = format!(
        "The WAL rate of a PostgreSQL {} server, observed until {now}",
        found.version
    );
    if let Some(cause) = worst.and_then(cause_left_out) {
        description +=
            &format!(". It does not reproduce the lag that was seen, whose cause was {cause}");
    }
    let has_link = settings.iter().any(|(setting, _)| *setting == Setting::Rtt);
    let flags = match worst.and_then(advised_flags) {
        Some(flags) => flags,
        None if has_link => String::new(),
        None => "--profile europe-sydney".to_owned(),
    };
    scenario_file::save(path, &description, &settings, &flags)?;
    worst
        .into_iter()
        .flat_map(|it| scenario_notes(it, has_link))
        .for_each(|note| output::say(format_args!("note: {}", printable(&note))));
    Ok(())
}

/// A sweep over the setting that the advice changes first, from what was seen to what is advised.
fn advised_flags(standby: &ObservedStandby) -> Option<String> {
    let advised = &standby.diagnosis.found.advice.as_ref()?.settings;
    let flag = |(name, value): (&String, &String)| {
        let seen = standby
            .diagnosis
            .found
            .learned
            .iter()
            .find(|(setting, _)| setting.name() == name);
        let values = seen.map_or(value.clone(), |(_, seen)| format!("{seen},{value}"));
        format!("--{} {values}", name.replace('_', "-"))
    };
    let flags: Vec<_> = advised.iter().map(flag).collect();
    (!flags.is_empty()).then(|| flags.join(" "))
}

fn scenario_notes(standby: &ObservedStandby, has_link: bool) -> Vec<String> {
    let diagnosis = &standby.diagnosis;
    let names: Vec<_> = diagnosis
        .found
        .learned
        .iter()
        .map(|(setting, _)| setting.name())
        .collect();
    let mut notes = Vec::new();
    if !names.is_empty() {
        notes.push(format!(
            "the scenario has what was seen of {}: {}; the rest are the lab's defaults",
            standby.name,
            names.join(", ")
        ));
    }
    if !has_link {
        notes.push("the link is seen only from the primary's own host, so give --rtt".to_owned());
    }
    notes.extend(
        cause_left_out(standby).map(|cause| {
            format!("the scenario does not reproduce its lag, whose cause is {cause}")
        }),
    );
    notes
}

/// The cause of a lag that the lab cannot reproduce.
fn cause_left_out(standby: &ObservedStandby) -> Option<Cause> {
    let diagnosis = &standby.diagnosis;
    (diagnosis.verdict > Health::Unknown && !diagnosis.is_reproducible)
        .then_some(diagnosis.found.cause)
}
