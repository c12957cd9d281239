//! Advice is played before it is given. A remedy that does not help is dropped, and the next is tried.
//!
//! If the load is still not carried, the remedy for the next limit is added, so that the advice is one whole plan.

use super::Judgement;
use super::figure::Figure;
use super::observed::Observed;
use super::standbys::{Conclusion, conclude};
use super::what_if::{Play, WhatIf, on_the_model};
use crate::answers::remedy::Remedy;
use crate::network::topology::NodeId;
use crate::results::{Advice, AdviceOutcome, Limit, LoadVerdict, Warning, WorseFigure};
use crate::spec::{RunSpec, Scope, Setting, Texts};
use crate::values::failure::Result;
use crate::values::words;

/// Two runs of one set-up differ by about this much.
const NOISE: f64 = 1.03;
/// A figure that is worse by less is not worth a mention, nor a time that is longer by under a millisecond.
const HARM: f64 = 1.1;
const LEAST_HARM_SECONDS: f64 = 1e-3;
/// A longer plan is a new design, and no advice.
const MOST_STEPS: usize = 3;

/// Where advice is played.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verify {
    OnTheModel,
    OnTheSameLink,
}

/// A remedy, for the standby that `run` is seen from.
struct Step {
    run: Observed,
    remedy: Remedy,
}

impl Step {
    /// In a cluster, the standby that it is for.
    fn standby(&self) -> Option<String> {
        let (spec, changes) = (&self.run.spec, &self.remedy.changes);
        let is_its_own =
            |(setting, _): &(Setting, _)| setting.declaration().applies_to(Scope::Standby);
        let is_for_one = changes.is_empty() || changes.iter().any(is_its_own);
        (self.run.is_one_of_a_kind() && is_for_one).then(|| spec.name(self.run.node))
    }

    fn settings(&self) -> Texts {
        let keyed = |(setting, value): &(Setting, String)| {
            (
                self.run.spec.key_for(self.run.node, *setting),
                value.clone(),
            )
        };
        self.remedy.changes.iter().map(keyed).collect()
    }

    fn text(&self) -> String {
        let lead = self.standby().map(|name| format!("For {name}: "));
        lead.unwrap_or_default() + &self.remedy.text
    }
}

fn steps_of(judgement: &Judgement) -> impl Iterator<Item = Step> {
    judgement.remedies.iter().map(|remedy| Step {
        run: judgement.run.seen_from(judgement.responsible),
        remedy: remedy.clone(),
    })
}

fn advice_of(steps: &[Step], short: Figure) -> Advice {
    let (texts, standby): (Vec<_>, _) =
        (steps.iter().map(Step::text).collect(), steps[0].standby());
    Advice {
        text: texts.join(" "),
        standby: standby.filter(|_| steps.iter().all(|it| it.run.node == steps[0].run.node)),
        lines: steps
            .iter()
            .flat_map(|it| it.remedy.lines.clone())
            .collect(),
        settings: Texts::from_iter(steps.iter().flat_map(Step::settings)).into(),
        metric: short.metric(),
        verified: None,
    }
}

/// The first remedy, as nothing has tried it.
pub(super) fn untried(judgement: &Judgement) -> Option<Advice> {
    Some(advice_of(&[steps_of(judgement).next()?], judgement.short))
}

fn replay(spec: Result<RunSpec>, play: Play) -> Result<Result<Conclusion>> {
    match spec.map_or_else(
        |failure| Ok(Err(failure)),
        |spec| play(WhatIf::Advice, &spec),
    )? {
        Ok(run) => conclude(&run, play).map(Ok),
        Err(failure) => Ok(Err(failure)),
    }
}

/// By how many times `figure` got better at `standby`.
fn gain(figure: Figure, standby: NodeId, before: &Conclusion, after: &Conclusion) -> Option<f64> {
    let (from, to) = (
        figure.of(before.of(standby))?,
        figure.of(after.of(standby))?,
    );
    Some(if figure.is_a_time() {
        from / to
    } else {
        to / from
    })
}

fn has_helped(figure: Figure, standby: NodeId, before: &Conclusion, after: &Conclusion) -> bool {
    let has_gained = gain(figure, standby, before, after).is_some_and(|gain| gain >= NOISE);
    after.verdict() < before.verdict() || has_gained && after.verdict() == before.verdict()
}

/// The advice for a concluded run, and why it could not be played where the user asked for that.
pub fn advise(
    first: &Conclusion,
    verify: Verify,
    play: Play,
) -> Result<(Option<Advice>, Option<Warning>)> {
    let (deciding, judgement) = (first.deciding, first.of(first.deciding));
    let is_asked = verify == Verify::OnTheSameLink;
    if judgement.remedies.iter().all(|it| it.changes.is_empty()) {
        let warning = is_asked && !judgement.remedies.is_empty();
        return Ok((
            untried(judgement),
            warning.then_some(Warning::AdviceCannotBeTried),
        ));
    }
    let twin;
    let base = if is_asked || first.spec().is_modelled() {
        first
    } else {
        // A model that lacks the trouble cannot show what mends it.
        match replay(on_the_model(first.spec()), play)? {
            Ok(modelled) if !modelled.of(deciding).remedies.is_empty() => {
                twin = modelled;
                &twin
            }
            _ => return Ok((untried(judgement), None)),
        }
    };
    for step in steps_of(judgement) {
        if step.remedy.changes.is_empty() {
            return Ok((Some(advice_of(&[step], judgement.short)), None));
        }
        let after = match replay(
            base.spec().with_for(step.run.node, &step.remedy.changes),
            play,
        )? {
            Ok(after) => after,
            Err(failure) => {
                let warning = is_asked.then_some(Warning::AdviceRunFailed(failure));
                return Ok((Some(advice_of(&[step], judgement.short)), warning));
            }
        };
        if has_helped(judgement.short, deciding, base, &after) {
            let (steps, after) = go_on(vec![step], after, play)?;
            let mut advice = advice_of(&steps, judgement.short);
            advice.verified =
                outcome(first, base, &after, advice.settings.to_texts()).map(Box::new);
            return Ok((Some(advice), None));
        }
    }
    Ok((None, None))
}

/// Adds steps while the load is not carried and another one helps.
fn go_on(mut steps: Vec<Step>, mut now: Conclusion, play: Play) -> Result<(Vec<Step>, Conclusion)> {
    for _ in 1..MOST_STEPS {
        let judgement = now.of(now.deciding);
        let is_short = now.verdict() > Some(LoadVerdict::Yes);
        let Some(step) = steps_of(judgement).next().filter(|_| is_short) else {
            break;
        };
        // A step that takes an earlier one further replaces it. One that changes only a part of it would contradict it.
        let settings = step.settings();
        let shared = |it: &Step| {
            it.settings()
                .keys()
                .filter(|key| settings.contains_key(*key))
                .count()
        };
        if settings.is_empty()
            || steps
                .iter()
                .any(|it| ![0, it.settings().len()].contains(&shared(it)))
        {
            break;
        }
        match replay(
            now.spec().with_for(step.run.node, &step.remedy.changes),
            play,
        )? {
            Ok(after) if has_helped(judgement.short, now.deciding, &now, &after) => now = after,
            _ => break,
        }
        steps.retain(|it| shared(it) == 0);
        steps.push(step);
    }
    Ok((steps, now))
}

/// The figures that a user would miss, for the commits and for each standby.
fn worse(before: &Conclusion, after: &Conclusion) -> Vec<(Figure, WorseFigure)> {
    let spec = before.spec();
    let of_standby = match spec.live_load() {
        Some(_) => Figure::Lag,
        None => Figure::Throughput,
    };
    let of_commits = [Figure::Commits, Figure::CommitP99].map(|it| (it, before.deciding, false));
    let of_standbys = before
        .judged()
        .map(|standby| (of_standby, standby, spec.is_cluster()));
    let harmed = |(figure, standby, is_named): (Figure, NodeId, bool)| {
        let (from, to) = (
            figure.of(before.of(standby))?,
            figure.of(after.of(standby))?,
        );
        let is_felt = !figure.is_a_time() || to - from > LEAST_HARM_SECONDS;
        let scale = if figure.is_a_time() { 1e3 } else { 1.0 };
        let worse = WorseFigure {
            metric: figure.metric(),
            standby: is_named.then(|| spec.name(standby)),
            before: from * scale,
            after: Some(to * scale).filter(|it| it.is_finite()),
        };
        (is_felt && gain(figure, standby, before, after)? < 1.0 / HARM).then_some((figure, worse))
    };
    of_commits
        .into_iter()
        .chain(of_standbys)
        .filter_map(harmed)
        .collect()
}

/// `base` is `first` itself, or the same run on the model.
fn outcome(
    first: &Conclusion,
    base: &Conclusion,
    after: &Conclusion,
    changed: Texts,
) -> Option<AdviceOutcome> {
    let (standby, figure) = (first.deciding, first.of(first.deciding).short);
    let change = |figure: Figure, from, to| {
        format!(
            "{} goes from {} to {}",
            figure.name(),
            figure.show(from),
            figure.show(to)
        )
    };
    let (from, to) = (figure.of(base.of(standby))?, figure.of(after.of(standby))?);
    let (verdict, limit) = (after.verdict(), after.of(after.deciding).cause.limit);
    let at =
        (after.spec().is_cluster()).then(|| format!(" at {}", after.spec().name(after.deciding)));
    let at = at.unwrap_or_default();
    let ending = match (verdict, limit) {
        (Some(LoadVerdict::Yes), _) => "the verdict is yes.".to_owned(),
        (Some(verdict), Limit::WalSupply) => format!("the verdict is {verdict}."),
        (Some(verdict), _) => format!("the verdict is {verdict}, because of {limit}{at}."),
        (None, _) => format!("the limit is then {limit}{at}."),
    };
    let told = if figure.show(from) == figure.show(to) {
        ending
    } else if verdict == Some(LoadVerdict::Yes) && verdict == base.verdict() {
        format!("{}.", change(figure, from, to))
    } else {
        format!("{}, and {ending}", change(figure, from, to))
    };
    let mut summary = format!(
        "{} {told}",
        if std::ptr::eq(first, base) {
            "With that,"
        } else {
            "On the model, with that,"
        },
    );
    let worse = worse(base, after);
    let harm = |(figure, it): &(Figure, WorseFigure)| {
        let scale = if figure.is_a_time() { 1e-3 } else { 1.0 };
        let change = change(
            *figure,
            it.before * scale,
            it.after.unwrap_or(f64::INFINITY) * scale,
        );
        it.standby
            .iter()
            .fold(change, |change, name| format!("{change} at {name}"))
    };
    if !worse.is_empty() {
        summary += &format!(
            " But {}.",
            words::list(&Vec::from_iter(worse.iter().map(harm)))
        );
    }
    let ratio = match figure {
        Figure::Stall => gain(Figure::Commits, standby, base, after)?,
        Figure::Seeding => from / to,
        _ => to / from,
    };
    Some(AdviceOutcome {
        bytes_per_second: after.of(standby).run.throughput().bytes_per_second(),
        ratio: Some(ratio).filter(|ratio| ratio.is_finite()),
        limit,
        metric: figure.metric(),
        changed,
        verdict,
        worse: worse.into_iter().map(|(_, it)| it).collect(),
        summary,
    })
}
