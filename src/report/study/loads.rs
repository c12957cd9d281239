//! A study of both backlogs and live loads, as two.
//!
//! A backlog is compared by its throughput. A live load fixes that, and is compared by its delays.

use crate::answers::analysis::{Cell, Study};
use crate::report::document::Document;
use crate::report::text::listed;
use crate::results::RunResult;
use crate::spec::Setting;
use crate::values::metric::Metric;

/// The runs are copied, and a larger study is no mail in any case.
const MOST_RUNS: usize = 2000;

pub struct Loads {
    backlogs: Vec<RunResult>,
    live: Vec<RunResult>,
}

impl Loads {
    /// None unless the study compares throughput, and has groups of both kinds and none that is mixed.
    pub fn of(study: &Study) -> Option<Self> {
        let is_live = |it: &Cell| it.setup.has(Setting::Clients) || it.setup.has(Setting::WalRate);
        let is_pure = |group: &[Cell]| group.iter().all(|it| is_live(it) == is_live(&group[0]));
        let (live, backlogs): (Vec<_>, Vec<_>) = study.cells.iter().partition(|it| is_live(it));
        let runs = |cells: Vec<&Cell>| {
            let runs = cells.into_iter().flat_map(|cell| &cell.runs);
            runs.map(|&run| run.clone()).collect()
        };
        let is_of_both = !live.is_empty() && !backlogs.is_empty() && study.groups().all(is_pure);
        let is_split = is_of_both && study.metric == Metric::Throughput;
        (is_split && study.runs.len() <= MOST_RUNS).then(|| Self {
            backlogs: runs(backlogs),
            live: runs(live),
        })
    }

    /// That of the backlogs, and that of the live loads. Both compare what the `whole` does.
    pub fn studies(&self, whole: &Study) -> Option<(Study<'_>, Study<'_>)> {
        let compare = Some(whole.compared()?.name.as_str());
        let mut backlogs = Study::new(&self.backlogs, compare).ok()?;
        backlogs.choose_metric(Some(Metric::Throughput)).ok()?;
        let mut live = Study::new(&self.live, compare).ok()?;
        let delays = [Metric::CommitP99, Metric::Lag];
        let delay = delays.into_iter().find(|&it| live.has(it));
        live.choose_metric(delay).ok()?;
        Some((backlogs, live))
    }
}

/// Heads a `part` of the `whole`, and names the settings that only its cells share.
pub fn add_heading(document: &mut Document, name: &str, part: &Study, whole: &Study) {
    let of_all = whole.fixed_settings();
    let own = part.fixed_settings().into_iter();
    let own = own.filter(|it| !of_all.contains(it));
    let own: Vec<_> = own.map(|(name, value)| format!("{name} {value}")).collect();
    document.heading(name);
    if !own.is_empty() {
        document.paragraph(format!("With {}.", listed(&own)));
    }
}
