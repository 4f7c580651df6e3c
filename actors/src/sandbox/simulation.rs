//! What would happen by itself on a real cluster: the Pods of Jobs end, and load balancers get an address.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Container, Pod, Service},
        networking::v1::Ingress,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Access, error::Cause};

/// Long enough for `--wait` to show that a hook is running.
const RUN_TIME: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// This range is reserved for documentation.
const ADDRESS: &str = "192.0.2.1";

pub(super) async fn run(access: Access) {
    tokio::join!(
        keep_status(&access, RUN_TIME, end_of_pod),
        keep_status(&access, Duration::ZERO, address_of_service),
        keep_status(&access, Duration::ZERO, address_of_ingress),
    );
}

/// Gives each object the status that `next_status` returns for it, after `delay`.
async fn keep_status<K>(access: &Access, delay: Duration, next_status: fn(&K) -> Option<Value>)
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    loop {
        // Starting over lists every object, which retries whatever failed.
        if let Err(error) = watch(access, delay, next_status).await {
            tracing::debug!(%error, "the sandbox's simulation starts over");
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn watch<K>(access: &Access, delay: Duration, next_status: fn(&K) -> Option<Value>) -> Result<(), Cause>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let client = access.client()?;
    let objects = pin!(watcher(Api::<K>::all(client.clone()), watcher::Config::default()).applied_objects());
    let write = |object: K| {
        let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
        async move {
            let Some(status) = next_status(&object) else { return Ok(()) };
            let patch = json!({"metadata": {"resourceVersion": object.resource_version()}, "status": status});
            let name = object.name_any();
            tokio::time::sleep(delay).await;
            match api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
                // The object has changed or gone, and another event follows.
                Err(kube::Error::Api(status)) if status.code < 500 => Ok(()),
                result => result.map(drop).map_err(Cause::from),
            }
        }
    };
    objects.map_err(Cause::from).try_for_each_concurrent(None, write).await
}

fn end_of_pod(pod: &Pod) -> Option<Value> {
    let spec = pod.spec.as_ref().filter(|spec| spec.restart_policy.as_deref() != Some("Always"))?;
    pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Running"))?;
    let now = Time(jiff::Timestamp::now());
    let ended = |container: &Container| {
        let (code, reason) = if fails(container) { (1, "Error") } else { (0, "Completed") };
        json!({
            "name": container.name, "image": container.image, "imageID": "", "ready": false, "restartCount": 0,
            "state": {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}},
        })
    };
    Some(json!({
        "phase": if spec.containers.iter().any(fails) { "Failed" } else { "Succeeded" },
        "conditions": [{"type": "Ready", "status": "False", "reason": "PodCompleted", "lastTransitionTime": now}],
        "containerStatuses": Vec::from_iter(spec.containers.iter().map(ended)),
    }))
}

fn fails(container: &Container) -> bool {
    let mut words = container.command.iter().chain(&container.args).flatten();
    words.clone().eq(["false"]) || words.next_back().is_some_and(|last| last.trim_end().ends_with("exit 1"))
}

fn address_of_service(service: &Service) -> Option<Value> {
    let is_load_balancer = service.spec.as_ref()?.type_.as_deref() == Some("LoadBalancer");
    address_if_lacking(&json!(service.status)).filter(|_| is_load_balancer)
}

fn address_of_ingress(ingress: &Ingress) -> Option<Value> {
    address_if_lacking(&json!(ingress.status))
}

fn address_if_lacking(status: &Value) -> Option<Value> {
    status["loadBalancer"]["ingress"].is_null().then(|| json!({"loadBalancer": {"ingress": [{"ip": ADDRESS}]}}))
}
