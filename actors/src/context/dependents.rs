//! Which Works depend on which, and how far each WorkSet's rollout has got. With these, a change wakes its dependents.

use std::collections::{BTreeMap, BTreeSet};

use crate::{api::Dependency, hub_api::WorkSource, object::identity::Key};

#[derive(Default)]
pub(super) struct Dependents {
    /// A Work, which need not exist, and a Work that depends on it.
    of_works: BTreeSet<(Key, Key)>,
    /// A WorkSet, and a Work that depends on it, with the name of that Work's member.
    of_sets: BTreeMap<(Key, Key), Box<str>>,
    rollouts: BTreeMap<Key, SetRollout>,
}

struct SetRollout {
    generation: i64,
    /// The members whose Works lack that generation. `None` until the set's actor has compared them.
    outdated: Option<BTreeSet<String>>,
}

fn first_pair(dependency: &Key) -> (Key, Key) {
    (dependency.clone(), Key::parse(""))
}

fn sets_of(work: &WorkSource) -> impl Iterator<Item = (Key, Key)> {
    work.spec.depends_on.iter().filter_map(|dependency| match dependency {
        Dependency::WorkSet(set) => Some((Key::new(work.meta.key.namespace(), set), work.meta.key.clone())),
        Dependency::Work(_) => None,
    })
}

impl Dependents {
    pub fn of_work(&self, work: &Key) -> Vec<Key> {
        if self.of_works.is_empty() {
            return Vec::new();
        }
        let pairs = self.of_works.range(first_pair(work)..).take_while(|(dependency, _)| dependency == work);
        pairs.map(|(_, dependent)| dependent.clone()).collect()
    }

    /// Notes that a Work has changed, come or gone. Returns the Works whose wait that may end or begin.
    pub fn note_work(&mut self, key: &Key, old: Option<&WorkSource>, new: Option<&WorkSource>) -> BTreeSet<Key> {
        let [before, after] = [old, new].map(|work| work.map_or(&[][..], |work| &work.spec.depends_on));
        let is_deleting = |work: &WorkSource| work.meta.deleting;
        let mut woken = BTreeSet::new();
        if before != after || old.map(is_deleting) != new.map(is_deleting) {
            // A deleted dependency waits for its dependents.
            woken.extend(old.iter().flat_map(|old| old.dependencies()));
        }
        if before != after || old.map(|old| &old.member) != new.map(|new| &new.member) {
            self.replace_edges(key, old, new);
        }
        if before != after {
            // Any of them may have entered or left a cycle.
            woken.extend(self.all_above(key));
        }
        let dependents = self.of_work(key);
        let standing = |work: &WorkSource| (work.meta.deleting, work.is_ready());
        if !dependents.is_empty() && old.map(standing) != new.map(standing) {
            woken.extend(dependents);
        }
        woken
    }

    fn replace_edges(&mut self, key: &Key, old: Option<&WorkSource>, new: Option<&WorkSource>) {
        if let Some(old) = old {
            for dependency in old.dependencies() {
                self.of_works.remove(&(dependency, key.clone()));
            }
            for pair in sets_of(old) {
                self.of_sets.remove(&pair);
            }
        }
        if let Some(new) = new {
            self.of_works.extend(new.dependencies().map(|dependency| (dependency, key.clone())));
            self.of_sets.extend(sets_of(new).map(|pair| (pair, new.member.name().into())));
        }
    }

    /// The Works that depend on this one, directly or not.
    fn all_above(&self, work: &Key) -> BTreeSet<Key> {
        let (mut found, mut unvisited) = (BTreeSet::new(), self.of_work(work));
        while let Some(dependent) = unvisited.pop() {
            if found.insert(dependent.clone()) {
                unvisited.extend(self.of_work(&dependent));
            }
        }
        found
    }

    /// Whether the set's Work on this member may lack the set's current spec.
    pub fn is_behind_its_set(&self, set: &Key, member: &str) -> bool {
        self.rollouts.get(set).is_some_and(|rollout| rollout.outdated.as_ref().is_none_or(|all| all.contains(member)))
    }

    /// Notes a set's generation, and with `outdated` how far it has been rolled out. Returns the Works to wake.
    pub fn note_set(&mut self, set: &Key, generation: i64, outdated: Option<BTreeSet<String>>) -> Vec<Key> {
        let is_known_generation = self.rollouts.get(set).is_some_and(|known| known.generation == generation);
        // The actor's answer may be about a generation that the hub has replaced meanwhile.
        if is_known_generation != outdated.is_some() {
            return Vec::new();
        }
        self.change_set(set, Some(SetRollout { generation, outdated }))
    }

    /// Notes that these members have got the set's generation, and says nothing of the others. Returns the Works to wake.
    pub fn note_updated<'a>(&mut self, set: &Key, generation: i64, members: impl Iterator<Item = &'a str>) -> Vec<Key> {
        let rollout = self.rollouts.get_mut(set).filter(|rollout| rollout.generation == generation);
        let Some(outdated) = rollout.and_then(|rollout| rollout.outdated.as_mut()) else { return Vec::new() };
        let updated = BTreeSet::from_iter(members.filter(|member| outdated.remove(*member)));
        self.of_set(set).filter(|(_, member)| updated.contains(member)).map(|(work, _)| work.clone()).collect()
    }

    /// The Works that depend on a set, each with the name of its member.
    fn of_set<'a>(&'a self, set: &'a Key) -> impl Iterator<Item = (&'a Key, &'a str)> {
        let pairs = self.of_sets.range(first_pair(set)..).take_while(move |((dependency, _), _)| dependency == set);
        pairs.map(|((_, work), member)| (work, &**member))
    }

    /// For a change of values, which leaves the set's generation as it is.
    pub fn forget_progress(&mut self, set: &Key) -> Vec<Key> {
        let unknown = self.rollouts.get(set).map(|known| SetRollout { generation: known.generation, outdated: None });
        self.change_set(set, unknown)
    }

    pub fn remove_set(&mut self, set: &Key) -> Vec<Key> {
        self.change_set(set, None)
    }

    fn change_set(&mut self, set: &Key, rollout: Option<SetRollout>) -> Vec<Key> {
        let waiting = |this: &Self| -> Vec<(Key, bool)> {
            this.of_set(set).map(|(work, member)| (work.clone(), this.is_behind_its_set(set, member))).collect()
        };
        let before = waiting(self);
        match rollout {
            Some(rollout) => self.rollouts.insert(set.clone(), rollout),
            None => self.rollouts.remove(set),
        };
        waiting(self).into_iter().zip(before).filter(|(now, before)| now != before).map(|(now, _)| now.0).collect()
    }
}
