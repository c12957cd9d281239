//! Pure functions from measurements to verdicts.

pub mod analysis;
pub mod diagnosis;
pub mod judge;
pub mod path;
pub mod remedy;
pub mod tcp;
pub mod trend;
