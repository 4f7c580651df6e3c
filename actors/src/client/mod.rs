//! The client for one API server, hub or member. It multiplexes requests, and limits their time, number and size.

mod body;
mod call;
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

pub(crate) use call::Call;
pub(crate) use connection::Connection;
pub(crate) use connection_state::{ConnectionRequests, ConnectionState, Outage, Session};
pub(crate) use discovery::{DiscoveryCache, Unresolved};
pub(crate) use error::RequestError;
pub(crate) use kubeconfig::{Allowances, read_kubeconfig};
pub(crate) use list_watch::{ListWatch, ListWatchEvent};
pub(crate) use resource::Resource;
pub use resource::ResourceInfo;
pub(crate) use transport::{Access, ConnectError};
