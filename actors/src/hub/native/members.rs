//! Turns MemberClusters and their Secrets into members in the hub cache.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::{Native, teardown::FinalizerSweeper};
use crate::{
    api::{FINALIZER, KubeconfigRef, MANIFESTS_SECRET_TYPE, MemberClusterSpec, PAYLOAD_KEY_SECRET, VALUES_SECRET_TYPE},
    client::read_kubeconfig,
    hub::watch::Watched,
    hub::{
        api_server::Stored,
        secrets::{KUBECONFIG_KEYS, Secrets},
    },
    hub_api::{ConnectionSpec, Credentials, MemberSource},
    object::{
        extent::decode_if_small,
        identity::{Key, fingerprint},
        metadata::Metadata,
    },
    rules::values::MemberValues,
};

pub(super) struct Members<'a> {
    hub: &'a Native,
    sweeper: &'a FinalizerSweeper<'a>,
    pub secrets: Secrets<BTreeMap<String, ByteString>>,
    references: RefCell<HashMap<Key, KubeconfigRef>>,
}

impl<'a> Members<'a> {
    pub fn new(hub: &'a Native, sweeper: &'a FinalizerSweeper<'a>) -> Self {
        Self { hub, sweeper, secrets: Secrets::new(None, read_credentials), references: RefCell::default() }
    }

    /// Returns whether anything that expressions can see of the member has changed.
    pub fn put(&self, key: Key, metadata: &Metadata, watched: Watched) -> bool {
        let stored = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let suspend = stored.suspend_request(&self.hub.runtime.policy.suspend_key);
        let Stored { meta, spec, .. } = stored;
        self.sweeper.note(&self.hub.members, &meta);
        let hub_cache = &self.hub.runtime.hub_cache;
        let old = hub_cache.member_cache(&key).and_then(|member_cache| member_cache.member());
        let mut values = Some(MemberValues::unreadable());
        let connection_spec = match decode_if_small::<MemberClusterSpec>(spec) {
            Some(spec) => {
                values = MemberValues::new(spec.values, spec.values_from);
                let secret = Key::new(key.namespace(), &spec.secret_ref.name);
                // The Secret gets its new key just before the MemberCluster names it, and their watches are not ordered.
                if self.references.borrow().get(&key).is_some_and(|old| old.key != spec.secret_ref.key) {
                    self.secrets.read_anew(&secret);
                }
                self.secrets.set_uses(&key, vec![secret]);
                let credentials = self.credentials(&key, &spec.secret_ref);
                self.references.borrow_mut().insert(key, spec.secret_ref);
                ConnectionSpec { credentials, namespaces: spec.namespaces, cluster_id: spec.cluster_id }
            }
            None => {
                self.forget_secret(&key);
                let why = "its spec does not fit the schema, or has too many values; install the current CRDs, and correct it".to_owned();
                ConnectionSpec { credentials: Credentials::Unusable(why), namespaces: Vec::new(), cluster_id: None }
            }
        };
        let labels = metadata.labels().into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let member = MemberSource { meta, labels, values, connection_spec, suspend };
        let has_other_values = old.is_none_or(|old| old.values_fingerprint() != member.values_fingerprint());
        hub_cache.put_member(member);
        has_other_values
    }

    pub fn remove(&self, key: &Key) {
        self.forget_secret(key);
        self.sweeper.forget(&self.hub.members, key);
        self.hub.runtime.hub_cache.remove_member(key);
    }

    fn forget_secret(&self, key: &Key) {
        self.secrets.set_uses(key, Vec::new());
        self.references.borrow_mut().remove(key);
    }

    /// Call this when the member's Secret has changed.
    pub fn refresh(&self, key: &Key) {
        let hub_cache = &self.hub.runtime.hub_cache;
        let member = hub_cache.member_cache(key).and_then(|member_cache| member_cache.member());
        if let (Some(member), Some(reference)) = (member, self.references.borrow().get(key)) {
            let mut member = Arc::unwrap_or_clone(member);
            member.connection_spec.credentials = self.credentials(key, reference);
            hub_cache.put_member(member);
        }
    }

    fn credentials(&self, member: &Key, reference: &KubeconfigRef) -> Credentials {
        let name = &reference.name;
        let data = match self.secrets.get(&Key::new(member.namespace(), name)) {
            None => return Credentials::Loading,
            Some(Err(why)) => return Credentials::Unusable(why),
            Some(Ok(data)) => data,
        };
        let keys = reference.key.as_deref().map_or(KUBECONFIG_KEYS.to_vec(), |key| vec![key]);
        let Some(ByteString(file)) = keys.iter().find_map(|key| data.get(*key)) else {
            return Credentials::Unusable(format!(
                "the Secret {name} has no key {}; put the kubeconfig there",
                keys.join(" or ")
            ));
        };
        match read_kubeconfig(file, self.hub.allowances) {
            Ok(config) => Credentials::Ready { access: Arc::new(config.into()), fingerprint: fingerprint(file) },
            Err(error) => Credentials::Unusable(format!("the kubeconfig in the Secret {name} is refused: {error}")),
        }
    }
}

/// Editors may create payloads, read the payload key, and have any values delivered. So none of those may hold a member's
/// credentials.
fn read_credentials(secret: Secret) -> Result<BTreeMap<String, ByteString>, String> {
    if secret.type_.as_deref() == Some(MANIFESTS_SECRET_TYPE) {
        return Err(format!(
            "editors may create Secrets of the type {MANIFESTS_SECRET_TYPE}; \
             delete it, and put the kubeconfig in an Opaque Secret"
        ));
    }
    if secret.type_.as_deref() == Some(VALUES_SECRET_TYPE) {
        return Err(format!(
            "any Work may read a Secret of the type {VALUES_SECRET_TYPE}; \
             delete it, and put the kubeconfig in an Opaque Secret"
        ));
    }
    if secret.metadata.name.as_deref() == Some(PAYLOAD_KEY_SECRET) {
        return Err("editors may read it; put the kubeconfig in a Secret of another name".to_owned());
    }
    Ok(secret.data.unwrap_or_default())
}
