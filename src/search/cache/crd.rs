//! A custom kind's printer columns and selectable fields. They are read from a member's CRD when a request needs them.

use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::Member;
use fleetcast_actors::api::RegistryState;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use serde::Deserialize;

use super::kind::KindCache;
use crate::messages::error_chain;
use crate::search::table::{self, PrinterColumn};
use crate::ttl_cache::TtlCache;

const LIFETIME: Duration = Duration::from_secs(10);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MEMBERS_ASKED: usize = 3;

#[derive(Clone, Default)]
pub struct CrdColumns {
    pub columns: Vec<PrinterColumn>,
    pub selectable: Vec<String>,
}

/// Identifies one version of a CRD in one hub namespace.
#[derive(PartialEq, Eq, Hash)]
struct CrdKey {
    hub_namespace: String,
    resource: String,
    version: String,
}

/// Recently read CRDs. An error is the text of a warning for the caller.
pub struct CrdCache(Arc<TtlCache<CrdKey, Result<CrdColumns, String>>>);

impl CrdCache {
    pub fn new() -> Self {
        Self(Arc::new(TtlCache::new(LIFETIME)))
    }

    /// Waits for a member only if the kind has no definition yet. Otherwise returns the cached definition, and
    /// refreshes it in the background.
    pub async fn get(&self, hub_namespace: &str, kind: &Arc<KindCache>, resource: &str) -> Result<CrdColumns, String> {
        // The group of a custom resource always contains a dot.
        if !kind.name.group.contains('.') || table::is_built_in(&kind.name) {
            return Ok(CrdColumns::default());
        }
        let cached = kind.definition.lock().clone();
        let key = CrdKey {
            hub_namespace: hub_namespace.to_owned(),
            resource: resource.to_owned(),
            version: kind.name.version.clone(),
        };
        let (answers, kind, resource) = (self.0.clone(), kind.clone(), resource.to_owned());
        let refresh = async move {
            let definition = answers.get(key, fetch(&kind, &resource)).await?;
            *kind.definition.lock() = Some(definition.clone());
            Ok(definition)
        };
        let Some(cached) = cached else { return refresh.await };
        tokio::spawn(refresh);
        Ok(cached)
    }
}

/// Asks several members at once, and takes the first answer.
async fn fetch(kind: &KindCache, resource: &str) -> Result<CrdColumns, String> {
    let mut answers: FuturesUnordered<_> = (kind.read().members.values())
        .filter(|source| source.state == RegistryState::Synced)
        .filter_map(|source| {
            Some(fetch_from_member(source.member.clone(), source.member.client()?, resource, &kind.name.version))
        })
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

/// A failure is only logged, because callers must not see a member's error messages.
async fn fetch_from_member(member: Member, client: kube::Client, resource: &str, version: &str) -> Option<CrdColumns> {
    let request = async {
        let path = CustomResourceDefinition::url_path(&(), None);
        let request = kube::core::Request::new(path).get(resource, &Default::default());
        client.request::<Crd>(request.map_err(kube::Error::BuildRequest)?).await
    };
    let cause = match tokio::time::timeout(MEMBER_TIMEOUT, request).await {
        Ok(Ok(crd)) => return Some(crd.definition(version)),
        // A built-in or aggregated kind.
        Ok(Err(kube::Error::Api(status))) if status.is_not_found() => return Some(CrdColumns::default()),
        Ok(Err(error)) => error_chain(&error),
        Err(_) => "the member did not answer".to_owned(),
    };
    tracing::warn!(namespace = member.namespace(), member = member.name(), resource, cause, "search cannot read a CRD");
    None
}

/// A CRD without its schemas, which can be very large.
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
    fn definition(self, version: &str) -> CrdColumns {
        let version = self.spec.versions.into_iter().find(|served| served.name == version).unwrap_or_default();
        let selectable = version.selectable_fields.into_iter().map(|field| field.json_path).collect();
        CrdColumns { columns: version.additional_printer_columns, selectable }
    }
}
