//! The client for one API server, hub or member. It multiplexes requests, and limits their time, number and size.

mod body;
mod call;
mod connection;
mod connection_state;
mod context;
mod credentials;
mod discovery;
mod error;
mod exec_plugin;
mod kubeconfig;
mod list_watch;
mod pool;
mod proxy;
mod resource;
#[cfg(test)]
mod tests;
mod tls;
mod transport;

pub(crate) use call::Call;
pub(crate) use connection::Connection;
pub(crate) use connection_state::{ConnectionRequests, ConnectionState, LastSession, Outage, Session};
pub use context::config_of_context;
pub(crate) use discovery::{DiscoveryCache, Unresolved};
pub use error::ConnectError;
pub(crate) use error::RequestError;
pub(crate) use kubeconfig::{Allowances, read_kubeconfig};
pub(crate) use list_watch::{ListWatch, ListWatchEvent};
pub(crate) use proxy::proxy_from_environment;
pub(crate) use resource::Resource;
pub use resource::ResourceInfo;
pub(crate) use transport::Access;
pub use transport::kube_client;
