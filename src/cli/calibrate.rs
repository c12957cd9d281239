//! `walsim calibrate`.

use comfy_table::{Table, presets};
use serde::Serialize;

use super::output::{self, Format};
use crate::network::link::{self, Lab, LinkKind, Reading, Trial};
use crate::spec::{Declaration, Settings};
use crate::values::failure::{Context, Failure, Result};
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
Each trial asks a link for one thing, such as a round trip of 80 ms, and measures what the link really does.

Examples:
  walsim calibrate
  walsim calibrate --link tun --only rtt,bandwidth --full
  walsim calibrate --model --scenarios 10")]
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
    /// The format of the table on standard output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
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

pub fn run(args: Args) -> Result<()> {
    if let Some(kind) = args.probe {
        return output::print(serde_json::json!(link::probe(kind)));
    }
    if let (Some(settings), &[trial]) = (&args.trial_settings, &args.only[..]) {
        return output::print(serde_json::json!(run_trial(trial, settings)));
    }
    if args.model.is_wanted() {
        return super::calibrate_model::run(&args.model, args.link, args.format);
    }
    let mut rows = Vec::new();
    for kind in working_links(&args)? {
        for (trial, settings) in plan(&args, kind) {
            output::say(format_args!("measuring {kind}: {trial} with {settings}"));
            let all = format!("{BASE} {settings} link={kind}");
            let reading: Reading =
                link::ask_child(&["--only", &trial.spell(), "--trial-settings", &all])?;
            reading
                .warnings
                .iter()
                .for_each(|warning| output::say(format_args!("  warning: {warning}")));
            rows.push(Row {
                link: kind,
                trial,
                settings,
                on_target: reading.on_target(),
                reading,
            });
        }
    }
    print_rows(&rows, args.format)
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

/// Returns the links to measure, and tells the user which links work.
fn working_links(args: &Args) -> Result<Vec<LinkKind>> {
    match args.link {
        Some(kind @ (LinkKind::Netem | LinkKind::Tun | LinkKind::Auto)) => {
            let kind = link::choose(kind)?.kind;
            return Ok(Vec::from_iter((kind != LinkKind::Model).then_some(kind)));
        }
        Some(kind) => {
            return Err(Failure::input(format!(
                "link {kind} has nothing to calibrate; use netem or tun"
            )));
        }
        None => {}
    }
    let auto = link::choose(LinkKind::Auto)?.kind;
    let mut working = Vec::new();
    for kind in [
        LinkKind::Netem,
        LinkKind::Tun,
        LinkKind::Model,
        LinkKind::Loopback,
        LinkKind::Unix,
    ] {
        let why_not = link::works(kind).err().map(|failure| failure.message);
        let state = why_not
            .as_ref()
            .map_or("works".to_owned(), |why| format!("does not work: {why}"));
        let line = format!(
            "{kind:9}{state}{}",
            if kind == auto {
                " (auto takes this one)"
            } else {
                ""
            }
        );
        match args.format {
            Format::Table | Format::Mail => output::print(line)?,
            Format::Markdown => output::print(format_args!("- {line}"))?,
            Format::Csv => output::say(line),
            Format::Json => output::print(
                serde_json::json!({"link": kind, "works": why_not.is_none(), "auto": kind == auto, "why_not": why_not}),
            )?,
        }
        if why_not.is_none() && matches!(kind, LinkKind::Netem | LinkKind::Tun) {
            working.push(kind);
        }
    }
    Ok(working)
}

fn plan(args: &Args, kind: LinkKind) -> Vec<(Trial, &'static str)> {
    let extra = FULL
        .iter()
        .filter(|(trial, _)| args.full || (*trial == Trial::Memory && args.only.contains(trial)));
    let mut plan: Vec<_> = QUICK.iter().chain(extra).copied().collect();
    plan.retain(|(trial, _)| args.only.is_empty() || args.only.contains(trial));
    // netem keeps its packets in the kernel's memory, which the trial cannot see.
    plan.retain(|&(trial, _)| trial != Trial::Memory || kind == LinkKind::Tun);
    plan.sort_by_key(|&(trial, _)| trial as u8);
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

fn print_rows(rows: &[Row], format: Format) -> Result<()> {
    if format == Format::Json {
        return rows
            .iter()
            .try_for_each(|row| output::print(serde_json::json!(row)));
    }
    print_table(COLUMNS, rows.iter().map(cells).collect(), format)
}

pub(super) fn print_table<const N: usize>(
    columns: [&str; N],
    rows: Vec<[String; N]>,
    format: Format,
) -> Result<()> {
    let preset = match format {
        _ if rows.is_empty() => return Ok(()),
        Format::Csv => {
            let mut writer = csv::Writer::from_writer(Vec::new());
            let mut records = [columns.map(String::from)].into_iter().chain(rows);
            records
                .try_for_each(|record| writer.write_record(record))
                .or_fail("cannot write CSV")?;
            return output::print(String::from_utf8_lossy(
                &writer.into_inner().or_fail("cannot write CSV")?,
            ));
        }
        Format::Markdown => presets::ASCII_MARKDOWN,
        _ => presets::NOTHING,
    };
    let mut table = Table::new();
    table.load_style(preset).set_header(columns).add_rows(rows);
    output::print(format_args!("\n{}", table.trim_fmt()))
}
