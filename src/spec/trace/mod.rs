//! A recorded WAL rate, from a file as monitoring tools and spreadsheets export it.
//!
//! `lines` splits the text into cells, and `table` finds the header and the data among them. `times` turns one
//! column into the length of each step, and `rates` turns another into its rate. Where a column could mean two
//! things, they stop and name the option that settles it. A result holds the steps and not the file's name, so it
//! can be repeated without the file.

mod json;
mod lines;
mod meaning;
mod numbers;
mod options;
mod psql;
mod rates;
mod table;
mod times;

use std::path::Path;

use options::Options;
use table::Table;
pub use times::DAY;

use super::file::read_utf8;
use crate::replication::primary::WalRate;
use crate::values::units::{BadValue, Size, TimeOfDay};

const LARGEST_FILE: Size = Size::mib(16);

pub struct Trace {
    pub wal_rate: WalRate,
    /// That of its first row, if it has times of day.
    pub start: Option<TimeOfDay>,
    /// How the file was read, where that is not plain from the file itself.
    pub notices: Vec<String>,
}

impl Trace {
    /// Takes what follows `trace:`, which is a path and any options.
    pub fn read(argument: &str) -> Result<Self, BadValue> {
        let (path, options) = Options::split_off(argument)?;
        let bytes = read_utf8(Path::new(path), LARGEST_FILE)
            .map_err(|failure| BadValue(failure.to_string()))?;
        // Only titles and the names of columns can hold letters that are not ASCII.
        let mut trace = Self::parse(&String::from_utf8_lossy(&bytes), &options)
            .map_err(|bad| BadValue(format!("{path}: {bad}")))?;
        for notice in &mut trace.notices {
            *notice = format!("{path}: {notice}");
        }
        Ok(trace)
    }

    fn parse(text: &str, options: &Options) -> Result<Self, BadValue> {
        let mut notices = Vec::new();
        let mut table = Table::parse(text, &mut notices)?;
        let time_column = times::find_column(&table, options)?;
        let rate_column = rates::find_column(&table, time_column, options)?;
        let missing = rates::take_rows_without_value(&mut table, rate_column)?;
        let timing = times::read(&mut table, time_column, options, &mut notices)?;
        match missing.first() {
            // Timestamps bridge a gap, but among lengths the step would be lost.
            Some(first) if !timing.is_of_moments => return Err(rates::no_rate(first)),
            Some(first) => notices.push(format!(
                "lines without a value are left out: {} of them, the first being line {}",
                missing.len(),
                first.line
            )),
            None => {}
        }
        let steps = rates::read(&table, rate_column, &timing, options, &mut notices)?;
        let wal_rate = WalRate::from_steps(steps)?;
        if table.has_header() || timing.is_of_moments {
            notices.push(format!(
                "{}, from {} and {}",
                wal_rate.outline(),
                table.name(time_column),
                table.name(rate_column)
            ));
        }
        Ok(Self {
            wal_rate,
            start: timing.start,
            notices,
        })
    }
}

#[cfg(test)]
mod tests;
