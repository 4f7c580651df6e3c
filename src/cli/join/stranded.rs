//! Delivered objects that the hub could no longer update or delete with narrower rights.

use std::collections::HashMap;

use fleetcast_actors::api::{ManifestStatus, RUN_FINALIZER, Work};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod, rbac::v1::ClusterRole};
use kube::api::{GroupVersionKind, TypeMeta};

use super::rights::Scope;
use super::works_of;
use crate::cli::delivery::owner_title;
use crate::cli::output;
use crate::cli::server::Server;
use crate::messages::{error_chain, some_of};
use crate::names;

/// Tells whether a role and a scope let the hub manage an object on the member.
pub struct Coverage<'a> {
    member: &'a Server,
    scope: Scope,
    /// Without a role, only the scope counts.
    role: Option<ClusterRole>,
    plurals: HashMap<GroupVersionKind, Option<String>>,
}

impl<'a> Coverage<'a> {
    pub fn new(member: &'a Server, scope: Scope, role: Option<ClusterRole>) -> Self {
        Self { member, scope, role, plurals: HashMap::new() }
    }

    /// Whether the hub is known to lack the rights to update or delete the object.
    pub async fn is_out_of_reach(&mut self, entry: &ManifestStatus) -> bool {
        if !self.scope.contains(entry.namespace.as_deref()) {
            return true;
        }
        let types = TypeMeta { api_version: entry.api_version.clone(), kind: entry.kind.clone() };
        let (Some(role), Ok(kind)) = (&self.role, GroupVersionKind::try_from(types)) else { return false };
        // A tenant writes the apiVersion, and discovery puts it into a URL.
        if names::label(&kind.version).is_err() || !kind.group.is_empty() && names::subdomain(&kind.group).is_err() {
            return false;
        }
        if !self.plurals.contains_key(&kind) {
            self.plurals.insert(kind.clone(), self.member.plural(&kind).await);
        }
        let plural = self.plurals.get(&kind).and_then(Option::as_deref);
        plural.is_some_and(|plural| !can_manage(role, &kind.group, plural))
    }
}

/// Warns about delivered objects that the new rights do not cover. This is not an error, because a team could then keep
/// its rights by leaving an object in a namespace.
///
/// Returns the entries of those objects.
pub async fn warn(hub: &Server, name: &str, mut coverage: Coverage<'_>) -> Vec<ManifestStatus> {
    let works = match works_of(hub, name).await {
        Ok(works) => works,
        Err(error) => {
            output::warn(&format!(
                "cannot tell whether the new rights cover what was delivered: {}",
                error_chain(&error)
            ));
            return Vec::new();
        }
    };
    let mut entries = Vec::new();
    for work in &works {
        let mut stranded = Vec::new();
        for entry in delivered(work) {
            if coverage.is_out_of_reach(entry).await {
                stranded.push(title(entry));
                entries.push(entry.clone());
            }
        }
        if !stranded.is_empty() {
            output::warn(&format!(
                "with the new rights, {} cannot update or delete {}; \
                 they stay on the member until you delete them there, or join with wider rights",
                owner_title(work),
                some_of(&stranded)
            ));
        }
    }
    entries
}

/// Removes the run finalizer from Jobs and Pods that the hub can no longer reach. They could not be deleted otherwise.
pub async fn remove_run_finalizers(member: &Server, stranded: &[ManifestStatus]) {
    for entry in stranded {
        // A tenant could write a status, and the names go into a URL.
        let namespace = entry.namespace.as_deref().and_then(|namespace| names::label(namespace).ok());
        let (Some(namespace), Ok(name), Some(uid)) = (namespace, names::subdomain(&entry.name), &entry.uid) else {
            continue;
        };
        let removed = match (entry.api_version.as_str(), entry.kind.as_str()) {
            ("batch/v1", "Job") => {
                member.objects_in::<Job>(&namespace).remove_finalizer(&name, uid, RUN_FINALIZER).await
            }
            ("v1", "Pod") => member.objects_in::<Pod>(&namespace).remove_finalizer(&name, uid, RUN_FINALIZER).await,
            _ => Ok(()),
        };
        if let Err(error) = removed {
            output::warn(&format!("{} may keep the finalizer {RUN_FINALIZER}: {}", title(entry), error_chain(&error)));
        }
    }
}

/// The status entries of the objects that `work` owns.
pub fn delivered(work: &Work) -> impl Iterator<Item = &ManifestStatus> {
    work.status.iter().flat_map(|status| &status.manifests).filter(|entry| entry.uid.is_some())
}

/// Such as `ConfigMap shop/settings`.
pub fn title(entry: &ManifestStatus) -> String {
    let namespace = entry.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{} {namespace}{}", entry.kind, entry.name)
}

fn can_manage(role: &ClusterRole, group: &str, plural: &str) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
    ["list", "watch", "patch", "delete"].into_iter().all(|verb| {
        role.rules.iter().flatten().any(|rule| {
            has(&rule.verbs, verb)
                && has(rule.api_groups.as_deref().unwrap_or_default(), group)
                && has(rule.resources.as_deref().unwrap_or_default(), plural)
                && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
        })
    })
}
