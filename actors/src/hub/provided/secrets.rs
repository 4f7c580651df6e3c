//! Labelled Secrets that hold kubeconfigs, as members.

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::core::Selector;

use super::{MemberProvider, MemberUpdate};
use crate::{
    api::names::is_dns_label,
    client::{Connection, Resource},
    hub::{
        in_process::{InProcessError, MemberConfig},
        secrets::KUBECONFIG_KEYS,
        watch::{Watch, WatchEvent},
    },
    runtime::{Metrics, Target},
};

/// Makes a member of each selected Secret in one namespace, with the Secret's name and labels.
///
/// The kubeconfig is under the key `kubeconfig`, `value` or `value.yaml`, and is checked as by
/// [`MemberConfig::from_kubeconfig`]. While the Secrets cannot be watched, the members stay as they are.
pub struct KubeconfigSecrets {
    connection: Connection,
    namespace: String,
    labels: Selector,
}

impl KubeconfigSecrets {
    /// `config` is for the cluster that has the Secrets, and needs `get`, `list` and `watch` on them. This fails if
    /// `config` cannot be used, but not if that cluster is down.
    pub async fn new(
        config: kube::Config,
        namespace: &str,
        labels: impl Into<Selector>,
    ) -> Result<Self, InProcessError> {
        if !is_dns_label(namespace) {
            return Err(InProcessError::Namespace(namespace.to_owned()));
        }
        let connection = Connection::open(&config.into(), 1, &Metrics::new(), Target::Hub).await;
        let connection = connection.map_err(|error| InProcessError::Kubeconfig(error.to_string()))?;
        Ok(Self { connection, namespace: namespace.to_owned(), labels: labels.into() })
    }
}

fn member_config(secret: &str) -> Result<MemberConfig, String> {
    let Secret { metadata, data, .. } = serde_json::from_str(secret).map_err(|_| "its Secret cannot be decoded")?;
    let file = KUBECONFIG_KEYS.iter().find_map(|key| data.as_ref()?.get(*key));
    let file = file.ok_or_else(|| format!("its Secret has no key {}", KUBECONFIG_KEYS.join(" or ")))?;
    let config = MemberConfig::from_kubeconfig(&file.0).map_err(|error| error.to_string())?;
    Ok(metadata.labels.into_iter().flatten().fold(config, |config, (key, value)| config.label(key, value)))
}

impl MemberProvider for KubeconfigSecrets {
    fn updates(self) -> impl Stream<Item = MemberUpdate> + Send + 'static {
        // One task polls both the watch and the receiver, so the channel holds only what one poll has read.
        let (sender, updates) = mpsc::unbounded();
        let watching = async move {
            let Self { connection, namespace, labels } = self;
            let resource = &Resource::of::<Secret>(true);
            let watch =
                Watch { connection: &connection, resource, namespace: &namespace, metadata_only: false, labels };
            let report = |event: WatchEvent| {
                let update = match event {
                    WatchEvent::Present(key, _, secret) => {
                        MemberUpdate::set_or_remove(key.name(), member_config(secret.json))
                    }
                    WatchEvent::Gone(key, _) => MemberUpdate::Remove(key.name().to_owned()),
                    WatchEvent::Listed => return,
                };
                sender.unbounded_send(update).ok();
            };
            watch.run([], report).await;
        };
        stream::select(updates, watching.into_stream().flat_map(|()| stream::empty()))
    }
}
