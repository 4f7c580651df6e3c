//! The ways to use an informer. Each use lasts until its [`Registration`] is dropped.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use super::{
    Claimant, Informer, Subscriber,
    state::{AttachedSubscriber, InformerState},
};
use crate::object::{identity::Key, metadata::Metadata, pod_owners::name_prefix};

/// One use of an informer. The use ends when this is dropped.
pub(crate) struct Registration {
    pub informer: Rc<Informer>,
    number: u64,
    purpose: Purpose,
}

enum Purpose {
    Work { owner: u64 },
    Claim(Key, Rc<Claimant>),
    PodWatch(Key),
    Subscriber,
    Reader,
}

impl Informer {
    /// Watches every namespace, and wakes the Work when an object with the Work's mark changes.
    pub fn register_work(self: &Rc<Self>, work: &Rc<Claimant>) -> Registration {
        self.register(|state, number| {
            if state.works.is_empty() {
                self.request_watch_update();
            }
            state.works.insert((work.owner, number), work.clone());
            Purpose::Work { owner: work.owner }
        })
    }

    /// Consults the Work about this object, and wakes the Work when the object changes.
    pub fn claim(self: &Rc<Self>, key: Key, work: &Rc<Claimant>) -> Registration {
        self.register(|state, _| {
            state.claims.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1)).push(work.clone());
            Purpose::Claim(key, work.clone())
        })
    }

    /// For reading what the informer has for its other users. It starts no watch, and keeps no object.
    pub fn reader(self: &Rc<Self>) -> Registration {
        self.register(|_, _| Purpose::Reader)
    }

    /// Watches the workload's namespace, and wakes the Work when a Pod changes that the workload may own.
    pub fn watch_pods(self: &Rc<Self>, workload: &Metadata, work: &Rc<Claimant>) -> Registration {
        self.register(|state, number| {
            if !state.watches_pods_in(workload.namespace()) {
                self.request_watch_update();
            }
            let key = Key::new(workload.namespace(), name_prefix(workload.name()));
            state.pod_watches.insert((key.clone(), number), work.clone());
            Purpose::PodWatch(key)
        })
    }

    /// Sends the subscriber the objects in its current namespaces. If those change, attach the subscriber again.
    pub fn attach(self: &Rc<Self>, subscriber: &Arc<Subscriber>) -> Registration {
        let attached = AttachedSubscriber { subscriber: subscriber.clone(), wanted: subscriber.wanted_namespaces() };
        self.request_watch_update();
        self.register(|state, number| {
            if subscriber.interest.full {
                self.relist_for_bodies(state, &attached);
            }
            if state.lacks_metadata.take() {
                self.shared.relist.borrow_mut().push(String::new());
            } else {
                state.replay(subscriber);
            }
            state.subscribers.insert(number, attached);
            Purpose::Subscriber
        })
    }

    /// Asks for a new list of each namespace in which the store lacks a body that the subscriber wants.
    fn relist_for_bodies(&self, state: &InformerState, attached: &AttachedSubscriber) {
        let stored = state.store.in_namespace("").map(|cached| &cached.object);
        let lacking = stored.filter(|object| object.body.is_none() && attached.wants_in_full(&object.metadata));
        let namespaces: BTreeSet<&str> = lacking.map(|object| object.metadata.namespace()).collect();
        self.shared.relist.borrow_mut().extend(namespaces.into_iter().map(str::to_owned));
    }

    /// `add` is given the number of the new registration.
    fn register(self: &Rc<Self>, add: impl FnOnce(&mut InformerState, u64) -> Purpose) -> Registration {
        let number = self.shared.next_registration.get();
        self.shared.next_registration.set(number + 1);
        let purpose = add(&mut self.shared.state.borrow_mut(), number);
        Registration { informer: self.clone(), number, purpose }
    }

    fn request_watch_update(&self) {
        self.shared.watches_outdated.set(true);
        self.shared.users_changed.notify_one();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let informer = &self.informer;
        let Ok(mut state) = informer.shared.state.try_borrow_mut() else { return };
        match &self.purpose {
            Purpose::Work { owner } => {
                state.works.remove(&(*owner, self.number));
                if state.works.is_empty() {
                    informer.request_watch_update();
                }
            }
            Purpose::PodWatch(key) => {
                state.pod_watches.remove(&(key.clone(), self.number));
                if !state.watches_pods_in(key.namespace()) {
                    informer.request_watch_update();
                }
            }
            Purpose::Claim(key, work) => release_claim(&mut state, key, work),
            Purpose::Subscriber => {
                detach_subscriber(&mut state, self.number);
                informer.request_watch_update();
            }
            Purpose::Reader => return,
        }
        informer.shared.consults_queued.notify_one();
    }
}

fn release_claim(state: &mut InformerState, key: &Key, work: &Rc<Claimant>) {
    let Some(claimants) = state.claims.get_mut(key) else { return };
    let is_this_work = |claimant: &Rc<Claimant>| Rc::ptr_eq(claimant, work);
    if let Some(index) = claimants.iter().position(is_this_work) {
        claimants.swap_remove(index);
    }
    let has_another_claim = claimants.iter().any(is_this_work);
    if claimants.is_empty() {
        state.claims.remove(key);
    }
    if !has_another_claim {
        state.recheck_retention([key.clone()]);
    }
}

fn detach_subscriber(state: &mut InformerState, number: u64) {
    let Some(attached) = state.subscribers.remove(&number) else { return };
    if attached.subscriber.interest.full {
        let with_body = state.store.in_namespace("").filter(|cached| cached.object.body.is_some());
        let keys: Vec<Key> = with_body.map(|cached| Key::parse(cached.key())).collect();
        state.recheck_retention(keys);
    }
}
