//! Writes a MemberCluster's status and finalizer. A deleted MemberCluster keeps the finalizer while Works need it.

use std::{rc::Rc, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use tokio::sync::Notify;

use crate::{
    api::versions::FleetRole,
    api::{MemberClusterStatus, Reason, conditions},
    client::ConnectionState,
    context::MemberContext,
    hub_api::{HubError, MemberSource, OwnWrite, WorkSource},
    rules::status::{
        condition, keep_transition_times,
        summary::{invalid_annotations, join},
    },
    runtime::{Retry, error_chain, sleep_until_some},
};

/// The shortest time between two writes to a deleted member. Each Work that is removed changes the member's status.
const DELETING_WRITE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn report(context: Rc<MemberContext>, wake: Arc<Notify>) {
    let mut retry = Retry::default();
    let mut retry_at = None;
    // Until the hub's watch shows our last write, the cached MemberCluster is older than the stored one.
    let mut last_write: Option<OwnWrite> = None;
    loop {
        tokio::select! {
            () = wake.notified() => {}
            () = sleep_until_some(retry_at.take()) => {}
        }
        let namespace = context.member_cache.key.namespace();
        if !context.fence.is_open() || !context.runtime.hub_cache.is_synced_in(namespace) {
            continue;
        }
        let is_current =
            |member: &Arc<MemberSource>| !last_write.is_some_and(|write| write.is_newer_than(&member.meta));
        let Some(member) = context.source().filter(is_current) else { continue };
        match Box::pin(reconcile(&context, &member)).await {
            Ok(revision) => {
                last_write = revision.map(OwnWrite::new);
                retry.reset();
            }
            Err(error) => {
                if !error.is_overtaken() {
                    tracing::warn!(error = error_chain(&error), "cannot update the member on the hub");
                }
                retry_at = Some(retry.failed());
            }
        }
        if member.meta.deleting {
            tokio::time::sleep(DELETING_WRITE_INTERVAL).await;
        }
    }
}

/// Makes at most one write. Returns the new revision of the MemberCluster, if there is one to wait for.
async fn reconcile(context: &MemberContext, member: &MemberSource) -> Result<Option<u64>, HubError> {
    let meta = &member.meta;
    if !meta.deleting && !meta.has_finalizer {
        return context.hub.add_member_finalizer(member).await.map(Some);
    }
    let remaining_works = if meta.deleting { works_that_block_deletion(context, member) } else { Vec::new() };
    if meta.deleting && remaining_works.is_empty() {
        if meta.has_finalizer {
            context.hub.remove_member_finalizer(member).await?;
        }
        return Ok(None);
    }

    let stored: MemberClusterStatus = meta.status().unwrap_or_default();
    let mut status = connection_status(&context.connection_state(), &stored, meta.generation);
    // A new member's first status waits for the result of connecting.
    if !status.conditions.is_empty() {
        status.manager_version = Some(env!("CARGO_PKG_VERSION").to_owned());
    }
    if meta.deleting {
        status.conditions.push(deleting_condition(&remaining_works, meta.generation));
    }
    let problems = member.suspend_settings().problems(&context.runtime.policy.suspend_key);
    status.conditions.extend(invalid_annotations(problems, meta.generation));
    keep_transition_times(&mut status.conditions, &stored.conditions, jiff::Timestamp::now());
    if status == stored {
        return Ok(None);
    }
    context.hub.write_member_status(member, &status).await.map(Some)
}

/// Sorted by name. If the member is abandoned, its Works remove their finalizers, and then no longer need the member.
fn works_that_block_deletion(context: &MemberContext, member: &MemberSource) -> Vec<Arc<WorkSource>> {
    let mut works = context.member_cache.works();
    works.retain(|work| work.meta.has_finalizer || !member.meta.abandoned);
    works.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
    works
}

/// The status with only its `Ready` condition.
fn connection_status(state: &ConnectionState, stored: &MemberClusterStatus, generation: i64) -> MemberClusterStatus {
    let ready = |is_ready, reason, message: &str| {
        condition(conditions::READY, Some(is_ready), reason, message.to_owned(), generation)
    };
    let stored_ready = stored.conditions.iter().find(|found| found.type_ == conditions::READY);
    let is_stored_current = stored_ready.is_some_and(|found| found.observed_generation == Some(generation));
    let mut status = stored.clone();
    status.conditions = match state {
        ConnectionState::Up(session) => {
            status.kubernetes_version = session.version.clone().or(status.kubernetes_version);
            status.cluster_id.clone_from(&session.cluster_id);
            let too_old = session.version.as_deref().and_then(|version| FleetRole::Member.why_too_old(version));
            let message = too_old.map(|why| format!(", but {why}")).unwrap_or_default();
            vec![ready(true, Reason::Connected, &format!("the API server answers{message}"))]
        }
        // A short outage is reported only if the current spec has no `Ready` condition yet.
        ConnectionState::Down(outage) if outage.lasting || !is_stored_current => {
            vec![ready(false, outage.reason, &outage.message)]
        }
        _ => stored_ready.cloned().into_iter().collect(),
    };
    status
}

fn deleting_condition(remaining_works: &[Arc<WorkSource>], generation: i64) -> Condition {
    let names = join(remaining_works.iter().map(|work| work.meta.key.name().to_owned()));
    let message = format!(
        "Works still use it; `fleetcast unjoin --keep` leaves their objects on the member, and `--drain` deletes \
         them, as deleting the Works does; if the member is gone for good, annotate it \
         fleetcast.io/abandon=true: {names}"
    );
    condition(conditions::DELETING, Some(true), Reason::WorksRemain, message, generation)
}
