//! Attaches a member's subscribers to the informers for their kinds.

use std::{rc::Rc, sync::Arc};

use crate::{
    client::{ConnectionState, Unresolved},
    context::MemberContext,
    informer::{Registration, Subscriber, SyncState},
};

struct Attachment {
    subscriber: Arc<Subscriber>,
    interest_version: u64,
    registration: Registration,
}

#[derive(Default)]
pub(super) struct Interests {
    attachments: Vec<Attachment>,
    /// Held while a subscriber's kind is not served, so that discovery is polled.
    waiting_for_kinds: Option<Arc<()>>,
}

impl Interests {
    pub fn update(&mut self, member_context: &MemberContext) {
        let connection_state = member_context.connection_state();
        let subscribers = member_context.member_cache.subscribers();
        // A subscriber stays stale while new credentials are tried, until the member answers.
        if !matches!(connection_state, ConnectionState::Connecting) {
            for subscriber in &subscribers {
                subscriber.set_outage(connection_state.outage().map(|outage| outage.message.clone()));
            }
        }
        let Some(session) = connection_state.session() else {
            self.attachments.retain(|attachment| !attachment.subscriber.is_closed());
            return;
        };
        // The old attachments are dropped last. Otherwise an informer that is still needed could stop, or drop the
        // bodies of its objects, before it is attached again.
        let mut old = std::mem::take(&mut self.attachments);
        let mut waiting = false;
        for subscriber in subscribers {
            let interest_version = subscriber.interest_version();
            let resource = session.discovery.resolve(&subscriber.interest.kind, Some(&subscriber.interest.version));
            subscriber.set_resource(resource.as_ref().ok().map(|resource| resource.info.clone()));
            let is_limited = subscriber.interest.within_limits;
            let resource = resource.and_then(|found| if is_limited { session.admit(found) } else { Ok(found) });
            waiting |= resource.as_ref().is_err_and(Unresolved::may_be_temporary);
            match resource {
                Ok(resource) => {
                    let informer = member_context.informer(resource);
                    let unchanged = old.iter().position(|old| {
                        Arc::ptr_eq(&old.subscriber, &subscriber)
                            && old.interest_version == interest_version
                            && Rc::ptr_eq(&old.registration.informer, &informer)
                    });
                    self.attachments.push(match unchanged {
                        Some(index) => old.swap_remove(index),
                        None => Attachment { registration: informer.attach(&subscriber), subscriber, interest_version },
                    });
                }
                Err(error @ Unresolved::Group(_)) => {
                    subscriber.set_state(interest_version, SyncState::Stale(error.to_string()));
                }
                Err(error) => {
                    subscriber.set_state(interest_version, SyncState::NotServed(error.to_string()));
                    subscriber.retain("", |_| false);
                }
            }
        }
        if waiting && self.waiting_for_kinds.is_none() {
            member_context.informer_context.requests.rediscover();
        }
        self.waiting_for_kinds = waiting.then(|| member_context.informer_context.requests.waiting_for_kinds.clone());
    }
}
