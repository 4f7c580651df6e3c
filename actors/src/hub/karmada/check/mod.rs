//! Before a switch, finds the Works that Fleetcast would treat differently from Karmada. It only reads.

mod on_hub;
mod on_member;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use self::on_hub::{ListedWork, mark_shared_objects};
use super::{
    KarmadaHub, clusters_resource,
    interpreters::{Interpreters, Source},
    members::ClusterSpec,
    works::EXECUTION_SPACE,
    works_resource,
};
use crate::{
    client::{Access, ConnectError, Connection, ListWatch, ListWatchEvent, Resource},
    object::metadata::Metadata,
    runtime::{Metrics, Target},
};

const MEMBERS_AT_ONCE: usize = 16;
const REQUESTS_AT_ONCE: usize = 16;

/// What a switch from Karmada would change.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwitchCheck {
    /// How many Works Fleetcast would run.
    pub total: usize,
    /// Those that differ or were not checked in full, by cluster and name.
    pub works: Vec<CheckedWork>,
}

/// One Work of Karmada's.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckedWork {
    /// The name of its Cluster.
    pub cluster: String,
    /// The name of the Work.
    pub name: String,
    /// What Fleetcast would do differently.
    pub differences: Vec<String>,
    /// Why its objects could not be compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_checked: Option<String>,
}

/// Why the Karmada API server could not be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum SwitchCheckError {
    #[error("cannot use the kubeconfig")]
    Connect(#[source] ConnectError),
    #[error("this server has no {0}; choose the Karmada API server with --context, and not its host cluster")]
    NotKarmada(String),
    #[error("cannot list {plural}: {cause}")]
    List { plural: String, cause: String },
}

struct PushCluster {
    spec: ClusterSpec,
    /// What holds for each of its Works.
    differences: Vec<String>,
    works: Vec<ListedWork>,
}

/// Reads the hub, and each Work's objects on its member. It calls interpreters as the manager would.
pub async fn check_switch(KarmadaHub { config, bundled }: KarmadaHub) -> Result<SwitchCheck, SwitchCheckError> {
    let metrics = &Metrics::new();
    let hub = Connection::open(&Access::from(config), REQUESTS_AT_ONCE, metrics, Target::Hub).await;
    let (hub, interpreters) = (&hub.map_err(SwitchCheckError::Connect)?, &Interpreters::new(bundled));
    interpreters.use_hub(hub);
    let decode = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
    for source in Source::ALL {
        list(hub, &source.resource(), |metadata, json| drop(interpreters.set(source, metadata.name(), &decode(json))))
            .await?;
    }
    let mut clusters = BTreeMap::new();
    list(hub, &clusters_resource(), |metadata, json| {
        let spec: ClusterSpec = serde_json::from_value(decode(json)["spec"].take()).unwrap_or_default();
        if spec.is_push() {
            let differences = on_hub::of_cluster(&metadata, &spec);
            clusters.insert(metadata.name().to_owned(), PushCluster { spec, differences, works: Vec::new() });
        }
    })
    .await?;
    list(hub, &works_resource(), |metadata, json| {
        if let Some(cluster) =
            metadata.namespace().strip_prefix(EXECUTION_SPACE).and_then(|name| clusters.get_mut(name))
        {
            cluster.works.extend(ListedWork::read(&metadata, json, interpreters));
        }
    })
    .await?;

    let total = clusters.values().map(|cluster| cluster.works.len()).sum();
    let check_cluster = |(name, mut cluster): (String, PushCluster)| async move {
        mark_shared_objects(&mut cluster.works);
        on_member::compare(hub, &cluster.spec, interpreters, metrics, &mut cluster.works).await;
        let checked = cluster.works.into_iter().map(|ListedWork { mut checked, .. }| {
            checked.differences.extend(cluster.differences.iter().cloned());
            CheckedWork { cluster: name.clone(), ..checked }
        });
        Vec::from_iter(checked.filter(|work| !work.differences.is_empty() || work.not_checked.is_some()))
    };
    let works = stream::iter(clusters).map(check_cluster).buffered(MEMBERS_AT_ONCE).concat().await;
    Ok(SwitchCheck { total, works })
}

async fn list(
    hub: &Connection,
    resource: &Resource,
    mut receive: impl FnMut(Metadata, &str),
) -> Result<(), SwitchCheckError> {
    let mut report = |event: ListWatchEvent| {
        if let ListWatchEvent::Applied(metadata, json) = event {
            receive(metadata, json);
        }
    };
    let plural = format!("{}.{}", resource.info.plural, resource.kind.group());
    ListWatch::new(resource, "").list(hub, &mut report).await.map_err(|error| match error.code() {
        Some(404) => SwitchCheckError::NotKarmada(plural),
        _ => SwitchCheckError::List { plural, cause: error.to_string() },
    })
}
