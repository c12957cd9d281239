//! Many runs: a scenario becomes a plan, and the plan is run a few labs at a time.

mod capacity;
mod pace;
mod phrasing;
mod plan;
mod rerun;
mod runner;
#[cfg(test)]
mod saved_tests;
mod scenario;
mod slices;

pub use capacity::{Capacity, Cost};
pub use phrasing::Phrasing;
pub use plan::{Plan, SEEDS_ON_THE_MODEL, Task};
pub use rerun::scenario_of;
pub use runner::{Lab, Progress, Runner};
pub use scenario::{BUILT_IN, Scenario};

#[cfg(test)]
mod tests;
