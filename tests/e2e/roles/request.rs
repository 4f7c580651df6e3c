//! One request for each verb of RBAC. Every write is a dry run.

use http::Method;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use crate::harness::{Site, merged, retry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub const ALL: [Self; 8] = [
        Self::Get,
        Self::List,
        Self::Watch,
        Self::Create,
        Self::Update,
        Self::Patch,
        Self::Delete,
        Self::DeleteCollection,
    ];
}

/// An object in a site's namespace, or its status.
#[derive(Clone)]
pub struct Target<'a> {
    site: &'a Site,
    plural: &'static str,
    /// What a create sends.
    pub manifest: Value,
    subresource: &'static str,
}

impl<'a> Target<'a> {
    pub fn new(site: &'a Site, plural: &'static str, manifest: Value) -> Self {
        Self { site, plural, manifest, subresource: "" }
    }

    pub fn status(&self) -> Self {
        Self { subresource: "/status", ..self.clone() }
    }

    /// The verbs that the API server has for it.
    pub fn verbs(&self) -> &'static [Verb] {
        if self.subresource.is_empty() { &Verb::ALL } else { &[Verb::Get, Verb::Update, Verb::Patch] }
    }

    /// Whether the request passes authorization and admission. Any other failure fails the test.
    pub async fn allows(&self, client: &Client, verb: Verb) -> bool {
        let what = format!("an answer to {verb:?} of {}{}", self.plural, self.subresource);
        retry(&what, async || match self.send(client, verb).await {
            (200..=202, _) => Ok(true),
            (403, _) => Ok(false),
            // This error comes from storage, so the request has passed admission.
            (409, reply) if verb == Verb::Create && reply.contains("AlreadyExists") => Ok(true),
            // The manager has written the object meanwhile.
            (409, reply) => Err(reply),
            (code, reply) => panic!("{what} is {code}: {reply}"),
        })
        .await
    }

    /// The HTTP status, and the body of a failure.
    pub async fn send(&self, client: &Client, verb: Verb) -> (u16, String) {
        let version = self.manifest["apiVersion"].as_str().expect("an apiVersion");
        let name = self.manifest["metadata"]["name"].as_str().expect("a name");
        let root = if version.contains('/') { "apis" } else { "api" };
        let collection = format!("/{root}/{version}/namespaces/{}/{}", self.site.namespace, self.plural);
        let object = format!("{collection}/{name}{}", self.subresource);
        // A rule with `resourceNames` allows a list only with this selector.
        let selected = format!("{collection}?fieldSelector=metadata.name%3D{name}");
        let change = json!({"metadata": {"labels": {"changed": "true"}}});
        let (method, path, body) = match verb {
            Verb::Get => (Method::GET, object, None),
            Verb::List => (Method::GET, selected, None),
            // With no version, the server first waits up to 3 seconds for its cache.
            Verb::Watch => (Method::GET, format!("{selected}&watch=true&resourceVersion=0"), None),
            Verb::Create => (Method::POST, format!("{collection}?dryRun=All"), Some(self.manifest.clone())),
            Verb::Update => {
                let changed = merged(self.site.read(&self.manifest).await, change);
                (Method::PUT, format!("{object}?dryRun=All"), Some(changed))
            }
            Verb::Patch => (Method::PATCH, format!("{object}?dryRun=All"), Some(change)),
            Verb::Delete => (Method::DELETE, format!("{object}?dryRun=All"), None),
            Verb::DeleteCollection => (Method::DELETE, format!("{selected}&dryRun=All"), None),
        };
        let media = if verb == Verb::Patch { "application/merge-patch+json" } else { "application/json" };
        let body = Body::from(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let request = http::Request::builder().method(method).uri(path).header("content-type", media).body(body);
        let reply = client.send(request.expect("a well-formed request")).await.expect("reach the hub");
        let (head, body) = reply.into_parts();
        if head.status.is_success() {
            return (head.status.as_u16(), String::new());
        }
        let body = body.collect().await.expect("read the reply").to_bytes();
        (head.status.as_u16(), String::from_utf8_lossy(&body).into_owned())
    }
}
