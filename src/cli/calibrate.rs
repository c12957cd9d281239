//! `walsim calibrate`.

use serde::Serialize;

use super::output::{self, Printing};
use crate::network::link::{self, Lab, LinkKind, Reading, Trial};
use crate::report::document::{Column, Document, Table, Tone};
use crate::spec::{Declaration, Settings};
use crate::values::failure::{Failure, Result};
use crate::values::units::Spelling;

/// Each trial starts from these settings, and overrides some. The queue holds a whole send buffer, so a
/// full link loses nothing. Reno is chosen because every kernel has it.
const BASE: &str = "rtt=4ms bandwidth=unlimited queue=16MiB congestion=reno";

const QUICK: &[(Trial, &str)] = &[
    (Trial::Rtt, "rtt=1ms"),
    (Trial::Rtt, "rtt=80ms"),
    (Trial::Rtt, "rtt=600ms"),
    (Trial::Jitter, "jitter=2ms rtt=20ms"),
    (Trial::Reorder, "reorder=off jitter=2ms"),
    (Trial::Reorder, "reorder=on jitter=2ms"),
    (Trial::Loss, "loss=1% rtt=0"),
    (
        Trial::TcpLoss,
        "loss=0.1% offload=on rtt=1ms bandwidth=1Gbit",
    ),
    (
        Trial::TcpLoss,
        "loss=0.1% offload=off rtt=1ms bandwidth=1Gbit",
    ),
    (Trial::LossBurst, "loss_burst=4 loss=5% rtt=0"),
    (Trial::Bandwidth, "bandwidth=1Mbit tcp_wmem=64KiB"),
    (Trial::Bandwidth, "bandwidth=100Mbit"),
    (Trial::Bandwidth, "bandwidth=2Gbit"),
    (Trial::ReturnBandwidth, "return_bandwidth=10Mbit"),
    (Trial::Queue, "queue=64KiB bandwidth=1Mbit"),
    (Trial::Mtu, "mtu=9000 bandwidth=100Mbit"),
    (Trial::Outage, "outage=100ms+200ms"),
    (
        Trial::HighestRate,
        "rtt=80ms tcp_wmem=256MiB tcp_rmem=256MiB",
    ),
];

const FULL: &[(Trial, &str)] = &[
    (Trial::Rtt, "rtt=20ms"),
    (Trial::Rtt, "rtt=265ms"),
    (Trial::Bandwidth, "bandwidth=10Mbit"),
    (Trial::Bandwidth, "bandwidth=1Gbit"),
    (Trial::Bandwidth, "bandwidth=1Gbit offload=off"),
    (
        Trial::Memory,
        "bandwidth=1Gbit rtt=20ms queue=1GiB tcp_wmem=16MiB tcp_rmem=512MiB",
    ),
    (
        Trial::Memory,
        "bandwidth=2Gbit rtt=100ms queue=1GiB tcp_wmem=256MiB tcp_rmem=512MiB",
    ),
    (
        Trial::HighestRate,
        "offload=off rtt=80ms tcp_wmem=64MiB tcp_rmem=64MiB",
    ),
];

#[derive(clap::Args)]
#[command(after_help = "\
Each trial asks a link for one thing, such as a round trip of 80 ms, and measures what the link \
                        really does.

Examples:
  walsim calibrate
  walsim calibrate --link tun --only rtt,bandwidth --full
  walsim calibrate --model --scenarios 10
  walsim calibrate --model --postgres /usr/lib/postgresql/18/bin")]
pub struct Args {
    /// Measure only this link: netem or tun
    #[arg(long, value_name = "KIND", value_parser = LinkKind::parse)]
    link: Option<LinkKind>,
    /// Run only these trials: rtt, jitter, reorder, loss, tcp-loss, loss-burst, bandwidth, return-bandwidth,
    /// queue, mtu, outage, memory, highest-rate
    #[arg(long, value_name = "TRIAL", value_delimiter = ',', value_parser = Trial::parse)]
    only: Vec<Trial>,
    /// Also try more round trips and rates, and measure the emulator's memory
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    model: super::calibrate_model::Args,
    #[command(flatten)]
    printing: Printing,
    /// In a child: say whether the link can be opened
    #[arg(long, hide = true, value_parser = LinkKind::parse)]
    probe: Option<LinkKind>,
    /// In a child: run the one trial with these settings
    #[arg(long, hide = true)]
    trial_settings: Option<String>,
}

#[derive(Serialize)]
struct Row {
    link: LinkKind,
    trial: Trial,
    settings: &'static str,
    #[serde(flatten)]
    reading: Reading,
    on_target: Option<bool>,
}

#[derive(Serialize)]
struct Availability {
    link: LinkKind,
    works: bool,
    auto: bool,
    why_not: Option<String>,
}

impl Availability {
    fn state(&self) -> String {
        match &self.why_not {
            Some(why) => format!("does not work: {why}"),
            None if self.auto => "works, and auto takes it".to_owned(),
            None => "works".to_owned(),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(kind) = args.probe {
        return output::print(serde_json::json!(link::probe(kind)));
    }
    if let (Some(settings), &[trial]) = (&args.trial_settings, &args.only[..]) {
        return output::print(serde_json::json!(run_trial(trial, settings)));
    }
    if args.model.is_wanted() {
        return super::calibrate_model::run(&args.model, args.link, args.printing.format);
    }
    let mut rows = Vec::new();
    let (kinds, links) = working_links(&args)?;
    for kind in kinds {
        let plan = plan(&args, kind);
        for (&(trial, settings), in_company) in plan.iter().zip(measure_in_company(kind, &plan)) {
            // The others may have disturbed it, so only a trial that ran alone may blame the link.
            let reading = in_company
                .filter(|it| it.on_target() == Some(true) && it.warnings.is_empty())
                .map_or_else(|| measure(kind, trial, settings), Ok)?;
            rows.push(Row {
                link: kind,
                trial,
                settings,
                on_target: reading.on_target(),
                reading,
            });
        }
    }
    args.printing.print(
        || document(&links, &rows),
        || Ok(output::json_lines(&links)? + &output::json_lines(&rows)?),
        || {
            let warnings = rows.iter().flat_map(|row| &row.reading.warnings);
            warnings.for_each(|warning| output::say(format_args!("warning: {warning}")));
            links
                .iter()
                .for_each(|it| output::say(format_args!("{}: {}", it.link, it.state())));
            output::csv(
                [COLUMNS.map(String::from)]
                    .into_iter()
                    .chain(rows.iter().map(cells)),
            )
        },
    )
}

/// Which other trials one can run beside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Company {
    /// It times a few packets, and leaves the cores idle.
    Waiting,
    /// It keeps a core busy, but times nothing.
    Counting,
    Alone,
}

impl Company {
    fn of(trial: Trial, settings: &str) -> Self {
        match trial {
            _ if trial.only_counts() => Self::Counting,
            Trial::Memory | Trial::HighestRate => Self::Alone,
            _ if settings.contains("Gbit") => Self::Alone,
            _ => Self::Waiting,
        }
    }
}

/// Has a reading for each trial that can run beside others, unless it failed there.
fn measure_in_company(kind: LinkKind, plan: &[(Trial, &str)]) -> Vec<Option<Reading>> {
    let mut readings = vec![None; plan.len()];
    for company in [Company::Waiting, Company::Counting] {
        std::thread::scope(|scope| {
            for (&(trial, settings), reading) in plan.iter().zip(&mut readings) {
                if Company::of(trial, settings) == company {
                    let work = move || *reading = measure(kind, trial, settings).ok();
                    let _ = std::thread::Builder::new().spawn_scoped(scope, work);
                }
            }
        });
    }
    readings
}

fn measure(kind: LinkKind, trial: Trial, settings: &str) -> Result<Reading> {
    output::say(format_args!("measuring {kind}: {trial} with {settings}"));
    let all = format!("{BASE} {settings} link={kind}");
    link::ask_child(&["--only", &trial.spell(), "--trial-settings", &all])
}

fn run_trial(trial: Trial, assignments: &str) -> Result<Reading> {
    let mut settings = Settings::default();
    for (name, value) in assignments
        .split(' ')
        .filter_map(|assignment| assignment.split_once('='))
    {
        settings.set(Declaration::find(name)?.setting, value)?;
    }
    trial.run(&Lab::open(settings.link, &settings.topology())?)
}

/// The links to measure and, unless one was named, which links work.
fn working_links(args: &Args) -> Result<(Vec<LinkKind>, Vec<Availability>)> {
    match args.link {
        Some(kind @ (LinkKind::Netem | LinkKind::Tun | LinkKind::Auto)) => {
            let kind = link::choose(kind)?.kind;
            return Ok((
                Vec::from_iter((kind != LinkKind::Model).then_some(kind)),
                Vec::new(),
            ));
        }
        Some(kind) => {
            return Err(Failure::input(format!(
                "link {kind} has nothing to calibrate; use netem or tun"
            )));
        }
        None => {}
    }
    let auto = link::choose(LinkKind::Auto)?.kind;
    let (mut working, mut links) = (Vec::new(), Vec::new());
    for kind in [
        LinkKind::Netem,
        LinkKind::Tun,
        LinkKind::Model,
        LinkKind::Loopback,
        LinkKind::Unix,
    ] {
        let why_not = link::works(kind).err().map(|failure| failure.message);
        if why_not.is_none() && matches!(kind, LinkKind::Netem | LinkKind::Tun) {
            working.push(kind);
        }
        links.push(Availability {
            link: kind,
            works: why_not.is_none(),
            auto: kind == auto,
            why_not,
        });
    }
    Ok((working, links))
}

fn plan(args: &Args, kind: LinkKind) -> Vec<(Trial, &'static str)> {
    let extra = FULL
        .iter()
        .filter(|(trial, _)| args.full || (*trial == Trial::Memory && args.only.contains(trial)));
    let mut plan: Vec<_> = QUICK.iter().chain(extra).copied().collect();
    plan.retain(|(trial, _)| args.only.is_empty() || args.only.contains(trial));
    // netem keeps its packets in the kernel's memory, which the trial cannot see.
    plan.retain(|&(trial, _)| trial != Trial::Memory || kind == LinkKind::Tun);
    tiny_sort::stable::sort_by_key(&mut plan, |&(trial, _)| trial as u8);
    plan
}

const COLUMNS: [&str; 8] = [
    "link", "trial", "settings", "asked", "measured", "unit", "allowed", "verdict",
];

fn cells(row: &Row) -> [String; 8] {
    let number = |value: Option<f64>| value.map(|value| format!("{value:.3}")).unwrap_or_default();
    let verdict = match (row.on_target, row.reading.warnings.is_empty()) {
        (Some(false), _) => "missed",
        (_, false) => "warned",
        (Some(true), true) => "ok",
        (None, true) => "",
    };
    [
        row.link.to_string(),
        row.trial.to_string(),
        row.settings.to_owned(),
        number(row.reading.asked),
        number(Some(row.reading.measured)),
        row.reading.unit.clone(),
        number(row.reading.tolerance),
        verdict.to_owned(),
    ]
}

fn document(links: &[Availability], rows: &[Row]) -> Document {
    let judged = rows.iter().filter(|row| row.on_target.is_some()).count();
    let missed = rows
        .iter()
        .filter(|row| row.on_target == Some(false))
        .count();
    let mut document = Document::default();
    match (judged, missed) {
        (0, _) => &mut document,
        (1, 0) => document.answer(Tone::Good, "The link did what the trial asked."),
        (_, 0) => document.answer(
            Tone::Good,
            format!("The links did what all {judged} trials asked."),
        ),
        _ => document.answer(
            Tone::Bad,
            format!("The links missed {missed} of {judged} trials."),
        ),
    };
    for row in rows {
        for warning in &row.reading.warnings {
            document.warning(format!("{}, {}: {warning}", row.link, row.trial));
        }
    }
    for link in links {
        document.fact(link.link.to_string(), link.state());
    }
    document.table(table(COLUMNS, rows.iter().map(cells).collect()));
    document
}

/// The first column names the row, and those that hold only figures are set to the right.
fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Table {
    let column = |(index, heading): (usize, &str)| {
        let is_figure = |row: &[String; N]| !row[index].starts_with(char::is_alphabetic);
        match heading {
            "settings" | "scenario" => Column::label(heading),
            _ if index == 0 => Column::key(heading),
            _ if rows.iter().all(is_figure) => Column::number(heading),
            _ => Column::text(heading),
        }
    };
    Table::new((0..N).zip(headings).map(column)).with_rows(rows)
}
