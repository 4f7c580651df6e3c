//! What a custom kind's CRD says about its columns and fields, read from a member when a request needs it.

use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::Member;
use fleetcast_actors::api::RegistryState;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Deserialize;

use super::cache::Cache;
use super::kind::Kind;
use super::table::{self, PrinterColumn};
use crate::messages::error_chain;

const LIFETIME: Duration = Duration::from_secs(10);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MEMBERS_ASKED: usize = 3;
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone, Default)]
pub struct Definition {
    pub columns: Vec<PrinterColumn>,
    pub selectable: Vec<String>,
}

/// Hub namespace, resource and version.
type Key = (String, String, String);

/// Recent answers. A failure is a warning for the caller.
pub struct Definitions(Arc<Cache<Key, Result<Definition, String>>>);

impl Definitions {
    pub fn new() -> Self {
        Self(Arc::new(Cache::new(LIFETIME)))
    }

    /// Waits for members only until one has given a definition. From then on, it is renewed in the background.
    pub async fn get(&self, fleet: &str, kind: &Arc<Kind>, resource: &str) -> Result<Definition, String> {
        // A CRD's group has a dot.
        if !kind.name.group.contains('.') || table::is_built_in(&kind.name) {
            return Ok(Definition::default());
        }
        let held = kind.definition.lock().clone();
        let key = (fleet.to_owned(), resource.to_owned(), kind.name.version.clone());
        let (answers, kind, resource) = (self.0.clone(), kind.clone(), resource.to_owned());
        let renew = async move {
            let definition = answers.get(key, fetch(&kind, &resource)).await?;
            *kind.definition.lock() = Some(definition.clone());
            Ok(definition)
        };
        let Some(held) = held else { return renew.await };
        tokio::spawn(renew);
        Ok(held)
    }
}

/// Asks several members at once, and takes the first answer.
async fn fetch(kind: &Kind, resource: &str) -> Result<Definition, String> {
    let mut answers: FuturesUnordered<_> = (kind.read().sources.values())
        .filter(|source| source.state == RegistryState::Synced)
        .filter_map(|source| Some(ask(source.member.clone(), source.member.client()?, resource, &kind.name.version)))
        .take(MAX_MEMBERS_ASKED)
        .collect();
    let why = if answers.is_empty() {
        "no member is synced; the registry's status says why"
    } else {
        "no member gave it; the manager's log says why"
    };
    while let Some(answer) = answers.next().await {
        if let Some(definition) = answer {
            return Ok(definition);
        }
    }
    Err(format!("cannot read the columns and selectable fields of {resource} from a CRD: {why}"))
}

/// A failure is only logged, since a member's words are not for callers.
async fn ask(member: Member, client: kube::Client, resource: &str, version: &str) -> Option<Definition> {
    let request = async {
        let request = kube::core::Request::new(CRDS).get(resource, &Default::default());
        client.request::<Crd>(request.map_err(kube::Error::BuildRequest)?).await
    };
    let cause = match tokio::time::timeout(MEMBER_TIMEOUT, request).await {
        Ok(Ok(crd)) => return Some(crd.definition(version)),
        // A built-in or aggregated kind.
        Ok(Err(kube::Error::Api(status))) if status.is_not_found() => return Some(Definition::default()),
        Ok(Err(error)) => error_chain(&error),
        Err(_) => "the member did not answer".to_owned(),
    };
    tracing::warn!(namespace = member.namespace(), member = member.name(), resource, cause, "search cannot read a CRD");
    None
}

/// Without the schemas, which can be very large.
#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    versions: Vec<CrdVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CrdVersion {
    name: String,
    additional_printer_columns: Vec<PrinterColumn>,
    selectable_fields: Vec<SelectableField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SelectableField {
    json_path: String,
}

impl Crd {
    fn definition(self, version: &str) -> Definition {
        let version = self.spec.versions.into_iter().find(|it| it.name == version).unwrap_or_default();
        let selectable = version.selectable_fields.into_iter().map(|field| field.json_path).collect();
        Definition { columns: version.additional_printer_columns, selectable }
    }
}
