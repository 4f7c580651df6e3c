//! The public handle to one member.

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

    /// The hub namespace in which the member is registered.
    pub fn namespace(&self) -> &str {
        self.member_cache.key.namespace()
    }

    /// The name by which Works refer to the member.
    pub fn name(&self) -> &str {
        self.member_cache.key.name()
    }

    /// The UID of the registration. A member that is removed and added again under the same name gets a new UID.
    pub fn uid(&self) -> &str {
        &self.source.meta.uid
    }

    /// The member's labels when this handle was made.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.source.labels
    }

    /// The namespaces that the member was limited to when this handle was made. It is empty if the member has no limit.
    pub fn limited_to(&self) -> &[String] {
        &self.source.connection_spec.namespaces
    }

    /// A client on the runtime's own connection and request budget, or `None` while the member does not answer.
    ///
    /// The client stops working when the member reconnects, so ask for a new client each time. Its writes stop when the
    /// runtime's writes stop. It cannot upgrade a connection, so `exec` and `port-forward` do not work.
    pub fn client(&self) -> Option<kube::Client> {
        let session = self.member_cache.connection_state.borrow().session().cloned()?;
        Some(session.connection.kube_client())
    }

    /// Watches a kind on this member. The subscription shares its informer with the Works.
    pub fn subscribe(&self, interest: Interest) -> Subscription {
        self.member_cache.subscribe(self.uid(), interest)
    }
}

/// Like [`Member::client`], on sockets of its own. It has no request budget and no fence, so it is only for reading.
pub fn separate_client(member: &Member) -> Option<kube::Client> {
    let session = member.member_cache.connection_state.borrow().session().cloned()?;
    session.connection.separate_kube_client().ok()
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Member({})", self.member_cache.key)
    }
}
