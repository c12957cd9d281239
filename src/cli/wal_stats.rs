//! `walsim wal stats`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::flags::spelled;
use super::output::{self, Format};
use super::scenario_file;
use crate::replication::primary::{Step, WalRate};
use crate::report::wrap;
use crate::spec::Setting;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words::{self, percent};
use crate::wal::PgVersion;
use crate::wal::lsn::{Lsn, SegmentSize, Span, Timeline};
use crate::wal::stats::{Counts, ESTIMATED, Method, Stats, WORTHWHILE_SHARE};
use crate::wal::storage::{self, Counted};

/// A part of the WAL is mentioned once it is this share of the whole.
const NOTABLE_SHARE: f64 = 0.1;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  walsim wal stats /var/lib/postgresql/18/main
  walsim wal stats /backups/archive --scenario rate.toml")]
pub struct Args {
    /// The WAL: a pg_wal, a data directory, an archive (plain, pgBackRest, barman or wal-g), a
    /// pg_wal.tar, or one segment
    path: PathBuf,
    /// Count only the records that start here or later
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    from: Option<Lsn>,
    /// Count only the records that start before this
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    to: Option<Lsn>,
    /// The timeline to count, with its ancestors, where an archive has several branches
    #[arg(long, value_name = "N", value_parser = spelled::<Timeline>)]
    timeline: Option<Timeline>,
    /// Save the rate at which this WAL was written to a new file, for `walsim run` or `walsim sweep`
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// How to print the result. csv has only the table of resource managers
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let range = Span {
        start: args.from.unwrap_or(Span::ALL.start),
        end: args.to.unwrap_or(Span::ALL.end),
    };
    if range.start >= range.end {
        return Err(Failure::input(format!(
            "--from {} is not before --to {}",
            range.start, range.end
        )));
    }
    args.scenario
        .as_deref()
        .map(scenario_file::check_new)
        .transpose()?;
    let counted = storage::count(&args.path, args.timeline.into(), range)?;
    let warnings = warnings(&counted, args);
    for warning in &warnings {
        output::say(format_args!("warning: {warning}"));
    }
    output::print(match args.format {
        Format::Json => as_json(&counted, &warnings).to_string(),
        Format::Csv => as_csv(&counted.stats),
        Format::Table | Format::Mail => as_text(&counted, comfy_table::presets::NOTHING),
        Format::Markdown => as_text(&counted, comfy_table::presets::ASCII_MARKDOWN),
    })?;
    args.scenario
        .as_deref()
        .map_or(Ok(()), |path| save_scenario(path, &counted))
}

fn warnings(counted: &Counted, args: &Args) -> Vec<String> {
    let Span { start, end } = counted.stored;
    let doubts = [
        args.from.filter(|&from| from < start).map(|from| format!("the WAL starts at {start}, after --from {from}")),
        args.to.filter(|&to| to > end).map(|to| format!("the WAL ends at {end}, before --to {to}")),
        counted.stats.first_undecoded.map(|record| {
            format!(
                "the blocks of the record at {record} cannot be read, so images may be missing from the count, \
                 and there is no figure for compression"
            )
        }),
    ];
    let of_files = counted.warnings.iter().map(ToString::to_string);
    of_files.chain(doubts.into_iter().flatten()).collect()
}

fn share(part: Size, whole: Size) -> f64 {
    part.bytes() as f64 / whole.bytes() as f64
}

fn by_method<T: Into<Value>>(values: [T; 2]) -> Value {
    ESTIMATED
        .map(Method::name)
        .into_iter()
        .zip(values)
        .collect()
}

fn as_json(counted: &Counted, warnings: &[String]) -> Value {
    let (stats, span) = (&counted.stats, counted.span);
    let (total, period) = (stats.total(), stats.commit_times.period());
    let estimates = stats
        .first_undecoded
        .is_none()
        .then(|| stats.bytes_with_compression());
    let manager = |(name, counts): (String, Counts)| {
        let counts = json!({
            "records": counts.records,
            "bytes": counts.bytes,
            "full_page_images": counts.images,
            "full_page_image_bytes": counts.image_bytes,
        });
        (name, counts)
    };
    let already =
        Method::ALL.map(|method| (method.name(), stats.already_compressed(method).bytes()));
    json!({
        "path": counted.path.to_string_lossy(),
        "pg_version": PgVersion::from_magic(counted.identity.magic).map(|version| version.to_string()),
        "start_lsn": span.start.to_string(),
        "end_lsn": span.end.to_string(),
        "stream_bytes": span.size(),
        "segment_switch_bytes": stats.switch_bytes,
        "bytes": total.bytes,
        "records": total.records,
        "full_page_images": total.images,
        "full_page_image_bytes": total.image_bytes,
        "full_page_image_share": share(total.image_bytes, total.bytes),
        "by_resource_manager": stats.by_resource_manager().map(manager).collect::<Value>(),
        "compressed_image_bytes": already.into_iter().collect::<Value>(),
        "bytes_without_wal_compression": estimates.map(|_| stats.bytes_without_compression()),
        "bytes_with_wal_compression": estimates.map(|all| by_method(all.map(|it| it.size.bytes()))),
        "sampling_error_bytes": estimates.map(|all| by_method(all.map(|it| it.error.bytes()))),
        "first_commit_at": period.map(|(first, _)| first.to_string()),
        "last_commit_at": period.map(|(_, last)| last.to_string()),
        "wal_bytes_per_second": wal_rate(stats).ok().and_then(|rate| rate.mean()).map(Rate::bytes_per_second),
        "warnings": warnings,
    })
}

fn as_csv(stats: &Stats) -> String {
    let row = |(name, it): (String, Counts)| {
        format!(
            "{name},{},{},{},{}\n",
            it.records,
            it.bytes.bytes(),
            it.images,
            it.image_bytes.bytes()
        )
    };
    let rows: String = stats.by_resource_manager().map(row).collect();
    format!("resource_manager,records,bytes,full_page_images,full_page_image_bytes\n{rows}")
}

fn as_text(counted: &Counted, style: comfy_table::TableStyle) -> String {
    let (stats, total) = (&counted.stats, counted.stats.total());
    let mut managers: Vec<_> = stats.by_resource_manager().collect();
    managers.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.bytes));
    let mut table = comfy_table::Table::new();
    table.load_style(style);
    table.set_header([
        "resource manager",
        "records",
        "bytes",
        "share",
        "in full-page images",
    ]);
    for (name, counts) in managers.into_iter().chain([("Total".to_owned(), total)]) {
        table.add_row([
            name,
            counts.records.to_string(),
            counts.bytes.to_string(),
            format!("{:.1}%", share(counts.bytes, total.bytes) * 100.0),
            counts.image_bytes.to_string(),
        ]);
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(comfy_table::CellAlignment::Right);
    }
    let paragraphs = [
        Some(extent(counted)),
        Some(compression(counted)),
        rate_sentence(stats),
    ];
    let text: String = paragraphs
        .into_iter()
        .flatten()
        .map(|it| wrap("", &it) + "\n")
        .collect();
    text + &table.trim_fmt()
}

fn extent(Counted { stats, span, .. }: &Counted) -> String {
    let total = stats.total();
    let mut text = format!(
        "The WAL from {} to {} has {} of records, of which {} are full-page images.",
        span.start,
        span.end,
        total.bytes,
        percent(share(total.image_bytes, total.bytes))
    );
    if share(stats.switch_bytes, span.size()) >= NOTABLE_SHARE {
        text += &format!(
            " Segment switches add {} of zeros, which are streamed too, and which wal_compression does not shrink.",
            stats.switch_bytes
        );
    }
    text
}

fn compression(
    Counted {
        stats, identity, ..
    }: &Counted,
) -> String {
    let total = stats.total().bytes;
    if stats.first_undecoded.is_some() {
        return "What wal_compression would save is not known.".to_owned();
    }
    if stats.total().images == 0 {
        return "wal_compression would save nothing, since it shrinks only full-page images."
            .to_owned();
    }
    let estimates = stats.bytes_with_compression();
    let sizes = ESTIMATED.iter().zip(estimates).map(|(method, it)| {
        format!(
            "{} with {} ({} of now)",
            it.size,
            method.name(),
            percent(share(it.size, total))
        )
    });
    let mut text = format!(
        "Under wal_compression the records would take {}. Its cost in CPU is not counted.",
        words::list(&sizes.collect::<Vec<_>>())
    );
    let used = Method::ALL
        .into_iter()
        .filter(|&method| stats.already_compressed(method) > Size::ZERO);
    let used: Vec<_> = used.map(|method| method.name().to_owned()).collect();
    let compressed = Method::ALL.into_iter().fold(Size::ZERO, |sum, method| {
        sum + stats.already_compressed(method)
    });
    if !used.is_empty() {
        text += &format!(
            " The server already compressed {} of this WAL with {}. Without that, it would take {}.",
            percent(share(compressed, total)),
            words::list(&used),
            stats.bytes_without_compression()
        );
    }
    if estimates
        .iter()
        .all(|it| share(it.size, total) > WORTHWHILE_SHARE)
    {
        text += " So a change would gain little.";
    } else if !Method::has_lz4_and_zstd(identity.magic) {
        text += " Both need PostgreSQL 15. This version has only pglz, which is not estimated.";
    }
    text + " Images are most frequent just after a checkpoint, so judge by WAL that spans several."
}

fn rate_sentence(stats: &Stats) -> Option<String> {
    let ((first, last), rate) = (stats.commit_times.period()?, wal_rate(stats).ok()?);
    Some(format!(
        "Its commits go from {first:.0} to {last:.0}, at a mean of {}.",
        rate.mean()?
    ))
}

fn wal_rate(stats: &Stats) -> Result<WalRate> {
    if let Some(record) = stats.commit_times.clock_jump {
        return Err(Failure::input(format!(
            "the server's clock jumps at {record}; take one side of that, with --from or --to"
        )));
    }
    let mut steps = Vec::new();
    for (size, length) in stats.commit_times.intervals() {
        let length = Duration::from_millis(length.as_millis() as u64);
        let length = Step::check_length(length).map_err(|_| {
            Failure::input(format!(
                "no transaction ended for {}; take one side of that pause, with --from or --to",
                words::time(length)
            ))
        })?;
        steps.push(Step {
            rate: Rate::of(size, length),
            length,
        });
    }
    WalRate::from_steps(steps).map_err(|_| {
        Failure::input(
            "a rate takes commit records that are a second or more apart, and this WAL has none",
        )
    })
}

fn save_scenario(path: &Path, counted: &Counted) -> Result<()> {
    /// A longer trace is better replayed in virtual time.
    const LONGEST_IN_REAL_TIME: Duration = Duration::from_secs(120);
    let rate =
        wal_rate(&counted.stats).map_err(|failure| failure.within("no scenario was written"))?;
    let period = rate.period().unwrap_or_default();
    let mut settings = vec![
        (Setting::Duration, period.spell()),
        (Setting::Warmup, Duration::ZERO.spell()),
        (Setting::Repeat, "1".to_owned()),
    ];
    if counted.identity.segment_size != SegmentSize::DEFAULT {
        settings.push((
            Setting::WalSegmentSize,
            counted.identity.segment_size.spell(),
        ));
    }
    settings.push((Setting::WalRate, rate.spell()));
    output::say(format_args!("the scenario has {}", rate.outline()));
    warn_of_untimed_wal(counted);
    let Span { start, end } = counted.span;
    let link = if period > LONGEST_IN_REAL_TIME {
        " --link model"
    } else {
        ""
    };
    scenario_file::save(
        path,
        &format!("The rate at which the WAL from {start} to {end} was written"),
        &settings,
        &format!("--profile europe-sydney{link}"),
    )
}

/// Only the end of a transaction has a time, so the peaks of a long one cannot be seen.
fn warn_of_untimed_wal(Counted { stats, span, .. }: &Counted) {
    let (times, mut timed, mut spread) = (&stats.commit_times, Size::ZERO, Size::ZERO);
    for (size, length) in times.intervals() {
        timed += size;
        if length > times.resolution() * 5 {
            spread += size;
        }
    }
    let parts = [
        (
            span.size() - timed,
            "lies before the first commit or after the last, and is left out".to_owned(),
        ),
        (
            spread,
            format!(
                "was written while no transaction ended for over {}; it is spread evenly, so the real peaks may \
                 be higher",
                words::time(times.resolution() * 5)
            ),
        ),
    ];
    for (size, remark) in parts {
        let share = share(size, span.size());
        if share >= NOTABLE_SHARE {
            output::say(format_args!(
                "warning: {} of the WAL {remark}",
                percent(share)
            ));
        }
    }
}
