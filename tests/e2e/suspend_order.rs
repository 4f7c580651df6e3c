//! What a suspension or a resumption depends on is stopped last, or not at all.

use fleetcast_actors::api::annotations::SUSPENDED;
use serde_json::{Value, json};

use crate::harness::*;

async fn replicas(t: &Fixture, object: &Value) -> Value {
    t.a.read(object).await["spec"]["replicas"].take()
}

/// Its selector matches no object, so the API server never calls it.
fn webhook(t: &Fixture, service: &str, resource: &str, failure_policy: &str) -> Value {
    let name = format!("{service}.{}", t.group());
    let webhook = json!({
        "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": failure_policy,
        "clientConfig": {"service": {"namespace": t.namespace, "name": service}},
        "objectSelector": {"matchLabels": {"example.com/on-no-object": "true"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
    });
    merged(
        reference("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &name),
        json!({"webhooks": [webhook]}),
    )
}

fn service_of(name: &str) -> Value {
    merged(service(name), json!({"spec": {"selector": {"app": name}}}))
}

#[tokio::test]
async fn an_operator_stops_after_it_has_confirmed_and_starts_first() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let (operator, database) =
        (deployment("operator", 1), annotated(widget(&group, "db", json!({})), ON_SUSPEND, "Confirm"));
    t.deliver("app", &[&operator, &database]).await;

    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "Suspended", "Suspending", "it is stopped after Widget").await;
    assert_eq!(t.a.read(&database).await["metadata"]["annotations"][SUSPENDED], "true");
    assert_eq!(replicas(&t, &operator).await, 1);
    t.a.patch_status(&database, json!({"suspended": true})).await;
    t.wait_state("app", "Suspended").await;
    assert_eq!(replicas(&t, &operator).await, 0);

    // No operator runs that could confirm for this one, and none has started anything for it.
    let added = annotated(widget(&group, "added", json!({})), ON_SUSPEND, "Confirm");
    t.redeliver("app", &[&operator, &database, &added]).await;
    t.wait_entry_for("app", &added, |entry| entry["health"] == "Suspended").await;

    let mark = t.mark();
    t.resume_work("app").await;
    assert_eq!(mark.writes_to("a")[0].resource, "deployments");
}

#[tokio::test]
async fn an_operator_waits_for_its_objects_in_the_other_works_of_a_suspended_member() {
    let t = Fixture::new().await;
    let (operator, crd) = (deployment("operator", 1), widget_crd(&t.group()));
    let database = annotated(widget(&t.group(), "db", json!({})), ON_SUSPEND, "Confirm");
    t.deliver("operator", &[&operator, &crd]).await;
    t.deliver("data", &[&database]).await;

    t.hub.patch(&member_cluster("a"), json!({"metadata": {"annotations": {SUSPENDED: "true"}}})).await;
    t.wait_verdict("operator", "Suspended", "Suspending", "after the custom objects of the Work data").await;
    assert_eq!(replicas(&t, &operator).await, 1);
    t.a.patch_status(&database, json!({"suspended": true})).await;
    t.wait_state("operator", "Suspended").await;
    assert_eq!(replicas(&t, &operator).await, 0);
}

#[tokio::test]
async fn the_server_of_a_webhook_that_a_resumption_needs_is_kept_running() {
    let t = Fixture::new().await;
    let hooks = [("guard", "deployments", "Fail"), ("lenient", "pods", "Ignore"), ("routes", "ingresses", "Fail")];
    let mut manifests = vec![deployment("web", 1)];
    for (name, resource, policy) in hooks {
        t.a.create(&webhook(&t, name, resource, policy)).await;
        t.a.create(&service_of(name)).await;
        manifests.push(deployment(name, 1));
    }
    t.deliver("app", &manifests.iter().collect::<Vec<_>>()).await;

    let suspended = t.suspend_until("app", "Suspended").await;
    assert!(says(condition(&suspended, "MayStillRun"), "guard: it is kept running"), "{suspended}");
    for (name, expected) in [("web", 0), ("guard", 1), ("lenient", 0), ("routes", 0)] {
        assert_eq!(replicas(&t, &deployment(name, 1)).await, expected, "{name}");
    }
    let resumed = t.resume_work("app").await;
    assert_eq!(condition(&resumed, "MayStillRun"), &Value::Null);
}

#[tokio::test]
async fn the_server_that_converts_a_listed_kind_is_kept_running_wherever_its_crd_comes_from() {
    let t = Fixture::new().await;
    // Each CRD has one version, so the API server never calls its webhook.
    let crd = |server: &str| {
        let client = json!({"service": {"namespace": t.namespace, "name": server}});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
        let conversion = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}});
        merged(widget_crd(&format!("{server}.{}", t.group())), conversion)
    };
    t.a.install(&crd("installed")).await;
    let names = ["installed", "listed", "unused"];
    let mut manifests = Vec::from_iter(names.iter().flat_map(|name| [deployment(name, 1), service_of(name)]));
    manifests.extend([crd("listed"), crd("unused")]);
    t.deliver("operators", &Vec::from_iter(&manifests)).await;
    let objects = ["installed", "listed"].map(|name| widget(&format!("{name}.{}", t.group()), name, json!({})));
    t.deliver("data", &Vec::from_iter(&objects)).await;

    let suspended = t.suspend_until("operators", "Suspended").await;
    assert!(says(condition(&suspended, "MayStillRun"), "its webhook that converts Widget.installed"), "{suspended}");
    for (name, expected) in names.into_iter().zip([1, 1, 0]) {
        assert_eq!(replicas(&t, &deployment(name, 1)).await, expected, "{name}");
    }
}

fn https_service_of(name: &str) -> Value {
    merged(service_of(name), json!({"spec": {"ports": [{"port": 443}]}}))
}

#[tokio::test]
async fn such_a_server_is_found_by_the_webhooks_url_too() {
    let t = Fixture::new().await;
    let routed_host = format!("routed.{}", t.group());
    for (name, host) in [("named", format!("named.{}.svc", t.namespace)), ("routed", routed_host.clone())] {
        let mut hook = webhook(&t, name, "pods", "Fail");
        hook["webhooks"][0]["clientConfig"] = json!({"url": format!("https://{host}/admit")});
        t.a.create(&hook).await;
    }
    let path =
        json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "routed", "port": {"number": 443}}}});
    let rules = json!({"spec": {"rules": [{"host": routed_host, "http": {"paths": [path]}}]}});
    t.a.create(&merged(reference("networking.k8s.io/v1", "Ingress", "routed"), rules)).await;
    let names = ["named", "routed", "web"];
    let manifests = Vec::from_iter(names.iter().flat_map(|name| [deployment(name, 1), https_service_of(name)]));
    t.deliver("app", &Vec::from_iter(&manifests)).await;

    t.suspend_until("app", "Suspended").await;
    for (name, expected) in names.into_iter().zip([1, 1, 0]) {
        assert_eq!(replicas(&t, &deployment(name, 1)).await, expected, "{name}");
    }
}

#[tokio::test]
async fn where_webhooks_cannot_be_listed_a_server_of_their_port_runs_on_unless_its_manifest_says_otherwise() {
    let t = Fixture::new().await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": [t.namespace]}})).await;
    t.settle().await;
    let workloads =
        [deployment("unknown", 1), annotated(deployment("shop", 1), ON_SUSPEND, "Scale"), deployment("web", 1)];
    let services = [https_service_of("unknown"), https_service_of("shop"), service_of("web")];
    t.deliver("app", &Vec::from_iter(workloads.iter().chain(&services))).await;

    let suspended = t.suspend_until("app", "Suspended").await;
    assert!(says(condition(&suspended, "MayStillRun"), "may not list this member's webhooks"), "{suspended}");
    for (workload, expected) in workloads.iter().zip([1, 0, 0]) {
        assert_eq!(replicas(&t, workload).await, expected, "{workload}");
    }
}

#[tokio::test]
async fn such_a_server_starts_even_if_its_work_is_created_suspended() {
    let t = Fixture::new().await;
    let server = deployment("injector", 1);
    let manifests = [server.clone(), service_of("injector"), webhook(&t, "injector", "pods", "Fail")];
    t.hub.create(&annotated(t.new_work("app", json!({"manifests": manifests})), SUSPENDED, "true")).await;
    t.wait_verdict("app", "Suspended", "Suspended", "injector: it is kept running").await;
    assert_eq!(replicas(&t, &server).await, 1);
}

#[tokio::test]
async fn such_a_webhook_is_not_delivered_while_its_server_is_stopped() {
    let t = Fixture::new().await;
    t.deliver("server", &[&deployment("late", 1), &service_of("late")]).await;
    t.suspend_until("server", "Suspended").await;
    let hook = webhook(&t, "late", "pods", "Fail");
    t.create_work("hook", json!({"manifests": [hook]})).await;
    t.wait_verdict("hook", "Applied", "ApplyFailed", "its server late is suspended").await;
    assert_eq!(t.a.get(&hook).await, None);
    t.resume_work("server").await;
    t.wait_condition("hook", "Applied", "True").await;
}
