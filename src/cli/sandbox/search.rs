//! Search in the sandbox: its certificate, its registry and its contexts.

use std::path::PathBuf;

use fleetcast_actors::api::conditions::READY;
use fleetcast_actors::api::{ResourceRegistry, ResourceRegistrySpec, ResourceSelector};
use fleetcast_actors::sandbox::Sandbox;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::config::Kubeconfig;
use serde_json::json;

use super::{HUB, poll_until_ready, write};
use crate::cli::Outcome;
use crate::cli::kubeconfig::search_contexts;
use crate::cli::server::Server;
use crate::search::contexts::SearchContext;

const REGISTRY: &str = "sandbox";
const KINDS: [(&str, &[&str]); 6] = [
    ("v1", &["ConfigMap", "Event", "Namespace", "Node", "PersistentVolumeClaim", "Pod", "Service"]),
    ("apps/v1", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["CronJob", "Job"]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler"]),
    ("networking.k8s.io/v1", &["Ingress"]),
    ("policy/v1", &["PodDisruptionBudget"]),
];

pub struct SearchCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl SearchCertificate {
    pub fn create(sandbox: &Sandbox) -> Outcome<Self> {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let certificate = write(sandbox, "search.crt", &pair.cert.pem())?;
        Ok(Self { certificate, key: write(sandbox, "search.key", &pair.signing_key.serialize_pem())? })
    }

    /// The contexts of search on `port`, for the hub's admin.
    pub fn contexts(&self, sandbox: &Sandbox, hub: &Server, port: u16, members: &[String]) -> Outcome<Kubeconfig> {
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.certificate});
        let user = sandbox.cluster(HUB)?.admin().kubeconfig().auth_infos.pop().map(|user| user.name);
        let contexts = search_contexts(&SearchContext::all(members), &hub.namespace, &cluster, &json!({"user": user}));
        Ok(serde_json::from_value(contexts)?)
    }
}

/// Registers the common kinds of every member, and waits until they can be searched.
pub async fn register(hub: &Server, has_members: bool) -> Outcome {
    let selectors =
        KINDS.iter().flat_map(|(version, kinds)| kinds.iter().map(|kind| ResourceSelector::new(*version, *kind)));
    let registries = hub.objects::<ResourceRegistry>();
    registries
        .put(&ResourceRegistry::new(REGISTRY, ResourceRegistrySpec::new(LabelSelector::default(), selectors)))
        .await?;
    poll_until_ready(async || {
        let status = registries.get(REGISTRY).await?.and_then(|registry| registry.status).unwrap_or_default();
        let is_ready = status.conditions.iter().any(|found| found.type_ == READY && found.status == "True");
        Ok((is_ready || !has_members).then_some(()).ok_or_else(|| "search has not listed every member".to_owned()))
    })
    .await
}
