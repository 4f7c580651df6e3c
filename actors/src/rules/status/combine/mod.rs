//! Combines the statuses of several Works into one entry for each object.

mod kinds;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::Value;

use crate::api::{CombinedStatus, Health, ManifestStatus, Trimmed, WorkStatus, conditions::APPLIED};

/// The statuses of one object on several members.
#[derive(Debug)]
pub struct Statuses<'a> {
    known: Vec<(&'a str, &'a Value)>,
    complete: bool,
}

impl<'a> Statuses<'a> {
    /// The name of each member whose status is known in full, and that status, in the order of the names. There is at
    /// least one. The status is null if the object is missing there, or has none.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.known.iter().copied()
    }

    /// Whether these are all the members, and each has applied the current manifest. If not, a combined status must
    /// not claim that something holds everywhere.
    pub(crate) fn is_complete(&self) -> bool {
        self.complete
    }
}

/// What one member has to say.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub cluster: &'a str,
    pub status: Option<&'a WorkStatus>,
    /// Whether `status` is about the spec that the member should have.
    pub current: bool,
}

impl<'a> Source<'a> {
    /// Entries past the total are objects that are being removed.
    fn entries(self) -> impl Iterator<Item = &'a ManifestStatus> {
        self.status.into_iter().flat_map(|status| status.manifests.iter().take(status.summary.total as usize))
    }

    /// Whether the member may be due an object that it does not list.
    fn is_unsettled(&self) -> bool {
        !(self.current && self.status.is_some_and(|status| status.is_true(APPLIED)))
    }
}

/// One entry for each object, in the order of the current spec. `custom` is asked first, with a group and a kind.
pub(crate) fn combine(
    sources: &[Source<'_>],
    custom: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> Vec<CombinedStatus> {
    let mut sources = sources.to_vec();
    sources.sort_by_key(|source| (!source.current, source.cluster));

    let mut namespaces = HashMap::new();
    for entry in sources.iter().flat_map(|source| source.entries()).filter(|entry| entry.namespace.is_some()) {
        namespaces.entry((group(entry), &entry.kind, &entry.name)).or_insert(&entry.namespace);
    }

    let mut positions = HashMap::new();
    let mut objects: Vec<Vec<(Source<'_>, &ManifestStatus)>> = Vec::new();
    for &source in &sources {
        for entry in source.entries() {
            // A member that has never answered cannot say whether a kind has namespaces.
            let is_unplaced = entry.namespace.is_none() && entry.health == Health::Unknown;
            let placed = namespaces.get(&(group(entry), &entry.kind, &entry.name)).filter(|_| is_unplaced);
            let identity = (group(entry), &entry.kind, placed.copied().unwrap_or(&entry.namespace), &entry.name);
            let position = *positions.entry(identity).or_insert(objects.len());
            objects.resize_with(objects.len().max(position + 1), Vec::new);
            if objects[position].last().is_none_or(|(earlier, _)| earlier.cluster != source.cluster) {
                objects[position].push((source, entry));
            }
        }
    }
    let unsettled = sources.iter().filter(|source| source.is_unsettled()).count();
    objects.iter().map(|entries| combine_object(entries, unsettled, &custom)).collect()
}

/// `entries` is not empty. `unsettled` is the number of such members, with this object or without.
fn combine_object(
    entries: &[(Source<'_>, &ManifestStatus)],
    unsettled: usize,
    custom: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> CombinedStatus {
    let (_, first) = entries[0];
    let behind = unsettled - entries.iter().filter(|(source, _)| source.is_unsettled()).count();
    let clusters = entries.len() + behind;

    let is_cut = |mark: &Trimmed| matches!(mark, Trimmed::StatusDetail | Trimmed::Status);
    let mut known: Vec<(&str, &Value)> = entries
        .iter()
        .filter(|(_, entry)| entry.health != Health::Unknown && !entry.trimmed.iter().any(is_cut))
        .map(|(source, entry)| (source.cluster, entry.status.as_ref().unwrap_or(&Value::Null)))
        .collect();
    known.sort_by_key(|(cluster, _)| *cluster);
    let covered = known.len();
    let up_to_date = behind == 0 && entries.iter().all(|(source, entry)| source.current && entry.applied);
    let statuses = Statuses { known, complete: up_to_date && covered == clusters };
    let (group, kind) = (group(first), &first.kind);
    let status =
        (covered > 0).then(|| custom(group, kind, &statuses).or_else(|| kinds::combine(group, kind, &statuses)));

    let health = worst(entries.iter().map(|(_, entry)| entry.health));
    CombinedStatus {
        api_version: first.api_version.clone(),
        kind: kind.clone(),
        namespace: entries.iter().find_map(|(_, entry)| entry.namespace.clone()),
        name: first.name.clone(),
        health: if health == Health::Ready && !up_to_date { Health::Progressing } else { health },
        clusters: count(clusters),
        covered: count(covered),
        // The schema takes only an object, and the server would refuse the whole status for anything else.
        status: status.flatten().filter(Value::is_object),
        trimmed: Vec::new(),
    }
}

/// The health that most needs attention. Ready if there is none.
pub(crate) fn worst(healths: impl IntoIterator<Item = Health>) -> Health {
    let gravity = |health: &Health| match health {
        Health::Ready => 0,
        Health::Suspended => 1,
        Health::Progressing => 2,
        Health::Missing => 3,
        Health::Unknown => 4,
        Health::Failed => 5,
    };
    healths.into_iter().max_by_key(gravity).unwrap_or(Health::Ready)
}

pub(crate) fn count(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

fn group(entry: &ManifestStatus) -> &str {
    entry.api_version.rsplit_once('/').map_or("", |(group, _)| group)
}
