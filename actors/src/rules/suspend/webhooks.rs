//! Which workloads a resumption itself depends on: the servers of admission webhooks that fail closed.

use serde_json::{Map, Value};

use crate::{api::names::is_dns_label, object::identity::Key};

/// What is written between the start of a resumption and a server's first answer: each API group, with resources.
const NEEDED_TO_RESUME: [(&str, &[&str]); 3] = [
    ("apps", &["deployments", "statefulsets", "daemonsets", "replicasets", "controllerrevisions"]),
    ("", &["pods", "pods/binding", "pods/status", "bindings", "endpoints", "replicationcontrollers"]),
    ("discovery.k8s.io", &["endpointslices"]),
];

/// A webhook without whose server no workload can be started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockingWebhook {
    pub service: Key,
    pub name: String,
}

/// `configuration` is a ValidatingWebhookConfiguration or a MutatingWebhookConfiguration, or a manifest of one.
///
/// Selectors and match conditions are not read. A webhook that exempts its own server still blocks the other workloads.
pub(crate) fn blocking_webhooks(configuration: &Value) -> impl Iterator<Item = BlockingWebhook> {
    let blocks =
        |webhook: &&Value| webhook["failurePolicy"] != "Ignore" && items(&webhook["rules"]).any(is_needed_to_resume);
    items(&configuration["webhooks"]).filter(blocks).filter_map(|webhook| {
        let service = &webhook["clientConfig"]["service"];
        // A manifest has not been validated, and these go into a request's path.
        let [namespace, name] =
            ["namespace", "name"].map(|field| service[field].as_str().filter(|text| is_dns_label(text)));
        let service = Key::new(namespace?, name?);
        Some(BlockingWebhook { service, name: webhook["name"].as_str()?.to_owned() })
    })
}

fn is_needed_to_resume(rule: &Value) -> bool {
    let has = |field: &str, wanted: &str| items(&rule[field]).any(|found| found == wanted || found == "*");
    let covers = |resource: &&str| {
        let (name, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        items(&rule["resources"]).filter_map(Value::as_str).any(|pattern| {
            let pattern = pattern.split_once('/').unwrap_or((pattern, ""));
            [name, "*"].contains(&pattern.0) && [subresource, "*"].contains(&pattern.1)
        })
    };
    (has("operations", "CREATE") || has("operations", "UPDATE"))
        && rule["scope"] != "Cluster"
        && NEEDED_TO_RESUME.iter().any(|(group, resources)| has("apiGroups", group) && resources.iter().any(covers))
}

/// Whether a Service with this selector sends requests to the Pods of `workload`.
pub(crate) fn selects(selector: &Map<String, Value>, workload: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhook_blocks_if_it_fails_closed_on_a_write_that_a_resumption_needs() {
        let cases = [
            (json!(null), "apps", "deployments", "UPDATE", true),
            (json!("Fail"), "", "pods", "CREATE", true),
            (json!("Fail"), "*", "*", "*", true),
            (json!("Fail"), "", "*/binding", "CREATE", true),
            (json!("Fail"), "", "pods/*", "CREATE", true),
            (json!("Ignore"), "", "pods", "CREATE", false),
            (json!("Fail"), "", "pods", "DELETE", false),
            (json!("Fail"), "", "pods/exec", "*", false),
            (json!("Fail"), "example.com", "*/*", "*", false),
            (json!("Fail"), "networking.k8s.io", "ingresses", "*", false),
        ];
        for (policy, group, resource, operation, blocks) in cases {
            let configuration = json!({"webhooks": [{
                "name": "check.example.com", "failurePolicy": policy,
                "clientConfig": {"service": {"namespace": "policy", "name": "check"}},
                "rules": [{"apiGroups": [group], "resources": [resource], "operations": [operation]}],
            }]});
            let expected = BlockingWebhook { service: Key::new("policy", "check"), name: "check.example.com".into() };
            let found: Vec<_> = blocking_webhooks(&configuration).collect();
            assert_eq!(found, Vec::from_iter(blocks.then_some(expected)), "{configuration}");
        }
    }
}
