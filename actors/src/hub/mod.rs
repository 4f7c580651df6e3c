//! The hubs, which supply Works and store their status. Each hub implements the [`Hub`] trait, and the actors know only
//! that trait.

mod api_server;
pub(crate) mod in_process;
pub(crate) mod karmada;
mod native;
pub(crate) mod provided;
mod secrets;
mod watch;
mod work_state;

use std::sync::Arc;

use futures::future::LocalBoxFuture;

pub use karmada::{InterpreterFolderError, KarmadaHub};
pub use native::NativeHub;
pub(crate) use work_state::ReadState;

use crate::{client::ConnectError, context::RuntimeContext, hub_api::Hub, rules::policy::Policy, runtime::Child};

/// Which hub a runtime serves. It is made from an [`InProcessHub`](crate::InProcessHub), a [`NativeHub`], a
/// [`KarmadaHub`] or a [`MemberProvider`](crate::MemberProvider).
pub struct HubConfig(pub(crate) Box<dyn Adapter>);

/// A running hub. Its children keep the hub cache up to date until they are dropped.
pub(crate) struct Started {
    pub hub: Arc<dyn Hub>,
    pub children: Vec<Child>,
}

/// A hub that is configured, and not started yet.
pub(crate) trait Adapter: Send {
    /// The embedder's policy, with this hub's own marks and rules.
    fn policy(&self, policy: Policy) -> Policy {
        policy
    }

    fn work_state(&self) -> ReadState {
        work_state::native
    }

    /// The value of the manager's flag `--api` for this hub.
    fn api(&self) -> &'static str {
        "native"
    }

    /// Whether the hub would miss what another leader stores. A runtime may then lead only for one term.
    fn reads_state_once(&self) -> bool {
        false
    }

    /// Reserves the hub for this runtime, or says why the hub is not available.
    fn reserve(&mut self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Runs on the control thread.
    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>>;
}
