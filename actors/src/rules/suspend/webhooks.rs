//! Which workloads a resumption itself depends on: the servers of admission webhooks that fail closed, and of
//! conversion webhooks.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    api::names::is_dns_label,
    object::identity::{Key, Kind},
};

/// What is written between the start of a resumption and a server's first answer: each API group, with resources.
const NEEDED_TO_RESUME: [(&str, &[&str]); 3] = [
    ("apps", &["deployments", "statefulsets", "daemonsets", "replicasets", "controllerrevisions"]),
    ("", &["pods", "pods/binding", "pods/status", "bindings", "endpoints", "replicationcontrollers"]),
    ("discovery.k8s.io", &["endpointslices"]),
];
/// The default port of a webhook, both for a URL and for a Service.
const HTTPS: u16 = 443;

/// A webhook without whose server no workload can be started, or no object of some listed kind can be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlockingWebhook {
    Service {
        name: String,
        service: Key,
    },
    Url {
        name: String,
        host: String,
        port: u16,
    },
    /// Stands for the webhooks that the member's credentials may not list.
    Unseen,
}

/// `configuration` is a ValidatingWebhookConfiguration or a MutatingWebhookConfiguration, or a manifest of one.
///
/// Selectors and match conditions are not read. A webhook that exempts its own server still blocks the other workloads.
pub(crate) fn blocking_webhooks(configuration: &Value) -> impl Iterator<Item = BlockingWebhook> {
    let blocks =
        |webhook: &&Value| webhook["failurePolicy"] != "Ignore" && items(&webhook["rules"]).any(is_needed_to_resume);
    let webhooks = items(&configuration["webhooks"]).filter(blocks);
    webhooks.filter_map(|webhook| BlockingWebhook::at(webhook["name"].as_str()?.to_owned(), &webhook["clientConfig"]))
}

/// The kind that a CRD defines, and its conversion webhook, if it has one. The CRD's schemas are not decoded.
pub(crate) fn conversion_webhook(crd: &[u8]) -> Option<(Kind, BlockingWebhook)> {
    #[derive(Deserialize)]
    struct Crd {
        spec: CrdSpec,
    }
    #[derive(Deserialize)]
    struct CrdSpec {
        group: String,
        names: Value,
        conversion: Value,
    }
    let CrdSpec { group, names, conversion } = serde_json::from_slice::<Crd>(crd).ok()?.spec;
    let kind = Kind::new(&group, names["kind"].as_str()?);
    let webhook = BlockingWebhook::at(format!("that converts {kind}"), &conversion["webhook"]["clientConfig"])?;
    Some((kind, webhook))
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

impl BlockingWebhook {
    fn at(name: String, client_config: &Value) -> Option<Self> {
        if let Some(url) = client_config["url"].as_str() {
            let url: http::Uri = url.parse().ok()?;
            let host = url.host()?.trim_matches(['[', ']', '.']).to_ascii_lowercase();
            return Some(Self::Url { name, host, port: url.port_u16().unwrap_or(HTTPS) });
        }
        // A manifest has not been validated, and these go into a request's path.
        let [namespace, service] = ["namespace", "name"]
            .map(|field| client_config["service"][field].as_str().filter(|text| is_dns_label(text)));
        Some(Self::Service { name, service: Key::new(namespace?, service?) })
    }

    /// Why its server is not stopped.
    pub fn explanation(&self) -> String {
        match self {
            Self::Service { name, .. } => format!("a resumption needs its webhook {name}"),
            Self::Url { name, .. } => format!(
                "it may serve the URL of the webhook {name}, which a resumption needs; if it does not, give it \
                 on-suspend: Scale"
            ),
            Self::Unseen => format!(
                "it serves port {HTTPS}, as the server of a webhook does, and Fleetcast may not list this member's \
                 webhooks; if it serves no webhook, give it on-suspend: Scale"
            ),
        }
    }

    /// Whether the API server may call the webhook through this Service, leaving routes aside.
    pub fn may_use(&self, key: &Key, service: &Value) -> bool {
        let spec = &service["spec"];
        let has_port = |field: &str, port: u16| items(&spec["ports"]).any(|found| found[field] == port);
        match self {
            Self::Service { service, .. } => service == key,
            Self::Unseen => has_port("port", HTTPS),
            Self::Url { host, port, .. } => {
                let load_balancers = items(&service["status"]["loadBalancer"]["ingress"]).map(|found| &found["ip"]);
                let mut addresses = items(&spec["clusterIPs"]).chain(items(&spec["externalIPs"])).chain(load_balancers);
                // Nothing on the member says which names lead to an external address.
                let is_external = spec["type"] == "LoadBalancer" || items(&spec["externalIPs"]).next().is_some();
                let may_have_name = is_external && host != "localhost" && host.parse::<IpAddr>().is_err();
                let has_host = may_have_name
                    || addresses.any(|address| address == host)
                    || host.split('.').take(2).eq([key.name(), key.namespace()]);
                has_host && has_port("port", *port) || has_port("nodePort", *port)
            }
        }
    }

    /// The Services to which an Ingress or an HTTPRoute in `namespace` sends requests for the webhook's URL.
    pub fn backends(&self, namespace: &str, route: &Value) -> BTreeSet<Key> {
        let Self::Url { host, .. } = self else { return BTreeSet::new() };
        let matches = |pattern: &Value| {
            let pattern = pattern.as_str().unwrap_or_default();
            pattern.strip_prefix('*').map_or(host == pattern, |suffix| host.ends_with(suffix))
        };
        let has_hostname = items(&route["spec"]["hostnames"]).any(matches);
        let rules = items(&route["spec"]["rules"]).filter(|rule| has_hostname || matches(&rule["host"]));
        let backends = rules.flat_map(|rule| {
            items(&rule["http"]["paths"]).map(|path| &path["backend"]["service"]).chain(items(&rule["backendRefs"]))
        });
        let key = |backend: &Value| {
            Some(Key::new(backend["namespace"].as_str().unwrap_or(namespace), backend["name"].as_str()?))
        };
        backends.filter_map(key).collect()
    }

    /// Whether the Pods of `workload` listen at the port of the webhook's URL on their nodes.
    pub fn may_use_host_port_of(&self, workload: &Value) -> bool {
        let Self::Url { port, .. } = self else { return false };
        let pod = &workload["spec"]["template"]["spec"];
        let field = if pod["hostNetwork"] == true { "containerPort" } else { "hostPort" };
        items(&pod["containers"]).flat_map(|container| items(&container["ports"])).any(|found| found[field] == *port)
    }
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

    fn at_url(url: &str) -> BlockingWebhook {
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]});
        let configuration = json!({"webhooks": [{"name": "check", "clientConfig": {"url": url}, "rules": [rule]}]});
        blocking_webhooks(&configuration).next().unwrap()
    }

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
            let expected =
                BlockingWebhook::Service { service: Key::new("policy", "check"), name: "check.example.com".into() };
            let found: Vec<_> = blocking_webhooks(&configuration).collect();
            assert_eq!(found, Vec::from_iter(blocks.then_some(expected)), "{configuration}");
        }
    }

    #[test]
    fn a_crd_has_a_blocking_webhook_only_if_a_webhook_converts_it() {
        let found = |conversion: Value| {
            let crd = json!({"spec": {"group": "example.com", "names": {"kind": "Widget"}, "conversion": conversion}});
            conversion_webhook(crd.to_string().as_bytes())
        };
        let webhook = json!({"clientConfig": {"service": {"namespace": "widgets", "name": "convert"}}});
        let (name, service) = ("that converts Widget.example.com".to_owned(), Key::new("widgets", "convert"));
        assert_eq!(
            found(json!({"strategy": "Webhook", "webhook": webhook})),
            Some((Kind::parse("Widget.example.com"), BlockingWebhook::Service { name, service }))
        );
        assert_eq!([found(json!({"strategy": "None"})), found(Value::Null)], [None, None]);
    }

    #[test]
    fn a_url_may_lead_to_a_service_by_its_name_its_addresses_or_its_node_port() {
        let service = |kind: &str| {
            let spec = json!({"type": kind, "clusterIPs": ["10.0.0.9", "fd00::9"], "ports": [{"port": 443, "nodePort": 30443}]});
            json!({"spec": spec, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}})
        };
        for (url, kind, expected) in [
            ("https://check.policy.svc/admit", "ClusterIP", true),
            ("https://Check.policy.svc.cluster.local.:443", "ClusterIP", true),
            ("https://check.policy.svc:8443", "ClusterIP", false),
            ("https://check.other.svc", "ClusterIP", false),
            ("https://10.0.0.9", "ClusterIP", true),
            ("https://[fd00::9]", "ClusterIP", true),
            ("https://policy.example.com", "ClusterIP", false),
            ("https://policy.example.com", "LoadBalancer", true),
            ("https://192.0.2.9", "LoadBalancer", true),
            ("https://192.0.2.10", "LoadBalancer", false),
            ("https://localhost", "LoadBalancer", false),
            ("https://localhost:30443", "NodePort", true),
        ] {
            assert_eq!(at_url(url).may_use(&Key::new("policy", "check"), &service(kind)), expected, "{url}, {kind}");
        }
    }

    #[test]
    fn a_url_may_lead_through_a_route_or_to_a_port_of_a_node() {
        let webhook = at_url("https://policy.example.com:8443");
        let rule = |host, name| json!({"host": host, "http": {"paths": [{"backend": {"service": {"name": name}}}]}});
        let ingress = json!({"spec": {"rules": [rule("*.example.com", "check"), rule("shop.example.com", "shop")]}});
        let backend_refs = json!([{"backendRefs": [{"name": "check", "namespace": "policy"}]}]);
        let http_route = |host| json!({"spec": {"hostnames": [host], "rules": backend_refs}});
        let check = BTreeSet::from([Key::new("policy", "check")]);
        assert_eq!(webhook.backends("policy", &ingress), check);
        assert_eq!(webhook.backends("edge", &http_route("policy.example.com")), check);
        assert_eq!(webhook.backends("edge", &http_route("shop.example.com")), BTreeSet::new());

        for (is_on_host_network, field, expected) in
            [(true, "containerPort", true), (false, "containerPort", false), (false, "hostPort", true)]
        {
            let pod = json!({"hostNetwork": is_on_host_network, "containers": [{"ports": [{field: 8443}]}]});
            assert_eq!(webhook.may_use_host_port_of(&json!({"spec": {"template": {"spec": pod}}})), expected);
        }
    }
}
