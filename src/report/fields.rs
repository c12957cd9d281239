//! Every field of the JSON results, for `walsim explain` and the manual.

use crate::results::observation::Observation;
use crate::results::{ProbeResult, RunResult};
use crate::values::fields::{Field, Fields, Place};

/// Each command whose result is made of documented structs, with that result's fields.
pub const RESULTS: [(&str, &[Field]); 3] = [
    ("run", RunResult::FIELDS),
    ("observe", Observation::FIELDS),
    ("probe", ProbeResult::FIELDS),
];

/// An object's fields as JSON has them, each with its text.
pub fn members(fields: &'static [Field]) -> Vec<(&'static Field, &'static str)> {
    let mut all: Vec<(&Field, &str)> = Vec::new();
    for field in fields {
        match (field.place, field.text, all.last()) {
            (Place::Skipped, ..) => {}
            (Place::Flattened, ..) => all.extend(members(field.members)),
            (Place::Own, "See above.", Some(&(_, above))) => all.push((field, above)),
            (Place::Own, text, _) => all.push((field, text)),
        }
    }
    all
}

/// Each kind of object once, with the shortest path to it in the first result that has it.
pub fn objects() -> Vec<(String, &'static [Field])> {
    let mut all: Vec<(String, &[Field])> = Vec::new();
    for (command, fields) in RESULTS {
        let mut next = all.len();
        all.push((command.to_owned(), fields));
        while let Some((path, fields)) = all.get(next).cloned() {
            for (field, _) in members(fields) {
                if !field.members.is_empty() && all.iter().all(|it| it.1 != field.members) {
                    all.push((format!("{path}.{}", field.name), field.members));
                }
            }
            next += 1;
        }
    }
    all
}

/// Every object with a list of its fields, in Markdown. Fields that have one text share an item.
#[cfg(test)]
pub fn manual() -> String {
    let mut objects = objects();
    let command = |path: &str| RESULTS.iter().position(|it| path.starts_with(it.0));
    tiny_sort::stable::sort_by_key(&mut objects, |(path, _)| (command(path), path.clone()));
    let mut page = String::new();
    for (path, fields) in &objects {
        let mut items: Vec<(Vec<String>, &str)> = Vec::new();
        for (field, text) in members(fields) {
            assert!(
                !text.is_empty(),
                "{path}.{} needs a doc comment, which the manual will show",
                field.name
            );
            let name = match objects.iter().find(|it| it.1 == field.members) {
                Some((path, _)) => format!("[`{}`](#{})", field.name, path.replace('.', "")),
                None => format!("`{}`", field.name),
            };
            match items.iter_mut().find(|item| item.1 == text) {
                Some((names, _)) => names.push(name),
                None => items.push((vec![name], text)),
            }
        }
        let level = if path.contains('.') { "###" } else { "##" };
        page += &format!("\n{level} `{path}`\n\n");
        for (names, text) in items {
            page += &format!("- {}: {text}\n", names.join(", "));
        }
    }
    page
}
