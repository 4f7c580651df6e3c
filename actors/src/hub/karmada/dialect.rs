//! The ways in which Karmada treats a member object differently from a native Work.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    interpreters::{Interpreters, KindInterpreter},
    marks::WORK_NAME,
    overwritten, reflect, retain,
    status::{ReflectedStatus, ReportedEntry, ResourceHealth},
};
use crate::{
    api::{Health, OnConflict},
    object::{identity::Kind, pointer},
    rules::{
        dialect::{HubDialect, Interpreter, Reflection, RuleFailure},
        kind_rules::{RulePanic, RulesByKind},
        manifest::options::Options,
    },
};

pub(super) const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";

pub(super) struct KarmadaDialect(pub Arc<Interpreters>);

impl KarmadaDialect {
    fn interpreter_of(&self, object: &Value) -> Arc<KindInterpreter> {
        let (api_version, kind) = reflect::type_of(object);
        let (kind, version) = Kind::of(api_version, kind);
        self.0.for_kind(&kind, version)
    }
}

impl HubDialect for KarmadaDialect {
    fn predecessors(&self) -> &[&str] {
        &overwritten::FIELD_MANAGERS
    }

    fn mark_of_predecessors(&self) -> Option<&str> {
        Some(WORK_NAME)
    }

    fn with_all_fields_of_predecessors(&self, live: Value, manifest: &Value, retained: &[String]) -> Value {
        overwritten::give_to_karmada(live, manifest, retained)
    }

    fn adjust(&self, manifest: &Value, options: &mut Options) {
        if pointer::annotation(manifest, CONFLICT_RESOLUTION) == Some("overwrite") {
            options.on_conflict = OnConflict::Adopt;
        }
        options.keeps_last_applied = true;
        options.drops_unknown_fields = true;

        // An interpreter's retain rule replaces the built-in one.
        let interpreter = self.interpreter_of(manifest);
        if interpreter.retains() {
            return;
        }
        let is_deployment = reflect::type_of(manifest) == ("apps/v1", "Deployment");
        if is_deployment && manifest["metadata"]["labels"][RETAIN_REPLICAS] == "true" {
            options.ignore_replicas();
        }
        options.retain =
            if interpreter.lacks_bundled() { retain::in_place_of_bundled(manifest) } else { retain::rule(manifest) };
    }

    fn interpreter(&self, object: &Value) -> Option<Arc<dyn Interpreter>> {
        Some(self.interpreter_of(object))
    }

    fn report(
        &self,
        rules: &RulesByKind,
        kind: &Kind,
        object: &Value,
        fields: &[Vec<String>],
        reflection: &Reflection,
    ) -> Result<Option<Value>, RulePanic> {
        let mut entry = entry(rules, &self.interpreter_of(object), kind, object, reflection)?;
        entry.reflected.status = entry.reflected.status.and_then(|status| pointer::narrow(status, fields));
        Ok(Some(json!(entry)))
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

/// An embedder's rule comes first, then the interpreter's answer, and then Karmada's built-in rule.
pub(super) fn entry(
    rules: &RulesByKind,
    interpreter: &KindInterpreter,
    kind: &Kind,
    object: &Value,
    reflection: &Reflection,
) -> Result<ReportedEntry, RulePanic> {
    let of_flag = |is_healthy| if is_healthy { ResourceHealth::Healthy } else { ResourceHealth::Unhealthy };
    let message = |failure: &RuleFailure| Some(failure.message.clone());
    let (health, health_failure) = match (rules.ask(kind, |rules| rules.health(object))?, &reflection.health) {
        (Some((Health::Unknown, _)), _) => (ResourceHealth::Unknown, None),
        (Some((health, _)), _) => (of_flag(health == Health::Ready), None),
        (None, Some(Ok(is_healthy))) => (of_flag(*is_healthy), None),
        (None, Some(Err(failure))) => (ResourceHealth::Unknown, message(failure)),
        (None, None) if interpreter.lacks_bundled() => (ResourceHealth::Unknown, None),
        (None, None) => (of_flag(reflect::is_healthy(object)), None),
    };
    let (status, status_failure) = match (rules.ask(kind, |rules| rules.mirror(object))?, &reflection.status) {
        (Some(status), _) => (Some(status), None),
        (None, Some(Ok(status))) => (Some(status.clone()), None),
        (None, Some(Err(failure))) => (None, message(failure)),
        (None, None) => (reflect::status(object), None),
    };
    let reflected = ReflectedStatus { health, status: status.filter(Value::is_object) };
    Ok(ReportedEntry { reflected, status_failure, health_failure })
}
