//! `walsim report`, and the ways in which every command shows results.

use std::cell::LazyCell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::flags::spelled;
use super::output::{self, Printing};
use crate::answers::analysis::Study;
use crate::report;
use crate::report::document::Medium;
use crate::results::RunResult;
use crate::results::file::Loaded;
use crate::sys::{IfExists, write_whole};
use crate::values::failure::{Context, Failure, Result};
use crate::values::metric::Metric;
use crate::values::units::OrAuto;

#[derive(clap::Args)]
#[command(after_help = "\
Several files are merged into one report. Runs with the same settings form a cell, which is one \
                        row of the table. --format json gives one line for each cell.

Examples:
  walsim report study.jsonl --format markdown
  walsim report part-*.jsonl --compare rtt --html study.html")]
pub struct Args {
    /// Files of results, as saved by `sweep --output` or printed by `run --format json`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The setting whose values are compared with its first value [default: the sweep's]
    #[arg(long, value_name = "SETTING")]
    compare: Option<String>,
    /// What the table, the chart and the headline compare: throughput, commits, commit-p50, commit-p99, lag,
    /// replay, cpu, sender-cpu or auto [default: the sweep's]
    #[arg(long, value_name = "METRIC", value_parser = spelled::<OrAuto<Metric>>)]
    metric: Option<OrAuto<Metric>>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    pictures: Pictures,
}

pub fn run(args: Args) -> Result<()> {
    check_pictures(args.pictures.paths(), None)?;
    let Loaded { runs, notices, .. } = Loaded::read_for_a_report(&args.files)?;
    notices
        .iter()
        .for_each(|notice| output::say(format_args!("note: {notice}")));
    if runs.is_empty() {
        return Err(Failure::input("there are no runs to report"));
    }
    let compare = args
        .compare
        .map(|name| name.to_ascii_lowercase().replace('-', "_"));
    let mut study = Study::new(&runs, compare.as_deref().filter(|&name| name != "auto"))?;
    if let Some(metric) = args.metric {
        study.choose_metric(metric.given())?;
    }
    show(&study, args.printing, &args.pictures, || {
        Ok(report::json(&study))
    })
}

/// Prints the result of `walsim run`, and draws its pictures.
pub fn show_run(run: &RunResult, printing: Printing, pictures: &Pictures) -> Result<()> {
    let study = Study::new(std::slice::from_ref(run), None)?;
    show(&study, printing, pictures, || Ok(run.to_json()))
}

/// Prints a study, and draws its pictures. Each command has JSON of its own.
pub fn show(
    study: &Study,
    printing: Printing,
    pictures: &Pictures,
    json: impl FnOnce() -> Result<String>,
) -> Result<()> {
    let document = LazyCell::new(|| report::document(study));
    printing.print(|| document.clone(), json, || Ok(report::csv(study)))?;
    if let Some(path) = &pictures.html {
        save_picture(path, &document.draw(Medium::Page, printing.details))?;
    }
    let Some(path) = &pictures.chart else {
        return Ok(());
    };
    match document.main_chart() {
        Some(chart) => return save_picture(path, &chart),
        None => output::say(format_args!(
            "note: no figure to draw in {}",
            path.display()
        )),
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Pictures {
    /// Also write the report to this file, as one HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the report's main chart to this file, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Pictures {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.html, &self.chart]
            .into_iter()
            .filter_map(Option::as_deref)
    }
}

/// Refuses now what would fail, or destroy something, after a long sweep.
///
/// Each needs a file of its own, which is new or walsim's, and is not the `other` file that the command writes.
pub fn check_pictures<'a>(
    pictures: impl IntoIterator<Item = &'a Path>,
    other: Option<&Path>,
) -> Result<()> {
    let mut taken: Vec<_> = other
        .and_then(|path| real_path(path).ok())
        .into_iter()
        .collect();
    for path in pictures {
        let real = real_path(path).or_refuse(format_args!("cannot write {}", path.display()))?;
        if taken.contains(&real) {
            return Err(Failure::input(format!(
                "{} is named for two outputs; give each its own file",
                path.display()
            )));
        }
        taken.push(real);
        check_replaceable(path)?;
    }
    Ok(())
}

pub fn save_picture(path: &Path, text: &str) -> Result<()> {
    write_whole(path, text.as_bytes(), IfExists::Replace)
        .or_fail(format_args!("cannot write {}", path.display()))?;
    output::say(format_args!("wrote {}", path.display()));
    Ok(())
}

/// The file need not exist, but its directory must.
fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|_| {
        let path = std::path::absolute(path)?;
        Ok(path
            .parent()
            .unwrap_or(&path)
            .canonicalize()?
            .join(path.file_name().unwrap_or_default()))
    })
}

fn check_replaceable(path: &Path) -> Result<()> {
    if !path
        .metadata()
        .is_ok_and(|metadata| metadata.is_dir() || metadata.len() > 0)
    {
        return Ok(());
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    read.or_refuse(format_args!("cannot write {}", path.display()))?;
    let is_markup_or_trace = start.starts_with(b"<") || start.starts_with(b"{\"otherData\"");
    if is_markup_or_trace && String::from_utf8_lossy(&start).contains(report::SIGNATURE) {
        return Ok(());
    }
    Err(Failure::input(format!(
        "{} exists and is not a page or chart of walsim's, so it is not overwritten; name another \
         file",
        path.display()
    )))
}
