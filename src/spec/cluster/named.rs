//! The names of a cluster's standbys, and the tree that their upstreams form.

use std::collections::BTreeMap;

use super::{PRIMARY_NAME, STANDBY_KEY, split_key, standby_key};
use crate::network::topology::NodeId;
use crate::spec::Setting as S;
use crate::spec::{Declaration, Setting, Texts, rules};
use crate::values::units::{BadValue, Spelling};

/// PostgreSQL cuts a longer `application_name` short.
const LONGEST_NAME: usize = 63;

/// A node's `application_name`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeName(pub String);

impl NodeName {
    /// What a standby is called if it is given no name.
    pub fn numbered(standby: NodeId) -> String {
        format!("standby{}", standby.number())
    }

    pub fn of_standby(text: &str) -> Result<String, BadValue> {
        let Self(name) = Self::parse(text)?;
        if [PRIMARY_NAME, "none", "auto"].contains(&name.to_ascii_lowercase().as_str()) {
            return Err(BadValue::new(
                text,
                "has a meaning of its own, and cannot name a standby",
            ));
        }
        Ok(name)
    }
}

impl Spelling for NodeName {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let (name, is_allowed) = (text.trim(), |c: char| {
            c.is_ascii_alphanumeric() || "_-. ".contains(c)
        });
        if name.starts_with(['-', '.'])
            || !(1..=LONGEST_NAME).contains(&name.len())
            || !name.chars().all(is_allowed)
        {
            let problem = format!(
                "is not a name: use up to {LONGEST_NAME} ASCII letters and digits, with _ - . or \
                 spaces between them"
            );
            return Err(BadValue::new(text, problem));
        }
        Ok(Self(name.to_owned()))
    }

    fn spell(&self) -> String {
        self.0.clone()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct NamedStandby {
    pub name: String,
    /// Each text is one that its setting accepts.
    pub own: BTreeMap<Setting, String>,
}

/// The standbys of `[[standby]]` tables, in order. Their upstreams form a tree under the primary. It is empty
/// where the standbys share one link.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NamedStandbys(pub(super) Vec<NamedStandby>);

impl NamedStandbys {
    pub fn is_key(key: &str) -> bool {
        key == STANDBY_KEY || split_key(key).0.is_some()
    }

    pub fn from_texts(texts: &Texts) -> Result<Self, BadValue> {
        let mut standbys = Self::default();
        for name in texts
            .get(STANDBY_KEY)
            .into_iter()
            .flat_map(|names| names.split(','))
        {
            let name = NodeName::of_standby(name)?;
            if standbys.find(&name).is_some() {
                return Err(duplicate(&name));
            }
            check_room(standbys.0.len())?;
            standbys.0.push(NamedStandby {
                name,
                own: BTreeMap::new(),
            });
        }
        for (key, text) in texts {
            if let (Some(name), setting) = split_key(key) {
                let (standby, setting) = (
                    standbys.expect(name)?,
                    Declaration::find_for_standby(setting)?,
                );
                standbys.0[standby.standby_index()]
                    .own
                    .insert(setting.setting, setting.canonical(text)?);
            }
        }
        (0..standbys.0.len()).try_for_each(|index| standbys.check_path(NodeId::standby(index)))?;
        Ok(standbys)
    }

    pub fn texts(&self) -> Texts {
        let mut texts = Texts::new();
        if !self.is_empty() {
            texts.insert(STANDBY_KEY.to_owned(), self.names().join(","));
        }
        for NamedStandby { name, own } in &self.0 {
            texts.extend(
                own.iter()
                    .map(|(&setting, text)| (standby_key(name, setting), text.clone())),
            );
        }
        texts
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_own(&self, standby: NodeId, setting: Setting) -> bool {
        let named = self.0.get(standby.standby_index());
        named.is_some_and(|it| it.own.contains_key(&setting))
    }

    pub fn any_has(&self, setting: Setting) -> bool {
        self.0.iter().any(|it| it.own.contains_key(&setting))
    }

    pub fn own_settings_mut(&mut self) -> impl Iterator<Item = (&Setting, &mut String)> {
        self.0.iter_mut().flat_map(|it| &mut it.own)
    }

    /// Lets every standby inherit `setting`.
    pub fn inherit(&mut self, setting: Setting) {
        for standby in &mut self.0 {
            standby.own.remove(&setting);
        }
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(|standby| standby.name.clone()).collect()
    }

    pub(super) fn find(&self, name: &str) -> Option<NodeId> {
        self.0
            .iter()
            .position(|standby| standby.name.eq_ignore_ascii_case(name))
            .map(NodeId::standby)
    }

    fn expect(&self, name: &str) -> Result<NodeId, BadValue> {
        self.find(name).ok_or_else(|| unknown(name, &self.names()))
    }

    pub(super) fn upstream(&self, standby: NodeId) -> Result<NodeId, BadValue> {
        let NamedStandby { name, own } = &self.0[standby.standby_index()];
        match own
            .get(&S::Upstream)
            .filter(|upstream| !upstream.eq_ignore_ascii_case(PRIMARY_NAME))
        {
            Some(upstream) => self
                .expect(upstream)
                .map_err(|bad| BadValue(format!("the upstream of {name}: {bad}"))),
            None => Ok(NodeId::PRIMARY),
        }
    }

    fn check_path(&self, mut node: NodeId) -> Result<(), BadValue> {
        let mut path = Vec::new();
        while node != NodeId::PRIMARY {
            if let Some(start) = path.iter().position(|&passed| passed == node) {
                let cycle = path[start..].iter().chain([&node]);
                let names: Vec<_> = cycle
                    .map(|node: &NodeId| &*self.0[node.standby_index()].name)
                    .collect();
                return Err(BadValue(format!(
                    "the upstreams form a cycle, {}, so no WAL reaches them; let one follow the \
                     primary",
                    names.join(" -> ")
                )));
            }
            path.push(node);
            node = self.upstream(node)?;
        }
        Ok(())
    }
}

pub fn duplicate(name: &str) -> BadValue {
    BadValue::new(
        name,
        "is a duplicate name: two standbys have it, and letter case does not tell them apart",
    )
}

pub fn unknown(name: &str, names: &[String]) -> BadValue {
    BadValue::new(
        name,
        format_args!("is an unknown standby; there are: {}", names.join(", ")),
    )
}

/// Refuses one more standby where there are `count`.
pub fn check_room(count: usize) -> Result<(), BadValue> {
    if count >= rules::MOST_STANDBYS as usize {
        return Err(BadValue(format!(
            "a cluster has at most {} standbys",
            rules::MOST_STANDBYS
        )));
    }
    Ok(())
}
