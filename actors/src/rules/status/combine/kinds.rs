//! The rules that combine an object's statuses, for each built-in kind.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Statuses;

const REPLICA_COUNTERS: &[&str] = &[
    "replicas",
    "currentReplicas",
    "updatedReplicas",
    "fullyLabeledReplicas",
    "readyReplicas",
    "availableReplicas",
    "unavailableReplicas",
    "terminatingReplicas",
];

const NODE_COUNTERS: &[&str] = &[
    "desiredNumberScheduled",
    "currentNumberScheduled",
    "updatedNumberScheduled",
    "numberMisscheduled",
    "numberReady",
    "numberAvailable",
    "numberUnavailable",
];

/// `None` for a kind without a rule.
pub(super) fn combine(group: &str, kind: &str, statuses: &Statuses<'_>) -> Option<Value> {
    let mut combined = Combined { statuses, fields: Map::new() };
    match (group, kind) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") | ("", "ReplicationController") => {
            combined.sum(REPLICA_COUNTERS);
        }
        ("apps", "DaemonSet") => combined.sum(NODE_COUNTERS),
        ("autoscaling", "HorizontalPodAutoscaler") => combined.sum(&["currentReplicas", "desiredReplicas"]),
        ("batch", "Job") => combined.job(),
        ("batch", "CronJob") => {
            combined.concatenate("active", Clone::clone);
            combined.latest("lastScheduleTime");
            combined.latest("lastSuccessfulTime");
        }
        ("policy", "PodDisruptionBudget") => combined.disruption_budget(),
        ("", "Service") | ("networking.k8s.io", "Ingress") => combined.load_balancer(),
        ("", "Pod") => {
            combined.phase(&["Failed", "Pending", "Running", "Succeeded"]);
            for list in ["initContainerStatuses", "containerStatuses"] {
                combined.concatenate(list, |container| pick(container, &["name", "ready", "state"]));
            }
        }
        ("", "PersistentVolumeClaim") => combined.phase(&["Lost", "Pending", "Bound"]),
        ("", "PersistentVolume") => combined.phase(&["Failed", "Pending", "Available", "Bound", "Released"]),
        _ => return None,
    }
    (!combined.fields.is_empty()).then(|| combined.fields.into())
}

struct Combined<'a> {
    statuses: &'a Statuses<'a>,
    fields: Map<String, Value>,
}

impl<'a> Combined<'a> {
    fn values(&self, field: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.statuses.iter().map(move |(_, status)| &status[field])
    }

    fn set(&mut self, field: &str, value: Option<impl Into<Value>>) {
        self.fields.extend(value.map(|value| (field.to_owned(), value.into())));
    }

    /// A counter that no member shows stays absent, since `status-fields` may have left it out.
    fn sum(&mut self, counters: &[&'a str]) {
        for counter in counters {
            self.set(counter, self.values(counter).filter_map(Value::as_i64).reduce(i64::saturating_add));
        }
    }

    /// API servers write times in UTC to the second, so they sort as text.
    fn latest(&mut self, field: &'a str) {
        self.set(field, self.values(field).filter_map(Value::as_str).max());
    }

    fn concatenate(&mut self, field: &'a str, keep: impl Fn(&Value) -> Value) {
        let items: Vec<Value> = self.values(field).flat_map(items).map(keep).collect();
        self.set(field, (!items.is_empty()).then_some(items));
    }

    /// Takes the first phase in `ranked` that any member reports. Any other value counts as Pending.
    fn phase(&mut self, ranked: &[&str]) {
        let known = |phase: &'a Value| phase.as_str().filter(|phase| ranked.contains(phase)).unwrap_or("Pending");
        let mut found: Vec<&str> = self.values("phase").map(known).collect();
        found.extend((!self.statuses.is_complete()).then_some("Pending"));
        self.set("phase", ranked.iter().copied().find(|phase| found.contains(phase)));
    }

    fn job(&mut self) {
        self.sum(&["active", "ready", "terminating", "succeeded", "failed"]);
        self.set("startTime", self.values("startTime").filter_map(Value::as_str).min());

        let showing = |type_: &str| {
            let holds = |list: &&Value| items(list).any(|found| found["type"] == type_ && found["status"] == "True");
            self.values("conditions").filter(holds).count()
        };
        let everywhere = |type_| self.statuses.is_complete() && showing(type_) == self.statuses.iter().count();
        let failed = showing("Failed") > 0;
        let complete = everywhere("Complete");
        let conditions = [
            ("FailureTarget", "JobFailed", failed || showing("FailureTarget") > 0),
            ("Failed", "JobFailed", failed),
            ("SuccessCriteriaMet", "CompletionsReached", everywhere("SuccessCriteriaMet")),
            ("Complete", "Completed", complete),
        ];
        let conditions: Vec<Value> = conditions
            .into_iter()
            .filter(|(.., holds)| *holds)
            .map(|(type_, reason, _)| json!({"type": type_, "status": "True", "reason": reason}))
            .collect();
        self.set("conditions", (!conditions.is_empty()).then_some(conditions));
        if complete {
            self.latest("completionTime");
        }
    }

    fn disruption_budget(&mut self) {
        self.sum(&["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"]);
        let mut pods = Map::new();
        for (cluster, status) in self.statuses.iter() {
            for (pod, time) in status["disruptedPods"].as_object().into_iter().flatten() {
                pods.insert(format!("{cluster}/{pod}"), time.clone());
            }
        }
        self.set("disruptedPods", (!pods.is_empty()).then_some(pods));
    }

    /// Lists each address once, with its ports from all members.
    fn load_balancer(&mut self) {
        const ADDRESS: [&str; 3] = ["hostname", "ip", "ipMode"];
        let mut addresses = BTreeMap::new();
        for ingress in self.values("loadBalancer").flat_map(|balancer| items(&balancer["ingress"])) {
            let key = (ingress["hostname"].is_null(), ADDRESS.map(|field| ingress[field].as_str()));
            let (_, ports) = addresses.entry(key).or_insert_with(|| (pick(ingress, &ADDRESS), BTreeMap::new()));
            for port in items(&ingress["ports"]) {
                ports.insert((port["port"].as_i64(), port["protocol"].as_str(), port["error"].as_str()), port);
            }
        }
        let mut ingress = Vec::new();
        for (mut address, ports) in addresses.into_values() {
            if !ports.is_empty() {
                address["ports"] = ports.into_values().cloned().collect();
            }
            ingress.push(address);
        }
        self.set("loadBalancer", (!ingress.is_empty()).then(|| json!({"ingress": ingress})));
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    Value::Object(fields.iter().filter_map(|&field| Some((field.to_owned(), object.get(field)?.clone()))).collect())
}
