//! From what was typed to a [`RunSpec`].
//!
//! A setting is declared once, in `declared`. Its flag, scenario key, sweep axis, result column and line in
//! the manual all come from that declaration. `rules` says which values may be combined, and `resolve`
//! applies them once. What comes out is typed and valid, so the code that runs it checks nothing again.

mod access;
mod choices;
mod clock;
mod cluster;
mod crash_rules;
mod declared;
mod event_rules;
mod failover;
mod file;
mod host_rules;
mod kind;
mod nodes;
mod pg_wal_rules;
mod print;
mod resolve;
mod rules;
mod run_spec;
mod seeding_rules;
mod standby_names;
mod story;
mod targets;
mod trace;
mod values;
mod variant;
mod views;
mod workload_rules;

use std::collections::BTreeMap;

pub use access::acts_of_a_file;
pub use choices::{Choices, Given};
pub use cluster::{PRIMARY_NAME, STANDBY_KEY, split_key, standby_key};
pub use declared::{DECLARATIONS, Setting, Settings, StoredSettings};
pub use failover::FailoverSpec;
pub use file::{SettingsFile, read_utf8};
pub use kind::Kind;
pub use nodes::{
    ModelSpec, PostgresNodes, Replication, RowNodes, ServerSpec, SocketNodes, SourceSpec,
    StandbySpec, WalNodes, WalOrigin,
};
pub use run_spec::{Detail, RunSpec, WalStream, Workload};
pub use standby_names::{StandbyList, SynchronousStandbyNames};
pub use story::{LONGEST_UNASKED_WAIT, LOSSY_DURATION, PlannedEvent, STEADY_DURATION, Story};
pub use targets::{LagTarget, Targets};
pub use values::ServerSettings;
pub use values::{Repeat, SweepOptions};
pub use variant::{VARIANT_KEY, Variant};

use crate::values::units::BadValue;
use access::Access;
use cluster::NamedStandbys;

/// Settings by name, as text that their flags accept.
pub type Texts = BTreeMap<String, String>;

/// A command that takes settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Run,
    /// A sweep also takes all that a run does.
    Sweep,
    Sender,
    Receiver,
    Link,
    Generate,
    /// One `[[standby]]` of a run.
    Standby,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Declaration {
    pub setting: Setting,
    pub name: &'static str,
    pub group: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    /// Stands for the value in `--help`.
    pub placeholder: &'static str,
    pub default: &'static str,
    scopes: &'static [Scope],
    access: Option<Access>,
}

impl Setting {
    pub fn declaration(self) -> &'static Declaration {
        &DECLARATIONS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.declaration().name
    }
}

impl Declaration {
    /// Finds a setting by a key in any letter case, with `-` or `_`.
    pub fn find(key: &str) -> Result<&'static Self, BadValue> {
        let name = key.trim().to_ascii_lowercase().replace('-', "_");
        DECLARATIONS
            .iter()
            .find(|declared| declared.name == name)
            .ok_or_else(|| {
                let likeness = |declared: &Self| strsim::jaro_winkler(declared.name, &name);
                let nearest = Self::known_elsewhere_as(&name).or_else(|| {
                    DECLARATIONS
                        .iter()
                        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
                });
                let nearest = nearest.map_or("", |declared| declared.name);
                BadValue::new(
                    key,
                    format_args!("is not a setting; the nearest is {nearest}"),
                )
            })
    }

    /// The setting that other tools call `name`. It is only suggested, because their meanings differ a little:
    /// a latency is often half of a round trip.
    pub fn known_elsewhere_as(name: &str) -> Option<&'static Self> {
        let setting = match name.to_ascii_lowercase().replace('-', "_").as_str() {
            "latency" | "delay" | "ping" | "round_trip" => Setting::Rtt,
            "packet_loss" => Setting::Loss,
            "tps" => Setting::CommitRate,
            _ => return None,
        };
        Some(setting.declaration())
    }

    /// The flag, without its dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn applies_to(&self, scope: Scope) -> bool {
        match scope {
            Scope::Standby => self.setting.is_of_a_standby(),
            Scope::Sweep if self.scopes.contains(&Scope::Run) => true,
            _ => self.scopes.contains(&scope),
        }
    }

    /// Whether `text` is another way to write `value`, as an amount with its unit. Reports show such a
    /// value as it was typed.
    pub fn is_spelling_of(&self, text: &str, value: &str) -> bool {
        text != value
            && text.starts_with(|first: char| first.is_ascii_digit())
            && text.ends_with(|last: char| last.is_alphabetic() || last == '%')
            && self.kind != Kind::Path
            && self.canonical(text).is_ok_and(|usual| usual == value)
    }

    /// The spelling of `text` that results use.
    pub fn canonical(&self, text: &str) -> Result<String, BadValue> {
        let mut settings = Settings::default();
        settings.set(self.setting, text)?;
        Ok(settings.get(self.setting))
    }
}

impl Settings {
    /// Every setting of a run, as results show them.
    pub fn texts(&self) -> Texts {
        let of_a_run = DECLARATIONS
            .iter()
            .filter(|declared| declared.applies_to(Scope::Run));
        of_a_run
            .map(|declared| (declared.name.to_owned(), self.get(declared.setting)))
            .chain(self.named.texts())
            .collect()
    }

    /// Reads resolved settings back. Those that `texts` lacks keep their defaults.
    pub fn from_texts(texts: &Texts) -> Result<Self, BadValue> {
        let mut settings = Self {
            named: NamedStandbys::from_texts(texts)?,
            ..Self::default()
        };
        for (name, text) in texts.iter().filter(|(key, _)| !NamedStandbys::is_key(key)) {
            settings.set(Declaration::find(name)?.setting, text)?;
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests;
