//! The stream of members that join, change and leave.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt, stream};

use super::{Fleet, Member};
use crate::{context::HubCache, object::identity::Key};

/// A change to the members of a fleet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MemberEvent {
    /// The member is registered. It may not answer yet.
    Joined(Member),
    /// The member's labels or namespaces have changed.
    Changed(Member),
    /// The member is no longer registered.
    Left(Member),
}

impl Fleet {
    /// Yields `Joined` for each member, and then each change, until the runtime stops. A slow reader gets only the net
    /// change of each member. A member that is registered anew under its name leaves, and then joins.
    pub fn member_events(&self) -> impl Stream<Item = MemberEvent> + Send + Unpin + use<> {
        let runtime = Arc::downgrade(self.runtime());
        let mut known = BTreeMap::<Key, Member>::new();
        self.member_changes().flat_map(move |()| {
            let Some(members) = runtime.upgrade().and_then(|runtime| members_unless_stopped(&runtime.hub_cache)) else {
                return stream::iter(Vec::new());
            };
            let mut before = std::mem::take(&mut known);
            let mut events = Vec::new();
            for member in members {
                match before.remove(member.key()) {
                    None => events.push(MemberEvent::Joined(member.clone())),
                    Some(old) if old.uid() != member.uid() => {
                        events.extend([MemberEvent::Left(old), MemberEvent::Joined(member.clone())]);
                    }
                    Some(old) if (old.labels(), old.limited_to()) != (member.labels(), member.limited_to()) => {
                        events.push(MemberEvent::Changed(member.clone()));
                    }
                    Some(_) => {}
                }
                known.insert(member.key().clone(), member);
            }
            stream::iter(Vec::from_iter(before.into_values().map(MemberEvent::Left).chain(events)))
        })
    }
}

/// A shutdown empties the cache, and that must not look as if the members had left.
fn members_unless_stopped(hub_cache: &HubCache) -> Option<Vec<Member>> {
    let members = hub_cache.member_caches().into_iter().filter_map(Member::of).collect();
    (!hub_cache.is_closed()).then_some(members)
}
