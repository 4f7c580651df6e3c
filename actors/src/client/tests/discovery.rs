use serde_json::{Value, json};

use super::{Reply, Server, ok, refused};
use crate::{
    client::{DiscoveryCache, RequestError, Unresolved},
    object::identity::Kind,
};

/// Any other path is not found.
async fn discover(
    routes: Vec<(&'static str, Reply)>,
    last_good: &DiscoveryCache,
) -> Result<DiscoveryCache, RequestError> {
    let route = move |target: &str| routes.iter().find(|(path, _)| *path == target).map(|(_, reply)| reply.clone());
    let server = Server::start(move |target| route(target).unwrap_or_else(|| refused(404))).await;
    DiscoveryCache::discover(&server.connection, last_good).await
}

fn path_of(discovery: &DiscoveryCache, kind: &str, version: Option<&str>) -> Result<String, Unresolved> {
    discovery.resolve(&Kind::parse(kind), version).map(|resource| resource.collection_path("ns"))
}

/// The aggregated documents of a server with Pods, and with these versions of `example.com`.
fn aggregated(versions: Value) -> Vec<(&'static str, Reply)> {
    let core = json!({"metadata": {}, "versions": [serving("v1", "pods", "Pod")]});
    let example = json!({"metadata": {"name": "example.com"}, "versions": versions});
    vec![("/api", ok(json!({"items": [core]}))), ("/apis", ok(json!({"items": [example]})))]
}

fn serving(version: &str, plural: &str, kind: &str) -> Value {
    let resource =
        json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": ["watch"]});
    json!({"version": version, "freshness": "Current", "resources": [resource]})
}

#[tokio::test]
async fn without_aggregated_discovery_each_group_is_asked_and_a_broken_one_fails_alone() {
    let group = |name: &str| json!({"name": name, "versions": [{"version": "v2"}, {"version": "v1"}]});
    let resource = |name, kind, verbs| json!({"name": name, "kind": kind, "namespaced": kind == "Pod", "verbs": verbs});
    let core = [
        resource("pods/status", "Pod", json!(["watch"])),
        resource("pods", "Pod", json!(["get", "watch"])),
        resource("bindings", "Binding", json!(null)),
    ];
    let widgets = ok(json!({"resources": [resource("widgets", "Widget", json!(["watch"]))]}));
    let routes = vec![
        ("/api", ok(json!({"versions": ["v1"]}))),
        ("/api/v1", ok(json!({"resources": core}))),
        ("/apis", ok(json!({"groups": [group("broken.io"), group("example.com")]}))),
        ("/apis/broken.io/v1", refused(503)),
        ("/apis/example.com/v1", widgets.clone()),
        ("/apis/example.com/v2", widgets),
    ];
    let discovery = discover(routes, &DiscoveryCache::default()).await.unwrap();
    assert_eq!(path_of(&discovery, "Pod", None).unwrap(), "/api/v1/namespaces/ns/pods");
    assert_eq!(path_of(&discovery, "Widget.example.com", None).unwrap(), "/apis/example.com/v2/widgets");
    assert_eq!(path_of(&discovery, "Widget.example.com", Some("v1")).unwrap(), "/apis/example.com/v1/widgets");
    assert!(matches!(path_of(&discovery, "Widget.example.com", Some("v3")), Err(Unresolved::Version { .. })));
    assert!(matches!(path_of(&discovery, "Binding", None), Err(Unresolved::Kind(_))));
    assert!(matches!(path_of(&discovery, "Gadget.broken.io", None), Err(Unresolved::Group(_))));
}

#[tokio::test]
async fn an_odd_resource_is_left_out_alone() {
    let mut version = serving("v1", "widgets", "Widget");
    let resources = version["resources"].as_array_mut().unwrap();
    resources[0]["subresources"] = json!([{"subresource": "console", "verbs": null}]);
    resources.push(json!({"resource": "reviews", "responseKind": {"kind": "Review"}, "verbs": null}));
    resources.push(json!({"resource": "gadgets?dryRun=All", "responseKind": {"kind": "Gadget"}, "verbs": ["watch"]}));
    let discovery = discover(aggregated(json!([version])), &DiscoveryCache::default()).await.unwrap();
    let kinds: Vec<_> = discovery.preferred().map(|resource| resource.kind.name()).collect();
    assert_eq!(kinds, ["Pod", "Widget"]);
}

#[tokio::test]
async fn a_kind_is_forgotten_only_when_the_server_confirms_that_it_is_gone() {
    let last_good =
        discover(aggregated(json!([serving("v1", "widgets", "Widget")])), &DiscoveryCache::default()).await.unwrap();
    let still_there = ok(json!({"resources": [{"name": "widgets", "kind": "Widget", "verbs": ["watch"]}]}));
    let cases = [
        (json!([{"version": "v1", "freshness": "Stale"}]), refused(503), true),
        (json!([]), refused(503), true),
        (json!([]), ok("<html>"), true),
        (json!([]), still_there, true),
        (json!([]), refused(404), false),
        (json!([serving("v1", "gadgets", "Gadget")]), ok(json!({"resources": []})), false),
    ];
    for (row, (versions, when_asked, kept)) in cases.into_iter().enumerate() {
        let routes = [aggregated(versions), vec![("/apis/example.com/v1", when_asked)]].concat();
        let discovery = discover(routes, &last_good).await.unwrap();
        assert_eq!(path_of(&discovery, "Widget.example.com", Some("v1")).is_ok(), kept, "row {row}");
    }
}

#[tokio::test]
async fn an_empty_or_failed_discovery_is_an_error_and_not_an_empty_cache() {
    let last_good = discover(aggregated(json!([])), &DiscoveryCache::default()).await.unwrap();
    for reply in [ok(json!({})), ok("<html>"), refused(500)] {
        assert!(discover(vec![("/api", reply.clone()), ("/apis", reply)], &last_good).await.is_err());
    }
}
