//! What a reader needs to trust figures: what was simulated, on what, and how to get them again.

use super::assumptions::assumptions;
use super::document::{Column, Document, Shown, Table};
use super::recipe;
use super::servers::{builds, describe_build};
use super::text::{capitalised, count};
use crate::answers::analysis::{Cell, Study};
use crate::network::link::LinkKind;
use crate::results::Host;
use crate::results::setup::{Setup, distinct};
use crate::spec::{Setting, StoredSettings};

/// The scenario's own words. Merged studies have none unless they agree.
pub fn add_heading(document: &mut Document, study: &Study) {
    let Some(heading) = study.runs.first().map(|run| &run.scenario) else {
        return;
    };
    if study.runs.iter().all(|run| run.scenario == *heading) {
        let text = |key| heading.get(key).map_or("", String::as_str);
        document.title(text("title")).paragraph(text("description"));
    }
}

pub fn add(document: &mut Document, study: &Study) {
    document.part(Shown::InBrief, |part| {
        // Whoever left these out may not know their defaults.
        let is_of_the_link = |name: &str| study.cells[0].setup.describes_the_link(name);
        let fixed = study
            .fixed_settings()
            .into_iter()
            .rev()
            .filter(|it| is_of_the_link(it.0));
        let link: String = fixed
            .map(|(name, value)| format!("; {name} {value}"))
            .collect();
        part.paragraph(format!(
            "{}{link}. See --details.",
            capitalised(&origin(study))
        ));
    });
    document.part(Shown::HandedOn, |part| {
        let setups = study.cells.iter().map(|cell| what_ran(&cell.setup));
        let mut ways: Vec<_> = Vec::new();
        setups.for_each(|way| ways.extend((!ways.contains(&way)).then_some(way)));
        part.heading("How this was found");
        part.fact("Set-up", ways.join(" In other cells: "));
        let fixed = study.fixed_settings().into_iter();
        let fixed: Vec<_> = fixed
            .map(|(name, value)| format!("{name} {value}"))
            .collect();
        part.fact("Settings", fixed.join(", "));
        let variants = study.variants();
        for (index, (name, settings)) in variants.iter().enumerate() {
            // The others are told by what they change.
            let is_news = |it: &&String| index == 0 || !variants[0].1.contains(it);
            let mut settings: Vec<_> = settings.iter().filter(is_news).cloned().collect();
            settings.extend(settings.is_empty().then(|| "no change".to_owned()));
            part.fact("Variant", format!("{name}: {}", settings.join(", ")));
        }
        part.fact("Assumed", assumptions(study).unwrap_or_default());
        let builds = builds(study);
        let has_several = builds.len() > 1;
        for (bin, build) in builds.iter().filter(|_| has_several) {
            part.fact("Build", format!("{bin} is {}", describe_build(build)));
        }
        part.fact("Host", hosts(study, !has_several));
        recipe::add(part, study);
    });
}

pub fn add_every_setting(document: &mut Document, study: &Study) {
    let Some(first) = study.cells.first() else {
        return;
    };
    let setting = |(name, value): (&String, &String)| match study
        .cells
        .iter()
        .all(|cell| cell.setup.get(name) == value)
    {
        true => [name.clone(), study.spellings.shown(name, value)],
        false => [name.clone(), "(varies)".to_owned()],
    };
    let table = Table::new([Column::key("setting"), Column::prose("value")]);
    document.part(Shown::OnlyOnPage, |page| {
        page.details("Every setting", |part| {
            part.table(table.with_rows(first.setup.texts().iter().map(setting)));
        });
    });
}

/// What was simulated, in a few words.
pub fn origin(study: &Study) -> String {
    let of_cell = |cell: &Cell| match (cell.is_modelled(), cell.setup.has(Setting::Postgres)) {
        (true, _) => "modelled, not measured",
        (false, true) if cell.setup.is_local() => "real servers on one machine",
        (false, true) => "real servers over an emulated link",
        (false, false) if cell.setup.is_local() => "simulated ends on one machine",
        (false, false) => "simulated ends over an emulated link",
    };
    match distinct(study.cells.iter().map(of_cell))[..] {
        [only] => only.to_owned(),
        ref several => format!("partly {}", several.join("; partly ")),
    }
}

/// What was simulated and what was real, in sentences.
fn what_ran(setup: &Setup) -> String {
    let ends = match (setup.has(Setting::Postgres), setup.streams_wal()) {
        (true, true) => "Both ends are real PostgreSQL servers.",
        (true, false) => "The server is a real PostgreSQL, and walsim is its client.",
        (false, _) => "Both ends are simulated: no PostgreSQL ran.",
    };
    let link = match setup.link() {
        Some(LinkKind::Model) => "TCP and the link are modelled, not measured: no packet was sent.",
        Some(LinkKind::Unix) => "They talk over a real Unix socket.",
        Some(LinkKind::Loopback) => "They talk over the kernel's real TCP, on loopback.",
        Some(LinkKind::Netem) => {
            "They talk over the kernel's real TCP, and netem emulates the link."
        }
        _ => "They talk over the kernel's real TCP, and walsim emulates the link.",
    };
    format!("{ends} {link}")
}

fn hosts(study: &Study, with_build: bool) -> String {
    let mut hosts: Vec<_> = study.runs.iter().map(|run| &run.host).collect();
    hosts.dedup();
    let hosts: Vec<_> = hosts
        .iter()
        .map(|host| describe_host(host, with_build))
        .collect();
    let mut text = distinct(hosts.iter().map(String::as_str)).join("; ");
    let days = study
        .runs
        .iter()
        .filter_map(|run| run.started_at.as_ref()?.split('T').next());
    match days.clone().min().zip(days.max()) {
        Some((first, last)) if first == last => text += &format!(", on {first}"),
        Some((first, last)) => text += &format!(", from {first} to {last}"),
        None => {}
    }
    text
}

pub fn describe_host(host: &Host, with_build: bool) -> String {
    let known = |text: &str, what: &str| (!text.is_empty()).then(|| format!("{what}{text}"));
    let build = host.postgres_build.as_deref().map(describe_build);
    let parts = [
        known(&host.walsim, "walsim "),
        build.or(host.postgres.clone()).filter(|_| with_build),
        known(&host.kernel, ""),
        (host.cores > 0).then(|| count(host.cores, "core")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
