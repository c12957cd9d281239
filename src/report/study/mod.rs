//! The report on a sweep, or on any runs that are merged.
//!
//! It gives the answer, then what puts it in doubt, then the figures, then what to do. A few cells get a
//! row each, and many get a grid of a bounded size.

mod answer;
mod causes;
mod chart;
mod close_ups;
mod comparison;
mod difference;
mod grid;
mod latency;
mod loads;
mod method;
mod ranking;
mod regions;
mod table;

use super::cluster::ClusterSection;
use super::document::{Document, Shown, Tone};
use super::metrics::subject;
use super::{provenance, servers, warnings};
use crate::answers::analysis::{Cell, Study};
use crate::results::LoadVerdict;

/// More cells go in a grid.
const MOST_ROWS: usize = 12;
/// The results file, JSON and CSV have the rest.
const MOST_CLUSTERS: usize = 24;

pub fn document(whole: &Study) -> Document {
    let along = whole.compared().map(|axis| format!(" by {}", axis.name));
    let mut document = Document::new(format!("{}{}", subject(whole), along.unwrap_or_default()));
    let loads = loads::Loads::of(whole);
    let parts = loads.as_ref().and_then(|it| it.studies(whole));
    let (study, live) = parts
        .as_ref()
        .map_or((whole, None), |it| (&it.0, Some(&it.1)));

    provenance::add_heading(&mut document, whole);
    add_answer(&mut document, study, live);
    let more_warnings = warnings::add_first(&mut document, whole);
    if live.is_some() {
        loads::add_heading(&mut document, "Catching up", study, whole);
    }
    if !is_small(study) && ranking::variants(study).is_none() {
        comparison::add_places(&mut document, study);
    }
    chart::add_main(&mut document, study);
    add_figures(&mut document, study);
    close_ups::add(&mut document, study);
    latency::add_chart(&mut document, study);
    let more_causes = causes::add_first(&mut document, study);
    if let Some(live) = live {
        loads::add_heading(&mut document, "Under a live load", live, whole);
        if !latency::add_tables(&mut document, live) {
            add_figures(&mut document, live);
        }
        latency::add_chart(&mut document, live);
    }
    document.part(Shown::HandedOn, |part| {
        // The answer already says that all keep up.
        let is_met = |it: &Cell| it.verdict() <= Some(LoadVerdict::Yes);
        if live.is_none_or(|live| !live.cells.iter().all(is_met)) {
            part.table(answer::targets(live.unwrap_or(study)));
        }
    });
    provenance::add(&mut document, whole);

    warnings::add_others(&mut document, more_warnings);
    document.details("What differs with the other variants", |part| {
        close_ups::add_other_variants(part, study);
    });
    document.details("How long commits take", |part| {
        latency::add_tables(part, study);
    });
    document.details("The other limits", |part| {
        causes::add(part, &more_causes);
    });
    document.details("Every figure", |part| {
        table::add_all(part, whole);
        part.note(method::in_full(whole));
    });
    add_clusters(&mut document, whole);
    document.details("Each cell over time", |part| {
        chart::add_timelines(part, whole)
    });
    document.details("Wait events", |part| servers::add_wait_events(part, whole));
    provenance::add_every_setting(&mut document, whole);
    document
}

fn is_small(study: &Study) -> bool {
    study.cells.len() <= MOST_ROWS
}

/// `live` has the live loads, if `study` has only the backlogs.
fn add_answer(document: &mut Document, study: &Study, live: Option<&Study>) {
    let compare =
        |study| ranking::subject(study).or_else(|| comparison::verdict(study, is_small(study)));
    let load = answer::Headline::of(live.unwrap_or(study));
    let tone = load.as_ref().map_or(Tone::Plain, |load| load.tone);
    let sentences = |study, load: Option<&answer::Headline>| {
        let all = [
            load.map(|it| it.text.clone()),
            compare(study),
            ranking::winners(study),
        ];
        Vec::from_iter(all.into_iter().flatten()).join(" ")
    };
    match live {
        None => document.answer(tone, sentences(study, load.as_ref())),
        Some(live) => document
            .answer(
                Tone::Plain,
                format!("Catching up: {}", sentences(study, None)),
            )
            .answer(
                tone,
                format!("Under a live load: {}", sentences(live, load.as_ref())),
            ),
    };
    document.list(load.and_then(|load| load.reason));
}

fn add_figures(document: &mut Document, study: &Study) {
    if is_small(study) {
        document.table(table::brief(study));
        document.note(method::in_brief(study, ""));
    } else {
        grid::add(document, study);
    }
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
