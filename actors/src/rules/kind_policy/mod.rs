//! KindPolicies: their compiled form, and which one applies to a kind.

mod built_in;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

pub(crate) use self::built_in::built_in_policies;
use super::expression::Expression;
use crate::{
    api::{
        KindPolicySpec, SuspendPolicy,
        names::{is_dns_label, is_dns_subdomain},
    },
    object::{
        identity::{Kind, fingerprint},
        pointer,
    },
};

const MAX_FIELDS_TO_SET: usize = 16;
const MAX_POINTER_BYTES: usize = 400;
const MAX_POINTER_DEPTH: usize = 16;
const MAX_VALUE_BYTES: usize = 4096;

/// An expression, with the name of the field or annotation that it came from.
#[derive(Clone)]
pub(crate) struct NamedExpression {
    pub name: &'static str,
    pub expression: Arc<Expression>,
}

impl NamedExpression {
    /// The error names the expression.
    pub fn compile(name: &'static str, source: Option<&str>) -> Result<Option<Self>, String> {
        let expression = source.map(Expression::compile).transpose();
        let expression = expression.map_err(|error| format!("{name} is invalid: {error}"))?;
        Ok(expression.map(|expression| Self { name, expression }))
    }
}

pub(crate) struct HealthExpressions {
    pub failed: Option<NamedExpression>,
    pub ready: Option<NamedExpression>,
    pub message: Option<NamedExpression>,
}

/// One policy. Its parts are compiled when they are first used. If one part is invalid, the other still works.
pub(crate) struct CompiledPolicy {
    /// Such as `KindPolicy databases`.
    pub title: String,
    /// Changes with anything that the policy says.
    pub version: u64,
    spec: KindPolicySpec,
    health: OnceLock<Result<HealthExpressions, String>>,
    stopped: OnceLock<Result<Option<NamedExpression>, String>>,
}

impl CompiledPolicy {
    pub fn new(title: String, spec: KindPolicySpec) -> Arc<Self> {
        let version = fingerprint((&title, serde_json::to_string(&spec).ok()));
        Arc::new(Self { title, version, spec, health: OnceLock::new(), stopped: OnceLock::new() })
    }

    pub fn kind(&self) -> Kind {
        Kind::new(&self.spec.group, &self.spec.kind)
    }

    pub fn health(&self) -> Result<&HealthExpressions, &str> {
        let compile = || {
            let health = self.spec.health.clone().unwrap_or_default();
            Ok(HealthExpressions {
                failed: NamedExpression::compile("health.failed", health.failed.as_deref())?,
                ready: NamedExpression::compile("health.ready", health.ready.as_deref())?,
                message: NamedExpression::compile("health.message", health.message.as_deref())?,
            })
        };
        self.health.get_or_init(compile).as_ref().map_err(String::as_str)
    }

    pub fn has_suspend(&self) -> bool {
        self.spec.suspend.is_some()
    }

    /// Fails if any part of `suspend` is invalid.
    pub fn stopped(&self) -> Result<Option<&NamedExpression>, &str> {
        let compile = || {
            let Some(suspend) = &self.spec.suspend else { return Ok(None) };
            check_fields(suspend)?;
            NamedExpression::compile("suspend.stopped", suspend.stopped.as_deref())
        };
        self.stopped.get_or_init(compile).as_ref().map(Option::as_ref).map_err(String::as_str)
    }

    /// The fields that stop an object, and their values. `None` if the policy names none, or is invalid.
    pub fn fields_to_set(&self) -> Option<Vec<(String, Value)>> {
        let set = &self.spec.suspend.as_ref().filter(|_| self.stopped().is_ok())?.set;
        (!set.is_empty()).then(|| set.clone().into_iter().collect())
    }

    /// Why the policy, or a part of it, cannot be used.
    pub fn problem(&self) -> Option<&str> {
        let KindPolicySpec { group, kind, .. } = &self.spec;
        let is_kind = kind == "*" || is_dns_label(&kind.to_ascii_lowercase());
        if !is_kind || !group.is_empty() && !is_dns_subdomain(group) {
            return Some(
                "give the group in lower case and without a version, such as example.com, and the kind, such as Database",
            );
        }
        self.health().err().or_else(|| self.stopped().err())
    }
}

fn check_fields(suspend: &SuspendPolicy) -> Result<(), String> {
    if suspend.set.len() > MAX_FIELDS_TO_SET {
        return Err(format!("suspend.set has more than {MAX_FIELDS_TO_SET} fields"));
    }
    for (path, value) in &suspend.set {
        let segments: Vec<_> = pointer::segments(path).collect();
        let is_small = path.len() <= MAX_POINTER_BYTES && segments.len() <= MAX_POINTER_DEPTH;
        let why = match Vec::from_iter(segments.iter().map(|segment| &**segment))[..] {
            _ if !path.starts_with('/') || !is_small => "is not a short JSON pointer, such as /spec/paused",
            _ if value.is_null() || value.to_string().len() > MAX_VALUE_BYTES => "needs a value of at most 4096 bytes",
            _ if suspend.set.keys().any(|other| other != path && pointer::overlap(other, path)) => {
                "overlaps another field of the same policy"
            }
            ["metadata", "annotations" | "labels", key] if key.starts_with("fleetcast.io/") => "is Fleetcast's own",
            ["metadata", "annotations" | "labels", _] if value.is_string() => continue,
            ["metadata", "annotations" | "labels", _] => "needs a string; put the value in quotes",
            ["metadata" | "status" | "apiVersion" | "kind" | "data" | "stringData" | "", ..] => {
                "cannot stop an object; use a field of its spec, an annotation or a label, and write / in a key as ~1"
            }
            _ => continue,
        };
        return Err(format!("suspend.set is invalid: {path:?} {why}"));
    }
    Ok(())
}

/// The policies in use in one hub namespace, or the built-in ones.
#[derive(Default)]
pub(crate) struct KindPolicies(HashMap<Kind, Arc<CompiledPolicy>>);

impl KindPolicies {
    /// Of several policies for one kind, the first is used.
    pub fn new(policies: impl IntoIterator<Item = Arc<CompiledPolicy>>) -> Self {
        let mut by_kind = HashMap::new();
        for policy in policies {
            by_kind.entry(policy.kind()).or_insert(policy);
        }
        Self(by_kind)
    }

    /// Fails if a policy is invalid, or if two are for one kind. Each policy comes with its title.
    pub fn checked(specs: impl IntoIterator<Item = (String, KindPolicySpec)>) -> Result<Self, String> {
        let mut by_kind = HashMap::new();
        for (title, spec) in specs {
            let policy = CompiledPolicy::new(title, spec);
            if let Some(problem) = policy.problem() {
                return Err(format!("{}: {problem}", policy.title));
            }
            if by_kind.insert(policy.kind(), policy.clone()).is_some() {
                return Err(format!("{}: another policy is for {} too; merge them", policy.title, policy.kind()));
            }
        }
        Ok(Self(by_kind))
    }

    pub fn get(&self, kind: &Kind) -> Option<&Arc<CompiledPolicy>> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(kind).or_else(|| self.0.get(&Kind::new(kind.group(), "*")))
    }

    pub fn version_for(&self, kind: &Kind) -> Option<u64> {
        self.get(kind).map(|policy| policy.version)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(title: &str, kind: &str) -> Arc<CompiledPolicy> {
        CompiledPolicy::new(title.to_owned(), KindPolicySpec::new("x.io", kind))
    }

    #[test]
    fn a_policy_for_the_kind_beats_one_for_its_group_and_the_first_beats_its_rival() {
        let policies = KindPolicies::new([policy("all", "*"), policy("first", "Widget"), policy("rival", "Widget")]);
        let used = |kind| policies.get(&Kind::parse(kind)).map(|policy| policy.title.as_str());
        assert_eq!(["Widget.x.io", "Gadget.x.io", "Widget.y.io"].map(used), [Some("first"), Some("all"), None]);
    }

    #[test]
    fn a_suspension_may_set_only_what_it_can_restore_and_what_no_mark_depends_on() {
        for (pointer, value, is_allowed) in [
            ("/spec/paused", json!(true), true),
            ("/metadata/annotations/x.io~1paused", json!("true"), true),
            ("/metadata/annotations/x.io~1paused", json!(true), false),
            ("/metadata/annotations/x.io/paused", json!("true"), false),
            ("/metadata/annotations/fleetcast.io~1owner", json!("me"), false),
            ("/metadata/finalizers", json!([]), false),
            ("/status/paused", json!(true), false),
            ("/data/password", json!(""), false),
            ("spec.paused", json!(true), false),
            ("/spec/paused", json!(null), false),
            ("/spec/scale", json!({}), false),
        ] {
            let spec =
                KindPolicySpec::new("x.io", "Widget").suspend_with("/spec/scale/to", 0).suspend_with(pointer, value);
            let policy = CompiledPolicy::new(String::new(), spec);
            assert_eq!(policy.problem().is_none(), is_allowed, "{pointer}");
            assert_eq!(policy.fields_to_set().is_some(), is_allowed, "{pointer}");
        }
    }
}
