//! What actors share. None of this is an actor, and none of it imports one but the informers' handles.

mod dependents;
mod hub_cache;
mod member;
mod member_cache;
mod runtime;
mod snapshot;

pub(crate) use hub_cache::{Bundles, HubCache};
pub(crate) use member::MemberContext;
pub(crate) use member_cache::{Listers, MemberCache, PreviewRequest, StatusCheck};
pub(crate) use runtime::{RuntimeContext, Settings, next_batch_size};
pub use snapshot::{ActorSnapshot, ControllerSnapshot, MemberSnapshot, WorkSnapshot};
