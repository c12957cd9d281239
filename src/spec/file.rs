//! Settings in a TOML file: a scenario, or a stand-alone sender's settings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use toml::de::{DeTable, DeValue};

use super::{Choices, Declaration, STANDBY_KEY, Scope, Setting, VARIANT_KEY, Variant};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{BadValue, Size, Spelling};

pub(super) const LARGEST_FILE: Size = Size::mib(1);
/// In a `[[standby]]` table.
pub(super) const NAME_KEY: &str = "name";

#[derive(Debug, Clone, Default)]
pub struct SettingsFile {
    pub title: Option<String>,
    pub description: Option<String>,
    pub choices: Choices,
    /// A scenario's `[[grid]]` tables. Each overrides `choices`, and the sweep has the cells of them all.
    pub grids: Vec<Choices>,
}

impl SettingsFile {
    pub fn read(path: &Path, scope: Scope) -> Result<Self> {
        Self::parse(&read_text(path)?, scope).map_err(|failure| failure.within(path.display()))
    }

    pub fn parse(text: &str, scope: Scope) -> Result<Self> {
        let text = text
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\u{a0}', " ");
        let text: String = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(quote_bare_value)
            .collect();
        let line_of = |offset: usize| {
            1 + text
                .bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
        };
        let table = DeTable::parse(&text).map_err(|error| {
            Failure::input(format!(
                "line {}: {}",
                line_of(error.span().map_or(0, |span| span.start)),
                error.message()
            ))
        })?;
        Self::from_table(table.get_ref(), scope, &line_of)
    }

    fn from_table(table: &DeTable, scope: Scope, line_of: &dyn Fn(usize) -> usize) -> Result<Self> {
        let mut entries: Vec<_> = table.iter().collect();
        tiny_sort::stable::sort_by_key(&mut entries, |(key, _)| key.span().start);
        let mut file = Self::default();
        for (key, value) in entries {
            let line = format!("line {}", line_of(key.span().start));
            if matches!(scope, Scope::Sweep | Scope::Run)
                && key.get_ref().eq_ignore_ascii_case(STANDBY_KEY)
            {
                file.add_standbys(value.get_ref(), &line, line_of)?;
                continue;
            }
            if scope == Scope::Sweep && key.get_ref().eq_ignore_ascii_case(VARIANT_KEY) {
                file.add_variants(value.get_ref(), &line, line_of)?;
                continue;
            }
            if scope == Scope::Standby && key.get_ref().eq_ignore_ascii_case(NAME_KEY) {
                continue;
            }
            if scope != Scope::Sweep || !key.get_ref().eq_ignore_ascii_case("grid") {
                file.add(key.get_ref(), value.get_ref(), scope)
                    .or_refuse(line)?;
                continue;
            }
            for grid in array_of_tables("grid", value.get_ref(), &line)? {
                let (table, _) = grid?;
                file.grids
                    .push(Self::from_table(table, Scope::Run, line_of)?.choices);
            }
        }
        Ok(file)
    }

    fn add_standbys(
        &mut self,
        tables: &DeValue,
        line: &str,
        line_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        for standby in array_of_tables(STANDBY_KEY, tables, line)? {
            let (table, start) = standby?;
            let own = Self::from_table(table, Scope::Standby, line_of)?.choices;
            let name = table
                .iter()
                .find(|(key, _)| key.get_ref().eq_ignore_ascii_case(NAME_KEY));
            let start = name.map_or(start, |(key, _)| key.span().start);
            let name = name
                .map(|(_, name)| scalar_text(NAME_KEY, name.get_ref()))
                .transpose();
            name.and_then(|name| self.choices.add_standby(name.as_deref(), own))
                .or_refuse(format_args!("line {}", line_of(start)))?;
        }
        Ok(())
    }

    fn add_variants(
        &mut self,
        tables: &DeValue,
        line: &str,
        line_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        for variant in array_of_tables(VARIANT_KEY, tables, line)? {
            let (table, start) = variant?;
            let mut table = table.clone();
            let key = table
                .keys()
                .find(|key| key.get_ref().eq_ignore_ascii_case(NAME_KEY));
            let name = key.cloned().and_then(|key| table.remove(&key));
            let name = name.map_or(Ok(String::new()), |it| scalar_text(NAME_KEY, it.get_ref()));
            let own = Self::from_table(&table, Scope::Run, line_of)?.choices;
            name.and_then(|name| self.choices.add_variant(Variant::new(&name, own)?))
                .or_refuse(format_args!("line {}", line_of(start)))?;
        }
        Ok(())
    }

    fn add(&mut self, key: &str, value: &DeValue, scope: Scope) -> Result<(), BadValue> {
        if key.eq_ignore_ascii_case("title") {
            self.title = Some(scalar_text(key, value)?);
            return Ok(());
        }
        if key.eq_ignore_ascii_case("description") {
            self.description = Some(scalar_text(key, value)?);
            return Ok(());
        }
        let values = match value {
            DeValue::Array(items) if items.is_empty() => {
                return Err(BadValue::new(key, "has an empty list"));
            }
            DeValue::Array(items) => items
                .iter()
                .map(|item| scalar_text(key, item.get_ref()))
                .collect::<Result<_, _>>()?,
            value => vec![scalar_text(key, value)?],
        };
        let setting = match scope {
            Scope::Standby => Declaration::find_for_standby(key)?,
            _ => Declaration::find(key)?,
        };
        if setting.setting == Setting::Upstream && scope != Scope::Standby {
            return Err(BadValue::new(
                key,
                "is for one standby; put it in a [[standby]] table",
            ));
        }
        if scope == Scope::Run && !setting.applies_to(scope) && setting.applies_to(Scope::Sweep) {
            return Err(BadValue::new(
                key,
                "is for a whole sweep; put it at the top, before any [[grid]]",
            ));
        }
        if !setting.applies_to(scope) {
            return Err(BadValue::new(
                key,
                "does not apply to this command; its --help lists what does",
            ));
        }
        if self.choices.has(setting.setting) {
            return Err(BadValue::new(
                key,
                "is given twice; keep one, with a list if you want several values",
            ));
        }
        let added = values
            .iter()
            .try_for_each(|text| self.choices.add(setting, text));
        added.map_err(|bad| BadValue(format!("{}: {bad}", setting.name)))
    }
}

/// Each `[[key]]` table, with the offset at which it starts.
fn array_of_tables<'a>(
    key: &'a str,
    value: &'a DeValue<'a>,
    line: &'a str,
) -> Result<impl Iterator<Item = Result<(&'a DeTable<'a>, usize)>>> {
    let misspelt = move || {
        Failure::input(format!(
            "start each {key} with [[{key}]], in double brackets"
        ))
        .within(line)
    };
    let items = value.as_array().ok_or_else(misspelt)?.iter();
    Ok(items.map(move |item| {
        let table = item.get_ref().as_table().ok_or_else(misspelt)?;
        Ok((table, item.span().start))
    }))
}

fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_utf8(path, LARGEST_FILE)?)
        .map_err(|_| Failure::input("not text in UTF-8; save it as that").within(path.display()))
}

/// Converts the UTF-16 that Windows programs write. Other bytes stay as they are.
pub fn read_utf8(path: &Path, limit: Size) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| {
        DecodeReaderBytes::new(file)
            .take(limit.bytes() + 1)
            .read_to_end(&mut bytes)
    });
    read.or_refuse(format_args!("cannot read {}", path.display()))?;
    if Size::of(&bytes) > limit {
        return Err(Failure::input(format!(
            "{}: larger than the limit of {} for such a file",
            path.display(),
            limit.spell()
        )));
    }
    Ok(bytes)
}

/// Lets `max_wal_send = 16MB` stand without quotes, as it would in `postgresql.conf`, and `[20ms, 80ms]` too.
fn quote_bare_value(line: &str) -> String {
    let is_key = |key: &str| {
        key.trim()
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let quoted = line
        .split_once('=')
        .filter(|(key, _)| is_key(key))
        .and_then(|(key, rest)| {
            let value = rest.split('#').next()?.trim();
            let marks = ['"', '\'', '[', '{'];
            let bare = match value
                .strip_prefix('[')
                .and_then(|list| list.strip_suffix(']'))
            {
                Some(list) => Some(list.trim().trim_end_matches(','))
                    .filter(|list| !list.is_empty() && !list.contains(marks)),
                None => Some(value).filter(|value| !value.starts_with(marks)),
            };
            Some(format!("{key}= {}\n", toml::Value::from(bare?)))
        });
    quoted.unwrap_or_else(|| format!("{line}\n"))
}

fn scalar_text(key: &str, value: &DeValue) -> Result<String, BadValue> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(switch) => Ok(switch.spell()),
        _ => Err(BadValue::new(
            key,
            "must be a value or a list of values; settings stand at the top, in no [section]",
        )),
    }
}
