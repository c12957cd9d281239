//! Showing results: one file for each format, over the tables and words that they share.

mod answer;
mod assumptions;
mod causes;
mod chart;
mod cluster;
mod csv;
mod details;
pub mod document;
pub mod explain;
mod figures;
mod html;
mod json;
mod markdown;
mod metrics;
pub mod observation;
mod optional;
pub mod probe;
mod scale;
mod servers;
mod summary;
mod terminal;
pub mod text;
mod topology;
mod warnings;

pub use self::csv::csv;
pub use chart::main_chart;
pub use details::run_details;
pub use document::SIGNATURE;
pub use html::html;
pub use json::json;
pub use markdown::markdown;
pub use metrics::with_unit;
pub use terminal::terminal;
pub use text::{rounded_time, wrap};
