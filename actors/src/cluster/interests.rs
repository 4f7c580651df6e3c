//! Attaches a member's subscribers to the informers for their kinds.

use std::{rc::Rc, sync::Arc};

use super::Site;
use crate::{
    client::{Link, Unresolved},
    informer::{Subscriber, SyncState, Ticket},
};

struct Attachment {
    subscriber: Arc<Subscriber>,
    revision: u64,
    ticket: Ticket,
}

#[derive(Default)]
pub(super) struct Interests {
    attachments: Vec<Attachment>,
    waiting_for_kinds: Option<Arc<()>>,
}

impl Interests {
    pub fn update(&mut self, site: &Site) {
        let (link, subscribers) = (site.link(), site.roster.subscribers());
        // An outage ends when the member answers, not when other credentials are tried.
        if !matches!(link, Link::Connecting) {
            for subscriber in &subscribers {
                subscriber.set_outage(link.outage().map(|outage| outage.message.clone()));
            }
        }
        let Some(session) = link.session() else {
            return self.attachments.retain(|attachment| !attachment.subscriber.is_closed());
        };
        // The old ones go last, so that an informer that is still needed neither stops nor shrinks in between.
        let mut old = std::mem::take(&mut self.attachments);
        let mut waiting = false;
        for subscriber in subscribers {
            let (revision, _) = subscriber.namespaces();
            let resource = session.catalog.resolve(&subscriber.interest.kind, Some(&subscriber.interest.version));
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
                            && Rc::ptr_eq(&old.ticket.informer, &informer)
                    });
                    let attach = || Attachment { ticket: informer.attach(&subscriber), subscriber, revision };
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
            site.around.requests.rediscover();
        }
        self.waiting_for_kinds = waiting.then(|| site.around.requests.waiting_for_kinds.clone());
    }
}
