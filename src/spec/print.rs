//! Writes settings as the TOML that `file` reads.

use super::file::{LARGEST_FILE, NAME_KEY};
use super::{Choices, STANDBY_KEY, Setting, SettingsFile, VARIANT_KEY, Variant};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};

impl SettingsFile {
    /// A trace is written as its steps, so that the text needs no other file.
    pub fn to_toml(&self) -> Result<String> {
        let mut text = String::new();
        for (key, words) in [("title", &self.title), ("description", &self.description)] {
            text.extend(
                words
                    .iter()
                    .map(|words| format!("{key} = {}\n", quoted(words))),
            );
        }
        text.push('\n');
        text += &table(&self.choices, "");
        for Variant { name, settings } in &self.choices.variants {
            text += &format!(
                "\n[[{VARIANT_KEY}]]\n{NAME_KEY} = {}\n{}",
                quoted(name),
                table(settings, "")
            );
        }
        for grid in &self.grids {
            text += &format!("\n[[grid]]\n{}", table(grid, "grid."));
        }
        if Size::of(text.as_bytes()) > LARGEST_FILE {
            return Err(Failure::input(format!(
                "the scenario would be larger than the limit of {}; give fewer traces or values",
                LARGEST_FILE.spell()
            )));
        }
        Ok(text.trim_start().to_owned())
    }
}

/// `parent` starts the heading of each standby's table.
fn table(choices: &Choices, parent: &str) -> String {
    let mut text = String::new();
    for (setting, values) in choices.iter() {
        let values: Vec<_> = values
            .iter()
            .map(|value| quoted(choices.as_typed(setting.name, value)))
            .collect();
        text += &match &values[..] {
            [value] => format!("{} = {value}\n", setting.name),
            _ => format!("{} = [{}]\n", setting.name, values.join(", ")),
        };
    }
    if let Some(start) = choices.start_of_the_trace() {
        text += &format!("{} = {}\n", Setting::StartsAt.name(), quoted(&start));
    }
    for (name, own) in choices.standbys() {
        text += &format!(
            "\n[[{parent}{STANDBY_KEY}]]\n{NAME_KEY} = {}\n{}",
            quoted(name),
            table(own, "")
        );
    }
    text
}

/// A string on one line. The reader mends files line by line, and takes a no-break space for a space.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || c == '\u{a0}' => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
