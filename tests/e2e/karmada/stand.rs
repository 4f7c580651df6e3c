//! A hub with stand-ins for Karmada's CRDs, and resources in the shape that Karmada gives them.

#![allow(clippy::unwrap_used, reason = "these helpers panic on failure, as the tests do")]

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use fleetcast_actors::sandbox::Access;
use http::{Method, Request};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use super::stand_in::crd;
use crate::harness::*;

pub const FINALIZER: &str = "karmada.io/execution-controller";
const RIGHTS: &str = include_str!("../../../deploy/karmada/rights.yaml");

/// Member `a` as a Push Cluster that is named after the test's namespace. The manager is not running yet.
pub struct Stand {
    fixture: Fixture,
    /// Clusters have no namespace, so one test's manager would also serve the Clusters of every other test.
    _alone: MutexGuard<'static, ()>,
}

impl Deref for Stand {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

fn crds() -> [Value; 4] {
    [
        crd("work", "Work", "v1alpha1", "Namespaced"),
        crd("cluster", "Cluster", "v1alpha1", "Cluster"),
        crd("config", "ResourceInterpreterCustomization", "v1alpha1", "Cluster"),
        crd("config", "ResourceInterpreterWebhookConfiguration", "v1alpha1", "Cluster"),
    ]
}

impl Stand {
    pub async fn new() -> Self {
        Self::open(false).await
    }

    pub async fn with_controllers() -> Self {
        Self::open(true).await
    }

    async fn open(controllers: bool) -> Self {
        static ALONE: Mutex<()> = Mutex::const_new(());
        let builder = Fixture::builder().manager_stopped().flags(&["--api=karmada"]);
        let mut fixture = if controllers { builder.controllers() } else { builder }.start().await;
        let alone = ALONE.lock().await;
        fixture.manager.serve_all_namespaces();

        let hub = &fixture.hub;
        hub.apply("tests", &reference("v1", "Namespace", "karmada-system")).await;
        for crd in crds() {
            hub.apply("tests", &crd).await;
            hub.wait(&crd, "to be established", |crd| condition(crd, "Established")["status"] == "True").await;
            let api_version = format!("{}/v1alpha1", crd["spec"]["group"].as_str().unwrap());
            let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
            let discovery = async || hub.client().list_api_group_resources(&api_version).await.ok();
            eventually("discovery", discovery, |served| {
                served.iter().flat_map(|list| &list.resources).any(|found| found.kind == kind)
            })
            .await;
            if kind != "Work" {
                for left in hub.list(&api_version, kind).await {
                    hub.patch(&left, json!({"metadata": {"finalizers": null}})).await;
                    hub.delete(&left).await;
                }
            }
        }
        let documents: Vec<Value> = serde_saphyr::from_multiple(RIGHTS).unwrap();
        let role = documents.iter().find(|document| document["kind"] == "ClusterRole").unwrap();
        hub.apply("tests", role).await;
        hub.grant(role["metadata"]["name"].as_str().unwrap()).await;

        // Karmada reaches a member with a token only.
        let (member, namespace) = (&mut fixture.a, fixture.namespace.clone());
        member.create(&reference("v1", "ServiceAccount", "karmada")).await;
        let access = member.cluster.service_account(&namespace, "karmada").await.unwrap();
        let account = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "karmada"});
        let admin = rbac("ClusterRole", "cluster-admin");
        member.create(&role_binding("ClusterRoleBinding", &format!("karmada-{namespace}"), &admin, account)).await;
        let probe = async || {
            access.client().unwrap().request_text(Request::get("/api/v1/nodes").body(Vec::new()).unwrap()).await.is_ok()
        };
        eventually("the token's rights", probe, |allowed| *allowed).await;
        member.user = format!("system:serviceaccount:{namespace}:karmada");

        let stand = Self { fixture, _alone: alone };
        stand.join(&access).await;
        stand
    }

    /// Registers member `a`.
    async fn join(&self, access: &Access) {
        let name = &self.namespace;
        let kubeconfig = json!(access.kubeconfig());
        let credentials = json!({
            "stringData": {"token": kubeconfig["users"][0]["user"]["token"]},
            "data": {"caBundle": kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]},
        });
        self.hub.create(&merged(reference("v1", "Secret", name), credentials)).await;
        self.hub.create(&reference("v1", "Namespace", &self.space())).await;
        let secret = json!({"namespace": self.namespace, "name": name});
        let spec = json!({"syncMode": "Push", "apiEndpoint": access.via(&self.a.relay).url(), "secretRef": secret});
        self.hub.create(&merged(self.cluster(), json!({"spec": spec}))).await;
    }

    /// Waits until the metrics count the member's one Work under this state.
    pub async fn wait_counted_as(&self, state: &str) {
        let series = format!("cluster=\"{}\",state=\"{state}\"}} 1\n", self.namespace);
        eventually(&series, async || self.manager.get("/metrics").await.1, |text| text.contains(&series)).await;
    }

    pub fn cluster(&self) -> Value {
        reference("cluster.karmada.io/v1alpha1", "Cluster", &self.namespace)
    }

    pub fn space(&self) -> String {
        format!("karmada-es-{}", self.namespace)
    }

    /// A Work as someone writes it by hand.
    pub fn bare_work(&self, name: &str, manifests: &[&Value]) -> Value {
        let in_namespace =
            |manifest: &&Value| merged((*manifest).clone(), json!({"metadata": {"namespace": self.namespace}}));
        json!({
            "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
            "metadata": {"name": name, "namespace": self.space(), "finalizers": [FINALIZER]},
            "spec": {"workload": {"manifests": manifests.iter().map(in_namespace).collect::<Value>()}},
        })
    }

    /// The Work that Karmada's binding controller and webhook make of a template.
    pub fn bound(&self, template: &Value) -> Value {
        let kind = template["kind"].as_str().unwrap();
        let name = format!("{}-{}", template["metadata"]["name"].as_str().unwrap(), kind.to_lowercase());
        let labels = json!({"work.karmada.io/permanent-id": "w-id", "resourcebinding.karmada.io/permanent-id": "b-id"});
        let annotations = json!({
            "resourcebinding.karmada.io/name": name, "resourcebinding.karmada.io/namespace": self.namespace,
            "work.karmada.io/conflict-resolution": "abort",
        });
        let on_both = json!({"metadata": {"labels": labels, "annotations": annotations}});
        let on_manifest = json!({"metadata": {
            "labels": {"karmada.io/managed": "true", "propagationpolicy.karmada.io/permanent-id": "p-id"},
            "annotations": {
                "work.karmada.io/name": name, "work.karmada.io/namespace": self.space(),
                "propagationpolicy.karmada.io/name": "policy", "propagationpolicy.karmada.io/namespace": self.namespace,
                "resourcetemplate.karmada.io/uid": "t-id", "resourcetemplate.karmada.io/generation": "1",
                "resourcetemplate.karmada.io/managed-labels": "", "resourcetemplate.karmada.io/managed-annotations": "",
            },
        }});
        let mut manifest = merged(merged(on_both.clone(), on_manifest), template.clone());
        for field in ["labels", "annotations"] {
            let keys: Vec<_> = manifest["metadata"][field].as_object().unwrap().keys().cloned().collect();
            manifest["metadata"]["annotations"][format!("resourcetemplate.karmada.io/managed-{field}")] =
                keys.join(",").into();
        }
        merged(self.bare_work(&name, &[&manifest]), on_both)
    }

    /// Creates or edits the Work.
    pub async fn put(&self, work: &Value) {
        self.hub.apply("karmada-controller-manager", work).await;
    }

    pub async fn wait_applied(&self, work: &Value, status: &str) -> Value {
        self.hub
            .wait(work, &format!("to be Applied={status}"), |work| condition(work, "Applied")["status"] == status)
            .await
    }

    pub async fn wait_health(&self, work: &Value, health: &str) -> Value {
        self.hub.wait(work, &format!("to be {health}"), |work| entry(work)["health"] == health).await
    }

    /// For the kind of `object`. Each script comes with its field, such as `retention`.
    pub fn customization(&self, object: &Value, scripts: &[(&str, &str)]) -> Value {
        let scripts: Value = scripts.iter().map(|(field, script)| (*field, json!({"luaScript": script}))).collect();
        let spec =
            json!({"target": {"apiVersion": object["apiVersion"], "kind": object["kind"]}, "customizations": scripts});
        let name = object["kind"].as_str().unwrap().to_lowercase();
        merged(
            reference("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", &name),
            json!({"spec": spec}),
        )
    }

    /// Creates or replaces the kind's customization on the hub.
    pub async fn customize(&self, object: &Value, scripts: &[(&str, &str)]) -> Value {
        self.hub.apply("tests", &self.customization(object, scripts)).await
    }

    /// Binds the template, and returns its Work once that is applied.
    pub async fn deliver(&self, template: &Value) -> Value {
        self.put(&self.bound(template)).await;
        self.wait_applied(&self.bound(template), "True").await
    }

    /// Writes the Work's manifest to the member as Karmada does: whole, with a create or an update.
    pub async fn write_as_karmada(&self, work: &Value) -> Value {
        self.write_as("karmada-controller-manager", work).await
    }

    /// Karmada's field manager is the name of its program.
    pub async fn write_as(&self, program: &str, work: &Value) -> Value {
        let manifest = &work["spec"]["workload"]["manifests"][0];
        let [api_version, kind, name] =
            ["/apiVersion", "/kind", "/metadata/name"].map(|at| manifest.pointer(at).unwrap().as_str().unwrap());
        let root = if api_version == "v1" { "api" } else { "apis" };
        let collection = format!("/{root}/{api_version}/namespaces/{}/{}s", self.namespace, kind.to_lowercase());
        let (method, path) = match self.a.get(manifest).await {
            Some(_) => (Method::PUT, format!("{collection}/{name}")),
            None => (Method::POST, collection),
        };
        let request = Request::builder().method(method).uri(format!("{path}?fieldManager={program}"));
        let request = request.header("content-type", "application/json").body(manifest.to_string().into_bytes());
        self.a.client().request(request.unwrap()).await.unwrap()
    }

    /// Passes new Works through the manager until it writes nothing else.
    pub async fn barrier(&self) {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        retry("the manager to come to rest", async || {
            let mark = self.mark();
            let name = format!("barrier-{}", NEXT.fetch_add(1, Ordering::Relaxed));
            // Each change of status waits for the minimum gap between two writes. So does a delayed write of another
            // Work, which is therefore seen.
            let work = self.bound(&config_map(&name, json!({})));
            for (suspended, dispatching) in [(false, "True"), (true, "False"), (false, "True")] {
                self.put(&merged(work.clone(), json!({"spec": {"suspendDispatching": suspended}}))).await;
                self.hub.wait(&work, "to follow", |work| condition(work, "Dispatching")["status"] == dispatching).await;
            }
            // An Event follows its status. If the manager were killed while it sends one, the audit log would have a failed
            // request with no name, which cannot be told from a write for another Work.
            let about = format!("involvedObject.name%3D{}", work["metadata"]["name"].as_str().unwrap());
            eventually("the barrier's Events", async || self.events(&about).await, |events| events.len() == 2).await;
            let writes = mark.writes();
            if writes.is_empty() { Ok(()) } else { Err(format!("{writes:#?}")) }
        })
        .await;
    }

    pub async fn assert_restart_writes_nothing(&self) {
        self.barrier().await;
        let mark = self.mark();
        self.restart_manager().await;
        self.barrier().await;
        mark.assert_no_writes();
    }

    /// The messages of the Events with this reason.
    pub async fn announced(&self, reason: &str) -> Vec<String> {
        self.events(&format!("reason%3D{reason}")).await
    }

    async fn events(&self, field_selector: &str) -> Vec<String> {
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector={field_selector}", self.space());
        let events: Value = self.hub.client().request(Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
        events["items"].as_array().unwrap().iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }
}

/// The status entry of a Work's first manifest.
pub fn entry(work: &Value) -> &Value {
    &work["status"]["manifestStatuses"][0]
}

/// A Work's status without the times of its conditions.
pub fn timeless(work: &Value) -> Value {
    let mut status = work["status"].clone();
    for condition in status["conditions"].as_array_mut().unwrap() {
        condition.as_object_mut().unwrap().remove("lastTransitionTime");
    }
    status
}

/// What Karmada writes when all is well.
pub fn applied_conditions() -> Value {
    json!([
        {"type": "Dispatching", "status": "True", "reason": "Dispatching", "message": "Work is being dispatched to member clusters."},
        {"type": "Applied", "status": "True", "reason": "AppliedSuccessful", "message": "Manifest has been successfully applied"},
    ])
}
