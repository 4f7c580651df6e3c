//! Judges objects from files, with the rules that a manager uses.

use serde_json::Value;

use super::{Decider, Question};
use crate::{
    api::{Health, KindPolicy},
    object::identity::Kind,
    rules::{
        health::{schema::StatusSchema, volumes},
        kind_policy::KindPolicies,
        kind_rules::RulesByKind,
        manifest::options::HealthAnnotations,
    },
};

/// One object's health, and which rule decided.
#[derive(Debug, serde::Serialize)]
pub struct OfflineVerdict {
    /// As a Work's status would give it.
    pub health: Health,
    /// Such as `KindPolicy databases` or `conventions`.
    pub rule: String,
    /// Why the object is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Judges objects with no cluster.
pub struct OfflineJudge {
    policies: KindPolicies,
    /// The CRDs and StorageClasses that a manager would read from the member.
    context: Vec<Value>,
}

impl OfflineJudge {
    /// Fails if a policy is invalid, or has a rival. `objects` are all those that are to be judged.
    pub fn new(policies: Vec<KindPolicy>, objects: impl Iterator<Item = Value>) -> Result<Self, String> {
        let titled =
            |policy: KindPolicy| (format!("KindPolicy {}", policy.metadata.name.unwrap_or_default()), policy.spec);
        let is_context =
            |object: &Value| object["kind"] == "CustomResourceDefinition" || object["kind"] == "StorageClass";
        let policies = KindPolicies::checked(policies.into_iter().map(titled))?;
        Ok(Self { policies, context: objects.filter(is_context).collect() })
    }

    /// The object's own annotations count as its manifest's.
    pub fn judge(&self, object: &Value) -> OfflineVerdict {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let (kind, version) = Kind::of(api_version, kind);
        let defines_kind =
            |crd: &&Value| crd["spec"]["group"] == kind.group() && crd["spec"]["names"]["kind"] == kind.name();
        let schema = self
            .context
            .iter()
            .find(defines_kind)
            .and_then(|crd| StatusSchema::of_crd(crd.to_string().as_bytes(), version));
        let question = Question {
            annotations: HealthAnnotations::read(object),
            policy: self.policies.get(&kind).cloned(),
            suspend_policy: None,
            expects_status: schema.is_some_and(|schema| schema.reports_health),
            kind,
        };
        let verdict = match question.answer(&RulesByKind::default(), object) {
            Ok(verdict) => verdict,
            Err(panic) => {
                return OfflineVerdict {
                    health: Health::Failed,
                    rule: String::new(),
                    message: Some(panic.to_string()),
                };
            }
        };
        let rule = verdict.decided_by.to_string();
        let class = volumes::class_of_unused_claim(&question.kind, object)
            .filter(|_| verdict.decided_by == Decider::BuiltInKind);
        if class.is_some_and(|name| {
            self.context.iter().any(|found| found["metadata"]["name"] == name && volumes::binds_late(found))
        }) {
            return OfflineVerdict { health: Health::Ready, rule, message: None };
        }
        OfflineVerdict { health: verdict.assessment.health, rule, message: verdict.assessment.message }
    }
}
