//! A fake scheduler and kubelet. Pods are bound, marked running and removed, but no container runs.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::{Node, Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::{
    Access,
    error::{Cause, Error, cannot},
};

const NODES: [&str; 2] = ["node-1", "node-2"];
const RETRY: Duration = Duration::from_millis(500);

/// The Job controller removes this finalizer only after the Pod has ended. So the finalizer must not keep the Pod from
/// ending.
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

pub(super) async fn register_nodes(client: &Client) -> Result<(), Error> {
    let nodes = Api::<Node>::all(client.clone());
    for name in NODES {
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": node_labels(name)},
            "status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Sandbox"}]},
        });
        let applied = nodes.patch(name, &PatchParams::apply("sandbox").force(), &Patch::Apply(node)).await;
        applied.map_err(cannot(format!("register {name}")))?;
    }
    Ok(())
}

fn node_labels(node: &str) -> BTreeMap<&str, &str> {
    BTreeMap::from([("kubernetes.io/hostname", node), ("kubernetes.io/os", "linux")])
}

pub(super) async fn run(access: Access) {
    loop {
        // Starting over lists every Pod, which retries whatever failed.
        if let Err(error) = watch_pods(&access).await {
            tracing::debug!(%error, "the sandbox's kubelet starts over");
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn watch_pods(access: &Access) -> Result<(), Cause> {
    let client = access.client()?;
    let mut pods = pin!(watcher(Api::<Pod>::all(client.clone()), watcher::Config::default()).applied_objects());
    while let Some(pod) = pods.try_next().await? {
        match advance(&Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), &pod).await {
            // Either the Pod has changed or gone, and another event follows, or a policy refuses the write. A retry
            // helps in neither case.
            Err(kube::Error::Api(status)) if status.code < 500 => {}
            result => result?,
        }
    }
    Ok(())
}

/// Takes one step in the Pod's lifecycle. The resulting watch event leads to the next step.
async fn advance(pods: &Api<Pod>, pod: &Pod) -> kube::Result<()> {
    let Some(spec) = &pod.spec else { return Ok(()) };
    let name = pod.name_any();
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending");

    if pod.metadata.deletion_timestamp.is_some() {
        if pod.finalizers().iter().any(|finalizer| finalizer != JOB_FINALIZER) {
            return Ok(());
        }
        if !pod.finalizers().is_empty() && !matches!(phase, "Succeeded" | "Failed") {
            return set_status(pods, pod, json!({"phase": "Failed"})).await;
        }
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        pods.delete(&name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await?;
    } else if spec.node_name.is_none() {
        if let Some(node) = choose_node(spec) {
            let binding = json!({"metadata": {"name": name, "uid": pod.uid()}, "target": {"name": node}});
            pods.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding).await?;
        }
    } else if phase == "Pending" {
        set_status(pods, pod, running(spec)).await?;
    }
    Ok(())
}

async fn set_status(pods: &Api<Pod>, pod: &Pod, status: Value) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

/// Respects scheduling gates, the node selector, and the affinity with which a DaemonSet names its Pod's Node.
fn choose_node(spec: &PodSpec) -> Option<&'static str> {
    if spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()) {
        return None;
    }
    let named = named_node(spec);
    NODES.into_iter().filter(|node| named.is_none_or(|named| named == *node)).find(|node| {
        let labels = node_labels(node);
        spec.node_selector.iter().flatten().all(|(key, value)| labels.get(key.as_str()) == Some(&value.as_str()))
    })
}

fn named_node(spec: &PodSpec) -> Option<&str> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let field = terms.first()?.match_fields.as_ref()?.iter().find(|field| field.operator == "In")?;
    field.values.as_ref()?.first().map(String::as_str)
}

fn running(spec: &PodSpec) -> Value {
    let now = Time(jiff::Timestamp::now());
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|condition| json!({"type": condition, "status": "True", "lastTransitionTime": now}));
    let containers = spec.containers.iter().map(|container| {
        json!({
            "name": container.name, "image": container.image, "imageID": "",
            "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": now}},
        })
    });
    let containers: Vec<_> = containers.collect();
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers})
}
