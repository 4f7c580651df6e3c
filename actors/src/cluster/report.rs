//! Tells the hub how a member is, and lets a deleted one go once no Work needs it.

use std::{rc::Rc, sync::Arc};

use tokio::sync::Notify;

use crate::{
    api::{MemberClusterStatus, conditions},
    client::ConnectionState,
    context::MemberContext,
    hub_api::{HubError, MemberSource},
    rules::status::{condition, keep_transition_times, summary::join},
    runtime::{Retry, error_chain, sleep_until_some},
};

const SHORTEST_GAP: std::time::Duration = std::time::Duration::from_millis(500);

pub(super) async fn report(site: Rc<MemberContext>, wake: Arc<Notify>) {
    let (mut retry, mut retry_at) = (Retry::default(), None);
    // The revision of our last write. Until the hub's watch shows it, what we hold is older than what is stored.
    let mut written = 0;
    loop {
        tokio::select! {
            () = wake.notified() => {}
            () = sleep_until_some(retry_at.take()) => {}
        }
        let current = |member: &Arc<MemberSource>| member.meta.revision >= written;
        let is_ours = site.fence.is_open() && site.runtime.hub_cache.is_synced_in(site.member_cache.key.namespace());
        let Some(member) = site.member().filter(current).filter(|_| is_ours) else { continue };
        match Box::pin(step(&site, &member)).await {
            Ok(revision) => {
                written = revision.unwrap_or(0);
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
            // Each Work that goes changes the list of those that remain.
            tokio::time::sleep(SHORTEST_GAP).await;
        }
    }
}

/// Makes at most one write, and returns its revision.
async fn step(site: &MemberContext, member: &MemberSource) -> Result<Option<u64>, HubError> {
    let meta = &member.meta;
    let mut users = Vec::new();
    if meta.deleting {
        // Abandoned Works let go of the hub, and then need no member.
        users =
            site.member_cache.works().into_iter().filter(|work| work.meta.has_finalizer || !meta.abandoned).collect();
        users.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
        if users.is_empty() {
            return if meta.has_finalizer {
                site.hub.remove_member_finalizer(member).await.map(|()| None)
            } else {
                Ok(None)
            };
        }
    } else if !meta.has_finalizer {
        return site.hub.add_member_finalizer(member).await.map(Some);
    }

    let stored: MemberClusterStatus = meta.status().unwrap_or_default();
    let stored_ready = stored.conditions.iter().find(|found| found.type_ == conditions::READY);
    let mut status = stored.clone();
    let ready = |is_ready, reason, message: &str| {
        condition(conditions::READY, Some(is_ready), reason, message.to_owned(), meta.generation)
    };
    // A short outage changes nothing, but a member that has never been judged should not wait to be.
    let stands = stored_ready.is_some_and(|found| found.observed_generation == Some(meta.generation));
    status.conditions = match site.connection_state() {
        ConnectionState::Up(session) => {
            status.kubernetes_version = session.version.clone().or(status.kubernetes_version);
            status.cluster_id.clone_from(&session.cluster_id);
            vec![ready(true, "Connected", "the API server answers")]
        }
        ConnectionState::Down(outage) if outage.lasting || !stands => {
            vec![ready(false, outage.reason, &outage.message)]
        }
        _ => stored_ready.cloned().into_iter().collect(),
    };
    if !users.is_empty() {
        let names = join(users.iter().map(|work| work.meta.key.name().to_owned()));
        let message = format!(
            "Works still use it; `fleetcast unjoin --keep` leaves their objects on the member, and `--drain` deletes \
             them, as deleting the Works does; if the member is gone for good, annotate it \
             fleetcast.io/abandon=true: {names}"
        );
        status.conditions.push(condition(conditions::DELETING, Some(true), "WorksRemain", message, meta.generation));
    }
    keep_transition_times(&mut status.conditions, &stored.conditions, jiff::Timestamp::now());
    if status == stored {
        return Ok(None);
    }
    site.hub.write_member_status(member, &status).await.map(Some)
}
