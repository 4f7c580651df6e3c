//! Attaches a member's subscribers to the informers for their kinds.

use std::{rc::Rc, sync::Arc};

use crate::{
    client::{ConnectionState, Unresolved},
    context::MemberContext,
    informer::{Registration, Subscriber, SyncState},
};

struct Attachment {
    subscriber: Arc<Subscriber>,
    revision: u64,
    registration: Registration,
}

#[derive(Default)]
pub(super) struct Interests {
    attachments: Vec<Attachment>,
    waiting_for_kinds: Option<Arc<()>>,
}

impl Interests {
    pub fn update(&mut self, site: &MemberContext) {
        let (connection_state, subscribers) = (site.connection_state(), site.member_cache.subscribers());
        // An outage ends when the member answers, not when other credentials are tried.
        if !matches!(connection_state, ConnectionState::Connecting) {
            for subscriber in &subscribers {
                subscriber.set_outage(connection_state.outage().map(|outage| outage.message.clone()));
            }
        }
        let Some(session) = connection_state.session() else {
            return self.attachments.retain(|attachment| !attachment.subscriber.is_closed());
        };
        // The old ones go last, so that an informer that is still needed neither stops nor shrinks in between.
        let mut old = std::mem::take(&mut self.attachments);
        let mut waiting = false;
        for subscriber in subscribers {
            let (revision, _) = subscriber.namespaces();
            let resource = session.discovery.resolve(&subscriber.interest.kind, Some(&subscriber.interest.version));
            subscriber.set_resource(resource.as_ref().ok().map(|resource| resource.info.clone()));
            let is_limited = subscriber.interest.within_limits;
            let resource = resource.and_then(|found| if is_limited { session.admit(found) } else { Ok(found) });
            waiting |= resource.as_ref().is_err_and(Unresolved::may_be_temporary);
            match resource {
                Ok(resource) => {
                    let informer = site.informer(resource);
                    let unchanged = old.iter().position(|old| {
                        Arc::ptr_eq(&old.subscriber, &subscriber)
                            && old.revision == revision
                            && Rc::ptr_eq(&old.registration.informer, &informer)
                    });
                    let attach = || Attachment { registration: informer.attach(&subscriber), subscriber, revision };
                    self.attachments.push(unchanged.map_or_else(attach, |at| old.swap_remove(at)));
                }
                Err(error @ Unresolved::Group(_)) => {
                    subscriber.set_state(revision, SyncState::Stale(error.to_string()));
                }
                Err(error) => {
                    subscriber.retain("", |_| false);
                    subscriber.set_state(revision, SyncState::NotServed(error.to_string()));
                }
            }
        }
        if waiting && self.waiting_for_kinds.is_none() {
            site.informer_context.requests.rediscover();
        }
        self.waiting_for_kinds = waiting.then(|| site.informer_context.requests.waiting_for_kinds.clone());
    }
}
