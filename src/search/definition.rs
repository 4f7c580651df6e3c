//! What a custom kind's CRD says about its columns and fields, read from a member when a request needs it.

use std::time::Duration;

use fleetcast_actors::api::RegistryState;
use serde::Deserialize;

use super::cache::Cache;
use super::kind::Kind;
use super::table::{self, PrinterColumn};
use crate::cli::output::causes;

const LIFETIME: Duration = Duration::from_secs(10);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MEMBERS_ASKED: usize = 3;
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone, Default)]
pub struct Definition {
    pub columns: Vec<PrinterColumn>,
    pub selectable: Vec<String>,
}

/// By hub namespace, resource and version. A failure is a warning for the caller.
pub struct Definitions(Cache<(String, String, String), Result<Definition, String>>);

impl Definitions {
    pub fn new() -> Self {
        Self(Cache::new(LIFETIME))
    }

    pub async fn get(&self, fleet: &str, kind: &Kind, resource: &str) -> Result<Definition, String> {
        // A CRD's group has a dot.
        if !kind.name.group.contains('.') || table::is_built_in(&kind.name) {
            return Ok(Definition::default());
        }
        self.0.get((fleet.to_owned(), resource.to_owned(), kind.name.version.clone()), fetch(kind, resource)).await
    }
}

async fn fetch(kind: &Kind, resource: &str) -> Result<Definition, String> {
    let clients: Vec<_> = (kind.read().sources.values())
        .filter(|source| source.state == RegistryState::Synced)
        .filter_map(|source| source.member.client())
        .take(MAX_MEMBERS_ASKED)
        .collect();
    let mut cause = "no member is synced".to_owned();
    for client in clients {
        let request = async {
            let request = kube::core::Request::new(CRDS).get(resource, &Default::default());
            client.request::<Crd>(request.map_err(kube::Error::BuildRequest)?).await
        };
        cause = match tokio::time::timeout(MEMBER_TIMEOUT, request).await {
            Ok(Ok(crd)) => return Ok(crd.definition(&kind.name.version)),
            // A built-in or aggregated kind.
            Ok(Err(kube::Error::Api(status))) if status.is_not_found() => return Ok(Definition::default()),
            Ok(Err(error)) => causes(&error),
            Err(_) => "the member did not answer".to_owned(),
        };
    }
    Err(format!("cannot read the columns and selectable fields of {resource} from a CRD: {cause}"))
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
