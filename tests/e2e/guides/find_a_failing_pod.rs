//! `web` runs on `a`, and keeps crashing on `b`.

use serde_json::json;

use super::{steps, terminal};
use crate::harness::kubelet::Kubelet;
use crate::harness::{deployment, merged, pod, reference};
use crate::search::Search;

#[tokio::test]
async fn the_failing_pod_is_found_with_its_events_and_its_log() {
    let t = Search::two_members().await;
    let server = format!("127.0.0.1:{}", t.manager.logged_port("serving search").unwrap());
    let [contexts, find, look, wait] = &steps("find-a-failing-pod.md").map(|step| {
        let step = step.replace("search.example.com:8443", &server).replace("west", "b").replace("shop", &t.namespace);
        step.replace("/fleet", &format!("/{}", t.namespace))
    });
    let labelled = json!({"metadata": {"labels": {"app": "web"}}});
    let (web, web_pod) = (merged(deployment("web", 1), labelled.clone()), merged(pod("web-1"), labelled));
    for (_, site) in t.members() {
        site.create(&web).await;
        site.create(&merged(web_pod.clone(), json!({"spec": {"nodeName": t.namespace}}))).await;
    }
    Kubelet::start(t.b(), "b").await;
    t.a.mark_ready(&web).await;
    let crashing = json!({"name": "app", "image": "app:1", "imageID": "", "ready": false, "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let failing = t.b().patch_status(&web_pod, json!({"phase": "Running", "containerStatuses": [crashing]})).await;
    let about = json!({"kind": "Pod", "name": "web-1", "namespace": t.namespace, "uid": failing["metadata"]["uid"]});
    let event = json!({"involvedObject": about, "type": "Warning", "reason": "BackOff", "message": "it restarts"});
    t.b().create(&merged(reference("v1", "Event", "web-1.1"), event)).await;
    t.serve(&[t.here("v1", "Pod"), t.here("apps/v1", "Deployment")]).await;

    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.write("ca.crt", std::fs::read_to_string(t.file("search.crt")).unwrap());
    terminal.enter(contexts).await;
    let listed = terminal.enter(find).await.stdout;
    let row = listed.lines().find(|line| line.contains("CrashLoopBackOff")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().take(2)), ["web-1", "b"]);
    let seen = terminal.enter(look).await.stdout;
    assert!(seen.contains("it restarts") && seen.ends_with("b web-1/app previous=true\n"), "{seen}");
    t.b().mark_ready(&web).await;
    assert!(terminal.enter(wait).await.stdout.contains(r#""web@b" successfully rolled out"#));
}
