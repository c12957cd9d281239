//! The manual's paragraph on each word that a report uses.
//!
//! A module declares its words beside their code, as a list of [`Entry`], and [`topics`] names the list. A
//! page of the manual holds each list between `<!-- explain: KIND -->` and `<!-- end -->`, which
//! `WALSIM_UPDATE_DOCS=1 cargo test manual` rewrites. Settings and fields come from their declarations in the
//! same way, and general terms from the manual's page of them.

use super::document::Document;
use super::fields;
use crate::answers::diagnosis;
use crate::answers::judge::limit_glossary;
use crate::replication::judge::Rule;
use crate::results::observation::{Health, HolderKind, IncidentKind};
use crate::results::{EventKind, WARNING_GLOSSARY};
use crate::spec::DECLARATIONS;
use crate::testkit::check::{LogicalTrial, PhysicalTrial};
use crate::values::failure::{Failure, Result};
use crate::values::glossary::Entry;
use crate::values::metric::Metric;

/// Each kind of word, with its words.
fn topics() -> Vec<(&'static str, Vec<Entry>)> {
    vec![
        // One line for each kind, in the order of the alphabet.
        ("cause", diagnosis::glossary()),
        ("event", EventKind::GLOSSARY.to_vec()),
        ("health", Health::GLOSSARY.to_vec()),
        ("holder", HolderKind::GLOSSARY.to_vec()),
        ("incident", IncidentKind::GLOSSARY.to_vec()),
        ("limit", limit_glossary()),
        ("logical trial", LogicalTrial::GLOSSARY.to_vec()),
        ("metric", Metric::GLOSSARY.to_vec()),
        ("physical trial", PhysicalTrial::GLOSSARY.to_vec()),
        ("rule", Rule::GLOSSARY.to_vec()),
        ("warning", WARNING_GLOSSARY.to_vec()),
    ]
}

/// One meaning of a word.
#[derive(Debug, serde::Serialize)]
pub struct Meaning {
    pub word: String,
    pub kind: &'static str,
    pub text: String,
}

pub fn all_meanings() -> Vec<Meaning> {
    let meaning = |kind, word: &str, text: &str| Meaning {
        word: word.to_owned(),
        kind,
        text: without_markup(text),
    };
    let mut all = Vec::new();
    for (kind, entries) in topics() {
        all.extend(
            entries
                .iter()
                .map(|it| meaning(kind, it.word, &it.paragraph())),
        );
    }
    all.extend(DECLARATIONS.iter().map(|setting| {
        let (help, flag) = (setting.help.trim_end_matches('.'), setting.flag());
        let text = format!(
            "{help}. Its flag is --{flag}, and its default is {}.",
            setting.default
        );
        meaning("setting", setting.name, &text)
    }));
    let lines = include_str!("../../docs/reference/terms.md").lines();
    let terms = lines.filter_map(|line| line.strip_prefix("- **")?.split_once("**: "));
    all.extend(terms.map(|(term, text)| meaning("term", &term.to_lowercase(), text)));
    all
}

/// The fields of that name, each under its whole path.
fn fields_named(name: &str) -> Vec<Meaning> {
    let mut found = Vec::new();
    for (path, object) in fields::objects() {
        let members = fields::members(object).into_iter();
        found.extend(
            members
                .filter(|(field, _)| field.name == name)
                .map(|(_, text)| Meaning {
                    word: format!("{path}.{name}"),
                    kind: "field",
                    text: without_markup(text),
                }),
        );
    }
    found
}

/// Every meaning of `word`, in any letter case, as a flag or a key.
pub fn meanings(word: &str) -> Result<Vec<Meaning>> {
    let fold = |word: &str| {
        word.to_lowercase()
            .replace(|it: char| !it.is_alphanumeric(), "")
    };
    let wanted = fold(word);
    let is_wanted =
        |it: &Meaning| [wanted.as_str(), wanted.trim_end_matches('s')].contains(&&*fold(&it.word));
    let (mut found, others): (Vec<_>, Vec<_>) = all_meanings().into_iter().partition(is_wanted);
    if found.is_empty() {
        found = fields_named(word.rsplit('.').next().unwrap_or(word));
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let likeness = |it: &&Meaning| strsim::jaro_winkler(&fold(&it.word), &wanted);
    let nearest = others
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    Err(Failure::input(format!(
        "{word:?} is not one of walsim's words; the nearest is {}, and `walsim explain` lists all",
        nearest.map_or("", |it| &it.word)
    )))
}

pub fn paragraphs(meanings: &[Meaning]) -> Document {
    let mut document = Document::default();
    for Meaning { word, kind, text } in meanings {
        document.heading(format!("{word} ({kind})")).paragraph(text);
    }
    document
}

pub fn index(meanings: &[Meaning]) -> Document {
    let mut document = Document::default();
    for like in meanings.chunk_by(|a, b| a.kind == b.kind) {
        let words: Vec<_> = like.iter().map(|it| it.word.as_str()).collect();
        document.heading(like[0].kind).paragraph(words.join(", "));
    }
    document
}

/// Keeps the words of each link, and drops the marks of code and emphasis.
fn without_markup(markdown: &str) -> String {
    let mut text = markdown.replace(['`', '*'], "").replace("\\|", "|");
    while let Some((before, after)) = text.split_once("](")
        && let (Some((start, words)), Some((_, end))) =
            (before.rsplit_once('['), after.split_once(')'))
    {
        text = [start, words, end].concat();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_however_it_is_typed() {
        for typed in ["max_wal_send", "--max-wal-send", "MAX WAL SEND"] {
            assert_eq!(meanings(typed).unwrap()[0].word, "max_wal_send");
        }
        let text = &meanings("Profiles").unwrap().pop().unwrap().text;
        assert_eq!(text, "A named link, such as transatlantic.");
        let field = &meanings("answer.falls_behind").unwrap()[0];
        assert_eq!(field.word, "run.answer.falls_behind");
        let error = meanings("hedroom").unwrap_err().message;
        assert!(error.contains("the nearest is headroom"), "{error}");
    }

    fn settings_in_markdown() -> String {
        let mut page = String::new();
        for group in DECLARATIONS.chunk_by(|a, b| a.group == b.group) {
            page += &format!("\n## {}\n\n", group[0].group);
            page += "| Setting | Default | Meaning |\n|---|---|---|\n";
            for it in group {
                page += &format!("| `{}` | `{}` | {} |\n", it.name, it.default, it.help);
            }
        }
        page
    }

    #[test]
    fn the_manual_has_each_topic_once_and_as_it_is_declared() {
        let docs = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"));
        let mut pages: Vec<_> = docs.into_iter().map(|it| it.unwrap().into_path()).collect();
        pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
        let figures: Vec<_> = crate::report::optional::FIGURES
            .iter()
            .map(|it| it.key)
            .collect();
        let mut lists = vec![
            ("setting", settings_in_markdown()),
            ("field", fields::manual()),
            ("figure", format!("\n`{}`\n", figures.join("`, `"))),
        ];
        for (kind, entries) in topics() {
            let item = |it: &Entry| format!("- `{}`: {}\n", it.word, it.paragraph());
            lists.push((
                kind,
                "\n".to_owned() + &entries.iter().map(item).collect::<String>(),
            ));
        }
        for (kind, list) in lists {
            let mark = format!("<!-- explain: {kind} -->\n");
            let mut found = 0;
            for path in &pages {
                let page = std::fs::read_to_string(path).unwrap();
                let Some((before, rest)) = page.split_once(&mark) else {
                    continue;
                };
                found += 1;
                let (_, after) = rest.split_once("<!-- end -->").unwrap();
                let right = format!("{before}{mark}{list}\n<!-- end -->{after}");
                if std::env::var_os("WALSIM_UPDATE_DOCS").is_some() {
                    std::fs::write(path, right).unwrap();
                } else {
                    assert!(
                        page == right,
                        "{path:?} is out of date; see this file's comment"
                    );
                }
            }
            assert_eq!(found, 1, "one page must have {mark}");
        }
    }
}
