//! `walsim explain`: the manual's paragraph on a word.

use super::output::{self, Format, Printing};
use crate::report::explain;
use crate::values::failure::Result;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  walsim explain headroom
  walsim explain max_wal_send")]
pub struct Args {
    /// A limit, cause, incident, warning, rule, setting, JSON field or other term. Without one, all but the
    /// fields are listed
    word: Vec<String>,
    /// The format on standard output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

pub fn run(Args { word, format }: Args) -> Result<()> {
    let (meanings, document): (_, fn(&_) -> _) = match word.is_empty() {
        true => (explain::all_meanings(), explain::index),
        false => (explain::meanings(&word.join(" "))?, explain::paragraphs),
    };
    let details = false;
    Printing { format, details }.print(
        || document(&meanings[..]),
        || output::json_lines(&meanings),
        || output::csv(&meanings),
    )
}
