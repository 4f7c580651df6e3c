//! The stored revisions of a WorkSet, and the message that a change gives the next one.

use fleetcast_actors::api::annotations::{CHANGE_CAUSE, CHANGE_ID};
use fleetcast_actors::api::{WORK_SET_LABEL, WorkSet};
use fleetcast_actors::internal::{ContentError, MAX_MESSAGE_BYTES, RevisionContent, RevisionRecord};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use kube::api::{ListParams, PartialObjectMeta};

use super::server::{self, Server};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no revision {0}; `fleetcast history` lists those that are kept")]
    NoSuch(u32),
    #[error(
        "the Secret {payload} no longer has the manifests of revision {revision}; apply that revision's files again"
    )]
    Replaced { revision: u32, payload: String },
    #[error("revision {revision} cannot be read")]
    Unreadable {
        revision: u32,
        #[source]
        source: ContentError,
    },
}

pub struct Revision {
    pub record: RevisionRecord,
    pub stored: ControllerRevision,
}

/// The set's revisions, oldest first.
pub async fn list(hub: &Server, set: &WorkSet) -> Result<Vec<Revision>, server::Error> {
    let stored = hub.objects::<ControllerRevision>().list(of_set(set)).await?;
    let read = |stored| Some(Revision { record: RevisionRecord::of(&stored)?, stored });
    let mut revisions = Vec::from_iter(stored.into_iter().filter_map(read));
    revisions.sort_by_key(|revision| revision.record.number);
    Ok(revisions)
}

/// Like [`list`], without downloading the manifests.
pub async fn records(hub: &Server, set: &WorkSet) -> Result<Vec<RevisionRecord>, server::Error> {
    let stored = hub.objects::<PartialObjectMeta<ControllerRevision>>().list(of_set(set)).await?;
    let stored = stored.into_iter().map(|found| ControllerRevision { metadata: found.metadata, ..Default::default() });
    let mut records = Vec::from_iter(stored.filter_map(|revision| RevisionRecord::of(&revision)));
    records.sort_by_key(|record| record.number);
    Ok(records)
}

fn of_set(set: &WorkSet) -> ListParams {
    ListParams::default().labels(&format!("{WORK_SET_LABEL}={}", set.name_any()))
}

/// The revision of this number, with its content, if that can still be delivered.
pub fn restorable<'a>(
    revisions: &'a [Revision],
    set: &WorkSet,
    revision: u32,
) -> Result<(&'a RevisionRecord, RevisionContent), Error> {
    let records = Vec::from_iter(revisions.iter().map(|found| &found.record));
    let Revision { record, stored } =
        revisions.iter().find(|found| found.record.number == revision).ok_or(Error::NoSuch(revision))?;
    if let Some(payload) = record.payload_replaced_in(&records) {
        return Err(Error::Replaced { revision, payload: payload.to_owned() });
    }
    Ok((record, RevisionContent::of_stored(stored, set).map_err(|source| Error::Unreadable { revision, source })?))
}

/// Parses the text of `--message`.
pub fn message(text: &str) -> Result<String, String> {
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(format!("use at most {MAX_MESSAGE_BYTES} bytes"));
    }
    Ok(text.to_owned())
}

/// Gives `message` to the revision that the set's edited spec will make.
pub fn set_message(set: &mut WorkSet, message: Option<&str>) {
    let generation = set.metadata.generation;
    if let Some(annotations) = &mut set.metadata.annotations {
        annotations.retain(|key, _| key != CHANGE_CAUSE && key != CHANGE_ID);
    }
    if let Some(message) = message {
        set.annotations_mut().insert(CHANGE_CAUSE.to_owned(), message.to_owned());
        set.annotations_mut().extend(generation.map(|generation| (CHANGE_ID.to_owned(), (generation + 1).to_string())));
    }
}
