//! The report of `walsim observe`.

mod figures;
mod rows;

pub use rows::rows;

use super::document::{Document, Shown, Tone};
use super::text::{count, sentence};
use crate::results::Advice;
use crate::results::observation::{Cause, Found, Health, Incident, IncidentKind, Observation};
use crate::values::units::{Rate, Size};
use crate::values::words;

/// The short report tells of so many incidents, and names so many subjects of each.
const IN_BRIEF: usize = 4;

pub fn document(observation: &Observation) -> Document {
    let mut document = Document::new("Replication and WAL");
    let (tone, answer) = answer(observation);
    document.answer(tone, answer);
    for note in &observation.notes {
        document.warning(sentence(note));
    }
    document.fact("Watched", watched(observation));
    figures::in_brief(&mut document, observation);

    if observation.ongoing().next().is_none() {
        document
            .note("A standby with no slot that is not connected shows only if --standby names it.");
    }

    let groups = alike(&observation.incidents);
    let (first, rest) = groups.split_at(groups.len().min(IN_BRIEF));
    first.iter().for_each(|it| incident(&mut document, it));
    document.part(Shown::InBrief, |part| {
        let left_out = count(rest.iter().map(Vec::len).sum(), "more incident");
        part.note(if rest.is_empty() {
            String::new()
        } else {
            format!("--details has {left_out}.")
        });
    });
    document.part(Shown::HandedOn, |part| {
        rest.iter().for_each(|it| incident(part, it))
    });
    let unjudged = observation
        .standbys
        .iter()
        .filter(|it| it.diagnosis.verdict == Health::Unknown);
    for standby in unjudged.take(IN_BRIEF) {
        document.heading(format!("{} could not be judged", figures::label(standby)));
        finding(&mut document, &standby.diagnosis.found);
    }
    figures::charts(&mut document, observation);
    figures::in_detail(&mut document, observation);
    document
}

fn answer(observation: &Observation) -> (Tone, String) {
    let ongoing: Vec<_> = observation.ongoing().collect();
    let kinds = ongoing.chunk_by(|a, b| a.kind == b.kind);
    let wrong: Vec<_> = kinds.map(what_is_wrong).collect();
    if !wrong.is_empty() {
        return (
            Tone::Bad,
            format!("Something is wrong: {}.", words::list(&wrong)),
        );
    }
    let mut text = match observation.is_partial {
        true => "No incident shows now, but not everything could be seen.".to_owned(),
        false => "No incident shows now.".to_owned(),
    };
    let behind = observation
        .standbys
        .iter()
        .filter(|it| it.diagnosis.verdict > Health::Unknown);
    let behind: Vec<_> = behind.map(|it| it.name.clone()).collect();
    if !behind.is_empty() {
        text += &format!(" The lag of {} is one that you allow.", some_of(&behind));
    }
    let ended = observation.incidents.len();
    if ended > 0 {
        text += &format!(" {} ended during the watch.", count(ended, "incident"));
    }
    (
        if observation.is_partial || ended > 0 {
            Tone::Doubtful
        } else {
            Tone::Good
        },
        text,
    )
}

fn what_is_wrong(incidents: &[&Incident]) -> String {
    let who = some_of(
        &incidents
            .iter()
            .map(|it| it.subject.clone())
            .collect::<Vec<_>>(),
    );
    let (is, does) = if incidents.len() == 1 {
        ("is", "does")
    } else {
        ("are", "do")
    };
    match incidents[0].kind {
        IncidentKind::CommitsHung => "commits hang".to_owned(),
        IncidentKind::SlotLost if incidents.len() == 1 => format!("the slot {who} is lost"),
        IncidentKind::SlotLost => format!("the slots {who} are lost"),
        IncidentKind::NotStreaming => format!("{who} {does} not stream"),
        IncidentKind::SubscriptionFailing => format!("{who} {is} not replicating"),
        IncidentKind::ArchiverFailing => "WAL is not being archived".to_owned(),
        IncidentKind::WalPilingUp => format!("WAL piles up for {who}"),
        IncidentKind::StandbyLagging => format!("{who} {is} behind"),
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(IN_BRIEF - 1) {
        Some((first, rest @ [_, _, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => words::list(names),
    }
}

fn watched(observation: &Observation) -> String {
    let Observation {
        server,
        version,
        role,
        began_at,
        ..
    } = observation;
    let length = words::time(std::time::Duration::from_secs_f64(observation.seconds));
    let rates = (observation.wal_bytes_per_second).zip(observation.peak_wal_bytes_per_second);
    let wal = observation.bytes.zip(rates).map(|(bytes, (mean, peak))| {
        let [mean, peak] = [mean, peak].map(Rate::from_bytes_per_second);
        format!(
            ": {} of WAL, at {mean} on average and {peak} at the peak",
            Size(bytes)
        )
    });
    format!(
        "{server}, a PostgreSQL {version} {role}, for {length} from {}{}",
        began_at.with_date(),
        wal.unwrap_or_default()
    )
}

/// Incidents with one cause and one piece of advice are told together.
fn alike(incidents: &[Incident]) -> Vec<Vec<&Incident>> {
    fn key(it: &Incident) -> (bool, Cause, Option<(&String, &Vec<String>)>) {
        let advice = it.found.advice.as_ref();
        (
            it.ended_at.is_some(),
            it.found.cause,
            advice.map(|it| (&it.text, &it.lines)),
        )
    }
    let mut groups: Vec<Vec<&Incident>> = Vec::new();
    for incident in incidents {
        match groups
            .iter_mut()
            .find(|group| key(group[0]) == key(incident))
        {
            Some(group) => group.push(incident),
            None => groups.push(vec![incident]),
        }
    }
    groups
}

fn when(incident: &Incident) -> String {
    let began = incident.began_at;
    match incident.ended_at {
        Some(ended) => format!("from {} to {}", began.with_date(), ended.without_date()),
        None => format!("since {} or earlier", began.with_date()),
    }
}

fn incident(document: &mut Document, group: &[&Incident]) {
    let name = |it: &&Incident| format!("{} ({})", it.kind, it.subject);
    let first = group[0];
    document.heading(format!("{}, {}", name(&first), when(first)));
    let mut others: Vec<_> = group[1..].iter().map(name).collect();
    if first.ended_at.is_some() {
        others = (group[1..].iter())
            .map(|it| format!("{} {}", it.subject, when(it)))
            .collect();
    }
    document.fact("Likewise", some_of(&others));
    match first.ended_at {
        Some(_) => {
            let cause = document.fact("Cause", first.found.cause.word());
            cause.fact("At the time", &first.found.evidence);
        }
        None => finding(document, &first.found),
    }
}

fn finding(document: &mut Document, found: &Found) {
    let possible: Vec<_> = found.possible_causes.iter().map(|it| it.word()).collect();
    let cause = match (found.cause, possible.join(", ")) {
        (cause, possible) if possible.is_empty() => cause.to_string(),
        (Cause::Unknown, possible) => format!("unknown; one of {possible}"),
        (cause, possible) => format!("{cause}; behind that may be {possible}"),
    };
    document
        .fact("Cause", cause)
        .fact("Evidence", &found.evidence);
    if let Some(Advice { text, lines, .. }) = &found.advice {
        document.fact("Advice", text).paste(lines);
    }
}
