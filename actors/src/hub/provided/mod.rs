//! Members that come from a provider, for a host that has no Works and so needs no store.

mod contexts;
mod secrets;

use std::{pin::pin, sync::Arc};

use futures::{FutureExt, Stream, StreamExt, future::LocalBoxFuture, stream::BoxStream};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

pub use contexts::KubeconfigContexts;
pub use secrets::KubeconfigSecrets;

use super::{
    Adapter, HubConfig, Started,
    in_process::{InProcessHub, MemberConfig},
};
use crate::{
    client::ConnectError,
    context::RuntimeContext,
    runtime::{Role, supervise_task},
};

/// A source of members. Pass it to [`FleetBuilder::start`](crate::FleetBuilder::start), or to [`InProcessHub::follow`].
///
/// A `Vec` of names and configs is a provider of members that never change.
pub trait MemberProvider: Send + 'static {
    /// Sets each present member, and then reports each change. If the stream ends, the members stay.
    fn updates(self) -> impl Stream<Item = MemberUpdate> + Send + 'static;
}

/// What a [`MemberProvider`] reports.
#[allow(clippy::large_enum_variant, reason = "updates are rare, and a box would be in every provider's way")]
#[non_exhaustive]
pub enum MemberUpdate {
    /// Adds the member of this name, or replaces its settings. The name is as for [`InProcessHub::add_member`].
    Set(String, MemberConfig),
    /// Removes the member of this name, if there is one. Nothing on the member is deleted.
    Remove(String),
}

impl MemberUpdate {
    /// A member whose settings cannot be used leaves, since its old credentials may have been withdrawn on purpose.
    fn set_or_remove(name: &str, config: Result<MemberConfig, String>) -> Self {
        match config {
            Ok(config) => Self::Set(name.to_owned(), config),
            Err(error) => {
                tracing::warn!(member = name, error, "leaving out a member");
                Self::Remove(name.to_owned())
            }
        }
    }
}

impl MemberProvider for Vec<(String, MemberConfig)> {
    fn updates(self) -> impl Stream<Item = MemberUpdate> + Send + 'static {
        futures::stream::iter(self).map(|(name, config)| MemberUpdate::Set(name, config))
    }
}

impl InProcessHub {
    /// Adds and removes members as the provider says, until its updates end.
    pub async fn follow(&self, provider: impl MemberProvider) {
        self.apply_updates(provider.updates()).await;
    }

    async fn apply_updates(&self, updates: impl Stream<Item = MemberUpdate>) {
        let mut updates = pin!(updates);
        while let Some(update) = updates.next().await {
            match update {
                MemberUpdate::Set(name, config) => {
                    if let Err(error) = self.add_member(&name, config) {
                        tracing::error!(error = error.to_string(), "leaving out a member");
                    }
                }
                MemberUpdate::Remove(name) => self.remove_member(&name),
            }
        }
    }
}

struct ProvidedMembers {
    updates: BoxStream<'static, MemberUpdate>,
    /// The provider is the embedder's code, so it runs on the embedder's tokio runtime.
    host: Handle,
}

impl<P: MemberProvider> From<P> for HubConfig {
    fn from(provider: P) -> Self {
        Self(Box::new(ProvidedMembers { updates: provider.updates().boxed(), host: Handle::current() }))
    }
}

impl Adapter for ProvidedMembers {
    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        async move {
            let (hub, Self { updates, host }) = (InProcessHub::without_works(), *self);
            let mut started = HubConfig::from(&hub).0.start(runtime.clone()).await?;
            let task = Arc::new(AbortOnDropHandle::new(host.spawn(async move { hub.apply_updates(updates).await })));
            // This child only keeps the task until the runtime stops.
            started.children.push(supervise_task(runtime.metrics.restarts(Role::Hub), "provider", move || {
                let task = task.clone();
                std::future::pending().map(move |()| drop(task))
            }));
            Ok(started)
        }
        .boxed_local()
    }
}
