use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::{
    context::MemberCache,
    hub_api::MemberSource,
    informer::{Interest, Subscription},
};

/// One member cluster. It is cheap to clone.
#[derive(Clone)]
pub struct Member {
    member_cache: Arc<MemberCache>,
    source: Arc<MemberSource>,
}

impl Member {
    pub(crate) fn of(member_cache: Arc<MemberCache>) -> Option<Self> {
        Some(Self { source: member_cache.member()?, member_cache })
    }

    /// The hub namespace that it is registered in.
    pub fn namespace(&self) -> &str {
        self.member_cache.key.namespace()
    }

    /// The name that Works know it by.
    pub fn name(&self) -> &str {
        self.member_cache.key.name()
    }

    /// Tells this registration from an earlier or later one of the same name.
    pub fn uid(&self) -> &str {
        &self.source.meta.uid
    }

    /// Its labels when this handle was made.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.source.labels
    }

    /// The namespaces on the member that it was limited to when this handle was made. Empty means the whole cluster.
    pub fn limited_to(&self) -> &[String] {
        &self.source.connection_spec.namespaces
    }

    /// A client on the runtime's own connection and request budget, or `None` while the member does not answer.
    ///
    /// It stops working when the member reconnects, so ask for one each time that you need it. Its writes stop when the
    /// runtime's do. It cannot upgrade a connection, as `exec` and `port-forward` need.
    pub fn client(&self) -> Option<kube::Client> {
        let session = self.member_cache.connection_state.borrow().session().cloned()?;
        Some(session.connection.kube_client())
    }

    /// Follows a kind on this member, through the informer that Works use too.
    pub fn subscribe(&self, interest: Interest) -> Subscription {
        self.member_cache.subscribe(self.uid(), interest)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Member({})", self.member_cache.key)
    }
}
