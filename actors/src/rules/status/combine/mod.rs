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
    /// The name and status of each member whose status is known in full, sorted by name. There is at least one such
    /// member. A status is null if the object is missing on the member, or has no status.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.known.iter().copied()
    }

    /// Whether [`iter`](Self::iter) covers every member, and each member has applied the current manifest. If not, a
    /// combined status must not claim that something is true on every member.
    pub(crate) fn is_complete(&self) -> bool {
        self.complete
    }
}

/// The status of one member's Work.
#[derive(Clone, Copy)]
pub(crate) struct MemberStatus<'a> {
    pub cluster: &'a str,
    pub status: Option<&'a WorkStatus>,
    /// Whether `status` describes the spec that the member should have.
    pub current: bool,
}

impl<'a> MemberStatus<'a> {
    /// The entries of the spec's manifests. The entries after `summary.total` are objects that are being removed.
    fn entries(self) -> impl Iterator<Item = &'a ManifestStatus> {
        self.status.into_iter().flat_map(|status| status.manifests.iter().take(status.summary.total as usize))
    }

    /// Whether the member may still get an object that its status does not list.
    fn is_unsettled(&self) -> bool {
        !(self.current && self.status.is_some_and(|status| status.is_true(APPLIED)))
    }
}

/// One entry for each object, in the order of the current spec.
/// `custom_rules` is given a group and a kind, and takes precedence over the built-in rules.
pub(crate) fn combine(
    members: &[MemberStatus<'_>],
    custom_rules: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> Vec<CombinedStatus> {
    let mut members = members.to_vec();
    members.sort_by_key(|member| (!member.current, member.cluster));

    let mut namespaces = HashMap::new();
    for entry in members.iter().flat_map(|member| member.entries()).filter(|entry| entry.namespace.is_some()) {
        namespaces.entry((group(entry), &entry.kind, &entry.name)).or_insert(&entry.namespace);
    }

    let mut positions = HashMap::new();
    let mut objects: Vec<Vec<(MemberStatus<'_>, &ManifestStatus)>> = Vec::new();
    for &member in &members {
        for entry in member.entries() {
            // A member that has never answered cannot say whether a kind has namespaces.
            let may_lack_namespace = entry.namespace.is_none() && entry.health == Health::Unknown;
            let known_namespace =
                namespaces.get(&(group(entry), &entry.kind, &entry.name)).filter(|_| may_lack_namespace);
            let identity =
                (group(entry), &entry.kind, known_namespace.copied().unwrap_or(&entry.namespace), &entry.name);
            let position = *positions.entry(identity).or_insert(objects.len());
            if position == objects.len() {
                objects.push(Vec::new());
            }
            if objects[position].last().is_none_or(|(earlier, _)| earlier.cluster != member.cluster) {
                objects[position].push((member, entry));
            }
        }
    }
    let unsettled = members.iter().filter(|member| member.is_unsettled()).count();
    objects.iter().map(|entries| combine_object(entries, unsettled, &custom_rules)).collect()
}

/// `entries` is not empty. `unsettled` counts all unsettled members, whether or not they list this object.
fn combine_object(
    entries: &[(MemberStatus<'_>, &ManifestStatus)],
    unsettled: usize,
    custom_rules: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> CombinedStatus {
    let (_, first) = entries[0];
    // The unsettled members that do not list this object yet.
    let behind = unsettled - entries.iter().filter(|(member, _)| member.is_unsettled()).count();
    let clusters = entries.len() + behind;

    let is_cut = |mark: &Trimmed| matches!(mark, Trimmed::StatusDetail | Trimmed::Status);
    let mut known: Vec<(&str, &Value)> = entries
        .iter()
        .filter(|(_, entry)| entry.health != Health::Unknown && !entry.trimmed.iter().any(is_cut))
        .map(|(member, entry)| (member.cluster, entry.status.as_ref().unwrap_or(&Value::Null)))
        .collect();
    known.sort_by_key(|(cluster, _)| *cluster);
    let covered = known.len();
    let up_to_date = behind == 0 && entries.iter().all(|(member, entry)| member.current && entry.applied);
    let statuses = Statuses { known, complete: up_to_date && covered == clusters };
    let group = group(first);
    let kind = &first.kind;
    let status =
        (covered > 0).then(|| custom_rules(group, kind, &statuses).or_else(|| kinds::combine(group, kind, &statuses)));

    let health = worst(entries.iter().map(|(_, entry)| entry.health));
    CombinedStatus {
        api_version: first.api_version.clone(),
        kind: kind.clone(),
        namespace: entries.iter().find_map(|(_, entry)| entry.namespace.clone()),
        name: first.name.clone(),
        health: if health == Health::Ready && !up_to_date { Health::Progressing } else { health },
        clusters: count(clusters),
        covered: count(covered),
        // The CRD's schema allows only an object here. For any other value, the server would refuse the whole status.
        status: status.flatten().filter(Value::is_object),
        trimmed: Vec::new(),
    }
}

/// The health that most needs attention. Ready if `healths` is empty.
pub(crate) fn worst(healths: impl IntoIterator<Item = Health>) -> Health {
    let severity = |health: &Health| match health {
        Health::Ready => 0,
        Health::Suspended => 1,
        Health::Progressing => 2,
        Health::Missing => 3,
        Health::Unknown => 4,
        Health::Failed => 5,
    };
    healths.into_iter().max_by_key(severity).unwrap_or(Health::Ready)
}

pub(crate) fn count(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

fn group(entry: &ManifestStatus) -> &str {
    entry.api_version.rsplit_once('/').map_or("", |(group, _)| group)
}
