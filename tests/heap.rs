//! Guards the heap that the runtime keeps for each unowned object and each Work.
//!
//! The test counts live bytes at the allocator, which do not depend on timing. Any other test would add to that count,
//! so this is the only test in its process.

use std::{alloc::System, time::Duration};

use fleetcast_actors::{Fleet, MemberSnapshot, NativeHub, api, sandbox::Sandbox};
use futures::{StreamExt, stream};
use kube::{
    Client,
    runtime::wait::{await_condition, conditions::is_crd_established},
};
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BYTES_PER_UNOWNED_OBJECT: usize = 125;
const BYTES_PER_WORK: usize = 5_300;
/// Enough that the connections' own buffers do not show.
const OBJECTS: usize = 1_000;
const WORKS: usize = 300;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const FLEETCAST: &str = "/apis/fleetcast.io/v1alpha1/namespaces/default";

fn live_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

fn deployment(name: &str, padding: usize) -> Value {
    let labels = json!({"app": name, "tier": "backend"});
    let container = json!({"name": name, "image": "example.com/app:1", "args": ["x".repeat(padding)]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    })
}

fn work(number: usize) -> Value {
    let name = format!("work-{number}");
    let spec = json!({"cluster": "local", "manifests": [deployment(&name, 1)]});
    json!({"apiVersion": "fleetcast.io/v1alpha1", "kind": "Work", "metadata": {"name": name}, "spec": spec})
}

async fn create_all(client: &Client, path: &str, objects: impl IntoIterator<Item = Value>) {
    let create = async |object: Value| {
        let request = kube::core::Request::new(path).create(&Default::default(), object.to_string().into_bytes());
        client.request_text(request.expect("a well-formed request")).await.expect("create an object");
    };
    stream::iter(objects).for_each_concurrent(4, create).await;
}

/// Starts a runtime, lets it settle on what is there, and returns the bytes that stopping it frees.
async fn heap_of_a_runtime(config: &kube::Config, works: usize, unowned: usize) -> usize {
    let fleet = Fleet::builder().start(NativeHub::new(config.clone())).await.expect("start the runtime");
    let is_settled = |member: &MemberSnapshot| {
        let holds_all = member
            .informers
            .iter()
            .any(|informer| informer.synced && (informer.full, informer.metadata) == (works, unowned));
        holds_all && member.works.iter().filter(|work| work.state == "Idle").count() == works
    };
    let settle = async {
        while !fleet.snapshot().await.members.iter().any(is_settled) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(300), settle).await.expect("the runtime to settle");
    let running = live_bytes();
    fleet.shutdown().await;
    drop(fleet);
    running - live_bytes()
}

#[tokio::test]
async fn unowned_objects_and_works_stay_within_their_heap_budgets() {
    let sandbox = Sandbox::builder().cluster("local").start().await.unwrap();
    let admin = sandbox.cluster("local").unwrap().admin();
    let (client, config) = (admin.client().unwrap(), admin.config().unwrap());
    for crd in api::crds() {
        let crds = kube::Api::all(client.clone());
        let name = kube::ResourceExt::name_any(&crds.create(&Default::default(), &crd).await.unwrap());
        await_condition(crds, &name, is_crd_established()).await.unwrap();
    }
    let secret = json!({"metadata": {"name": "local"}, "stringData": {"kubeconfig": admin.yaml().unwrap()}});
    create_all(&client, "/api/v1/namespaces/default/secrets", [secret]).await;
    let member = api::MemberCluster::new("local", api::MemberClusterSpec::new("local"));
    create_all(&client, &format!("{FLEETCAST}/memberclusters"), [json!(member)]).await;
    let works = format!("{FLEETCAST}/works");
    create_all(&client, &works, [work(0)]).await;
    let base = heap_of_a_runtime(&config, 1, 0).await;

    // One object in ten has a body of a hundred times the budget, so that keeping any part of a body would show.
    let padding = |number: usize| if number.is_multiple_of(10) { 100 * BYTES_PER_UNOWNED_OBJECT } else { 1 };
    create_all(
        &client,
        DEPLOYMENTS,
        (0..OBJECTS).map(|number| deployment(&format!("other-{number}"), padding(number))),
    )
    .await;
    let with_objects = heap_of_a_runtime(&config, 1, OBJECTS).await;

    create_all(&client, &works, (1..=WORKS).map(work)).await;
    heap_of_a_runtime(&config, 1 + WORKS, OBJECTS).await;
    let with_works = heap_of_a_runtime(&config, 1 + WORKS, OBJECTS).await;

    let (per_object, per_work) = ((with_objects - base) / OBJECTS, (with_works - with_objects) / WORKS);
    println!("{per_object} bytes for each unowned object, {per_work} for each Work");
    assert!(per_object <= BYTES_PER_UNOWNED_OBJECT, "{per_object} bytes for each unowned object");
    assert!(per_work <= BYTES_PER_WORK, "{per_work} bytes for each Work");
}
