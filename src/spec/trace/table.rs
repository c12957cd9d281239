//! The rows of a trace's file, and its header if it has one.

use std::fmt::Display;
use std::time::Duration;

use super::lines;
use super::times::{is_clock_time, is_date};
use crate::replication::primary::WalRate;
use crate::values::units::{BadValue, RateUnit, Spelling};

/// Titles and the header lie within this many rows of the top.
const PREAMBLE: usize = 20;
const SUMMARY_WORDS: [&str; 7] = ["total", "sum", "average", "avg", "mean", "min", "max"];

/// Words by which a header names a column of times.
const TIME_WORDS: [&str; 15] = [
    "now",
    "time",
    "timestamp",
    "datetime",
    "date",
    "ts",
    "t",
    "epoch",
    "elapsed",
    "offset",
    "seconds",
    "length",
    "duration",
    "step",
    "interval",
];

pub struct Row {
    /// In the file, from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn refuse(&self, reason: impl Display) -> BadValue {
        BadValue(format!("line {}: {reason}", self.line))
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| starts_with_number(cell))
    }
}

pub struct Table {
    header: Option<Row>,
    /// There is at least one.
    pub rows: Vec<Row>,
    pub separator: char,
    /// Grafana heads its first column `"Time"`, in quotes that no spreadsheet would add.
    pub is_from_grafana: bool,
}

impl Table {
    pub fn parse(text: &str, notices: &mut Vec<String>) -> Result<Self, BadValue> {
        let (mut rows, separator) = lines::rows(text)?;
        check_layout(&rows)?;
        let first = first_data_row(&rows).ok_or_else(|| {
            BadValue("no line holds a time and a rate, as 1s,30MiB/s does".to_owned())
        })?;
        let mut preamble: Vec<_> = rows.drain(..first).collect();
        let header = take_header(&mut preamble);
        if let Some(title) = preamble.last() {
            notices.push(format!(
                "the text up to line {} is taken for a title",
                title.line
            ));
        }
        // `\watch` repeats the header, and so do exports that were joined.
        rows.retain(|row| header.as_ref().is_none_or(|it| it.cells != row.cells));
        while let [.., before, last] = rows.as_slice()
            && is_summary(last, before, &rows[0])
        {
            notices.push(format!(
                "line {} sums up the others, and is left out",
                last.line
            ));
            rows.pop();
        }
        if rows.len() > WalRate::MOST_STEPS + PREAMBLE {
            return Err(too_many_rows());
        }
        let mut table = Self {
            header,
            rows,
            separator,
            is_from_grafana: text
                .lines()
                .take(2)
                .any(|line| line.trim_start_matches('\u{feff}').starts_with("\"Time\"")),
        };
        table.check_widths()?;
        table.join_date_and_time();
        Ok(table)
    }

    /// A spreadsheet may give each a column. The second is left empty, so that the others keep their numbers.
    fn join_date_and_time(&mut self) {
        let first = &self.rows[0];
        let is_split = |&column: &usize| {
            let (date, time) = (first.cell(column), first.cell(column + 1));
            is_date(date) && !date.contains(':') && is_clock_time(time)
        };
        let Some(column) = (0..self.width()).find(is_split) else {
            return;
        };
        for row in &mut self.rows {
            if let Some([date, time]) = row.cells.get_mut(column..=column + 1) {
                *date = format!("{date} {}", std::mem::take(time));
            }
        }
    }

    /// A decimal comma in a file of commas makes a row longer, and half of the number would pass for it.
    fn check_widths(&self) -> Result<(), BadValue> {
        match self.rows.iter().find(|row| row.cells.len() > self.width()) {
            Some(row) => Err(row.refuse(format_args!(
                "it has {} columns where the first line has {}; put a number with a comma in \
                 quotes, or write it with a decimal point",
                row.cells.len(),
                self.width()
            ))),
            None => Ok(()),
        }
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn width(&self) -> usize {
        self.header
            .as_ref()
            .unwrap_or(&self.rows[0])
            .cells
            .len()
            .max(2)
    }

    /// Empty if there is no header.
    pub fn heading(&self, column: usize) -> &str {
        self.header
            .as_ref()
            .map_or("", |header| header.cell(column))
    }

    /// A column, as a message names it.
    pub fn name(&self, column: usize) -> String {
        match self.heading(column) {
            "" => format!("column {}", column + 1),
            heading => format!("column {} ({heading:?})", column + 1),
        }
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column))
    }

    /// Finds a column by its heading, or by its number from 1.
    pub fn find(&self, wanted: &str) -> Result<usize, BadValue> {
        let columns = || 0..self.width();
        columns()
            .find(|column| (column + 1).to_string() == wanted)
            .or_else(|| columns().find(|&column| self.heading(column).eq_ignore_ascii_case(wanted)))
            .ok_or_else(|| {
                let names: Vec<_> = columns().map(|column| self.name(column)).collect();
                BadValue::new(wanted, format_args!("is not one of {}", names.join(", ")))
            })
    }
}

pub fn starts_with_number(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.'])
        .starts_with(|c: char| c.is_ascii_digit())
}

/// The words of a heading, in lower case.
pub fn words(heading: &str) -> impl Iterator<Item = String> {
    let words = heading.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

pub fn names_time(heading: &str) -> bool {
    words(heading).any(|word| TIME_WORDS.contains(&word.as_str()))
}

/// Names the shapes that are no table of steps, which would otherwise fail at some innocent cell.
fn check_layout(rows: &[Row]) -> Result<(), BadValue> {
    if rows.iter().all(|row| row.cells.len() == 1) && !rows.is_empty() {
        return Err(BadValue(
            "it has only one column; a trace needs one of times and one of WAL, with a comma, a \
             semicolon, a tab or | between them"
                .to_owned(),
        ));
    }
    let has_only_times = |row: &&Row| {
        let is_time = |cell: &String| is_date(cell) || is_clock_time(cell);
        row.cells.len() > 3 && row.cells[1..].iter().all(is_time)
    };
    match rows.first().filter(has_only_times) {
        Some(row) => Err(row.refuse("the times run along it; give each time a line of its own")),
        None => Ok(()),
    }
}

fn is_header(row: &Row) -> bool {
    let names_time = |cell: &String| names_time(cell) && !starts_with_number(cell);
    row.cells.len() > 1 && !starts_with_number(row.cell(0)) && row.cells.iter().any(names_time)
}

/// What stands above the data may hold digits, as in a host's address. So a header that names a time is looked
/// for first, and then a row that starts with a date.
fn first_data_row(rows: &[Row]) -> Option<usize> {
    let top = &rows[..rows.len().min(PREAMBLE)];
    let after_header = top
        .windows(2)
        .position(|pair| is_header(&pair[0]) && pair[1].has_number() && !is_header(&pair[1]));
    let dated = (top.iter().position(|row| starts_with_number(row.cell(0))))
        .filter(|&first| is_date(top[first].cell(0)));
    after_header
        .map(|header| header + 1)
        .or(dated)
        .or_else(|| top.iter().position(Row::has_number))
}

/// Such as the `,MiB/s` that a spreadsheet has under its headings.
fn is_of_units(row: &Row) -> bool {
    let is_unit = |cell: &String| {
        let unit = cell.trim_matches(['(', ')', '[', ']', '-']);
        let is_time = Duration::parse(&format!("1{unit}")).is_ok() && !names_time(unit);
        unit.is_empty() || is_time || RateUnit::parse(unit).is_ok()
    };
    row.cells.iter().all(is_unit)
}

/// Takes the header off the end of what stands above the data.
fn take_header(preamble: &mut Vec<Row>) -> Option<Row> {
    let last = preamble.pop_if(|row| row.cells.len() > 1)?;
    let Some(mut header) = preamble.pop_if(|row| is_header(row) && is_of_units(&last)) else {
        return Some(last);
    };
    for (heading, unit) in header.cells.iter_mut().zip(&last.cells) {
        *heading = format!("{heading} {unit}").trim().to_owned();
    }
    Some(header)
}

/// Whether a row at the end sums up the others. `average` could also name a step, but not in a time's place.
fn is_summary(row: &Row, before: &Row, first: &Row) -> bool {
    row.cells.iter().enumerate().any(|(column, cell)| {
        let above = first.cell(column);
        let is_one_of = |known: &[&str]| words(cell).any(|word| known.contains(&word.as_str()));
        let stands_for_a_number = starts_with_number(above) || is_date(above);
        match cell.trim_end_matches(':').to_lowercase().as_str() {
            "total" | "sum" | "grand total" => cell != before.cell(column),
            _ => stands_for_a_number && !starts_with_number(cell) && is_one_of(&SUMMARY_WORDS),
        }
    })
}

pub fn too_many_rows() -> BadValue {
    BadValue(format!(
        "it has more rows than the limit of {} steps; export a shorter time or a longer step",
        WalRate::MOST_STEPS
    ))
}
