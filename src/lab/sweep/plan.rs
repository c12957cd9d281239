//! The cells of a sweep, and the runs that they still need.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::SplitMix64;

use super::slices::slice_of;
use super::{Phrasing, Scenario};
use crate::answers::analysis::{Study, figure_of, metric_for, needed_for};
use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::results::setup::{Setup, choose_compare, distinct, shown};
use crate::results::{RunResult, Slice, SweepPlace};
use crate::spec::{Choices, Given, Repeat, RunSpec, Setting, SweepOptions, VARIANT_KEY};
use crate::values::failure::{Failure, Result};
use crate::values::metric::Metric;
use crate::values::stats::{Sample, stopping};
use crate::values::units::Share;

const MOST_RUNS: u64 = 100_000;
/// Unless `repeat` is given. They cost little, and five make an interval half as wide as three do.
pub const SEEDS_ON_THE_MODEL: u32 = 5;

pub struct Cell {
    pub spec: RunSpec,
    pub setup: Setup,
    /// What one task runs, if that is a slice.
    slice: Option<RunSpec>,
    /// Each is run as often as `repeat` says.
    seeds: Vec<u64>,
    /// Cells that are compared with each other have the same number.
    group: usize,
}

impl Cell {
    pub fn spec_of_a_task(&self) -> &RunSpec {
        self.slice.as_ref().unwrap_or(&self.spec)
    }
}

/// One run of a cell, or one slice of that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub cell: usize,
    pub repeat: u32,
    pub seed: u64,
    /// 0 for a whole run.
    pub slice: u32,
}

impl Task {
    pub fn key(self) -> (usize, u64, u32) {
        (self.cell, self.seed, self.slice)
    }
}

/// What a sweep has behind it.
#[derive(Default)]
pub struct Done {
    /// The metric of each task by its [key](Task::key); none if it gave no figure.
    figures: HashMap<(usize, u64, u32), Option<f64>>,
    /// Kept only for `--repeat auto`, which asks what a report would say of them.
    runs: Vec<RunResult>,
}

impl Done {
    pub fn count(&self) -> usize {
        self.figures.len()
    }

    fn has(&self, task: Task) -> bool {
        self.figures.contains_key(&task.key())
    }
}

pub struct Plan {
    /// Those of this shard.
    pub cells: Vec<Cell>,
    pub options: SweepOptions,
    pub place: SweepPlace,
    /// What progress shows, and what `--repeat auto` decides.
    pub metric: Metric,
    /// The user set `max_commit_stall`.
    pub limits_stalls: bool,
    started_at: String,
    phrasing: Phrasing,
}

impl Plan {
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let mut options = SweepOptions::resolve(&scenario.common)?;
        check_size(&scenario.grids, &options)?;
        let mut cells = cells(&scenario.grids)?;
        if !scenario.common.has(Setting::Repeat) && cells.iter().all(|it| it.spec.is_modelled()) {
            options.repeat = Repeat::Times(SEEDS_ON_THE_MODEL);
        }
        check_directories(&cells, &options)?;
        for cell in &mut cells {
            cell.slice = options
                .slices
                .map(|count| slice_of(&cell.spec, count))
                .transpose()?;
        }
        let mut axes = axes(&scenario.grids, &cells);
        axes.retain(|(name, _)| !scenario.set_by_variants.contains(name));
        let swept: Vec<_> = axes.iter().map(|(name, _)| name.as_str()).collect();
        let compare = choose_compare(options.compare.as_deref(), &swept)?.map(str::to_owned);
        let setups: Vec<_> = cells.iter().map(|cell| &cell.setup).collect();
        let metric = choose_metric(options.metric, &setups)?;
        let firsts =
            Setup::first_comparable(&setups, compare.as_deref(), &scenario.set_by_variants);
        let mut numbers = HashMap::new();
        for (cell, first) in cells.iter_mut().zip(firsts) {
            let next = numbers.len();
            cell.group = *numbers.entry(first).or_insert(next);
        }
        if let Some(shard) = options.shard {
            cells.retain(|cell| cell.group % shard.of as usize + 1 == shard.number as usize);
        }
        Ok(Self {
            cells,
            metric,
            place: SweepPlace {
                metric: options.metric.map(|metric| metric.to_string()),
                command: scenario.command.clone(),
                axes: axes.into(),
                compare,
                variant: None,
                set_by_variants: scenario.set_by_variants.clone(),
                repeat: 0,
                stops_when_decided: options.repeat == Repeat::Auto,
                slice: None,
            },
            options,
            limits_stalls: (scenario.grids.iter())
                .any(|it| !it.values(Setting::MaxCommitStall).is_empty()),
            phrasing: scenario.phrasing.clone(),
            started_at: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        })
    }

    pub fn spec(&self, task: Task) -> RunSpec {
        self.cells[task.cell].spec_of_a_task().with_seed(task.seed)
    }

    /// How many tasks make a run.
    pub fn slices(&self) -> u32 {
        self.options.slices.unwrap_or(1)
    }

    /// Gives a task's result its place in the sweep. A slice takes the settings of its whole run, so that it
    /// belongs to the same cell as runs that were not cut.
    pub fn placed(&self, task: Task, result: RunResult) -> RunResult {
        let slice = self.options.slices.map(|of| Slice {
            number: task.slice,
            of,
            sweep_started_at: self.started_at.clone(),
        });
        self.phrasing.added_to(RunResult {
            settings: self.cells[task.cell]
                .spec
                .with_seed(task.seed)
                .texts()
                .into(),
            sweep: Some(SweepPlace {
                variant: self.cells[task.cell].setup.variant().map(str::to_owned),
                repeat: task.repeat,
                slice,
                ..self.place.clone()
            }),
            ..result
        })
    }

    pub fn finish(&self, task: Task, run: &RunResult, done: &mut Done) {
        done.figures.insert(task.key(), figure_of(run, self.metric));
        if self.place.stops_when_decided {
            done.runs.push(RunResult {
                recordings: Vec::new(),
                ..run.clone()
            });
        }
    }

    /// The metric of the run that a task is part of. None until all its slices are done.
    pub fn figure(&self, task: Task, done: &Done) -> Option<Option<f64>> {
        let of_slice = |slice| done.figures.get(&Task { slice, ..task }.key()).copied();
        let slices: Vec<_> = (0..self.slices()).map(of_slice).collect::<Option<_>>()?;
        let figures: Vec<_> = slices.into_iter().flatten().collect();
        Some(Sample::of(&figures).map(|sample| sample.mean))
    }

    /// A cell by its swept settings.
    pub fn label(&self, cell: usize) -> String {
        let named = |(name, _): &(String, Vec<String>)| {
            let value = self.cells[cell].setup.get(name);
            format!(
                "{name} {}",
                shown(name, self.phrasing.as_typed(name, value))
            )
        };
        let parts: Vec<_> = self.place.axes.iter().map(named).collect();
        match parts.is_empty() {
            true => "base settings".to_owned(),
            false => parts.join(", "),
        }
    }

    /// Keeps the earlier runs that are part of this plan and did not fail, and says which they are.
    pub fn adopt(&self, earlier: &mut Vec<RunResult>) -> Done {
        let cells: HashMap<_, _> = self
            .cells
            .iter()
            .enumerate()
            .map(|(index, cell)| (&cell.setup, index))
            .collect();
        let most = self.tasks(|_| most_rounds(self.options.repeat));
        let planned: HashSet<_> = most.iter().map(|task| (task.cell, task.seed)).collect();
        let mut done = Done::default();
        earlier.retain(|run| {
            let key = cells.get(&Setup::of(run)).copied().zip(
                run.settings
                    .get(Setting::Seed.name())
                    .and_then(|seed| seed.parse().ok()),
            );
            let key = key.filter(|key| run.error.is_none() && planned.contains(key));
            let slices = match run.sweep.as_ref().and_then(|place| place.slice.as_ref()) {
                // A whole run stands for all of its slices.
                None | Some(Slice { of: 1, .. }) => 0..self.slices(),
                Some(slice) if slice.of == self.slices() && slice.number < slice.of => {
                    slice.number..slice.number + 1
                }
                Some(_) => return false,
            };
            let Some((cell, seed)) = key else {
                return false;
            };
            let figure = figure_of(run, self.metric);
            (done.figures).extend(slices.map(|slice| ((cell, seed, slice), figure)));
            true
        });
        if self.place.stops_when_decided {
            done.runs.clone_from(earlier);
        }
        done
    }

    /// What to run next, in order. Under `--repeat auto`, more may follow once these are done.
    pub fn missing(&self, done: &Done) -> Vec<Task> {
        let mut tasks = match self.options.repeat {
            Repeat::Times(times) => self.tasks(|_| times),
            Repeat::Auto => {
                let rounds = self.rounds_to_decide(done);
                self.tasks(|cell| rounds[&cell.group])
            }
        };
        tasks.retain(|&task| !done.has(task));
        tasks
    }

    /// For each group, the look that it has not finished, or the next one if it is still open. Compared cells go on
    /// together, so that they stay interleaved and have the same seeds.
    fn rounds_to_decide(&self, done: &Done) -> HashMap<usize, u32> {
        let study = Study::new(&done.runs, None).map(|mut study| {
            // Where no run has the metric, the report falls back on another too.
            let _ = study.choose_metric(self.options.metric);
            study
        });
        let open = study.iter().flat_map(Study::open_cells);
        let open: HashSet<_> = open.map(|cell| &cell.setup).collect();
        let mut groups: HashMap<usize, Vec<Task>> = HashMap::new();
        for task in self.tasks(|_| stopping::MOST) {
            let group = self.cells[task.cell].group;
            groups.entry(group).or_default().push(task);
        }
        let rounds = |tasks: &[Task]| {
            let finished = tasks.iter().filter(|&&task| done.has(task));
            let look = stopping::next_look(finished.map(|it| it.repeat + 1).max().unwrap_or(0));
            let mut so_far = tasks.iter().filter(|task| task.repeat < look);
            let goes_on = so_far.clone().all(|&task| done.has(task))
                && so_far.any(|task| open.contains(&self.cells[task.cell].setup));
            stopping::next_look(look + u32::from(goes_on))
        };
        (groups.iter().map(|(&group, tasks)| (group, rounds(tasks)))).collect()
    }

    /// Round by round, each in its own shuffled order, so that drift falls on compared cells alike.
    fn tasks(&self, rounds: impl Fn(&Cell) -> u32) -> Vec<Task> {
        let of_cell = |(index, cell)| self.runs_of(index, rounds(cell));
        let mut tasks: Vec<_> = self.cells.iter().enumerate().flat_map(of_cell).collect();
        tiny_sort::stable::sort_by_key(&mut tasks, |task| task.repeat);
        if self.options.slices.is_some() {
            return tasks
                .chunk_by(|a, b| a.repeat == b.repeat)
                .flat_map(|round| self.in_turns(round))
                .collect();
        }
        let mut longest_rtts = HashMap::new();
        for cell in self.cells.iter().filter(|cell| !cell.spec.is_modelled()) {
            let rtt = cell.spec.topology.link_to(NodeId::FIRST_STANDBY).rtt;
            let longest = longest_rtts.entry(cell.group).or_insert(rtt);
            *longest = rtt.max(*longest);
        }
        for round in tasks.chunk_by_mut(|a, b| a.repeat == b.repeat) {
            round.shuffle(&mut SplitMix64::seed_from_u64(round[0].seed));
            // Runs on a long link take longest to settle, so a round that ended with them would leave the machine idle.
            tiny_sort::stable::sort_by_key(round, |task| {
                Reverse(longest_rtts.get(&self.cells[task.cell].group))
            });
        }
        tasks
    }

    /// The slices of a round's runs. Those that make pairs are next to each other, in a shuffled order, so that
    /// going first favours neither side.
    fn in_turns(&self, round: &[Task]) -> Vec<Task> {
        let mut random = SplitMix64::seed_from_u64(round[0].seed);
        let mut tasks = Vec::new();
        for slice in 0..self.slices() {
            let mut turn: Vec<_> = round.iter().map(|&task| Task { slice, ..task }).collect();
            turn.shuffle(&mut random);
            let mut places = HashMap::new();
            turn.sort_by_cached_key(|task| {
                let next = places.len();
                *places
                    .entry((self.cells[task.cell].group, task.seed))
                    .or_insert(next)
            });
            tasks.extend(turn);
        }
        tasks
    }

    fn runs_of(&self, cell: usize, rounds: u32) -> impl Iterator<Item = Task> {
        let Cell { spec, seeds, .. } = &self.cells[cell];
        let rounds = if repeats_exactly(spec) { 1 } else { rounds };
        (0..rounds).flat_map(move |repeat| {
            seeds.iter().map(move |&seed| Task {
                cell,
                repeat,
                seed: derive_seed(seed, repeat),
                slice: 0,
            })
        })
    }
}

/// Refuses before the first run a metric that no run would have.
fn choose_metric(asked: Option<Metric>, setups: &[&Setup]) -> Result<Metric> {
    let Some(metric) = asked else {
        return Ok(metric_for(setups));
    };
    let needs: Option<Vec<_>> = setups
        .iter()
        .map(|setup| needed_for(metric, setup))
        .collect();
    match needs.as_deref() {
        Some([need, ..]) => Err(Failure::input(format!("metric {metric} needs {need}"))),
        _ => Ok(metric),
    }
}

/// Scrambled, so that the repeats of seeds 1 and 2 do not meet.
fn derive_seed(given: u64, repeat: u32) -> u64 {
    let scramble = |value| SplitMix64::seed_from_u64(value).next_u64();
    if repeat == 0 {
        given
    } else {
        scramble(scramble(given) ^ u64::from(repeat)) >> 16
    }
}

fn repeats_exactly(spec: &RunSpec) -> bool {
    let mut links = spec
        .topology
        .standbys()
        .map(|standby| spec.topology.link_to(standby));
    spec.link == LinkKind::Model
        && links.all(|link| link.loss == Share::ZERO && link.jitter.is_zero())
}

fn most_rounds(repeat: Repeat) -> u32 {
    match repeat {
        Repeat::Auto => stopping::MOST,
        Repeat::Times(times) => times,
    }
}

fn check_size(grids: &[Choices], options: &SweepOptions) -> Result<()> {
    let for_each_cell =
        u64::from(most_rounds(options.repeat)) * u64::from(options.slices.unwrap_or(1));
    let runs_in = |grid: &Choices| {
        grid.keyed()
            .iter()
            .map(|(_, values)| values.len() as u64)
            .fold(for_each_cell, u64::saturating_mul)
    };
    match grids.iter().map(runs_in).fold(0, u64::saturating_add) {
        ..=MOST_RUNS => Ok(()),
        runs => Err(Failure::input(format!(
            "the sweep has up to {runs} runs, past the limit of 100,000; give fewer values or \
             repeats"
        ))),
    }
}

fn check_directories(cells: &[Cell], options: &SweepOptions) -> Result<()> {
    let runs_once = options.repeat == Repeat::Times(1) && options.slices <= Some(1);
    let mut used = HashSet::new();
    for cell in cells {
        let Some(directory) = cell.spec.directory() else {
            continue;
        };
        if !used.insert(directory) || cell.seeds.len() > 1 || !runs_once {
            return Err(Failure::input(format!(
                "directory {} can hold the WAL of only one run; leave it out, or use `walsim run`",
                directory.display()
            )));
        }
    }
    Ok(())
}

fn cells(grids: &[Choices]) -> Result<Vec<Cell>> {
    let (mut cells, mut known) = (Vec::new(), HashMap::new());
    let of_grid = |grid: &Choices| {
        let variant = grid.variants.first().map(|it| it.name.clone());
        cross(grid)
            .into_iter()
            .map(move |given| (given, variant.clone()))
    };
    let (all, variants): (Vec<_>, Vec<_>) = grids.iter().flat_map(of_grid).unzip();
    let mut specs = all
        .iter()
        .map(RunSpec::resolve)
        .collect::<Result<Vec<_>>>()?;
    // Cells are compared only on one link, so if `auto` takes the model for a long story, it does for the others.
    let is_auto = |given: &Given| {
        given
            .get(Setting::Link.name())
            .is_none_or(|it| it == "auto")
    };
    if all.iter().all(is_auto) && specs.iter().any(RunSpec::is_modelled) {
        for (mut given, spec) in all.into_iter().zip(&mut specs) {
            given.insert(Setting::Link.name().to_owned(), "model".to_owned());
            if let Ok(modelled) = RunSpec::resolve(&given) {
                *spec = modelled;
            }
        }
    }
    for (spec, variant) in specs.into_iter().zip(variants) {
        let setup = Setup::new(spec.texts().into()).of_variant(variant.as_deref());
        let seed = spec.seed();
        let index = *known.entry(setup.clone()).or_insert(cells.len());
        match cells.get_mut(index) {
            None => cells.push(Cell {
                spec,
                setup,
                slice: None,
                seeds: vec![seed],
                group: 0,
            }),
            Some(cell) if cell.seeds.contains(&seed) => {}
            Some(cell) => cell.seeds.push(seed),
        }
    }
    Ok(cells)
}

fn cross(grid: &Choices) -> Vec<Given> {
    grid.keyed()
        .iter()
        .fold(vec![Given::new()], |mut partial, (key, values)| {
            let name = || key.clone();
            if let [value] = values.as_slice() {
                partial
                    .iter_mut()
                    .for_each(|given| given.extend([(name(), value.clone())]));
                return partial;
            }
            let with = |given: &Given, value: &String| {
                given
                    .clone()
                    .into_iter()
                    .chain([(name(), value.clone())])
                    .collect()
            };
            partial
                .iter()
                .flat_map(|given| values.iter().map(|value| with(given, value)))
                .collect()
        })
}

/// The given settings whose values differ between cells.
fn axes(grids: &[Choices], cells: &[Cell]) -> Vec<(String, Vec<String>)> {
    let axis = |name: &str| {
        let values = distinct(cells.iter().map(|cell| cell.setup.get(name)));
        (values.len() > 1).then(|| {
            (
                name.to_owned(),
                values.into_iter().map(str::to_owned).collect(),
            )
        })
    };
    let given: Vec<_> = grids.iter().flat_map(Choices::keyed).collect();
    distinct(
        given
            .iter()
            .map(|(key, _)| key.as_str())
            .chain([VARIANT_KEY]),
    )
    .into_iter()
    .filter_map(axis)
    .collect()
}
