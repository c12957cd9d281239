//! A value for each of some nodes.

use std::ops::{Index, IndexMut};

use super::topology::NodeId;

/// It keeps the nodes' order. A run has few nodes, so a list beats a `BTreeMap`, whose code would also be
/// compiled anew for each of some twenty kinds of value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PerNode<T>(Vec<(NodeId, T)>);

impl<T> PerNode<T> {
    pub fn get(&self, node: &NodeId) -> Option<&T> {
        self.iter().find(|it| it.0 == node).map(|it| it.1)
    }

    pub fn get_mut(&mut self, node: &NodeId) -> Option<&mut T> {
        self.iter_mut().find(|it| it.0 == node).map(|it| it.1)
    }

    pub fn contains_key(&self, node: &NodeId) -> bool {
        self.get(node).is_some()
    }

    /// Returns the value that the node had.
    pub fn insert(&mut self, node: NodeId, value: T) -> Option<T> {
        match self.place(node) {
            Ok(at) => return Some(std::mem::replace(&mut self.0[at].1, value)),
            Err(at) => self.0.insert(at, (node, value)),
        }
        None
    }

    pub fn get_or_insert_with(&mut self, node: NodeId, make: impl FnOnce() -> T) -> &mut T {
        let at = self.place(node).unwrap_or_else(|at| {
            self.0.insert(at, (node, make()));
            at
        });
        &mut self.0[at].1
    }

    pub fn remove(&mut self, node: &NodeId) -> Option<T> {
        Some(self.0.remove(self.place(*node).ok()?).1)
    }

    fn place(&self, node: NodeId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&node, |it| it.0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&NodeId, &T)> + Clone {
        self.0.iter().map(|(node, value)| (node, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&NodeId, &mut T)> {
        self.0.iter_mut().map(|(node, value)| (&*node, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &NodeId> + Clone {
        self.0.iter().map(|it| &it.0)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().map(|it| &it.1)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|it| &mut it.1)
    }
}

impl<T> Default for PerNode<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<&NodeId> for PerNode<T> {
    type Output = T;

    fn index(&self, node: &NodeId) -> &T {
        self.get(node).expect("the node is one of the run's")
    }
}

impl<T> IndexMut<&NodeId> for PerNode<T> {
    fn index_mut(&mut self, node: &NodeId) -> &mut T {
        self.get_mut(node).expect("the node is one of the run's")
    }
}

impl<T, const N: usize> From<[(NodeId, T); N]> for PerNode<T> {
    fn from(values: [(NodeId, T); N]) -> Self {
        Self::from_iter(values)
    }
}

impl<T> FromIterator<(NodeId, T)> for PerNode<T> {
    fn from_iter<I: IntoIterator<Item = (NodeId, T)>>(values: I) -> Self {
        let mut all = Self::default();
        for (node, value) in values {
            all.insert(node, value);
        }
        all
    }
}

impl<T> IntoIterator for PerNode<T> {
    type Item = (NodeId, T);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_keeps_the_order_and_the_later_values_as_a_map_does() {
        let given = [(3, 'a'), (0, 'b'), (3, 'c'), (1, 'd')];
        let given = given.map(|(index, value)| (NodeId::standby(index), value));
        assert!(
            PerNode::from_iter(given)
                .into_iter()
                .eq(BTreeMap::from(given))
        );
    }
}
