//! `walsim calibrate --model`: the model's error against a measured link or real servers.

use std::path::PathBuf;

use super::output::{self, Format, Printing};
use crate::lab::calibration::{Plan, backlogs, disasters, live_loads, ratios};
use crate::network::link::{self, LinkKind};
use crate::report::calibration::Sheet;
use crate::values::failure::{Failure, Result};

#[derive(clap::Args)]
#[group(id = "model-calibration")]
pub struct Args {
    /// Compare the model link with a measured one on random scenarios, in place of the trials
    #[arg(long, conflicts_with_all = ["only", "full"])]
    model: bool,
    /// With --model: compare live loads, outages and clusters with the real servers in this directory, in place of backlogs
    #[arg(long, value_name = "BIN", requires = "model")]
    postgres: Option<PathBuf>,
    /// With --postgres: compare small disasters, such as lost slots, crashes and failovers, in place of live loads
    #[arg(long, requires = "postgres")]
    disasters: bool,
    /// With --model: compare the ratios and verdicts of sweeps, in place of single figures
    #[arg(long, requires = "model", conflicts_with = "postgres")]
    ratios: bool,
    /// With --model: how many random scenarios to compare; 40 with --ratios
    #[arg(long, value_name = "COUNT", default_value_t = 50, requires = "model")]
    #[arg(default_value_if("ratios", "true", "40"))]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    scenarios: u16,
    /// With --model: the seed from which the scenarios are drawn
    #[arg(long, value_name = "NUMBER", default_value_t = 1, requires = "model")]
    seed: u64,
    /// With --model: keep the measured runs in this results file, and reuse those that it holds
    #[arg(long, value_name = "FILE", requires = "model")]
    measurements: Option<PathBuf>,
    /// With --model: how many measured runs go at once; by default as many as the machine seems to carry
    #[arg(long, value_name = "COUNT", requires = "model")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
}

impl Args {
    pub fn is_wanted(&self) -> bool {
        self.model
    }
}

pub fn run(args: &Args, link: Option<LinkKind>, format: Format) -> Result<()> {
    let link = match link.unwrap_or(LinkKind::Tun) {
        kind @ (LinkKind::Tun | LinkKind::Netem) => link::choose(kind)?.kind,
        kind => {
            return Err(Failure::input(format!(
                "the model cannot be held against link {kind}; use tun or netem"
            )));
        }
    };
    let plan = Plan {
        seed: args.seed,
        scenarios: args.scenarios.into(),
        link,
        jobs: args.jobs,
        measurements: args.measurements.as_deref(),
    };
    let (sheet, json) = match &args.postgres {
        Some(postgres) if args.disasters => {
            let rows = disasters::compare(&plan, postgres, &output::say)?;
            (Sheet::of_disasters(&rows), output::json_lines(&rows))
        }
        Some(postgres) => {
            let rows = live_loads::compare(&plan, postgres, &output::say)?;
            (Sheet::of_live_loads(&rows), output::json_lines(&rows))
        }
        None if args.ratios => {
            let rows = ratios::compare(&plan, &output::say)?;
            (Sheet::of_ratios(&rows), output::json_lines(&rows))
        }
        None => {
            let rows = backlogs::compare(&plan, &output::say)?;
            (Sheet::of_backlogs(&rows), output::json_lines(&rows))
        }
    };
    let printing = Printing {
        format,
        details: false,
    };
    printing.print(|| sheet.document(), || json, || output::csv(&sheet.rows))?;
    if printing.medium().is_none() {
        sheet.summary.iter().for_each(output::say);
    }
    Ok(())
}
