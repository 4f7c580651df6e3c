//! Carries out each [`Action`] with kube's scheduler.
//!
//! Only kube's `applier` can read the delay in an `Action`. So the delays go through an applier whose reconciler returns
//! the `Action` that was set for a key, and has none left when the delay is over. Changes to objects bypass the
//! applier, because its timer would add about a millisecond to each.

use std::{cell::RefCell, collections::HashMap, convert::Infallible, future::ready, rc::Rc, sync::Arc};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    core::{ObjectMeta, PartialObjectMeta},
    runtime::{
        applier,
        controller::Action,
        reflector::{self, ObjectRef, store::Writer},
        watcher,
    },
};

use crate::object::identity::Key;

/// Stands for a key in the applier's store. Its name is the whole key, and its kind is of no importance.
type Timer = PartialObjectMeta<ConfigMap>;

pub(super) struct Timers {
    /// The applier drops a request for a key that is not in here, which is how a timer is cancelled.
    store: Writer<Timer>,
    /// The actions that the applier has yet to read.
    actions: Rc<RefCell<HashMap<Key, Action>>>,
    requests: UnboundedSender<ObjectRef<Timer>>,
}

fn timer_of(key: &Key) -> Timer {
    Timer { metadata: ObjectMeta { name: Some(key.as_str().to_owned()), ..Default::default() }, ..Default::default() }
}

impl Timers {
    /// The stream yields each key whose delay is over.
    pub fn new() -> (Self, impl Stream<Item = Key>) {
        let (reader, mut store) = reflector::store();
        store.apply_watcher_event(&watcher::Event::InitDone);
        let (actions, (requests, queue)) = (Rc::<RefCell<HashMap<Key, Action>>>::default(), unbounded());
        let unread = actions.clone();
        let take_action = move |timer: Arc<Timer>, _| {
            let action = unread.borrow_mut().remove(timer.metadata.name.as_deref().unwrap_or_default());
            ready(Ok::<_, Infallible>(action.unwrap_or(Action::await_change())))
        };
        let queue = queue.map(Ok::<_, Infallible>);
        let calls =
            applier(take_action, |_, never, _| match *never {}, Arc::new(()), reader, queue, Default::default());
        let due = calls.filter_map(|call| {
            let due = call.ok().filter(|(_, action)| *action == Action::await_change());
            ready(due.map(|(timer, _)| Key::parse(&timer.name)))
        });
        (Self { store, actions, requests }, due)
    }

    /// Replaces the key's timer.
    pub fn set(&mut self, key: &Key, action: Action) {
        if action == Action::await_change() {
            return self.cancel(key);
        }
        let timer = timer_of(key);
        self.requests.unbounded_send(ObjectRef::from_obj(&timer)).ok();
        self.store.apply_watcher_event(&watcher::Event::Apply(timer));
        self.actions.borrow_mut().insert(key.clone(), action);
    }

    pub fn cancel(&mut self, key: &Key) {
        self.store.apply_watcher_event(&watcher::Event::Delete(timer_of(key)));
        self.actions.borrow_mut().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_is_due_once_after_its_last_action() {
        let (mut timers, due) = Timers::new();
        let (mut due, began) = (pin!(due), Instant::now());
        let [early, late, cancelled, never] = ["early", "late", "cancelled", "never"].map(|name| Key::new("", name));
        let after = |seconds| Action::requeue(Duration::from_secs(seconds));
        for key in [&early, &late, &cancelled] {
            timers.set(key, after(60));
        }
        timers.set(&never, Action::requeue(Duration::MAX));
        assert!(timeout(Duration::from_secs(10), due.next()).await.is_err());

        timers.set(&early, after(20));
        timers.set(&late, after(100));
        timers.set(&cancelled, Action::await_change());
        for expected in [(early, 30), (late, 110)] {
            assert_eq!((due.next().await.unwrap(), began.elapsed().as_secs()), expected);
        }
        assert!(timeout(Duration::from_secs(3600), due.next()).await.is_err());
    }
}
