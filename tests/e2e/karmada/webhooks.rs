//! Interpreter webhooks.

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::stand::{Stand, applied_conditions, entry, timeless};
use crate::harness::proxy::serve_tls;
use crate::harness::*;

/// Keeps `spec.paused`, reflects the request, and calls an object healthy if it is not paused.
async fn interpret(request: Request<Incoming>) -> Response<Full<Bytes>> {
    let path = request.uri().path().to_owned();
    let context: Value =
        serde_json::from_slice(&request.into_body().collect().await.expect("a body").to_bytes()).expect("JSON");
    let request = &context["request"];
    let answer = match request["operation"].as_str().unwrap_or_default() {
        "Retain" => {
            let keep =
                json!([{"op": "add", "path": "/spec/paused", "value": request["observedObject"]["spec"]["paused"]}]);
            json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(keep.to_string())})
        }
        "InterpretStatus" => {
            json!({"rawStatus": {"path": path, "name": request["name"], "kind": request["kind"]["kind"]}})
        }
        _ => json!({"healthy": request["object"]["spec"]["paused"] == false}),
    };
    let response = merged(answer, json!({"uid": request["uid"], "successful": true}));
    Response::new(json!({"response": response}).to_string().into())
}

/// Registers a webhook for the test's Widgets, behind a Service or a URL. It answers only while the sender has false.
async fn register(t: &Stand, has_service: bool) -> (Value, watch::Sender<bool>) {
    let hangs = watch::Sender::new(false);
    let (receiver, service_name) = (hangs.subscribe(), format!("interpreter.{}.svc", t.namespace));
    let answer = move |request| {
        let mut hangs = receiver.clone();
        async move {
            hangs.wait_for(|hangs| !hangs).await.ok();
            Ok::<_, Infallible>(interpret(request).await)
        }
    };
    let (address, authority) = serve_tls(if has_service { &service_name } else { "127.0.0.1" }, false, answer).await;
    let mut client = json!({"caBundle": BASE64_STANDARD.encode(authority)});
    if has_service {
        let external = json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}});
        t.hub.create(&merged(reference("v1", "Service", "interpreter"), external)).await;
        client["service"] =
            json!({"namespace": t.namespace, "name": "interpreter", "port": address.port(), "path": "/widgets"});
    } else {
        client["url"] = format!("https://{address}/widgets").into();
    }
    let rule = json!({"apiGroups": [t.group()], "apiVersions": ["*"], "kinds": ["Widget"], "operations": ["*"]});
    let webhook = json!({
        "name": "widgets.example.com", "clientConfig": client, "rules": [rule], "timeoutSeconds": 30,
        "interpreterContextVersions": ["v1alpha1"],
    });
    let configuration = reference("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration", "widgets");
    t.a.install(&widget_crd(&t.group())).await;
    (t.hub.create(&merged(configuration, json!({"webhooks": [webhook]}))).await, hangs)
}

#[tokio::test]
async fn a_webhook_behind_a_service_retains_reflects_and_judges_unless_a_customization_does() {
    let t = Stand::new().await;
    let _webhook = register(&t, true).await;
    let version = |size: u32| widget(&t.group(), "one", json!({"size": size, "paused": false}));
    t.start_manager().await;
    let work = t.wait_health(&t.deliver(&version(1)).await, "Healthy").await;
    assert_eq!(entry(&work)["status"], json!({"path": "/widgets", "name": "one", "kind": "Widget"}));

    t.a.patch(&version(1), json!({"spec": {"paused": true}})).await;
    t.wait_health(&work, "Unhealthy").await;
    t.put(&t.bound(&version(2))).await;
    t.a.wait(&version(2), "to be edited", |live| live["spec"] == json!({"size": 2, "paused": true})).await;
    t.assert_restart_writes_nothing().await;

    t.customize(&version(2), &[("healthInterpretation", "function InterpretHealth() return true end")]).await;
    assert_eq!(entry(&t.wait_health(&work, "Healthy").await)["status"]["path"], "/widgets");
}

#[tokio::test]
async fn a_change_of_status_does_not_need_the_retain_webhook() {
    let t = Stand::new().await;
    let (_configuration, hangs) = register(&t, false).await;
    let one = widget(&t.group(), "one", json!({"size": 1, "paused": false}));
    let reflect = "function ReflectStatus(o) return {ready = o.status and o.status.ready} end";
    let is_running = "function InterpretHealth(o) return not o.spec.paused end";
    t.customize(&one, &[("statusReflection", reflect), ("healthInterpretation", is_running)]).await;
    t.start_manager().await;
    let work = t.wait_health(&t.deliver(&one).await, "Healthy").await;
    t.a.patch(&one, json!({"spec": {"paused": true}})).await;
    t.wait_health(&work, "Unhealthy").await;

    hangs.send_replace(true);
    t.a.patch_status(&one, json!({"ready": 1})).await;
    let reported = t.hub.wait(&work, "to reflect the status", |work| entry(work)["status"]["ready"] == 1).await;
    assert_eq!(timeless(&reported)["conditions"], applied_conditions());
}

#[tokio::test]
async fn a_hung_webhook_holds_only_its_kind_and_is_asked_again() {
    let t = Stand::new().await;
    t.manager.set_flags(&["--api=karmada", "--member-concurrency=2"]);
    let (configuration, hangs) = register(&t, false).await;
    let set_timeout = async |seconds: u32| {
        let mut webhooks = configuration["webhooks"].clone();
        webhooks[0]["timeoutSeconds"] = seconds.into();
        t.hub.patch(&configuration, json!({"webhooks": webhooks})).await;
    };
    hangs.send_replace(true);
    t.start_manager().await;
    let widgets = ["a", "b", "c", "d"].map(|name| widget(&t.group(), name, json!({"paused": false})));
    for widget in &widgets {
        t.put(&t.bound(widget)).await;
        t.a.wait_exists(widget).await;
    }
    t.wait_health(&t.deliver(&config_map("other", json!({}))).await, "Healthy").await;
    let work = t.bound(&widgets[0]);
    assert!(t.hub.read(&work).await["status"].is_null(), "the webhook's first call has ended");

    set_timeout(1).await;
    let has_timed_out = |work: &Value| says(condition(work, "InterpreterFailed"), "has not answered within 1 s");
    let failed = t.hub.wait(&work, "to report the webhook", has_timed_out).await;
    assert_eq!(
        (&entry(&failed)["health"], &condition(&failed, "Applied")["status"]),
        (&json!("Unknown"), &json!("True"))
    );
    t.hub.delete(&t.bound(&widgets[1])).await;
    t.a.wait_gone(&widgets[1]).await;

    hangs.send_replace(false);
    assert_eq!(timeless(&t.wait_health(&work, "Healthy").await)["conditions"], applied_conditions());
}
