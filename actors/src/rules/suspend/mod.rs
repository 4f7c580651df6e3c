//! Suspension as an overlay on an object. What it replaces is saved on the object itself, so that resuming needs
//! neither the manifest nor any memory.

mod blockers;
pub(crate) mod request;
pub(crate) mod saved;
mod schedule;
mod template;
#[cfg(test)]
mod tests;
pub(crate) mod webhooks;

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

pub(crate) use self::blockers::{OLDER_PODS, is_of_older_template, pod_of};
use self::saved::{RESTORED_LABEL, ResumeState, STATE_LABEL, SavedField, SavedFields, remove_entry};
use super::{
    kind_policy::{CompiledPolicy, KindPolicies, built_in_policies},
    kind_rules::{RulePanic, RulesByKind},
    manifest::options::OnSuspend,
    marks::Marks,
};
use crate::{
    api::annotations::{RESUME, RESUME_TEMPLATE},
    object::{Live, identity::Kind, pointer},
};

/// A node label that no node has.
const NO_NODE: &str = "fleetcast.io/suspended-no-node";
const NO_NODE_SELECTOR: &str = "/spec/template/spec/nodeSelector/fleetcast.io~1suspended-no-node";
const REPLICAS: &str = "/spec/replicas";
/// The `resume` annotation of a DaemonSet that runs again, until the revisions of its suspension are deleted.
const ONLY_REVISIONS_LEFT: &str = "{}";
/// Kubernetes' limit for all of an object's annotations, less room for the owner's marks.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024 - 1024;

/// How one object is suspended.
pub(crate) struct Suspender<'a> {
    pub rules: &'a RulesByKind,
    /// The KindPolicies of the Work's hub namespace.
    pub policies: &'a KindPolicies,
    pub marks: &'a dyn Marks,
    /// The annotation that shows on an object that it is suspended.
    pub suspend_key: &'a str,
    pub kind: &'a Kind,
    pub option: OnSuspend,
    /// The live object, for what its `managedFields` say about who wrote it. `None` if the object does not exist.
    pub writers: Option<&'a Live>,
}

/// Why a workload is not stopped although its Work is suspended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StopHold {
    /// It is stopped later. The text says after what.
    Wait(String),
    /// It may serve a webhook without which nothing could be resumed, as the text says. It runs throughout.
    ServesWebhook(String),
}

/// What the member shows of a suspended object.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop<'a> {
    /// It runs nothing, or nothing that we can know of.
    NotWaitedFor,
    /// Only the annotation asks it to stop, and it does not say whether it has.
    MayStillRun,
    Pending(&'a str),
    /// Its status shows nothing running, but leaves out Pods that are terminating.
    OnceItsPodsAreGone,
    Confirmed,
}

impl Suspender<'_> {
    /// Whether the object has any trace of a suspension, even of a past one.
    pub fn is_marked(&self, object: &Value) -> bool {
        [RESUME, RESUME_TEMPLATE].iter().any(|key| pointer::annotation(object, key).is_some())
            || pointer::annotation(object, self.suspend_key) == Some("true")
            || object.pointer(STATE_LABEL).is_some()
            || object.pointer(RESTORED_LABEL).is_some() && self.template_restored_at(object).is_none()
            || selects_no_node(self.kind, object)
    }

    /// Whether a suspension has stopped the object, and no resumption has followed.
    pub fn is_stopped(&self, object: &Value) -> bool {
        let is_annotated = pointer::annotation(object, RESUME).is_some_and(|saved| saved != ONLY_REVISIONS_LEFT)
            || pointer::annotation(object, self.suspend_key) == Some("true");
        object.pointer(STATE_LABEL).is_some() || is_annotated && !self.has_copied_annotations(object)
    }

    /// Whether the annotations are those of a past suspension, which `kubectl rollout undo` has copied back.
    fn has_copied_annotations(&self, object: &Value) -> bool {
        self.kind.as_str() == "Deployment.apps"
            && self.writers.is_some_and(|live| live.has_foreign_resume)
            && self.is_built_in_server(object)
    }

    /// Whether an undo has replaced the annotations of a stopped Deployment that has no label, as release 0.1.0 set none.
    pub fn has_lost_saved_replicas(&self, live: &Value) -> bool {
        self.writers.is_some_and(|live| live.has_suspender_replicas)
            && live["spec"]["replicas"] == 0
            && !self.is_stopped(live)
    }

    /// `live` with the saved replicas that its controller had copied to the ReplicaSet that was current before the undo.
    pub fn with_recovered_replicas(&self, live: &Value, own_replica_sets: &[Value]) -> Value {
        let is_target_of_undo = |set: &Value| {
            let mut template = set["spec"]["template"].clone();
            pointer::remove(&mut template, "/metadata/labels/pod-template-hash");
            template == live["spec"]["template"]
        };
        let revision = |set: &&Value| pointer::annotation(set, blockers::DEPLOYMENT_REVISION)?.parse::<u64>().ok();
        let before_undo = own_replica_sets.iter().filter(|set| !is_target_of_undo(set)).max_by_key(revision);
        let replicas = before_undo.and_then(|set| saved::annotated_fields(set).remove(REPLICAS)).unwrap_or_default();
        let mut recovered = live.clone();
        let state = ResumeState { replicas: Some(replicas), ..ResumeState::default() };
        pointer::set(&mut recovered, STATE_LABEL, state.to_string().into());
        recovered
    }

    /// Whether Kubernetes keeps this kind's Pods running, and no policy or embedder's rule stops it in another way.
    fn is_built_in_server(&self, object: &Value) -> bool {
        can_be_server(self.kind) && matches!(self.described_fields(object), Ok(None))
    }

    /// The policy that says how to stop the kind. A manifest's `Scale` comes first, and an embedder's rules come before a
    /// built-in policy.
    pub fn policy(&self, object: &Value) -> Result<Option<&Arc<CompiledPolicy>>, RulePanic> {
        if self.option == OnSuspend::Scale {
            return Ok(None);
        }
        let own = self.policies.get(self.kind).filter(|policy| policy.has_suspend());
        if own.is_some()
            || !self.kind.is_custom()
            || self.rules.ask(self.kind, |rules| rules.suspend(object))?.is_some()
        {
            return Ok(own);
        }
        Ok(built_in_policies().get(self.kind).filter(|policy| policy.has_suspend()))
    }

    /// Set if the policy that is to stop the object is invalid.
    pub fn policy_problem(&self, object: &Value) -> Result<Option<String>, RulePanic> {
        let problem =
            |policy: &Arc<CompiledPolicy>| Some(format!("in the {}, {}", policy.title, policy.stopped().err()?));
        Ok(self.policy(object)?.and_then(problem))
    }

    fn described_fields(&self, running: &Value) -> Result<Option<Vec<(String, Value)>>, RulePanic> {
        match self.policy(running)?.and_then(|policy| policy.fields_to_set()) {
            Some(fields) => Ok(Some(fields)),
            None => self.rules.ask(self.kind, |rules| rules.suspend(running)),
        }
    }

    /// The fields that have stopped `live`, and their values. They stay until a resumption even if the policy changes,
    /// so that a mistake on the hub starts nothing.
    fn stopped_fields(&self, live: &Value) -> Vec<(String, Value)> {
        let with_value = |path: String| live.pointer(&path).cloned().map(|value| (path, value));
        self.saved_fields(live).into_keys().filter_map(with_value).collect()
    }

    fn saved_fields(&self, object: &Value) -> SavedFields {
        let mut fields =
            if self.has_copied_annotations(object) { SavedFields::new() } else { saved::annotated_fields(object) };
        fields.extend(
            ResumeState::of(object).and_then(|state| state.replicas).map(|replicas| (REPLICAS.to_owned(), replicas)),
        );
        fields
    }

    /// The fields that stop `running`, and their values.
    pub fn fields(&self, running: &Value) -> Result<Vec<(String, Value)>, RulePanic> {
        if let Some(fields) = self.described_fields(running)? {
            return Ok(fields);
        }
        let (path, value) = match self.kind.as_str() {
            "Job.batch" | "CronJob.batch" => ("/spec/suspend", json!(true)),
            "DaemonSet.apps" => {
                let path = "/spec/template/spec/nodeSelector";
                let mut selector = running.pointer(path).and_then(Value::as_object).cloned().unwrap_or_default();
                selector.insert(NO_NODE.into(), "true".into());
                (path, selector.into())
            }
            _ if has_replicas(self.kind) || self.kind.is_custom() && self.option == OnSuspend::Scale => {
                (REPLICAS, json!(0))
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![(path.to_owned(), value)])
    }

    /// `live` as it would be had it never been suspended.
    pub fn running<'v>(&self, live: &'v Value) -> Cow<'v, Value> {
        if !self.is_marked(live) {
            return Cow::Borrowed(live);
        }
        let mut running = live.clone();
        saved::restore(&mut running, self.saved_fields(live));
        for key in [RESUME, RESUME_TEMPLATE, self.suspend_key] {
            pointer::unannotate(&mut running, key);
        }
        remove_entry(&mut running, STATE_LABEL);
        if self.template_restored_at(live).is_none() {
            remove_entry(&mut running, RESTORED_LABEL);
        }
        if selects_no_node(self.kind, &running) {
            remove_entry(&mut running, NO_NODE_SELECTOR);
        }
        Cow::Owned(running)
    }

    /// What a resumption makes of `live`. See [`Self::has_revisions_to_delete`] for what may follow.
    pub fn resumed(&self, live: &Value) -> Value {
        let mut resumed = self.running(live).into_owned();
        if selects_no_node(self.kind, live) {
            pointer::annotate(&mut resumed, RESUME, ONLY_REVISIONS_LEFT);
        }
        resumed
    }

    /// Stopping a DaemonSet makes a revision. If that stayed, `kubectl rollout undo` would go back to it.
    pub fn has_revisions_to_delete(&self, live: &Value) -> bool {
        pointer::annotation(live, RESUME) == Some(ONLY_REVISIONS_LEFT) && !selects_no_node(self.kind, live)
    }

    /// `live`, stopped. What an earlier suspension saved stays saved, whatever someone has set the field to since.
    pub fn stopped(&self, live: &Value, manifest: Option<&Value>) -> Result<Value, RulePanic> {
        let earlier = self.saved_fields(live);
        let is_declared = |path: &str| match earlier.get(path) {
            Some(saved) => saved.declared,
            None => manifest.is_some_and(|manifest| manifest.pointer(path).is_some()),
        };
        let running = self.running(live).into_owned();
        let mut stopped = self.overlay(
            running,
            Some(live),
            is_declared,
            self.was_serving(live),
            saved::template_json(live).as_deref(),
        )?;
        // Release 0.1.0 set no label, and an upgrade writes to no object.
        if self.is_stopped(live) && live.pointer(STATE_LABEL).is_none() {
            remove_entry(&mut stopped, STATE_LABEL);
        }
        Ok(stopped)
    }

    /// The body to apply so that the object is or stays stopped, and resumes to what `body` declares.
    ///
    /// `is_edit` is false if the apply only undoes someone's change.
    pub fn stopped_manifest(&self, mut body: Value, live: Option<&Value>, is_edit: bool) -> Result<Value, RulePanic> {
        let declared = body.clone();
        for (path, saved) in live.map(|live| self.saved_fields(live)).unwrap_or_default() {
            if let SavedField { value: Some(value), declared, .. } = saved
                && (!declared || path == REPLICAS)
                && body.pointer(&path).is_none()
            {
                pointer::set(&mut body, &path, value);
            }
        }
        let serving = live.filter(|live| self.was_serving(live));
        let template = serving.and_then(|live| {
            saved::template_json(live).or_else(|| is_edit.then(|| self.running(live)["spec"]["template"].to_string()))
        });
        self.overlay(body, live, |path| declared.pointer(path).is_some(), serving.is_some(), template.as_deref())
    }

    /// Whether the workload's present template had ready Pods, and no other template had any Pod, when it was stopped.
    fn was_serving(&self, live: &Value) -> bool {
        if self.is_stopped(live) {
            return ResumeState::of(live).is_some_and(|state| state.was_serving);
        }
        let has_ready_pods = count(live, "readyReplicas") > 0 || count(live, "numberReady") > 0;
        let has_one_revision = self.has_revision(live) && self.why_revisions_may_differ(live).is_none();
        has_ready_pods && has_one_revision || self.template_restored_at(live).is_some()
    }

    fn overlay(
        &self,
        mut object: Value,
        live: Option<&Value>,
        is_declared: impl Fn(&str) -> bool,
        was_serving: bool,
        template: Option<&str>,
    ) -> Result<Value, RulePanic> {
        let is_built_in_server = self.is_built_in_server(&object);
        let mut fields = SavedFields::new();
        let mut to_set = self.fields(&object)?;
        let mut kept = live.map(|live| self.stopped_fields(live)).unwrap_or_default();
        kept.retain(|(path, _)| !to_set.iter().any(|(named, _)| pointer::overlap(path, named)));
        to_set.extend(kept);
        for (path, _) in &to_set {
            let (value, new_parents) = (object.pointer(path).cloned(), saved::missing_parents(&object, path));
            fields.insert(path.clone(), SavedField { value, declared: is_declared(path), new_parents });
        }
        to_set.into_iter().for_each(|(path, value)| pointer::set(&mut object, &path, value));
        if fields.is_empty() && !self.kind.is_custom() && !self.has_room_for_annotation(&object) {
            // It runs nothing, and the annotation would make the server refuse its manifest.
            return Ok(object);
        }
        if !fields.is_empty() {
            pointer::annotate(&mut object, RESUME, json!(fields).to_string());
        }
        pointer::annotate(&mut object, self.suspend_key, "true");
        if is_built_in_server {
            let is_count = |saved: &SavedField| saved.value.as_ref().is_none_or(Value::is_u64);
            let replicas = fields.remove(REPLICAS).filter(|saved| self.kind.name() == "Deployment" && is_count(saved));
            let state = ResumeState { replicas, was_serving, template_digest: template.map(saved::template_digest) };
            if state != ResumeState::default() {
                pointer::set(&mut object, STATE_LABEL, state.to_string().into());
            }
            template.into_iter().for_each(|json| pointer::annotate(&mut object, RESUME_TEMPLATE, json));
        }
        Ok(object)
    }

    fn has_room_for_annotation(&self, object: &Value) -> bool {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let size: usize = annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
        size + self.suspend_key.len() < MAX_ANNOTATION_BYTES
    }

    /// Whether the object has no workload to stop, as a ConfigMap has none.
    pub fn runs_nothing(&self, live: &Value) -> Result<bool, RulePanic> {
        Ok(self.fields(live)?.is_empty() && self.stop(live, false)? == Stop::NotWaitedFor)
    }

    /// An object that was created suspended has no Pods to stop, and its operator may not run to confirm that.
    pub fn has_never_run(&self, live: &Value) -> bool {
        self.writers.is_some_and(|live| !live.has_suspender_entry) && pointer::is_empty(&live["status"])
    }

    /// `schema_confirms` says that the kind's CRD has `status.suspended`.
    pub fn stop(&self, live: &Value, schema_confirms: bool) -> Result<Stop<'static>, RulePanic> {
        let unless = |pending: bool, why, otherwise| if pending { Stop::Pending(why) } else { otherwise };
        if let Some(stopped) = self.rules.ask(self.kind, |rules| rules.has_stopped(live))? {
            return Ok(unless(!stopped, "waiting for it to stop", Stop::Confirmed));
        }
        let status = &live["status"];
        let any = |counters: &[&str]| counters.iter().any(|counter| count(live, counter) > 0);
        let unobserved = super::health::is_stale(live, status);
        let pods = "waiting for its Pods to stop";
        Ok(match self.kind.as_str() {
            "Job.batch" => unless(any(&["active", "terminating"]), pods, Stop::Confirmed),
            "CronJob.batch" => {
                unless(!pointer::is_empty(&status["active"]), "waiting for its active Jobs to end", Stop::Confirmed)
            }
            "DaemonSet.apps" => unless(
                unobserved || any(&["currentNumberScheduled", "numberMisscheduled"]),
                pods,
                Stop::OnceItsPodsAreGone,
            ),
            "Pod" if matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) => Stop::NotWaitedFor,
            "Pod" => Stop::MayStillRun,
            "StatefulSet.apps" if !unobserved && is_scale_down_blocked(live) => Stop::Pending(
                "waiting for its Pods to stop; under podManagementPolicy: OrderedReady, Kubernetes removes no Pod \
                 while two are not ready, so delete the Pods that are not ready",
            ),
            _ if has_replicas(self.kind) => unless(unobserved || any(&["replicas"]), pods, Stop::OnceItsPodsAreGone),
            _ if self.kind.is_custom() => {
                let condition =
                    status["conditions"].as_array().into_iter().flatten().find(|found| found["type"] == "Suspended");
                let confirms = schema_confirms || self.option == OnSuspend::Confirm || condition.is_some();
                if status["suspended"] == true
                    || condition.is_some_and(|condition| condition["status"] == "True")
                    || confirms && self.has_never_run(live)
                {
                    Stop::Confirmed
                } else if confirms {
                    Stop::Pending("waiting for its operator to set status.suspended or the condition Suspended")
                } else if self.option == OnSuspend::Scale {
                    unless(
                        unobserved || any(&["replicas"]),
                        "waiting for status.replicas to reach zero",
                        Stop::Confirmed,
                    )
                } else {
                    Stop::MayStillRun
                }
            }
            _ => Stop::NotWaitedFor,
        })
    }
}

/// Removes from a manifest what an export of a suspended object has, besides its annotations.
pub(crate) fn remove_traces(manifest: &mut Value, kind: &Kind) {
    remove_entry(manifest, STATE_LABEL);
    remove_entry(manifest, RESTORED_LABEL);
    if selects_no_node(kind, manifest) {
        remove_entry(manifest, NO_NODE_SELECTOR);
    }
}

fn selects_no_node(kind: &Kind, object: &Value) -> bool {
    kind.as_str() == "DaemonSet.apps" && object.pointer(NO_NODE_SELECTOR).is_some()
}

/// Whether a suspension made this ControllerRevision, and it belongs to this DaemonSet.
pub(crate) fn is_revision_of_suspension(revision: &Value, daemon_set: &Value) -> bool {
    revision["metadata"]["ownerReferences"][0]["uid"] == daemon_set["metadata"]["uid"]
        && revision["data"].pointer(NO_NODE_SELECTOR).is_some()
}

fn is_scale_down_blocked(stateful_set: &Value) -> bool {
    stateful_set["spec"]["podManagementPolicy"] != "Parallel"
        && count(stateful_set, "replicas") - count(stateful_set, "readyReplicas") >= 2
}

/// A counter in a workload's status.
fn count(workload: &Value, field: &str) -> i64 {
    workload["status"][field].as_i64().unwrap_or(0).max(0)
}

/// Whether the kind's Pods run until they are stopped, as those of an operator or a webhook's server do.
pub(crate) fn can_be_server(kind: &Kind) -> bool {
    has_replicas(kind) || kind.rolls_out()
}

fn has_replicas(kind: &Kind) -> bool {
    matches!(kind.as_str(), "Deployment.apps" | "StatefulSet.apps" | "ReplicaSet.apps" | "ReplicationController")
}
