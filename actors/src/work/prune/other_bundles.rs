//! What the member's other Works, and the WorkSets that select it, have to do with a dropped object.

use std::sync::Arc;

use tokio::time::Instant;

use super::search::Candidate;
use crate::{
    boundary::{SetListing, WorkSource},
    rules::{
        identity::Identity,
        prune::{NextOwner, OtherBundles, contains, disposal::Disposal},
    },
    work::{inventory::identity_of, memory::Memory, pass::Pass},
};

impl Pass<'_> {
    /// None while some bundle's manifests are being fetched. The Work is woken when another bundle changes.
    pub(super) fn other_bundles(
        &self,
        candidate: &Candidate,
        memory: &Memory,
        disposal: Disposal,
    ) -> Option<OtherBundles> {
        let others = self.find_other_bundles(candidate, memory, disposal);
        if others != Some(OtherBundles::default()) {
            self.site.wake_on_hub_change(&self.persona.key);
        }
        others
    }

    fn find_other_bundles(&self, candidate: &Candidate, memory: &Memory, disposal: Disposal) -> Option<OtherBundles> {
        let Candidate { identity, id, .. } = candidate;
        let listers = self.site.roster.listers_once_loaded(identity)?;
        let next_work = listers.readable.iter().find(|work| work.record.key != self.persona.key).map(|work| {
            let has_recorded = work.record.held
                && work.recorded.kinds.contains(&identity.kind)
                && (work.recorded.objects.contains(*id) || !self.policy.protects_data);
            NextOwner::Work { key: work.record.key.clone(), has_recorded }
        });
        if self.source.orphans_all() {
            // This request also ends a deletion that waits, so it waits for nobody.
            let next_owner = next_work.filter(|next| matches!(next, NextOwner::Work { has_recorded: true, .. }));
            return Some(OtherBundles { next_owner, ..OtherBundles::default() });
        }
        if next_work.is_some() || !self.policy.protects_data {
            return Some(OtherBundles { next_owner: next_work, ..OtherBundles::default() });
        }

        // Nobody can have meant to move an object to a bundle that was unreadable before the object existed. So a broken
        // bundle does not hold up short-lived ones.
        let is_older = |unreadable_since: Instant| memory.created.is_none_or(|created| created < unreadable_since);
        let may_list = |(work, since): &&(Arc<WorkSource>, Instant)| {
            let may_list_anything = !work.spec.lists_only_recorded && is_older(*since);
            work.record.key != self.persona.key && (may_list_anything || work.recorded.objects.contains(*id))
        };
        let unreadable = listers.unreadable.iter().find(may_list);
        let mut unreadable = unreadable.map(|(work, _)| format!("Work {}", work.record.key.name()));
        let member = self.site.member()?;
        for (set, template) in self.site.core.directory.set_templates(member.record.key.namespace())? {
            match template.lists(identity, &member, &self.persona.key) {
                SetListing::No => {}
                SetListing::Yes => {
                    let next_owner = Some(NextOwner::Set(set.name().to_owned()));
                    return Some(OtherBundles { next_owner, ..OtherBundles::default() });
                }
                SetListing::Loading => return None,
                SetListing::UnreadableSince(since) if is_older(since) => {
                    unreadable.get_or_insert_with(|| format!("WorkSet {}", set.name()));
                }
                SetListing::UnreadableSince(_) => {}
            }
        }
        let is_container = identity.kind.is_namespace() || identity.kind.is_crd();
        let contents = (is_container && disposal == Disposal::Delete).then(|| self.contents_of(identity)).flatten();
        Some(OtherBundles { next_owner: None, unreadable, contents })
    }

    /// A Work's name, and an object of that Work that would be deleted with this Namespace or CRD.
    fn contents_of(&self, container: &Identity) -> Option<(String, Identity)> {
        let resource = |object: &Identity| self.session.catalog.resolve(&object.kind, None).ok();
        let is_inside = |object: &Identity| {
            contains(container, object)
                && resource(object).is_none_or(|resource| match container.kind.is_crd() {
                    true => container.key.name().split('.').next() == Some(&resource.info.plural),
                    false => resource.info.namespaced,
                })
        };
        let listed = |work: &Arc<WorkSource>| {
            let manifests = work.spec.readable().iter().filter(|_| !work.record.deleting);
            let mut objects = manifests.map(|manifest| Identity {
                kind: manifest.kind.clone(),
                key: manifest.key(true, &work.spec.default_namespace),
            });
            Some((work.record.key.name().to_owned(), objects.find(is_inside)?))
        };
        // The objects that another Work is still removing go in that Work's order. The plan sees to this Work's own.
        let remaining = |work: &Arc<WorkSource>| {
            let status = self.site.hub.recall_status(work).filter(|_| work.record.key != self.persona.key)?;
            let mut objects = status.manifests.iter().filter(|entry| entry.uid.is_some()).map(identity_of);
            Some((work.record.key.name().to_owned(), objects.find(is_inside)?))
        };
        let mut works = self.site.roster.works();
        // The same one must be named each time, or the status would change for nothing.
        works.sort_by(|a, b| a.record.key.cmp(&b.record.key));
        works.iter().find_map(listed).or_else(|| works.iter().find_map(remaining))
    }
}
