//! One member, as a reconciler sees it.

use std::{fmt, sync::Arc};

use kube::Resource;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{ControllerShared, Store, cache::Cache};
use crate::{fleet::Member, object::identity::Kind};

/// The member that an object is reconciled on: its client, and the controller's caches of it. It is cheap to clone.
#[derive(Clone)]
pub struct Cluster(pub(super) Arc<ClusterState>);

pub(super) struct ClusterState {
    pub controller: Arc<ControllerShared>,
    /// The caches are for its cluster and its namespaces. If those change, the actor is replaced.
    pub member_at_start: Member,
    member: watch::Receiver<Member>,
    client: kube::Client,
    /// One for each of the controller's sources. Only the actor writes them.
    pub caches: Vec<RwLock<Cache>>,
}

impl Cluster {
    pub(super) fn new(
        controller: Arc<ControllerShared>,
        member_at_start: Member,
        member: watch::Receiver<Member>,
    ) -> Self {
        Self(Arc::new(ClusterState {
            client: member_at_start.lasting_client(&controller.host),
            member_at_start,
            caches: controller.sources.iter().map(|_| RwLock::default()).collect(),
            controller,
            member,
        }))
    }

    /// The member's name.
    pub fn name(&self) -> &str {
        self.0.member_at_start.name()
    }

    /// The member, with its current labels.
    pub fn member(&self) -> Member {
        self.0.member.borrow().clone()
    }

    /// A client for the member, as [`Member::client`] describes it.
    pub fn client(&self) -> kube::Client {
        self.0.client.clone()
    }

    /// The cached objects of a kind that the controller reconciles, owns, watches or reads.
    pub fn store<T>(&self) -> Store<T>
    where
        T: Resource<DynamicType: Default> + DeserializeOwned,
    {
        self.store_with(&T::DynamicType::default())
    }

    /// Like [`Self::store`], for a kind that is known only at run time.
    pub fn store_with<T: Resource + DeserializeOwned>(&self, kind: &T::DynamicType) -> Store<T> {
        Store::new(self.clone(), Kind::new(&T::group(kind), &T::kind(kind)), &T::version(kind), !T::metadata_api())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.name())
    }
}
