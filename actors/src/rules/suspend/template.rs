//! Makes an edit during a suspension roll out as it would have without one.
//!
//! A workload with no Pod takes a new template at once, and would resume with only that, even if it is broken. So:
//!
//! 1. The first edit of a stopped workload that was serving saves the template that it ran.
//! 2. A resumption puts that template back, and starts it.
//! 3. Once its Pods are available, the manifest is applied again, and the workload's own strategy rolls it out.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    Suspender, count,
    saved::{self, RESTORED_LABEL},
};
use crate::{
    object::pointer,
    rules::{health::is_stale, kind_rules::RulePanic},
};

const TEMPLATE: &str = "/spec/template";
/// Stands in the `hash` mark while the old template is restored. The next apply overwrites it, which ends that state.
const RESTORED_HASH: &str = "restored-template";
/// The old Pods may never become available, and the edit may be what repairs them.
const MAX_WAIT_FOR_OLD_PODS: SignedDuration = SignedDuration::from_mins(5);

impl Suspender<'_> {
    /// The template that `live` ran, if an edit has replaced it during this suspension.
    pub fn template_to_restore(&self, live: &Value) -> Option<Value> {
        saved::template(live).filter(|ran| self.running(live).pointer(TEMPLATE) != Some(ran))
    }

    /// `live`, still stopped, with `template`. This needs no manifest, so it works whatever the Work now lists.
    pub fn with_restored_template(&self, live: &Value, template: Value, now: Timestamp) -> Result<Value, RulePanic> {
        let mut restored = self.running(live).into_owned();
        pointer::set(&mut restored, TEMPLATE, template);
        pointer::set(&mut restored, RESTORED_LABEL, now.as_second().to_string().into());
        self.marks.stamp_hash(&mut restored, RESTORED_HASH);
        let fields = self.saved_fields(live);
        let is_declared =
            |path: &str| path.starts_with(TEMPLATE) || fields.get(path).is_some_and(|saved| saved.declared);
        self.overlay(restored, None, is_declared, true, None)
    }

    /// Set while a workload has the Pod template that it ran, in place of its manifest's.
    pub fn template_restored_at(&self, live: &Value) -> Option<Timestamp> {
        let label = live.pointer(RESTORED_LABEL).filter(|_| self.marks.hash(live) == Some(RESTORED_HASH))?;
        let seconds = label.as_str().and_then(|seconds| seconds.parse().ok());
        Some(seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or_default())
    }

    /// Set while the manifest must wait for the Pods of the restored template. It is the time at which to stop waiting.
    pub fn wait_for_restored_pods(&self, live: &Value, now: Timestamp) -> Option<Timestamp> {
        let restored_at = self.template_restored_at(live)?;
        let (available, wanted) = match self.kind.name() {
            "DaemonSet" => (count(live, "numberAvailable"), count(live, "desiredNumberScheduled")),
            _ => (count(live, "availableReplicas"), live["spec"]["replicas"].as_i64().unwrap_or(1)),
        };
        let is_starting = self.is_stopped(live) || is_stale(live, &live["status"]) || available < wanted;
        (is_starting && now.duration_since(restored_at).abs() < MAX_WAIT_FOR_OLD_PODS)
            .then(|| restored_at + MAX_WAIT_FOR_OLD_PODS)
    }

    /// Below its partition a StatefulSet starts Pods of its current revision. That is the restored one only after its
    /// controller has seen it with no replicas.
    pub fn must_be_observed_before_it_starts(&self, live: &Value, now: Timestamp) -> bool {
        self.kind.name() == "StatefulSet"
            && is_stale(live, &live["status"])
            && self.wait_for_restored_pods(live, now).is_some()
    }
}
