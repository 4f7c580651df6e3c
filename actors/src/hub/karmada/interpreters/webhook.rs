//! Calls a webhook of a ResourceInterpreterWebhookConfiguration.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::{ByteString, api::admissionregistration::v1::WebhookClientConfig};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Failure, Operation};
use crate::{
    client::{Call, Connection, RequestError, Resource, kube_client, proxy_from_environment},
    object::{
        extent::{check_extent, decode_if_small},
        identity::{Kind, fingerprint},
    },
};

const CONTEXT_VERSION: &str = "v1alpha1";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const MAX_TIMEOUT_SECONDS: u64 = 30;
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    name: String,
    client_config: WebhookClientConfig,
    rules: Vec<Scope>,
    timeout_seconds: Option<u64>,
    interpreter_context_versions: Vec<String>,
}

/// `*` matches anything.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scope {
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    kinds: Vec<String>,
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Context<'a> {
    #[serde(borrow)]
    response: Response<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response<'a> {
    uid: String,
    successful: bool,
    status: Option<Refusal>,
    patch: Option<ByteString>,
    patch_type: Option<String>,
    #[serde(borrow)]
    raw_status: Option<&'a RawValue>,
    healthy: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    message: String,
}

pub(super) struct Webhook {
    /// `<configuration>/<name>`, which is the order of precedence.
    pub id: String,
    settings: Settings,
    services: Arc<Services>,
    /// With the path to post to. It is forgotten after a failed request, so that the Service is looked up again.
    client: Mutex<Option<(kube::Client, String)>>,
}

impl PartialEq for Webhook {
    fn eq(&self, other: &Self) -> bool {
        (&self.id, &self.settings) == (&other.id, &other.settings)
    }
}

fn unavailable(why: impl ToString) -> Failure {
    Failure::Unavailable(why.to_string())
}

impl Webhook {
    pub fn read_all(configuration: &Value, services: &Arc<Services>) -> Vec<Arc<Self>> {
        let read = |webhook: &Value| {
            // With no address its calls fail, which is safer than leaving its kinds to the next rule.
            let only_rules =
                || Settings { rules: Vec::deserialize(&webhook["rules"]).unwrap_or_default(), ..Settings::default() };
            let settings = Settings::deserialize(webhook).unwrap_or_else(|_| only_rules());
            let id = format!("{}/{}", configuration["metadata"]["name"].as_str().unwrap_or_default(), settings.name);
            Arc::new(Self { id, settings, services: services.clone(), client: Mutex::default() })
        };
        configuration["webhooks"].as_array().into_iter().flatten().map(read).collect()
    }

    pub fn covers(&self, kind: &Kind, version: &str, operation: Operation) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|found| found == "*" || found == wanted);
        self.settings.rules.iter().any(|scope| {
            has(&scope.api_groups, kind.group())
                && has(&scope.api_versions, version)
                && has(&scope.kinds, kind.name())
                && has(&scope.operations, operation.name())
        })
    }

    pub async fn call(&self, operation: Operation, objects: Vec<Value>) -> Result<Value, Failure> {
        if !self.settings.interpreter_context_versions.iter().any(|version| version == CONTEXT_VERSION) {
            return Err(Failure::Invalid(format!(
                "its settings are invalid, or lack the context version {CONTEXT_VERSION}"
            )));
        }
        let mut objects = objects.into_iter();
        let (object, observed) = (objects.next().unwrap_or_default(), objects.next());
        let uid = format!("{:016x}", fingerprint((std::time::Instant::now(), object["metadata"]["name"].as_str())));
        let request = context(&uid, operation, &object, observed);

        let seconds = self.settings.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, MAX_TIMEOUT_SECONDS);
        let limit = Duration::from_secs(seconds);
        let reply =
            tokio::time::timeout(limit, self.post(&request, seconds)).await.unwrap_or(Err(Failure::TimedOut(limit)));
        let reply = reply.inspect_err(|_| drop(self.client.lock().take()))?;
        let no_response = |_| unavailable("its reply is no ResourceInterpreterContext with a response");
        match serde_json::from_slice::<Context>(&reply).map_err(no_response)?.response {
            response if response.uid != uid => Err(unavailable("its response has another uid than the request")),
            response => response.answer(operation, object),
        }
    }

    async fn post(&self, request: &Value, timeout_seconds: u64) -> Result<bytes::Bytes, Failure> {
        let known = self.client.lock().clone();
        let (client, path) = match known {
            Some(known) => known,
            None => {
                let new = self.new_client().await?;
                self.client.lock().insert(new).clone()
            }
        };
        let request = Request::post(format!("{path}?timeout={timeout_seconds}s"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(request.to_string().into_bytes().into())
            .map_err(|_| Failure::Invalid("its path is not valid in a URL".to_owned()))?;
        let failed =
            |error| unavailable(RequestError::from_transport(&error).to_string().replace("API server", "webhook"));
        let reply = client.send(request).await.map_err(failed)?;
        if !reply.status().is_success() {
            return Err(unavailable(format!("it has answered with {}", reply.status())));
        }
        let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
        Ok(body
            .map_err(|_| unavailable(format!("its reply is cut short, or is over {} MiB", MAX_REPLY_BYTES >> 20)))?
            .to_bytes())
    }

    async fn new_client(&self) -> Result<(kube::Client, String), Failure> {
        let WebhookClientConfig { url, service, ca_bundle } = &self.settings.client_config;
        let (url, server_name) = match service {
            Some(service) => {
                let (name, path) = (format!("{}.{}.svc", service.name, service.namespace), service.path.as_deref());
                let host = self.services.host(&service.namespace, &service.name).await?.unwrap_or_else(|| name.clone());
                let path = path.unwrap_or_default().trim_start_matches('/');
                (format!("https://{host}:{}/{path}", service.port.unwrap_or(443)), Some(name))
            }
            None => (url.clone().unwrap_or_default(), None),
        };
        let invalid =
            || Failure::Invalid("its clientConfig needs a service, or a url that begins with https://".to_owned());
        let url: Uri = url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https")).ok_or_else(invalid)?;
        let server = format!("https://{}", url.authority().ok_or_else(invalid)?).parse().map_err(|_| invalid())?;
        let mut config = kube::Config::new(server);
        config.proxy_url = proxy_from_environment(&config.cluster_url).map_err(unavailable)?;
        (config.tls_server_name, config.default_retry) = (server_name, false);
        let roots =
            |pem: &ByteString| CertificateDer::pem_slice_iter(&pem.0).flatten().map(|der| der.to_vec()).collect();
        config.root_cert = ca_bundle.as_ref().filter(|pem| !pem.0.is_empty()).map(roots);
        Ok((kube_client(config).await.map_err(unavailable)?, url.path().to_owned()))
    }
}

fn context(uid: &str, operation: Operation, object: &Value, observed: Option<Value>) -> Value {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (kind, version) = Kind::of(text("/apiVersion"), text("/kind"));
    let mut request = json!({
        "uid": uid, "operation": operation.name(), "object": object,
        "kind": {"group": kind.group(), "version": version, "kind": kind.name()},
        "name": text("/metadata/name"), "namespace": text("/metadata/namespace"),
    });
    if let Some(observed) = observed {
        request["observedObject"] = observed;
    }
    json!({"apiVersion": format!("config.karmada.io/{CONTEXT_VERSION}"), "kind": "ResourceInterpreterContext", "request": request})
}

impl Response<'_> {
    /// `object` is what a patch applies to.
    fn answer(self, operation: Operation, object: Value) -> Result<Value, Failure> {
        let lacks = |field: &str| unavailable(format!("its response has no valid {field}"));
        if !self.successful {
            return Err(unavailable(format!("it has refused: {}", self.status.unwrap_or_default().message)));
        }
        match (operation, self.patch.filter(|patch| !patch.0.is_empty()), self.patch_type.as_deref()) {
            (Operation::Health, ..) => self.healthy.map(Value::from).ok_or_else(|| lacks("healthy")),
            (Operation::Status, ..) => {
                self.raw_status.and_then(|json| decode_if_small(json.get())).ok_or_else(|| lacks("rawStatus"))
            }
            (Operation::Retain, None, None) => Ok(object),
            (Operation::Retain, Some(ByteString(patch)), Some("JSONPatch")) => {
                let patch = std::str::from_utf8(&patch).ok().and_then(decode_if_small).ok_or_else(|| lacks("patch"))?;
                patched(object, patch)
            }
            (Operation::Retain, ..) => Err(lacks("patch of the patchType JSONPatch")),
        }
    }
}

fn patched(mut object: Value, json_patch::Patch(operations): json_patch::Patch) -> Result<Value, Failure> {
    for operation in operations {
        let copies = matches!(operation, json_patch::PatchOperation::Copy(_));
        json_patch::patch(&mut object, &[operation])
            .map_err(|error| unavailable(format!("its patch fails: {error}")))?;
        // Each copy can double the object.
        if copies && let Err(oversized) = check_extent(&object.to_string()) {
            return Err(unavailable(format!("its patch makes the object {oversized}")));
        }
    }
    Ok(object)
}

/// The Services on the Karmada API server.
#[derive(Default)]
pub(super) struct Services(OnceLock<Connection>);

impl Services {
    pub fn use_hub(&self, hub: &Connection) {
        self.0.get_or_init(|| hub.clone());
    }

    /// `None` if there is no such Service. Its name is then left to the DNS of the cluster that the manager runs in.
    async fn host(&self, namespace: &str, name: &str) -> Result<Option<String>, Failure> {
        let Some(hub) = self.0.get() else { return Ok(None) };
        let path = Resource::known("", "v1", "Service", "services", true).object_path(namespace, name);
        let reply = hub.find(Call::get(path)).await.map_err(|error| match error.code() {
            Some(403) => unavailable("its Service may not be read; apply deploy/karmada/rights.yaml of this release"),
            _ => unavailable(format!("its Service cannot be read: {error}")),
        })?;
        let Some(reply) = reply else { return Ok(None) };
        let spec = &serde_json::from_slice::<Value>(&reply).unwrap_or_default()["spec"];
        match spec[if spec["type"] == "ExternalName" { "externalName" } else { "clusterIP" }].as_str() {
            None | Some("" | "None") => Err(unavailable("its Service has no cluster IP and no external name")),
            Some(address) if address.contains(':') => Ok(Some(format!("[{address}]"))),
            Some(host) => Ok(Some(host.to_owned())),
        }
    }
}
