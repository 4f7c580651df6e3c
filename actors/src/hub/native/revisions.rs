//! Reads and writes the ControllerRevisions of WorkSets.
//!
//! They have no owner reference, because a restore from a backup changes UIDs. A set deletes its own.

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::Native;
use crate::{
    api::{WORK_SET_LABEL, annotations::REVISION},
    client::{Call, RequestError, Resource},
    hub_api::HubError,
    object::{identity::Key, metadata::revision},
    rules::rollout::revision::{RevisionRecord, revision_name},
    workset::StoredRevision,
};

const PAGE_SIZE: &str = "200";

#[derive(Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: ObjectMeta,
}

fn resource() -> Resource {
    Resource::of::<ControllerRevision>(true)
}

fn path(set: &Key, number: u32) -> String {
    resource().object_path(set.namespace(), &revision_name(set.name(), number))
}

/// `None` unless the object has both the label and a name of some set's revision.
fn stored(Item { metadata }: Item) -> Option<StoredRevision> {
    let (name, set) = (metadata.name?, metadata.labels?.remove(WORK_SET_LABEL)?);
    let number = name.rsplit_once('-')?.1.parse().ok().filter(|number| name == revision_name(&set, *number))?;
    let record = metadata.annotations.and_then(|all| serde_json::from_str::<RevisionRecord>(all.get(REVISION)?).ok());
    Some(StoredRevision {
        number,
        uid: metadata.uid?,
        resource_version: revision(&metadata.resource_version?),
        record: record.filter(|record| record.number == number),
    })
}

fn annotations(record: &RevisionRecord) -> Value {
    json!({REVISION: json!(record).to_string()})
}

impl Native {
    /// The revisions of one set, or of all sets in the namespace.
    pub(super) async fn list_revisions(
        &self,
        namespace: &str,
        set: Option<&str>,
    ) -> Result<Vec<StoredRevision>, RequestError> {
        let selector = set.map_or(WORK_SET_LABEL.to_owned(), |set| format!("{WORK_SET_LABEL}={set}"));
        let (mut revisions, mut next_page) = (Vec::new(), String::new());
        loop {
            let call = Call::get(resource().collection_path(namespace)).query("labelSelector", &selector);
            let call = call.query("limit", PAGE_SIZE).query("continue", &next_page).metadata_list();
            let page: Page = self.server.connection.decode(call).await?;
            revisions.extend(page.items.into_iter().flatten().filter_map(stored));
            next_page = page.metadata.continue_.unwrap_or_default();
            if next_page.is_empty() {
                return Ok(revisions);
            }
        }
    }

    pub(super) async fn revision_data(&self, set: &Key, number: u32) -> Result<Option<String>, RequestError> {
        #[derive(Deserialize)]
        struct Revision<'a> {
            #[serde(borrow)]
            data: &'a RawValue,
        }
        let Some(reply) = self.server.connection.find(Call::get(path(set, number))).await? else { return Ok(None) };
        Ok(Some(serde_json::from_slice::<Revision>(&reply)?.data.get().to_owned()))
    }

    pub(super) async fn create_revision(
        &self,
        set: &Key,
        record: RevisionRecord,
        data: String,
    ) -> Result<StoredRevision, HubError> {
        /// `data` is sent byte for byte.
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Revision {
            api_version: &'static str,
            kind: &'static str,
            metadata: Value,
            revision: u32,
            data: Box<RawValue>,
        }
        let metadata = json!({
            "name": revision_name(set.name(), record.number),
            "labels": {WORK_SET_LABEL: set.name()},
            "annotations": annotations(&record),
        });
        let data = RawValue::from_string(data).map_err(RequestError::from)?;
        let object =
            Revision { api_version: "apps/v1", kind: "ControllerRevision", metadata, revision: record.number, data };
        let call = Call::post(resource().collection_path(set.namespace()), &object);
        let call = call.query("fieldManager", &self.runtime.policy.field_manager).metadata_only();
        let created = self.server.writer(set.namespace()).connection.decode(call).await?;
        Ok(stored(created).ok_or(RequestError::Undecodable)?)
    }

    pub(super) async fn write_record(
        &self,
        set: &Key,
        stored: &StoredRevision,
        record: &RevisionRecord,
    ) -> Result<u64, HubError> {
        let metadata =
            json!({"resourceVersion": stored.resource_version.to_string(), "annotations": annotations(record)});
        let call = Call::merge_patch(path(set, stored.number), &json!({"metadata": metadata}));
        self.server.writer(set.namespace()).write(call).await
    }

    pub(super) async fn delete_revision(&self, set: &Key, stored: &StoredRevision) -> Result<(), HubError> {
        self.server
            .writer(set.namespace())
            .connection
            .find(Call::delete(path(set, stored.number), &stored.uid))
            .await?;
        Ok(())
    }
}
