//! Results go to standard output, and all else to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use crate::values::failure::{Context, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Markdown,
}

/// Prints a result, ending its last line. A reader that has had enough (`| head`) is no error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(
        std::io::stdout().lock(),
        "{}",
        text.to_string().trim_end_matches('\n')
    ) {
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
