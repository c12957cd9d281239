//! What the runs of one cell have in common, and which cells may be compared.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use super::{RunResult, SharedTexts};
use crate::network::link::LinkKind;
use crate::network::shaper::Profile;
use crate::replication::primary::WalRate;
use crate::spec::{
    DECLARATIONS, Declaration, Kind, STANDBY_KEY, STEADY_DURATION, Scope, Setting, StoredSettings,
    Story, VARIANT_KEY, split_key,
};
use crate::values::failure::{Failure, Result};
use crate::values::units::{OrAuto, RateLimit, Spelling};

/// A run's settings but for its seed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Setup(SharedTexts);

impl Setup {
    /// Settings that are newer than the run get their defaults.
    pub fn new(mut settings: SharedTexts) -> Self {
        static DEFAULTS: LazyLock<SharedTexts> = LazyLock::new(|| {
            let mut defaults = SharedTexts::default();
            for setting in DECLARATIONS
                .iter()
                .filter(|setting| setting.applies_to(Scope::Run))
            {
                defaults.insert(setting.name, setting.default);
            }
            defaults
        });
        settings.complete(&DEFAULTS);
        settings.remove(Setting::Seed.name());
        Self(settings)
    }

    pub fn of(run: &RunResult) -> Self {
        let mut settings = run.settings.clone();
        if !run.link.is_empty() {
            settings.insert(Setting::Link.name(), &run.link);
        }
        Self::new(settings).of_variant(run.sweep.as_ref().and_then(|it| it.variant.as_deref()))
    }

    /// Its name tells cells apart as a setting would.
    pub fn of_variant(mut self, name: Option<&str>) -> Self {
        name.into_iter()
            .for_each(|name| self.0.insert(VARIANT_KEY, name));
        self
    }

    pub fn variant(&self) -> Option<&str> {
        self.0.get(VARIANT_KEY).map(String::as_str)
    }

    pub fn texts(&self) -> &SharedTexts {
        &self.0
    }

    /// For a name taken from a results file. It is empty where only a newer walsim's runs have that setting.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn is_local(&self) -> bool {
        matches!(self.link(), Some(LinkKind::Loopback | LinkKind::Unix))
    }

    pub fn is_modelled(&self) -> bool {
        self.link() == Some(LinkKind::Model)
    }

    pub fn has_named_standbys(&self) -> bool {
        !self.get(STANDBY_KEY).is_empty()
    }

    pub fn has_unlimited_bandwidth(&self) -> bool {
        self.bandwidth() == Some(RateLimit::Unlimited)
    }

    /// A volume or real WAL ends the run, and no duration.
    pub fn is_untimed(&self) -> bool {
        self.duration() == Some(OrAuto::Given(None))
    }

    /// Whether the setting is worth showing even at its default. Named standbys may each have their own.
    pub fn describes_the_link(&self, name: &str) -> bool {
        let setting = declaration(name).map(|it| it.setting);
        matches!(setting, Some(Setting::Rtt | Setting::Bandwidth))
            && !self.is_local()
            && !self.has_named_standbys()
    }

    /// Its value at the top, and then that of each standby which has its own.
    pub fn values(&self, setting: Setting) -> impl Iterator<Item = &str> {
        let all = self.has_named_standbys().then(|| self.0.iter());
        let own = all.into_iter().flatten().filter(
            move |(key, _)| matches!(split_key(key), (Some(_), name) if name == setting.name()),
        );
        [self.text(setting)]
            .into_iter()
            .chain(own.map(|(_, value)| value.as_str()))
    }

    /// Whether a setting is off its default, at the top or for any standby.
    pub fn has_anywhere(&self, setting: Setting) -> bool {
        (self.values(setting)).any(|value| value != setting.declaration().default)
    }

    pub fn streams_wal(&self) -> bool {
        !self.has(Setting::Rows) && !self.has(Setting::Connections)
    }

    /// Whether a setting was chosen.
    pub fn has(&self, setting: Setting) -> bool {
        !self.is_implied(setting.name())
    }

    /// Whether a setting is at its default, or merely follows from the others.
    pub fn is_implied(&self, name: &str) -> bool {
        let Some(declared) = declaration(name) else {
            return false;
        };
        let profile = || self.profile().flatten();
        let bandwidths = || profile().and_then(Profile::bandwidths);
        let is_default = self.get(name) == declared.default;
        match declared.setting {
            Setting::Rtt | Setting::Bandwidth | Setting::ReturnBandwidth if self.is_local() => true,
            Setting::Rtt => profile().map_or(is_default, |it| self.rtt() == Some(it.rtt())),
            Setting::Bandwidth => bandwidths().map_or(is_default, |(forward, _)| {
                self.bandwidth() == Some(RateLimit::At(forward))
            }),
            Setting::ReturnBandwidth => match bandwidths() {
                Some((_, back)) => {
                    self.return_bandwidth() == Some(OrAuto::Given(RateLimit::At(back)))
                }
                None => {
                    is_default || self.return_bandwidth() == self.bandwidth().map(OrAuto::Given)
                }
            },
            Setting::Duration => match self.duration() {
                Some(OrAuto::Given(Some(time))) => time == STEADY_DURATION && self.is_steady(),
                other => other.is_some(),
            },
            _ => is_default,
        }
    }

    /// Whether `duration = auto` stands for the usual 10 s here.
    fn is_steady(&self) -> bool {
        let is_event = |it: &&Declaration| it.kind == Kind::Events;
        let has_events =
            (DECLARATIONS.iter().filter(is_event)).any(|it| self.has_anywhere(it.setting));
        let story = Story {
            period: self.wal_rate().and_then(|rate| rate.varies_over()),
            waits_for_losses: self.is_modelled()
                && (self.has(Setting::WalRate) || self.has(Setting::Clients) || !has_events)
                && self.has_anywhere(Setting::Loss),
            ..Story::default()
        };
        story.usual_duration() == STEADY_DURATION
    }

    /// The TCP settings that differ, if at all, only because a Unix socket has no use for them. Loopback
    /// may have taken them from its host.
    pub fn fixed_over_tcp(setups: &[&Self]) -> Vec<&'static str> {
        use Setting::{Congestion, TcpRmem, TcpSlowStartAfterIdle, TcpWmem};
        let over_tcp = || {
            setups
                .iter()
                .filter(|setup| setup.link() != Some(LinkKind::Unix))
        };
        [Congestion, TcpWmem, TcpRmem, TcpSlowStartAfterIdle]
            .map(Setting::name)
            .into_iter()
            .filter(|name| distinct(over_tcp().map(|setup| setup.get(name))).len() < 2)
            .collect()
    }

    /// For each set-up, the earliest one that differs from it only in `compare` and in what follows from that.
    pub fn first_comparable(
        setups: &[&Self],
        compare: Option<&str>,
        set_by_variants: &[String],
    ) -> Vec<usize> {
        let (mut by_value, mut by_choice) = (HashMap::new(), HashMap::new());
        let (mut firsts, fixed) = (Vec::new(), Self::fixed_over_tcp(setups));
        for (index, setup) in setups.iter().enumerate() {
            let mut others = setup.0.clone();
            let ignored = || set_by_variants.iter().map(String::as_str).chain(compare);
            for name in ignored() {
                others.remove(name);
            }
            let chosen: Vec<_> = setup
                .0
                .iter()
                .filter(|(name, _)| ignored().all(|it| it != *name) && !setup.is_implied(name))
                .filter(|(name, _)| !fixed.contains(&name.as_str()))
                .collect();
            let same_values = *by_value.entry(others).or_insert(index);
            let same_choices = *by_choice.entry(chosen).or_insert(index);
            let first = if same_values < index {
                same_values
            } else {
                same_choices
            };
            firsts.push(firsts.get(first).copied().unwrap_or(index));
        }
        firsts
    }
}

impl StoredSettings for Setup {
    fn text(&self, setting: Setting) -> &str {
        self.get(setting.name())
    }
}

/// The settings that follow from a run's variant, and so are no axes.
pub fn set_by_variants(runs: &[RunResult]) -> Vec<String> {
    let places = runs.iter().filter_map(|run| run.sweep.as_ref());
    let keys = places
        .flat_map(|it| &it.set_by_variants)
        .map(String::as_str);
    distinct(keys).into_iter().map(str::to_owned).collect()
}

/// How the values of some runs were typed.
#[derive(Default)]
pub struct Spellings<'a>(HashMap<(&'a str, &'a str), &'a str>);

impl<'a> Spellings<'a> {
    pub fn of(runs: &'a [RunResult]) -> Self {
        let mut spellings = HashMap::new();
        for run in runs {
            for (key, text) in run.typed.iter() {
                let value = run.settings.get(key).map_or("", String::as_str);
                spellings
                    .entry((key.as_str(), value))
                    .or_insert(text.as_str());
            }
        }
        // The file may have been edited.
        spellings.retain(|&(key, value), text| {
            declaration(split_key(key).1).is_some_and(|it| it.is_spelling_of(text, value))
        });
        Self(spellings)
    }

    pub fn as_typed<'b>(&'b self, key: &'b str, value: &'b str) -> &'b str {
        let spellings: &HashMap<(&str, &str), &str> = &self.0;
        spellings.get(&(key, value)).copied().unwrap_or(value)
    }

    pub fn shown(&self, key: &str, value: &str) -> String {
        shown(key, self.as_typed(key, value)).into_owned()
    }
}

/// A value for people to read. The steps of a long trace would fill pages.
pub fn shown<'a>(name: &str, value: &'a str) -> Cow<'a, str> {
    const LONGEST: usize = 100;
    let is_long = name == Setting::WalRate.name() && value.len() > LONGEST;
    match is_long.then(|| WalRate::parse(value)) {
        Some(Ok(steps)) => steps.outline().into(),
        _ => value.into(),
    }
}

/// The setting that ratios are taken along.
pub fn choose_compare<'a>(asked: Option<&'a str>, varied: &[&'a str]) -> Result<Option<&'a str>> {
    let fold = |name: &str| name.to_ascii_lowercase().replace('-', "_");
    let known = asked.and_then(|asked| varied.iter().find(|name| fold(name) == fold(asked)));
    let chunk_size = Setting::MaxWalSend.name();
    match asked {
        None if varied.contains(&VARIANT_KEY) => Ok(Some(VARIANT_KEY)),
        None if varied.contains(&chunk_size) => Ok(Some(chunk_size)),
        None => Ok(varied.first().copied()),
        Some("seed") => Err(Failure::input(
            "cannot compare along seed: runs that differ only in it are repeats of one cell",
        )),
        Some(_) if known.is_some() => Ok(known.copied()),
        Some(name) => Err(Failure::input(format!(
            "cannot compare along {name}, which has one value; what varies: {}",
            if varied.is_empty() {
                "nothing".to_owned()
            } else {
                varied.join(", ")
            }
        ))),
    }
}

/// Each text once, in the order of first appearance.
pub fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    texts.filter(|&text| seen.insert(text)).collect()
}

/// None for a setting of a newer walsim.
pub fn declaration(name: &str) -> Option<&'static Declaration> {
    static BY_NAME: LazyLock<HashMap<&str, &Declaration>> = LazyLock::new(|| {
        DECLARATIONS
            .iter()
            .map(|setting| (setting.name, setting))
            .collect()
    });
    BY_NAME.get(name).copied()
}

/// A setting's flag with its values, quoted for a shell.
pub fn flag_text(name: &str, values: &[String]) -> String {
    let words = flag_words(name, values).into_iter();
    words
        .map(|it| shell_word(&it))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn flag_words(name: &str, values: &[String]) -> Vec<String> {
    let (flag, prefix) = match split_key(name) {
        (Some(_), _) => (format!("--{STANDBY_KEY}"), format!("{name}=")),
        (None, _) => (format!("--{}", name.replace('_', "-")), String::new()),
    };
    // A comma in a value, or after a bare 0, would be read differently in a list.
    let is_listable =
        |value: &String| !value.contains(',') && (value != "0" || !name.ends_with("rate"));
    let lists = if values.iter().all(is_listable) {
        &[values.join(",")]
    } else {
        values
    };
    let words = |list| [flag.clone(), format!("{prefix}{list}")];
    lists.iter().flat_map(words).collect()
}

pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ",.%/:@+=_-".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    shlex::try_quote(&text.replace('\0', ""))
        .map(String::from)
        .unwrap_or_default()
}
