//! Finds the objects and members that an edit would remove.
//!
//! The statuses of the Works show what may be removed, with no manager and no member. Only a preview knows computed names,
//! re-creations and hand-overs, so the manager is asked if there may be anything to find.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use fleetcast_actors::api::{
    ManifestStatus, MemberCluster, Membership, ObjectAction, ObjectChange, PreviewResult, Work,
};
use fleetcast_actors::internal::{ON_IMMUTABLE, would_delete};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use crate::cli::bundle::Input;
use crate::cli::delivery::Delivery;
use crate::cli::output::count;
use crate::cli::preview::{self, Request, object_title, title_of};
use crate::cli::server::{self, Server};
use crate::messages::error_chain;

/// An `apply` during an incident must not wait long for a manager or a member.
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// What one member would lose.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub leaves: bool,
    pub objects: Vec<String>,
}

#[derive(Default)]
pub struct Removals {
    pub by_member: BTreeMap<String, Loss>,
    /// Why there is no preview for some member, so that only its Work's status was read.
    pub unconfirmed: Option<String>,
}

pub async fn find(
    hub: &Server,
    current: &Delivery,
    desired: Delivery,
    input: &Input,
) -> Result<Removals, server::Error> {
    let mut works = current.works(hub).await?;
    works.retain(|work| work.metadata.deletion_timestamp.is_none());
    let leaving = leaving_members(hub, current, &desired).await?;
    let mut removals = Removals::default();
    for work in &works {
        let leaves = leaving.contains(&work.spec.cluster);
        let objects = dropped_objects(work, &desired, input, leaves);
        removals.by_member.insert(work.spec.cluster.clone(), Loss { leaves, objects });
    }
    let is_in_doubt = |work: &Work| is_behind(work) || may_be_replaced_by_hook(work, input);
    let has_losses = removals.by_member.values().any(|loss| *loss != Loss::default());
    if has_losses || works.iter().any(is_in_doubt) || !works.is_empty() && needs_preview(current, &desired, input) {
        let request =
            Request { desired, payloads: &input.packed.payloads, only_removals: true, timeout: PREVIEW_TIMEOUT };
        match preview::run(hub, request).await {
            // The selector matches no member, so no Work changes.
            Ok(status) if status.results.is_empty() => removals.by_member.clear(),
            Ok(status) => status.results.iter().for_each(|result| removals.correct_by(result)),
            Err(error) => removals.unconfirmed = Some(error_chain(&*error)),
        }
    }
    removals.by_member.retain(|_, loss| *loss != Loss::default());
    Ok(removals)
}

impl Removals {
    fn correct_by(&mut self, result: &PreviewResult) {
        if let Some(why) = result.not_checked.as_ref().or(result.error.as_ref()) {
            self.unconfirmed = Some(format!("{}: {why}", crate::messages::some_of(&result.clusters)));
            return;
        }
        if let Some(change) = result.objects.iter().find(|change| change.error.is_some() && !change.is_removal()) {
            self.unconfirmed = Some(format!("{} may be created again, and its dry run has failed", title_of(change)));
        }
        let describe = |change: &ObjectChange| match change.action {
            ObjectAction::Recreate => format!("{}, to create it again", title_of(change)),
            _ => title_of(change),
        };
        let mut objects = Vec::from_iter(result.objects.iter().filter(|change| change.is_removal()).map(describe));
        let unnamed = (result.summary.removals as usize).saturating_sub(objects.len());
        objects.extend((unnamed > 0).then(|| count(unnamed, "more object")));
        let loss = Loss { leaves: result.membership == Membership::Leave, objects };
        for member in &result.clusters {
            let known = self.by_member.entry(member.clone()).or_default();
            // If the result was trimmed, the Work's status names more.
            if unnamed == 0 || known.objects.is_empty() {
                known.clone_from(&loss);
            }
        }
    }
}

/// The members that a new selector drops. A selector that matches no member removes nothing.
async fn leaving_members(
    hub: &Server,
    current: &Delivery,
    desired: &Delivery,
) -> Result<BTreeSet<String>, server::Error> {
    match (current, desired) {
        (Delivery::Set(old), Delivery::Set(new)) if old.spec.cluster_selector != new.spec.cluster_selector => {}
        _ => return Ok(BTreeSet::new()),
    }
    let members = hub.objects::<MemberCluster>().list(ListParams::default()).await?;
    let (selected, others): (Vec<_>, Vec<_>) = members.iter().partition(|member| desired.targets(member));
    Ok(others.into_iter().filter(|_| !selected.is_empty()).map(ResourceExt::name_any).collect())
}

/// An entry with no UID counts too, since its object may be created at any moment.
fn entries(work: &Work) -> impl Iterator<Item = &ManifestStatus> {
    work.status.iter().flat_map(|status| &status.manifests)
}

/// Whether the Work may have objects that its status does not name yet.
fn is_behind(work: &Work) -> bool {
    work.status.as_ref().map(|status| status.observed_generation) != work.metadata.generation
}

/// A status does not say which of its objects are hooks already.
fn may_be_replaced_by_hook(work: &Work, input: &Input) -> bool {
    let mut hooks = input.objects.iter().filter(|object| object.is_hook && object.kind != "Job");
    hooks.any(|hook| {
        entries(work).any(|entry| entry.uid.is_some() && entry.kind == hook.kind && entry.name == hook.name)
    })
}

/// The objects of the Work that would be deleted, as far as its status shows.
fn dropped_objects(work: &Work, desired: &Delivery, input: &Input, leaves: bool) -> Vec<String> {
    let default_namespace = desired.template().default_namespace.as_deref().unwrap_or("default");
    let listed = input.objects.iter().filter(|_| !leaves);
    let (generated, named): (Vec<_>, Vec<_>) = listed.partition(|object| object.has_generated_name);
    let named: HashSet<_> = named
        .into_iter()
        .flat_map(|object| {
            // The entry says whether its kind has namespaces.
            let namespaces = [None, Some(object.namespace.as_deref().unwrap_or(default_namespace))];
            namespaces.map(|namespace| (object.group.as_str(), object.kind.as_str(), namespace, object.name.as_str()))
        })
        .collect();
    let is_listed = |entry: &ManifestStatus| {
        let group = entry.api_version.split_once('/').map_or("", |(group, _)| group);
        named.contains(&(group, entry.kind.as_str(), entry.namespace.as_deref(), entry.name.as_str()))
            || generated.iter().any(|hook| hook.kind == entry.kind && entry.name.starts_with(&hook.name))
    };
    let keeps_all = leaves && desired.keeps_objects();
    let on_delete = desired.template().on_delete;
    let dropped = entries(work).filter(|entry| !keeps_all && !is_listed(entry) && would_delete(entry, on_delete));
    dropped.map(|entry| object_title(&entry.kind, entry.namespace.as_deref(), &entry.name)).collect()
}

/// Whether an object may be removed although a manifest has its name: a patch may rename it, or it may be re-created.
fn needs_preview(current: &Delivery, desired: &Delivery, input: &Input) -> bool {
    let patches = |delivery: &Delivery| match delivery {
        Delivery::Work(work) => json!([work.spec.template.patches]),
        Delivery::Set(set) => json!([set.spec.template.patches, set.spec.overrides]),
    };
    let new = patches(desired);
    let may_recreate = new.to_string().contains(ON_IMMUTABLE.rsplit('/').next().unwrap_or_default());
    may_recreate || new != patches(current) || input.objects.iter().any(|object| object.may_be_recreated)
}
