//! Turns Karmada's Push-mode Clusters and their Secrets into members in the hub cache.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FINALIZER, Karmada, works::Works};
use crate::{
    client::{Access, Allowances, read_kubeconfig},
    hub::watch::Watched,
    hub::{api_server::Stored, secrets::Secrets},
    hub_api::{ConnectionSpec, Credentials, MemberSource, ResourceMeta},
    object::{
        identity::{Key, fingerprint},
        metadata::Metadata,
    },
    rules::suspend::request::SuspendRequest,
};

type SecretData = BTreeMap<String, ByteString>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClusterSpec {
    sync_mode: String,
    pub api_endpoint: String,
    secret_ref: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerification")]
    insecure: bool,
    #[serde(rename = "proxyURL")]
    proxy_url: String,
    proxy_header: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct SecretRef {
    namespace: String,
    name: String,
}

impl ClusterSpec {
    pub fn is_push(&self) -> bool {
        self.sync_mode == "Push"
    }

    pub fn secret(&self) -> Option<Key> {
        self.secret_ref.as_ref().map(|secret| Key::new(&secret.namespace, &secret.name))
    }

    fn credentials(&self, data: &SecretData) -> Result<Credentials, String> {
        self.access(data).map(|(access, fingerprint)| Credentials::Ready { access: Arc::new(access), fingerprint })
    }

    /// Also returns a fingerprint of the access. No error quotes a credential.
    pub fn access(&self, data: &SecretData) -> Result<(Access, u64), String> {
        let value = |key: &str| {
            let found = data.get(key).map(|ByteString(bytes)| bytes).filter(|bytes| !bytes.is_empty());
            found.ok_or_else(|| format!("the Cluster's Secret has no key {key}; add it"))
        };
        let mut cluster = json!({"server": self.api_endpoint});
        if self.insecure {
            cluster["insecure-skip-tls-verify"] = true.into();
        } else {
            cluster["certificate-authority-data"] = STANDARD.encode(value("caBundle")?).into();
        }
        if !self.proxy_url.is_empty() {
            cluster["proxy-url"] = self.proxy_url.clone().into();
        }
        let kubeconfig = json!({
            "clusters": [{"name": "member", "cluster": cluster}],
            "users": [{"name": "member", "user": {"token": String::from_utf8_lossy(value("token")?)}}],
            "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
        })
        .to_string();
        // Only an administrator can write a Cluster, so a proxy and insecure TLS are allowed.
        let config = read_kubeconfig(kubeconfig.as_bytes(), Allowances { exec: false, proxy: true, insecure: true })
            .map_err(|error| format!("the Cluster cannot be used: {error}"))?;

        let mut proxy_headers = HeaderMap::new();
        for (name, values) in &self.proxy_header {
            for value in values.split(',') {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                let (name, value) =
                    header.ok_or("the Cluster's spec.proxyHeader holds an invalid header; correct it")?;
                proxy_headers.append(name, value);
            }
        }
        let fingerprint = fingerprint((&kubeconfig, &self.proxy_header));
        Ok((Access { proxy_headers, ..config.into() }, fingerprint))
    }
}

fn is_ready(meta: &ResourceMeta) -> bool {
    let status: Value = meta.status().unwrap_or_default();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|found| found["type"] == "Ready" && found["status"] == "True")
}

pub(super) struct Members<'a> {
    hub: &'a Karmada,
    works: &'a Works<'a>,
    pub secrets: Secrets<SecretData>,
    specs: RefCell<HashMap<Key, ClusterSpec>>,
}

impl<'a> Members<'a> {
    pub fn new(hub: &'a Karmada, works: &'a Works<'a>) -> Self {
        let secrets = Secrets::new(None, |secret| Ok(secret.data.unwrap_or_default()));
        Self { hub, works, secrets, specs: RefCell::default() }
    }

    pub fn put(&self, metadata: &Metadata, watched: Watched) {
        let key = self.hub.member(metadata.name());
        let Stored { meta, spec, .. } = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let spec: ClusterSpec = serde_json::from_str(spec).unwrap_or_else(|_| {
            tracing::warn!(cluster = key.name(), "the Cluster is left alone, because its spec is malformed");
            ClusterSpec::default()
        });
        if !spec.is_push() {
            self.remove(key.name());
            return;
        }
        self.secrets.set_uses(&key, spec.secret().into_iter().collect());
        let connection_spec =
            ConnectionSpec { credentials: self.credentials(&spec), namespaces: Vec::new(), cluster_id: None };
        self.specs.borrow_mut().insert(key.clone(), spec);

        // Karmada owns the Cluster's finalizer and status. If a Cluster is being deleted and is not Ready, Karmada
        // abandons its objects.
        let abandoned = meta.abandoned || meta.deleting && !is_ready(&meta);
        let meta = ResourceMeta { abandoned, has_finalizer: true, deleting: false, status: None, ..meta };
        let labels = metadata.labels().into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let suspend = SuspendRequest::read(metadata.annotation(&self.hub.runtime.policy.suspend_key).as_deref());
        self.hub.runtime.hub_cache.put_member(MemberSource { meta, labels, values: None, connection_spec, suspend });
        self.works.activate(&key);
    }

    pub fn remove(&self, name: &str) {
        let key = self.hub.member(name);
        self.works.deactivate(&key);
        self.secrets.set_uses(&key, Vec::new());
        self.specs.borrow_mut().remove(&key);
        self.hub.runtime.hub_cache.remove_member(&key);
    }

    /// Call this when the member's Secret has changed.
    pub fn refresh(&self, key: &Key) {
        if let Some(spec) = self.specs.borrow().get(key) {
            let hub_cache = &self.hub.runtime.hub_cache;
            let Some(member) = hub_cache.member_cache(key).and_then(|member_cache| member_cache.member()) else {
                return;
            };
            let connection_spec =
                ConnectionSpec { credentials: self.credentials(spec), ..member.connection_spec.clone() };
            hub_cache.put_member(MemberSource { connection_spec, ..Arc::unwrap_or_clone(member) });
        }
    }

    fn credentials(&self, spec: &ClusterSpec) -> Credentials {
        let Some(secret) = spec.secret() else {
            return Credentials::Unusable("the Cluster has no spec.secretRef; add one".to_owned());
        };
        match self.secrets.get(&secret) {
            None => Credentials::Loading,
            Some(data) => data.and_then(|data| spec.credentials(&data)).unwrap_or_else(Credentials::Unusable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(spec: &Value, keys: &[&str]) -> Result<Arc<Access>, String> {
        let data = keys.iter().map(|key| ((*key).to_owned(), ByteString(b"hunter2\n".to_vec()))).collect();
        ClusterSpec::deserialize(spec).unwrap().credentials(&data).map(|credentials| match credentials {
            Credentials::Ready { access, .. } => access,
            _ => unreachable!("an error is returned as one"),
        })
    }

    #[test]
    fn a_cluster_brings_its_proxy_and_says_what_it_lacks() {
        let mut spec = json!({
            "apiEndpoint": "https://127.0.0.1:1", "insecureSkipTLSVerification": true,
            "proxyURL": "http://127.0.0.1:2", "proxyHeader": {"X-Route": "a,b"},
        });
        let Access { config, proxy_headers, .. } = &*access(&spec, &["token"]).unwrap();
        assert!(config.accept_invalid_certs && config.auth_info.token.is_some());
        assert_eq!(config.proxy_url.as_ref().and_then(http::Uri::port_u16), Some(2));
        assert_eq!(proxy_headers.get_all("x-route").iter().collect::<Vec<_>>(), ["a", "b"]);

        assert!(access(&spec, &[]).is_err_and(|why| why.contains("no key token")));
        spec["insecureSkipTLSVerification"] = json!(false);
        assert!(access(&spec, &["token"]).is_err_and(|why| why.contains("no key caBundle")));
    }
}
