//! Suspension as an overlay on an object. What it replaces is saved on the object itself, so that resuming needs
//! neither the manifest nor any memory.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    kind_rules::{RulePanic, RulesByKind},
    manifest::options::OnSuspend,
};
use crate::{
    api::annotations::RESUME,
    object::{identity::Kind, pointer},
};

/// A node label that no node has.
const NO_NODE: &str = "fleetcast.io/suspended-no-node";

/// A stored format: the `resume` annotation maps each JSON pointer to one of these.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// None if the field was absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    /// Whether the value came from the manifest, so that it goes if the manifest drops the field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    declared: bool,
}

fn saved(object: &Value) -> BTreeMap<String, Saved> {
    pointer::annotation(object, RESUME).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// How one object is suspended.
pub(crate) struct Suspender<'a> {
    pub rules: &'a RulesByKind,
    /// The annotation that shows on an object that it is suspended.
    pub suspend_key: &'a str,
    pub kind: &'a Kind,
    pub option: OnSuspend,
}

/// What the member shows of a suspended object.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It runs nothing, or nothing that we can know of.
    NotWaitedFor,
    /// Only the annotation asks it to stop, and it does not say whether it has.
    MayStillRun,
    Pending(&'static str),
    /// Its status shows nothing running, but leaves out Pods that are terminating.
    OnceItsPodsAreGone,
    Confirmed,
}

impl Suspender<'_> {
    pub fn is_marked(&self, object: &Value) -> bool {
        pointer::annotation(object, RESUME).is_some() || pointer::annotation(object, self.suspend_key) == Some("true")
    }

    /// The fields that stop `running`, and their values.
    pub fn fields(&self, running: &Value) -> Result<Vec<(String, Value)>, RulePanic> {
        if let Some(fields) = self.rules.ask(self.kind, |rules| rules.suspend(running))? {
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
                ("/spec/replicas", json!(0))
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![(path.to_owned(), value)])
    }

    /// Why stopping `live` would destroy data.
    pub fn refusal(&self, live: &Value, manifest: Option<&Value>) -> Option<&'static str> {
        let refused = self.kind.as_str() == "StatefulSet.apps"
            && live["spec"]["replicas"] != 0
            && (deletes_claims(live) || manifest.is_some_and(deletes_claims));
        refused.then_some(
            "refused: with whenScaled: Delete, scaling to zero would delete its volume claims; \
             set whenScaled: Retain, or annotate it fleetcast.io/on-suspend: Ignore",
        )
    }

    /// Why applying `manifest` to `live`, which is stopping, would destroy data: its last Pods would take their claims
    /// with them.
    pub fn reason_to_wait(&self, live: &Value, manifest: &Value) -> Option<&'static str> {
        let has_pods = live["status"]["replicas"].as_i64().is_some_and(|replicas| replicas > 0);
        (self.kind.as_str() == "StatefulSet.apps" && has_pods && deletes_claims(manifest) && !deletes_claims(live))
            .then_some("whenScaled: Delete is not applied until its Pods have stopped, or their volume claims would go")
    }

    /// `live` as it would be had it never been suspended.
    pub fn running<'v>(&self, live: &'v Value) -> Cow<'v, Value> {
        if !self.is_marked(live) {
            return Cow::Borrowed(live);
        }
        let mut running = live.clone();
        for (path, saved) in saved(live) {
            match saved.value {
                Some(value) => pointer::set(&mut running, &path, value),
                None => drop(pointer::remove(&mut running, &path)),
            }
        }
        pointer::unannotate(&mut running, RESUME);
        pointer::unannotate(&mut running, self.suspend_key);
        Cow::Owned(running)
    }

    /// `live`, stopped. What an earlier suspension saved stays saved, whatever someone has set the field to since.
    pub fn stopped(&self, live: &Value, manifest: Option<&Value>) -> Result<Value, RulePanic> {
        let earlier = saved(live);
        let is_declared = |path: &str| match earlier.get(path) {
            Some(saved) => saved.declared,
            None => manifest.is_some_and(|manifest| manifest.pointer(path).is_some()),
        };
        self.overlay(self.running(live).into_owned(), is_declared)
    }

    /// The body to apply so that the object is or stays stopped, and resumes to what `body` declares.
    pub fn stopped_manifest(&self, mut body: Value, live: Option<&Value>) -> Result<Value, RulePanic> {
        let declared = body.clone();
        for (path, saved) in live.map(saved).unwrap_or_default() {
            if let Saved { value: Some(value), declared: false } = saved
                && body.pointer(&path).is_none()
            {
                pointer::set(&mut body, &path, value);
            }
        }
        self.overlay(body, |path| declared.pointer(path).is_some())
    }

    fn overlay(&self, mut object: Value, is_declared: impl Fn(&str) -> bool) -> Result<Value, RulePanic> {
        let mut saved = BTreeMap::new();
        for (path, value) in self.fields(&object)? {
            saved.insert(path.clone(), Saved { value: object.pointer(&path).cloned(), declared: is_declared(&path) });
            pointer::set(&mut object, &path, value);
        }
        if !saved.is_empty() {
            pointer::annotate(&mut object, RESUME, json!(saved).to_string());
        }
        pointer::annotate(&mut object, self.suspend_key, "true");
        Ok(object)
    }

    /// `schema_confirms` says that the kind's CRD has `status.suspended`.
    pub fn stop(&self, live: &Value, schema_confirms: bool) -> Result<Stop, RulePanic> {
        let unless = |pending: bool, why, otherwise| if pending { Stop::Pending(why) } else { otherwise };
        if let Some(stopped) = self.rules.ask(self.kind, |rules| rules.has_stopped(live))? {
            return Ok(unless(!stopped, "waiting for it to stop", Stop::Confirmed));
        }
        let status = &live["status"];
        let any = |counters: &[&str]| counters.iter().any(|counter| status[counter].as_i64().unwrap_or(0) > 0);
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
            _ if has_replicas(self.kind) => unless(unobserved || any(&["replicas"]), pods, Stop::OnceItsPodsAreGone),
            _ if self.kind.is_custom() => {
                let condition =
                    status["conditions"].as_array().into_iter().flatten().find(|found| found["type"] == "Suspended");
                let confirms = schema_confirms || self.option == OnSuspend::Confirm || condition.is_some();
                if status["suspended"] == true || condition.is_some_and(|condition| condition["status"] == "True") {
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

fn deletes_claims(stateful_set: &Value) -> bool {
    stateful_set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

fn has_replicas(kind: &Kind) -> bool {
    matches!(kind.as_str(), "Deployment.apps" | "StatefulSet.apps" | "ReplicaSet.apps" | "ReplicationController")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::annotations::SUSPENDED;

    fn with<T>(kind: &str, option: OnSuspend, test: impl FnOnce(Suspender) -> T) -> T {
        test(Suspender { rules: &RulesByKind::default(), suspend_key: SUSPENDED, kind: &Kind::parse(kind), option })
    }

    fn object(spec: &Value) -> Value {
        json!({"metadata": {"annotations": {"kept": "yes"}, "generation": 2}, "spec": spec})
    }

    #[test]
    fn each_kind_stops_by_its_own_field_and_resumes_exactly() {
        let selector = |selector| json!({"template": {"spec": {"nodeSelector": selector}}});
        let cases = [
            ("Deployment.apps", OnSuspend::ByKind, json!({"replicas": 7}), json!({"replicas": 0})),
            ("Job.batch", OnSuspend::ByKind, json!({}), json!({"suspend": true})),
            ("CronJob.batch", OnSuspend::ByKind, json!({"suspend": true}), json!({"suspend": true})),
            (
                "DaemonSet.apps",
                OnSuspend::ByKind,
                selector(json!({"os": "x"})),
                selector(json!({"os": "x", NO_NODE: "true"})),
            ),
            ("Db.example.com", OnSuspend::ByKind, json!({"replicas": 3}), json!({"replicas": 3})),
            ("Db.example.com", OnSuspend::Scale, json!({"replicas": 3}), json!({"replicas": 0})),
        ];
        for (kind, option, running, expected) in cases {
            with(kind, option, |suspender| {
                let running = object(&running);
                let stopped = suspender.stopped(&running, None).unwrap();
                assert_eq!(
                    (&stopped["spec"], pointer::annotation(&stopped, SUSPENDED)),
                    (&expected, Some("true")),
                    "{kind}"
                );
                assert_eq!(suspender.stopped(&stopped, None).unwrap(), stopped, "{kind}");
                assert_eq!(*suspender.running(&stopped), running, "{kind}");
            });
        }
    }

    #[test]
    fn what_is_saved_has_a_fixed_format_and_survives_someone_scaling_up() {
        with("Deployment.apps", OnSuspend::ByKind, |suspender| {
            let running = object(&json!({"replicas": 7}));
            let stopped = suspender.stopped(&running, Some(&running)).unwrap();
            assert_eq!(
                pointer::annotation(&stopped, RESUME),
                Some(r#"{"/spec/replicas":{"declared":true,"value":7}}"#)
            );
            let mut scaled = stopped.clone();
            scaled["spec"]["replicas"] = json!(2);
            assert_eq!(suspender.stopped(&scaled, None).unwrap(), stopped);
        });
    }

    #[test]
    fn an_edit_while_suspended_resumes_as_it_would_have_run() {
        let (seven, omitted) = (object(&json!({"replicas": 7})), object(&json!({})));
        let cases = [
            (&seven, object(&json!({"replicas": 3})), json!(3)),
            (&seven, omitted.clone(), json!(null)),
            (&omitted, omitted.clone(), json!(7)),
        ];
        for (first_manifest, edited, expected) in cases {
            with("Deployment.apps", OnSuspend::ByKind, |suspender| {
                let live = suspender.stopped(&seven, Some(first_manifest)).unwrap();
                let applied = suspender.stopped_manifest(edited, Some(&live)).unwrap();
                assert_eq!(applied["spec"]["replicas"], 0);
                assert_eq!(suspender.running(&applied)["spec"]["replicas"], expected);
            });
        }
    }

    #[test]
    fn only_the_members_status_confirms_a_stop() {
        let stop = |kind, option, status: Value| {
            let live = json!({"metadata": {"generation": 2}, "status": status});
            with(kind, option, |suspender| suspender.stop(&live, false).unwrap())
        };
        let condition = |status| json!({"conditions": [{"type": "Suspended", "status": status}]});
        let pending = [
            ("Deployment.apps", OnSuspend::ByKind, json!({"observedGeneration": 1})),
            ("StatefulSet.apps", OnSuspend::ByKind, json!({"observedGeneration": 2, "replicas": 1})),
            ("Job.batch", OnSuspend::ByKind, json!({"terminating": 1})),
            ("CronJob.batch", OnSuspend::ByKind, json!({"active": [{}]})),
            ("Db.example.com", OnSuspend::Confirm, json!({})),
            ("Db.example.com", OnSuspend::ByKind, condition("False")),
        ];
        for (kind, option, status) in pending {
            assert!(matches!(stop(kind, option, status), Stop::Pending(_)), "{kind}");
        }
        assert_eq!(
            stop("Deployment.apps", OnSuspend::ByKind, json!({"observedGeneration": 2})),
            Stop::OnceItsPodsAreGone
        );
        assert_eq!(stop("Db.example.com", OnSuspend::ByKind, condition("True")), Stop::Confirmed);
        assert_eq!(stop("Db.example.com", OnSuspend::ByKind, json!({})), Stop::MayStillRun);
        assert_eq!(stop("ConfigMap", OnSuspend::ByKind, json!(null)), Stop::NotWaitedFor);
    }
}
