//! Named sets of settings, which a sweep ranks against the first of them.

use super::{Choices, Declaration, Scope};
use crate::values::units::BadValue;

/// The name of the tables, the flag and the axis.
pub const VARIANT_KEY: &str = "variant";
/// A name heads a column of a mail.
const LONGEST_NAME: usize = 40;

#[derive(Debug, Clone, PartialEq)]
pub struct Variant {
    pub name: String,
    /// One value for each.
    pub settings: Choices,
}

impl Variant {
    pub fn new(name: &str, settings: Choices) -> Result<Self, BadValue> {
        let name = name.trim();
        let refuse = |why: &str| Err(BadValue(format!("variant {name:?} {why}")));
        let is_odd = |c: char| c.is_control() || ":=".contains(c);
        if name.is_empty() || name.chars().count() > LONGEST_NAME || name.contains(is_odd) {
            return refuse(
                "needs a name of 1 to 40 characters without : or =, as in \
                 'large:max_wal_send=16MiB'",
            );
        }
        if !settings.standbys().is_empty() {
            return refuse("has standbys of its own; a variant's settings are for all standbys");
        }
        for (setting, values) in settings.iter() {
            if values.len() > 1 || !setting.applies_to(Scope::Run) {
                return refuse(&format!(
                    "takes one value for each setting of a run, which {} is not",
                    setting.name
                ));
            }
        }
        Ok(Self {
            name: name.to_owned(),
            settings,
        })
    }

    /// Reads `NAME` or `NAME:setting=value,setting=value`. A value may have commas of its own.
    pub fn parse(text: &str) -> Result<Self, BadValue> {
        let (name, list) = text.split_once(':').unwrap_or((text, ""));
        let mut pairs: Vec<(&Declaration, String)> = Vec::new();
        for piece in list.split(',').filter(|it| !it.trim().is_empty()) {
            let pair = piece.split_once('=');
            let found =
                pair.map(|(key, value)| Ok((Declaration::find(key.trim())?, value.to_owned())));
            // Only postgres_conf has an equals sign in its value.
            let open = pairs
                .last_mut()
                .filter(|(_, value)| pair.is_none() || value.contains('='));
            match (found, open) {
                (Some(Ok(pair)), _) => pairs.push(pair),
                (_, Some((_, value))) => *value += &format!(",{piece}"),
                (Some(Err(unknown)), None) => return Err(unknown),
                (None, None) => {
                    return Err(BadValue::new(piece, "is not of the form setting=value"));
                }
            }
        }
        let mut settings = Choices::default();
        for (setting, value) in pairs {
            settings.add(setting, &value)?;
        }
        Self::new(name, settings)
    }

    /// What [`Self::parse`] reads.
    pub fn spell(&self) -> String {
        let pair = |(key, values): (String, Vec<String>)| {
            format!("{key}={}", self.settings.as_argument(&key, &values[0]))
        };
        let pairs = Vec::from_iter(self.settings.keyed().into_iter().map(pair));
        format!("{}:{}", self.name, pairs.join(","))
            .trim_end_matches(':')
            .to_owned()
    }
}

impl Choices {
    pub fn add_variant(&mut self, mut variant: Variant) -> Result<(), BadValue> {
        if self.variants.iter().any(|it| it.name == variant.name) {
            return Err(BadValue::new(&variant.name, "names two variants"));
        }
        self.notices.append(&mut variant.settings.notices);
        self.variants.push(variant);
        Ok(())
    }

    /// A copy for each variant, with that variant's settings and no other variant. The second part names the
    /// settings that variants set or displace.
    pub fn for_each_variant(&self) -> Result<(Vec<Self>, Vec<String>), BadValue> {
        let (mut copies, mut keys, before) = (Vec::new(), Vec::new(), self.keyed());
        for variant in &self.variants {
            let mut copy = self.clone();
            copy.overlay(variant.settings.clone());
            copy.variants = vec![variant.clone()];
            let after = copy.keyed();
            let changed = before.iter().filter(|it| !after.contains(it)).cloned();
            for (key, values) in changed.chain(variant.settings.keyed()) {
                if values.len() > 1 {
                    let why = format!(
                        "has a list, but variant {:?} sets it; keep one of the two",
                        variant.name
                    );
                    return Err(BadValue::new(&key, &why));
                }
                keys.push(key);
            }
            copies.push(copy);
        }
        match copies.len() {
            0 => Ok((vec![self.clone()], keys)),
            1 => Err(BadValue(
                "give at least two variants; the first is the baseline".to_owned(),
            )),
            _ => Ok((copies, keys)),
        }
    }
}
