//! The report on a sweep, or on any runs that are merged.
//!
//! It gives the answer, then what puts it in doubt, then the figures, then what to do. A few cells get a
//! row each, and many get a grid of a bounded size.

mod answer;
mod causes;
mod chart;
mod comparison;
mod grid;
mod method;
mod regions;
mod table;

use super::cluster::ClusterSection;
use super::document::{Document, Shown, Tone};
use super::metrics::subject;
use super::{provenance, servers, warnings};
use crate::answers::analysis::Study;

/// More cells go in a grid.
const MOST_ROWS: usize = 12;
/// The results file, JSON and CSV have the rest.
const MOST_CLUSTERS: usize = 24;

pub fn document(study: &Study) -> Document {
    let along = study.compared().map(|axis| format!(" by {}", axis.name));
    let mut document = Document::new(format!("{}{}", subject(study), along.unwrap_or_default()));
    let is_small = study.cells.len() <= MOST_ROWS;

    provenance::add_heading(&mut document, study);
    let load = answer::Headline::of(study);
    let sentences = [
        load.as_ref().map(|load| load.text.clone()),
        comparison::verdict(study, is_small),
    ];
    let sentences: Vec<_> = sentences.into_iter().flatten().collect();
    let tone = load.as_ref().map_or(Tone::Plain, |load| load.tone);
    document.answer(tone, sentences.join(" "));
    document.list(load.and_then(|load| load.reason));
    let more_warnings = warnings::add_first(&mut document, study);
    if !is_small {
        comparison::add_places(&mut document, study);
    }

    chart::add_main(&mut document, study);
    if is_small {
        document.table(table::brief(study));
        document.note(method::in_brief(study, ""));
    } else {
        grid::add(&mut document, study);
    }
    document.part(Shown::HandedOn, |part| {
        part.table(answer::targets(study));
    });
    let more_causes = causes::add_first(&mut document, study);
    provenance::add(&mut document, study);

    warnings::add_others(&mut document, more_warnings);
    document.details("The other limits", |part| {
        causes::add(part, &more_causes);
    });
    document.details("Every figure", |part| {
        table::add_all(part, study);
        part.note(method::in_full(study));
    });
    add_clusters(&mut document, study);
    document.details("Each cell over time", |part| {
        chart::add_timelines(part, study)
    });
    document.details("Wait events", |part| servers::add_wait_events(part, study));
    provenance::add_every_setting(&mut document, study);
    document
}

fn add_clusters(document: &mut Document, study: &Study) {
    let section = |cell| Some((cell, ClusterSection::of_cell(cell)?));
    for (cell, section) in study.cells.iter().filter_map(section).take(MOST_CLUSTERS) {
        let heading = match study.cells.len() {
            1 => "The standbys".to_owned(),
            _ => format!("The standbys at {}", study.label(cell)),
        };
        document.details(&heading, |part| {
            section.add_standbys(part);
            section.add_commits(part);
            section.add_other_limits(part);
        });
    }
}
