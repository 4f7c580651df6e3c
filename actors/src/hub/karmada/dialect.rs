//! The ways in which Karmada treats a member object differently from a native Work.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    interpreters::Interpreters,
    marks::{KarmadaMarks, TEMPLATE_GENERATION},
    reflect, retain,
    status::{ReflectedStatus, ResourceHealth},
};
use crate::{
    api::{Health, OnConflict},
    object::{Live, identity::Kind, pointer},
    rules::{
        dialect::{HubDialect, SkippedUpdate},
        drift,
        kind_rules::{RulePanic, RulesByKind},
        manifest::{desired::Desired, options::Options},
        marks::Marks,
    },
};

pub(super) const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";

pub(super) struct KarmadaDialect(pub Arc<Interpreters>);

impl HubDialect for KarmadaDialect {
    /// Karmada sets no field manager, so the API server uses the names of Karmada's programs.
    fn predecessors(&self) -> &[&str] {
        &["karmada-controller-manager", "karmada-agent"]
    }

    fn adjust(&self, manifest: &Value, options: &mut Options) {
        if pointer::annotation(manifest, CONFLICT_RESOLUTION) == Some("overwrite") {
            options.on_conflict = OnConflict::Adopt;
        }
        let is_deployment = manifest["apiVersion"] == "apps/v1" && manifest["kind"] == "Deployment";
        if is_deployment && manifest["metadata"]["labels"][RETAIN_REPLICAS] == "true" {
            options.ignore_replicas();
        }
        options.retain = retain::rule(manifest);
        options.keeps_last_applied = true;
    }

    fn skip_update(&self, kind: &Kind, desired: &Desired, ours: Option<&Live>) -> Option<SkippedUpdate> {
        let (_, version) = Kind::of(desired.body["apiVersion"].as_str()?, "");
        let why = self.0.reason_to_withhold(kind, version)?;
        let delivered = ours.is_some_and(|live| was_delivered(desired, live));
        Some(if delivered { SkippedUpdate::AlreadyDelivered } else { SkippedUpdate::Withheld(why) })
    }

    fn report(
        &self,
        kinds: &RulesByKind,
        kind: &Kind,
        object: &Value,
        fields: &[Vec<String>],
    ) -> Result<Option<Value>, RulePanic> {
        let health = match kinds.ask(kind, |rules| rules.health(object))? {
            Some((Health::Unknown, _)) => ResourceHealth::Unknown,
            Some((Health::Ready, _)) => ResourceHealth::Healthy,
            None if reflect::is_healthy(object) => ResourceHealth::Healthy,
            _ => ResourceHealth::Unhealthy,
        };
        let status = kinds.ask(kind, |rules| rules.mirror(object))?.or_else(|| reflect::status(object));
        let status = status.and_then(|status| pointer::narrow(status, fields)).filter(Value::is_object);
        Ok(Some(json!(ReflectedStatus { health, status })))
    }

    fn shows_health(&self) -> bool {
        false
    }

    fn reruns(&self) -> bool {
        true
    }

    fn awaits_deletion(&self) -> bool {
        false
    }
}

/// Whether this manifest is the last that was written to the object.
///
/// A field that differs may be a value that Karmada retained. So the fields are compared only if neither our hash nor
/// the template's generation is available.
fn was_delivered(desired: &Desired, live: &Live) -> bool {
    if let Some(hash) = KarmadaMarks.hash(&live.object).filter(|_| !live.has_predecessor_entry) {
        return hash == desired.hash;
    }
    match pointer::annotation(&desired.body, TEMPLATE_GENERATION) {
        Some(generation) => pointer::annotation(&live.object, TEMPLATE_GENERATION) == Some(generation),
        None => drift::diffs(&desired.enforced_on(&live.object), &live.object, None, true).is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::manifest::desired::tests::desired;

    #[test]
    fn what_karmada_wrote_is_judged_by_the_templates_generation_or_else_by_its_fields() {
        let service = |generation: Option<&str>, ip: &str, type_: &str| {
            let annotations: Value = generation.map(|number| (TEMPLATE_GENERATION, number)).into_iter().collect();
            let metadata = json!({"name": "web", "namespace": "ns", "annotations": annotations});
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": ip, "type": type_}})
        };
        let cases = [
            (Some("1"), service(Some("1"), "10.0.0.1", "NodePort"), true),
            (Some("2"), service(Some("1"), "10.0.0.1", "ClusterIP"), false),
            (None, service(None, "10.0.0.1", "ClusterIP"), true),
            (None, service(None, "10.0.0.2", "ClusterIP"), true),
            (None, service(None, "10.0.0.1", "NodePort"), false),
        ];
        for (generation, object, expected) in cases {
            let mut desired = desired(&service(generation, "10.0.0.1", "ClusterIP"));
            desired.options.retain = retain::rule(&desired.body);
            let live = Live { object, has_predecessor_entry: true, ..Live::default() };
            assert_eq!(was_delivered(&desired, &live), expected, "{generation:?} {live:?}");
        }
    }
}
