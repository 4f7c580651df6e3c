//! Whether a manager is running for each hub namespace that is shown.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};

use crate::cli::delivery::Delivery;
use crate::cli::liveness::{Liveness, POLL_EVERY};
use crate::cli::server::Server;
use crate::cli::snapshot::Snapshot;

const READS_AT_ONCE: usize = 16;

/// No manager holds the Lease of a namespace that has nothing in it, so only those of a snapshot are read.
#[derive(Default)]
pub struct Staleness(RefCell<BTreeMap<String, Liveness>>);

impl Staleness {
    pub async fn follow(&self, hub: &Server, snapshot: &Snapshot) {
        let of_members = snapshot.members.iter().map(|member| &member.metadata);
        let all = of_members.chain(snapshot.deliveries.iter().map(Delivery::meta));
        let mut old = self.0.take();
        let (mut known, mut new) = (BTreeMap::new(), Vec::new());
        for namespace in all.filter_map(|meta| meta.namespace.clone()) {
            known.entry(namespace).or_insert_with_key(|namespace| {
                old.remove(namespace).unwrap_or_else(|| {
                    new.push(namespace.clone());
                    Liveness::NotKnown
                })
            });
        }
        self.0.replace(known);
        self.read(hub, new).await;
    }

    /// Yields each time that the Leases have been read again.
    pub fn polls<'a>(&'a self, hub: &'a Server) -> impl Stream<Item = ()> + 'a {
        stream::repeat(()).then(move |()| async move {
            let known = self.0.borrow().clone().into_iter();
            let readable =
                Vec::from_iter(known.filter(|(_, state)| *state != Liveness::Forbidden).map(|(name, _)| name));
            tokio::time::sleep(POLL_EVERY * (1 + readable.len() / READS_AT_ONCE) as u32).await;
            self.read(hub, readable).await;
        })
    }

    async fn read(&self, hub: &Server, namespaces: Vec<String>) {
        let read = async |namespace: String| {
            let now = Liveness::read_in(hub, &namespace).await;
            self.0.borrow_mut().entry(namespace).and_modify(|state| *state = now);
        };
        stream::iter(namespaces).for_each_concurrent(READS_AT_ONCE, read).await;
    }

    pub fn problems(&self) -> Vec<String> {
        self.0.borrow().iter().filter_map(|(namespace, state)| state.problem(namespace)).collect()
    }

    pub fn warn_if_forbidden(&self) {
        self.0
            .borrow()
            .values()
            .filter(|state| **state == Liveness::Forbidden)
            .take(1)
            .for_each(|state| state.warn_if_forbidden());
    }
}
