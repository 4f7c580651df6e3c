//! One test's namespace and users on one cluster, with helpers that handle objects as JSON.

use std::collections::HashMap;

use fleetcast_actors::sandbox::{Access, AuditEvent, AuditLog, Cluster, Relay};
use http::Method;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::manifests::{merged, rbac, reference, role_binding};
use super::wait::{eventually, retry};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// Acts as the administrator, and not through the relay.
///
/// A method finds an object by the `apiVersion`, `kind` and name in the JSON that it is given. So you can pass a
/// manifest, a live object or a [`reference`]. An object with no namespace is in the test's namespace.
pub struct Site {
    pub cluster: Cluster,
    pub namespace: String,
    /// The manager's user on this cluster.
    pub user: String,
    /// Carries the manager's traffic, and only that.
    pub relay: Relay,
    client: Mutex<Client>,
    /// By API version and kind: the plural, and whether it is namespaced.
    resources: Mutex<HashMap<(String, String), (String, bool)>>,
    watches: Mutex<AuditLog>,
}

impl Site {
    /// Creates the namespace if it is missing.
    pub async fn open(cluster: Cluster, namespace: &str) -> Self {
        let user = format!("manager-{namespace}");
        let site = Self {
            namespace: namespace.to_owned(),
            relay: cluster.relay().expect("open a relay"),
            client: Mutex::new(cluster.admin().client().expect("create a client")),
            resources: Mutex::default(),
            watches: Mutex::new(cluster.audit().expect("open the audit log").for_user(&user)),
            user,
            cluster,
        };
        site.apply("tests", &reference("v1", "Namespace", namespace)).await;
        site
    }

    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// Restarts the API server of a private fixture, and renews this site's client.
    pub async fn restart(&self) {
        self.cluster.restart().await.expect("restart the cluster");
        self.reconnect();
    }

    /// Renews this site's client, as is needed after a change of CA.
    pub fn reconnect(&self) {
        *self.client.lock() = self.cluster.admin().client().expect("create a client");
    }

    /// A new certificate for the manager's user, with the relay's address.
    pub fn manager_access(&self) -> Access {
        self.cluster.user(&self.user, &[]).expect("issue a certificate").via(&self.relay)
    }

    /// Replaces the manager's rights on this cluster with this ClusterRole.
    pub async fn grant(&self, cluster_role: &str) {
        let role = rbac("ClusterRole", cluster_role);
        let binding = role_binding("ClusterRoleBinding", &self.user, &role, json!({"kind": "User", "name": self.user}));
        self.delete(&binding).await;
        self.create(&binding).await;

        // The authorizer learns of the binding through a watch, and says which binding allowed a request.
        let role = self.read(&role).await;
        let rule = &role["rules"][0];
        let mut review = reference("authorization.k8s.io/v1", "SubjectAccessReview", "");
        review["spec"] = json!({"user": self.user, "resourceAttributes": {
            "group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0],
            "name": rule["resourceNames"][0],
        }});
        retry("the new rights to hold", async || {
            let status = self.create(&review).await["status"].to_string();
            if status.contains(&format!("ClusterRole \\\"{cluster_role}\\\"")) { Ok(()) } else { Err(status) }
        })
        .await;
    }

    /// A cursor over the manager's requests here, from now on.
    pub fn audit(&self) -> AuditLog {
        self.cluster.audit().expect("open the audit log").for_user(&self.user)
    }

    /// The watches that the manager has open here.
    pub fn open_watches(&self) -> Vec<AuditEvent> {
        let mut log = self.watches.lock();
        log.read().expect("read the audit log");
        log.open_watches().cloned().collect()
    }

    /// Waits until the manager has exactly this many watches of a resource open here.
    pub async fn wait_watches(&self, resource: &str, expected: usize) {
        let count = async || self.open_watches().iter().filter(|watch| watch.resource == resource).count();
        eventually(&format!("the watches of {resource} to number {expected}"), count, |count| *count == expected).await;
    }

    pub async fn try_create(&self, object: &Value) -> kube::Result<Value> {
        self.send(Method::POST, &self.collection(object).await?, JSON, object).await
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.expect("create", object, self.try_create(object).await)
    }

    /// Creates a CRD, and waits until it is established.
    pub async fn install(&self, crd: &Value) {
        self.create(crd).await;
        self.wait(crd, "to be established", |crd| super::condition(crd, "Established")["status"] == "True").await;
    }

    /// Creates a ValidatingAdmissionPolicy with this spec, and returns the binding that makes it deny.
    ///
    /// The policy is cluster-wide, so the spec must limit it to the test's objects. The policy takes a moment to take
    /// effect.
    pub async fn enforce(&self, spec: Value) -> Value {
        let admission = |kind: &str, spec: Value| {
            merged(reference("admissionregistration.k8s.io/v1", kind, &self.namespace), json!({"spec": spec}))
        };
        self.create(&admission("ValidatingAdmissionPolicy", spec)).await;
        let binding = json!({"policyName": self.namespace, "validationActions": ["Deny"]});
        self.create(&admission("ValidatingAdmissionPolicyBinding", binding)).await
    }

    /// A forced server-side apply.
    pub async fn apply(&self, field_manager: &str, object: &Value) -> Value {
        let query = format!("?fieldManager={field_manager}&force=true");
        self.expect("apply", object, self.call(Method::PATCH, object, &query, APPLY_PATCH, object).await)
    }

    /// A JSON merge patch of the object, or of a subresource such as `scale`.
    pub async fn try_patch(&self, object: &Value, subresource: Option<&str>, patch: Value) -> kube::Result<Value> {
        let suffix = subresource.map(|name| format!("/{name}")).unwrap_or_default() + "?fieldManager=someone-else";
        self.call(Method::PATCH, object, &suffix, MERGE_PATCH, &patch).await
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.expect("patch", object, self.try_patch(object, None, patch).await)
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, object: &Value, status: Value) -> Value {
        self.expect("patch", object, self.try_patch(object, Some("status"), json!({"status": status})).await)
    }

    pub async fn scale(&self, object: &Value, replicas: u32) {
        self.expect(
            "scale",
            object,
            self.try_patch(object, Some("scale"), json!({"spec": {"replicas": replicas}})).await,
        );
    }

    /// `None` if the object, or its kind, does not exist.
    pub async fn get(&self, object: &Value) -> Option<Value> {
        self.expect("get", object, self.try_get(object).await)
    }

    /// The object, which must exist.
    pub async fn read(&self, object: &Value) -> Value {
        self.get(object).await.unwrap_or_else(|| panic!("{} does not exist", self.describe(object)))
    }

    /// The objects of a kind, in the test's namespace if the kind has namespaces.
    pub async fn list(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let example = reference(api_version, kind, "");
        let list = async { self.send(Method::GET, &self.collection(&example).await?, JSON, &Value::Null).await };
        let mut items = self.expect("list", &example, list.await)["items"].as_array().cloned().unwrap_or_default();
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (json!(api_version), json!(kind));
        }
        items
    }

    /// Asks for deletion in the background, if the object exists, and does not wait.
    pub async fn delete(&self, object: &Value) {
        let options = json!({"propagationPolicy": "Background"});
        self.expect("delete", object, if_found(self.call(Method::DELETE, object, "", JSON, &options).await));
    }

    /// Waits until the object exists, and `accept` is true for it.
    pub async fn wait(&self, object: &Value, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        retry(&format!("{} {what}", self.describe(object)), async || match self.try_get(object).await {
            Ok(Some(live)) if accept(&live) => Ok(live),
            other => Err(show(other)),
        })
        .await
    }

    pub async fn wait_exists(&self, object: &Value) -> Value {
        self.wait(object, "to exist", |_| true).await
    }

    pub async fn wait_gone(&self, object: &Value) {
        retry(&format!("{} to go", self.describe(object)), async || match self.try_get(object).await {
            Ok(None) => Ok(()),
            other => Err(show(other)),
        })
        .await;
    }

    /// Writes the status that the controller manager would give a Deployment that is fully rolled out.
    pub async fn mark_ready(&self, deployment: &Value) -> Value {
        let live = self.wait_exists(deployment).await;
        let replicas = &live["spec"]["replicas"];
        let status = json!({
            "observedGeneration": live["metadata"]["generation"],
            "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
            "conditions": [
                {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        });
        self.patch_status(deployment, status).await
    }

    async fn try_get(&self, object: &Value) -> kube::Result<Option<Value>> {
        if_found(self.call(Method::GET, object, "", JSON, &Value::Null).await)
    }

    async fn call(
        &self,
        method: Method,
        object: &Value,
        suffix: &str,
        media: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let path = format!("{}/{}{suffix}", self.collection(object).await?, text(object, "/metadata/name"));
        self.send(method, &path, media, body).await
    }

    async fn send(&self, method: Method, path: &str, media: &str, body: &Value) -> kube::Result<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", media).body(body);
        self.client().request(request.expect("a well-formed request")).await
    }

    async fn collection(&self, object: &Value) -> kube::Result<String> {
        let (version, kind) = (text(object, "/apiVersion"), text(object, "/kind"));
        let base = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let key = (version.to_owned(), kind.to_owned());
        if !self.resources.lock().contains_key(&key) {
            let served = self.send(Method::GET, &base, JSON, &Value::Null).await?;
            let resources = served["resources"].as_array().into_iter().flatten();
            self.resources.lock().extend(resources.filter(|resource| !text(resource, "/name").contains('/')).map(
                |resource| {
                    let key = (version.to_owned(), text(resource, "/kind").to_owned());
                    (key, (text(resource, "/name").to_owned(), resource["namespaced"] == true))
                },
            ));
        }
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        match self.resources.lock().get(&key) {
            Some((plural, true)) => Ok(format!("{base}/namespaces/{namespace}/{plural}")),
            Some((plural, false)) => Ok(format!("{base}/{plural}")),
            None => Err(kube::Error::Api(
                kube::core::Status::failure("the kind is not served", "NotFound").with_code(404).into(),
            )),
        }
    }

    fn expect<T>(&self, verb: &str, object: &Value, result: kube::Result<T>) -> T {
        result.unwrap_or_else(|error| panic!("cannot {verb} {}: {error}", self.describe(object)))
    }

    fn describe(&self, object: &Value) -> String {
        format!("{} {} on {}", text(object, "/kind"), text(object, "/metadata/name"), self.cluster.name())
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no text at {pointer} in {object}"))
}

fn if_found(result: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

fn show(seen: kube::Result<Option<Value>>) -> String {
    const LONGEST: usize = 4000;
    match seen {
        Ok(Some(mut object)) => {
            object["metadata"]["managedFields"].take();
            // Field by field, so that a large spec does not push the status out of sight.
            let fields = object.as_object().into_iter().flatten();
            fields.map(|(name, value)| format!("{name}: {:.LONGEST$}\n", value.to_string())).collect()
        }
        Ok(None) => "it does not exist".to_owned(),
        Err(error) => error.to_string(),
    }
}
