//! Results go to standard output, and all else to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use serde::Serialize;

use crate::report::csv_record;
use crate::report::document::{Document, Medium};
use crate::values::failure::{Context, Result};

/// For output that goes to a file or a pipe.
const USUAL_WIDTH: usize = 100;
const LEAST_WIDTH: usize = 40;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Markdown,
    Mail,
}

// The flags of every command that prints a report. A doc comment would become that command's description.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Printing {
    /// The format on standard output. mail is plain text of 72 columns; json and csv have every figure
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Also show all that the short report leaves out
    #[arg(long)]
    pub details: bool,
}

impl Printing {
    /// None for the formats that programs read.
    pub fn medium(self) -> Option<Medium> {
        match self.format {
            Format::Table => Some(terminal()),
            Format::Mail => Some(Medium::Mail),
            Format::Markdown => Some(Medium::Markdown),
            Format::Json | Format::Csv => None,
        }
    }

    /// Makes and prints the one of the three that was asked for.
    pub fn print(
        self,
        document: impl FnOnce() -> Document,
        json: impl FnOnce() -> Result<String>,
        csv: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let text = match self.medium() {
            Some(medium) => document().draw(medium, self.details),
            None if self.format == Format::Json => json()?,
            None => csv()?,
        };
        match text.is_empty() {
            true => Ok(()),
            false => print_str(&text),
        }
    }

    /// For a result that is one JSON object, and so one row of CSV.
    pub fn print_record(self, document: &Document, record: &serde_json::Value) -> Result<()> {
        self.print(
            || document.clone(),
            || json_lines([record]),
            || csv(csv_record(record)),
        )
    }
}

/// Standard output, as wide as `COLUMNS` or its terminal says.
pub fn terminal() -> Medium {
    let given = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    let measured = || {
        Some(
            terminal_size::terminal_size_of(std::io::stdout())?
                .0
                .0
                .into(),
        )
    };
    let width: usize = given.or_else(measured).unwrap_or(USUAL_WIDTH);
    Medium::Terminal {
        width: width.max(LEAST_WIDTH),
    }
}

/// One line for each row.
pub fn json_lines(rows: impl IntoIterator<Item: Serialize>) -> Result<String> {
    let line = |row| Ok(serde_json::to_string(&row).or_fail("cannot write JSON")? + "\n");
    rows.into_iter().map(line).collect()
}

/// Structs get a header from their fields' names. Arrays are written as they are.
pub fn csv(rows: impl IntoIterator<Item: Serialize>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.serialize(row).or_fail("cannot write CSV")?;
    }
    let bytes = writer.into_inner().or_fail("cannot write CSV")?;
    String::from_utf8(bytes).or_fail("cannot write CSV")
}

/// Prints a result, ending its last line. A reader that has had enough (`| head`) is no error.
pub fn print(text: impl Display) -> Result<()> {
    print_str(&text.to_string())
}

fn print_str(text: &str) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.or_fail("cannot write to standard output"),
    }
}

/// Prints progress, a notice or an error. Text that it quotes from a file cannot move the cursor.
pub fn say(text: impl Display) {
    let text = text
        .to_string()
        .replace(|c: char| c.is_control() && !"\n\t".contains(c), " ");
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}
