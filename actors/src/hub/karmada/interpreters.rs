//! Tracks which kinds have a Lua or webhook interpreter for retention, status or health. Fleetcast runs none of these
//! interpreters.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use crate::object::identity::Kind;

/// The kinds for which Karmada ships Lua rules.
const BUNDLED: [(&str, &str, &[&str]); 14] = [
    (
        "apps.kruise.io",
        "v1alpha1",
        &["AdvancedCronJob", "BroadcastJob", "CloneSet", "DaemonSet", "SidecarSet", "UnitedDeployment"],
    ),
    ("apps.kruise.io", "v1beta1", &["StatefulSet"]),
    ("argoproj.io", "v1alpha1", &["Workflow"]),
    ("batch.volcano.sh", "v1alpha1", &["Job"]),
    ("flink.apache.org", "v1beta1", &["FlinkDeployment"]),
    ("helm.toolkit.fluxcd.io", "v2beta1", &["HelmRelease"]),
    ("kubeflow.org", "v1", &["Notebook", "PyTorchJob", "TFJob"]),
    ("kubeflow.org", "v2beta1", &["MPIJob"]),
    ("kustomize.toolkit.fluxcd.io", "v1", &["Kustomization"]),
    ("kyverno.io", "v1", &["ClusterPolicy", "Policy"]),
    ("ray.io", "v1", &["RayCluster", "RayJob", "RayService"]),
    ("source.toolkit.fluxcd.io", "v1", &["GitRepository"]),
    ("source.toolkit.fluxcd.io", "v1beta2", &["Bucket", "HelmChart", "HelmRepository", "OCIRepository"]),
    ("sparkoperator.k8s.io", "v1beta2", &["SparkApplication"]),
];

/// A rule as a webhook configuration has it. `*` matches anything.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    kinds: Vec<String>,
    operations: Vec<String>,
}

impl Rule {
    fn covers(&self, kind: &Kind, version: &str, operation: &str) -> bool {
        let lists = [
            (&self.api_groups, kind.group()),
            (&self.api_versions, version),
            (&self.kinds, kind.name()),
            (&self.operations, operation),
        ];
        lists.iter().all(|(list, wanted)| list.iter().any(|found| found == "*" || found == wanted))
    }
}

const RETAIN: &str = "Retain";
/// The operations of the controllers that Fleetcast replaces, each with its field in a customization. Karmada still
/// runs the other operations.
const OPERATIONS: [(&str, &str); 3] =
    [(RETAIN, "retention"), ("InterpretStatus", "statusReflection"), ("InterpretHealth", "healthInterpretation")];

/// Reads a customization or a webhook configuration.
fn rules(object: &Value) -> Vec<Rule> {
    let (target, scripts) = (&object["spec"]["target"], &object["spec"]["customizations"]);
    if let (Some(api_version), Some(kind)) = (target["apiVersion"].as_str(), target["kind"].as_str()) {
        let (kind, version) = Kind::of(api_version, kind);
        let written = OPERATIONS.iter().filter(|(_, field)| !scripts[field].is_null());
        return vec![Rule {
            api_groups: vec![kind.group().to_owned()],
            api_versions: vec![version.to_owned()],
            kinds: vec![kind.name().to_owned()],
            operations: written.map(|(operation, _)| (*operation).to_owned()).collect(),
        }];
    }
    let webhooks = object["webhooks"].as_array().into_iter().flatten();
    let rules = webhooks.filter_map(|webhook| webhook["rules"].as_array()).flatten();
    rules.filter_map(|rule| Rule::deserialize(rule).ok()).collect()
}

pub(super) struct Interpreters {
    /// By source, which is the kind and name of the hub resource that has the rules.
    rules: RwLock<BTreeMap<String, Vec<Rule>>>,
    /// The kinds that are updated in spite of a retain rule.
    ignored: BTreeSet<String>,
}

impl Interpreters {
    pub fn new(ignored: BTreeSet<String>) -> Self {
        Self { rules: RwLock::default(), ignored }
    }

    /// Replaces the rules of `source` with those in `object`, which is null if the resource was deleted. Returns
    /// whether any rule has changed.
    pub fn set(&self, source: String, object: &Value) -> bool {
        let rules = rules(object);
        let mut known = self.rules.write();
        let changed = known.remove(&source).unwrap_or_default() != rules;
        if !rules.is_empty() {
            known.insert(source, rules);
        }
        changed
    }

    pub fn sources(&self) -> Vec<String> {
        self.rules.read().keys().cloned().collect()
    }

    fn source(&self, kind: &Kind, version: &str, operation: &str) -> Option<String> {
        let known = self.rules.read();
        let found = known.iter().find(|(_, rules)| rules.iter().any(|rule| rule.covers(kind, version, operation)));
        found.map(|(source, _)| source.clone())
    }

    /// If objects of this kind must not be updated, the reason.
    pub fn reason_to_withhold(&self, kind: &Kind, version: &str) -> Option<String> {
        let source = self.source(kind, version, RETAIN).filter(|_| !self.ignored.contains(kind.as_str()))?;
        Some(format!(
            "{kind} is not updated, because the retain rule in the {source} is not run; \
             to update without it, start the manager with --ignore-retain-rules={kind}"
        ))
    }

    /// A warning for the administrator, if this kind has an interpreter that is not run.
    pub fn warning(&self, kind: &Kind, version: &str) -> Option<String> {
        let is_bundled = || {
            BUNDLED.iter().any(|(group, bundled, kinds)| {
                (*group, *bundled) == (kind.group(), version) && kinds.contains(&kind.name())
            })
        };
        self.reason_to_withhold(kind, version).or_else(|| {
            let rules = match OPERATIONS.iter().find_map(|(operation, _)| self.source(kind, version, operation)) {
                Some(source) => format!("the rules in the {source}"),
                None if is_bundled() => "Karmada's bundled rules".to_owned(),
                None => return None,
            };
            Some(format!("{rules} are not run for {kind}, so its retention, status and health follow the defaults"))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_retain_rule_withholds_updates_and_only_rules_that_we_replace_warn() {
        let lua = |field: &str| json!({"spec": {"target": {"apiVersion": "x.io/v1", "kind": "Db"}, "customizations": {field: {"luaScript": ""}}}});
        let webhook = |version, operation| {
            let rule =
                json!({"apiGroups": ["*"], "apiVersions": [version], "kinds": ["Db"], "operations": [operation]});
            json!({"webhooks": [{"rules": [rule]}]})
        };
        let cases = [
            (lua("retention"), true, true),
            (lua("healthInterpretation"), false, true),
            (lua("replicaResource"), false, false),
            (webhook("v1", "*"), true, true),
            (webhook("*", "InterpretStatus"), false, true),
            (webhook("v2", "Retain"), false, false),
            (Value::Null, false, false),
        ];
        let (kind, interpreters) = (Kind::parse("Db.x.io"), Interpreters::new(BTreeSet::new()));
        for (object, withholds, warns) in cases {
            assert!(interpreters.set("source".into(), &object) && !interpreters.set("source".into(), &object));
            let found =
                (interpreters.reason_to_withhold(&kind, "v1").is_some(), interpreters.warning(&kind, "v1").is_some());
            assert_eq!(found, (withholds, warns), "{object}");
        }
        let bundled = Kind::parse("RayJob.ray.io");
        assert!(
            interpreters.warning(&bundled, "v1").is_some() && interpreters.reason_to_withhold(&bundled, "v1").is_none()
        );
    }
}
