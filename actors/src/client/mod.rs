//! Talking to an API server, hub or member: one multiplexed connection, with deadlines, a budget and caps on size.

mod body;
mod connection;
mod connection_state;
mod discovery;
mod error;
mod kubeconfig;
mod list_watch;
mod resource;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use connection::{Call, Connection};
pub(crate) use connection_state::{ConnectionRequests, ConnectionState, Outage, Session};
pub(crate) use discovery::{DiscoveryCache, Unresolved};
pub(crate) use error::RequestError;
pub(crate) use kubeconfig::{Allowances, read_kubeconfig};
pub(crate) use list_watch::{Change, ListWatch};
pub(crate) use resource::Resource;
pub use resource::ResourceInfo;
pub(crate) use transport::{Access, ConnectError};
