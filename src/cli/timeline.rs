//! `--timeline`: gathers the recordings of runs, and writes them to one file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::output;
use super::report::{Pictures, check_pictures, save_picture};
use crate::replication::streaming::Recording;
use crate::report::chrome_trace;
use crate::results::RunResult;
use crate::spec::{Detail, RunSpec};
use crate::values::failure::{Failure, Result};

/// About 40 MB, which a browser still opens in seconds.
const MOST_ENTRIES: usize = 300_000;
/// With more, each would be left too little of those entries.
const MOST_CELLS: usize = 100;

#[derive(clap::Args)]
pub struct TimelineFlag {
    /// Also write each send, reply and fsync, and TCP's windows at every millisecond, to this file for Perfetto
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

impl TimelineFlag {
    pub fn detail(&self) -> Option<Detail> {
        self.timeline.as_ref().map(|_| Detail::Whole)
    }

    /// Checks this file, and those of the pictures.
    pub fn check<'a>(
        &self,
        mut specs: impl Iterator<Item = &'a RunSpec>,
        pictures: &Pictures,
        results: Option<&Path>,
    ) -> Result<()> {
        if self.timeline.is_some() && specs.all(|it| it.wal().is_none()) {
            return Err(Failure::input(
                "--timeline records a stream of WAL, which rows and connections do not have",
            ));
        }
        check_pictures(pictures.paths().chain(self.timeline.as_deref()), results)
    }

    pub fn for_cells(&self, count: usize) -> TimelineFile<'_> {
        TimelineFile {
            path: self.timeline.as_deref(),
            count,
            cells: BTreeMap::new(),
        }
    }
}

/// Holds the first run of each cell.
pub struct TimelineFile<'a> {
    path: Option<&'a Path>,
    count: usize,
    cells: BTreeMap<usize, Vec<(String, Recording)>>,
}

impl TimelineFile<'_> {
    /// Takes the recordings out of the run. `label` is empty for a run that is alone.
    pub fn add(&mut self, cell: usize, label: &str, spec: &RunSpec, run: &mut RunResult) {
        let mut recordings = std::mem::take(&mut run.recordings);
        if recordings.is_empty() || cell >= MOST_CELLS || self.cells.contains_key(&cell) {
            return;
        }
        let share = MOST_ENTRIES / self.count.min(MOST_CELLS) / recordings.len();
        recordings.iter_mut().for_each(|it| it.truncate(share));
        let name = |standby| match (label, spec.name(standby)) {
            ("", name) => name,
            (_, name) => format!("{label}: {name}"),
        };
        let names = spec.topology.standbys().map(name);
        self.cells.insert(cell, names.zip(recordings).collect());
    }

    pub fn save(self) -> Result<()> {
        let Some(path) = self.path else {
            return Ok(());
        };
        let (held, count) = (self.cells.len(), self.count);
        if held == 0 {
            output::say(format_args!(
                "note: nothing was streamed after a warm-up, so {} is not written",
                path.display()
            ));
            return Ok(());
        }
        if held < count {
            output::say(format_args!(
                "note: the timeline has {held} of the {count} cells"
            ));
        }
        let recordings: Vec<_> = self.cells.into_values().flatten().collect();
        save_picture(path, &chrome_trace(&recordings))
    }
}
