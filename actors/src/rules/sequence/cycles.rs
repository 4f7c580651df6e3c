//! Finds a cycle in `dependsOn`.

use std::collections::{BTreeMap, VecDeque};

/// The shortest chain of dependencies from `start` back to `start`, with `start` at both ends.
pub(crate) fn cycle_through<K: Clone + Ord>(start: &K, dependencies_of: impl Fn(&K) -> Vec<K>) -> Option<Vec<K>> {
    let mut reached_from = BTreeMap::new();
    let mut unvisited = VecDeque::from([start.clone()]);
    while let Some(dependent) = unvisited.pop_front() {
        for dependency in dependencies_of(&dependent) {
            if dependency == *start {
                let back = std::iter::successors(Some(&dependent), |key| reached_from.get(*key));
                let mut cycle: Vec<K> = [start].into_iter().chain(back).cloned().collect();
                cycle.reverse();
                return Some(cycle);
            }
            if !reached_from.contains_key(&dependency) {
                reached_from.insert(dependency.clone(), dependent.clone());
                unvisited.push_back(dependency);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cycle_that_includes_the_start_is_found() {
        let cases = [
            ("", None),
            ("aa", Some("aa")),
            ("ab bc ca", Some("abca")),
            ("ab bc cd da ba", Some("aba")),
            ("ab ac bd cd", None),
            ("ab bc cb", None),
        ];
        for (edges, expected) in cases {
            let dependencies_of =
                |from: &char| edges.split(' ').filter_map(|edge| edge.strip_prefix(*from)?.chars().next()).collect();
            assert_eq!(cycle_through(&'a', dependencies_of).map(String::from_iter).as_deref(), expected, "{edges}");
        }
    }
}
