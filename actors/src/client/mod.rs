//! Talking to an API server, hub or member: one multiplexed connection, with deadlines, a budget and caps on size.

mod body;
mod connection;
mod discovery;
mod error;
mod follower;
mod kubeconfig;
mod link;
mod resource;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use connection::{Call, Connection};
pub(crate) use discovery::{Catalog, Unresolved};
pub(crate) use error::RequestError;
pub(crate) use follower::{Change, Follower};
pub(crate) use kubeconfig::{Allowances, read_kubeconfig};
pub(crate) use link::{Link, LinkRequests, Outage, Session};
pub(crate) use resource::Resource;
pub use resource::ResourceInfo;
pub(crate) use transport::{Access, ConnectError};
