//! One run.

use crate::failure::{Failure, Result};
use crate::results::{RunResult, Second};
use crate::settings::Settings;

/// Takes one measurement in a lab of its own, reporting each second as it passes.
pub fn measure(_: &Settings, _: &mut dyn FnMut(&Second)) -> Result<RunResult> {
    Err(Failure::failed("runs are not built yet"))
}

pub fn serve_lab() -> Result<()> {
    Err(Failure::failed("runs are not built yet"))
}
