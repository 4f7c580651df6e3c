//! Gives the hub a Work's status and Events, and remembers what the stored status answers.

use tokio::time::Instant;

use super::{
    inventory::{Inventory, blank_entry},
    memory::Memory,
};
use crate::{
    api::{WorkStatus, conditions},
    client::Outage,
    cluster::NOT_FOUND,
    context::MemberContext,
    hub_api::{HubError, Published, StatusWriter, WorkSource},
    object::identity::{Identity, Kind, fingerprint},
    rules::status::summary::{Outcome, StatusInput, summarize_unknown},
};

const NOTICES_REMEMBERED: usize = 8;

/// What a status is about. Anything else is a fresh change.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub generation: i64,
    pub suspended: bool,
}

impl Answer {
    pub fn of(status: &WorkStatus) -> Self {
        let state = status.condition(conditions::SUSPENDED);
        let suspended = state.is_some_and(|state| state.reason.starts_with("Suspend"));
        Self { generation: status.observed_generation, suspended }
    }
}

#[derive(Default)]
pub(super) struct Reporter {
    pub writer: StatusWriter,
    /// By the stored status.
    pub answered: Option<Answer>,
    announced: Vec<u64>,
}

impl Reporter {
    /// Returns when to try again, if it is too soon to write.
    pub async fn report(
        &mut self,
        status: WorkStatus,
        source: &WorkSource,
        site: &MemberContext,
    ) -> Result<Option<Instant>, HubError> {
        let answer = Answer::of(&status);
        let events = match site.hub.publish_status(source, status, site.runtime.publisher(&mut self.writer)).await? {
            Published::Deferred(until) => return Ok(Some(until)),
            Published::Unchanged => Vec::new(),
            Published::Written(events) => events,
        };
        for event in events {
            let mark = fingerprint((&event, source.meta.generation));
            if event.warning && self.announced.contains(&mark) {
                continue;
            }
            self.announced.insert(0, mark);
            self.announced.truncate(NOTICES_REMEMBERED);
            tracing::info!(reason = event.reason, detail = event.message, "the Work's status has changed");
            site.hub.announce(source, &event).await.ok();
        }
        self.answered = Some(answer);
        Ok(None)
    }

    /// Entries for the listed objects and for the dropped ones, which claim nothing and keep what must be remembered.
    pub fn blank_outcomes(&mut self, inventory: &Inventory, source: &WorkSource) -> (Vec<Outcome>, Vec<Outcome>) {
        let blank = |identity: &Identity, version: &str, memory: &Memory| {
            let mut entry = memory.final_entry(&identity.kind).unwrap_or_else(|| blank_entry(identity, version));
            memory.store_in(&mut entry);
            Outcome { entry, ..Outcome::default() }
        };
        let stored: WorkStatus = self.writer.stored(&source.meta).unwrap_or_default();
        let stored_version = |identity: &Identity| {
            let entry = stored
                .manifests
                .iter()
                .find(|entry| entry.name == identity.key.name() && Identity::of_entry(entry) == *identity);
            entry.map_or("v1", |entry| Kind::of(&entry.api_version, &entry.kind).1)
        };
        let Inventory { listed, dropped, .. } = inventory;
        (
            listed.iter().map(|listed| blank(&listed.identity, &listed.manifest.version, &listed.memory)).collect(),
            dropped.iter().map(|(identity, memory)| blank(identity, stored_version(identity), memory)).collect(),
        )
    }

    /// The status while the member cannot be asked.
    pub fn unknown_status(
        &mut self,
        inventory: &Inventory,
        circumstances: &StatusInput,
        outage: &Outage,
        source: &WorkSource,
        site: &MemberContext,
    ) -> WorkStatus {
        // The cause is on the MemberCluster. Here it would cost a write to every Work each time that it changes.
        let name = site.member_cache.key.name();
        let why = match outage.reason {
            NOT_FOUND => ("MemberNotFound", outage.message.clone()),
            _ => ("MemberUnreachable", format!("the member {name} is unreachable; its Ready condition says why")),
        };
        let stored = site.hub.stored_status(source);
        let state = stored.as_ref().and_then(|stored| stored.condition(conditions::SUSPENDED));
        let was_running = state.is_none_or(|state| state.reason == "Running");
        let (listed, leaving) = self.blank_outcomes(inventory, source);
        summarize_unknown(listed, leaving, circumstances, why, was_running)
    }
}
