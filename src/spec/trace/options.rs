//! What may follow a trace's path to say what its columns mean, as in `trace:wal.csv:unit=B/s`.

use std::time::Duration;

use crate::values::units::{BadValue, RateUnit, Size, Spelling, keywords};

keywords! {
    /// What a column of times counts.
    pub enum TimeMeaning {
        Length = "length",
        Elapsed = "elapsed",
    }
}

keywords! {
    pub enum DecimalMark {
        Point = "point",
        Comma = "comma",
    }
}

/// What a bare number in the column of WAL counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WalUnit {
    Rate(RateUnit),
    /// WAL written since the row before.
    Amount(Size),
    /// WAL written since some start, as in a counter or an LSN.
    Total(Size),
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub column: Option<String>,
    pub unit: Option<WalUnit>,
    pub time_column: Option<String>,
    pub time: Option<TimeMeaning>,
    pub time_unit: Option<Duration>,
    /// A format for `strptime`.
    pub dates: Option<String>,
    pub decimal: Option<DecimalMark>,
}

const NAMES: [&str; 9] = [
    "column",
    "unit",
    "amount",
    "total",
    "time_column",
    "time",
    "time_unit",
    "dates",
    "decimal",
];

impl Options {
    /// Gives the path and the options after it. Both may hold colons, so only `:NAME=` starts an option.
    pub fn split_off(mut argument: &str) -> Result<(&str, Self), BadValue> {
        let mut options = Self::default();
        loop {
            let start_of = |name| Some((argument.rfind(&format!(":{name}="))?, name));
            let Some((start, name)) = NAMES.into_iter().filter_map(start_of).max() else {
                return Ok((argument, options));
            };
            options
                .set(name, &argument[start + name.len() + ":=".len()..])
                .map_err(|bad| BadValue(format!("the trace's option {name}: {bad}")))?;
            argument = &argument[..start];
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), BadValue> {
        let one = format!("1{value}");
        let is_repeated = match name {
            "column" => self.column.replace(value.to_owned()).is_some(),
            "time_column" => self.time_column.replace(value.to_owned()).is_some(),
            "time" => self.time.replace(Spelling::parse(value)?).is_some(),
            "time_unit" => self.time_unit.replace(Spelling::parse(&one)?).is_some(),
            "dates" if value.contains("%Z") => {
                return Err(BadValue::new(
                    value,
                    "has %Z, but a zone's name does not tell its offset; write the name itself, \
                     as in \"%H:%M:%S UTC\", or %z for an offset such as +0100",
                ));
            }
            "dates" => self.dates.replace(value.to_owned()).is_some(),
            "decimal" => self.decimal.replace(Spelling::parse(value)?).is_some(),
            "amount" => self
                .unit
                .replace(WalUnit::Amount(Size::parse(&one)?))
                .is_some(),
            "total" => self
                .unit
                .replace(WalUnit::Total(Size::parse(&one)?))
                .is_some(),
            _ => {
                let unit = RateUnit::parse(value).map_err(|bad| BadValue::new(value, bad))?;
                self.unit.replace(WalUnit::Rate(unit)).is_some()
            }
        };
        if is_repeated {
            return Err(BadValue("a later option says the same thing".to_owned()));
        }
        Ok(())
    }
}

/// The end of a message, which says how to settle a doubt.
pub fn add(option: &str) -> String {
    format!("add :{option} after the file's name")
}
