//! Authentication and authorization, both delegated to the hub. If the hub does not answer, nothing is served.

mod certificate;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use self::certificate::Authority;
use crate::messages::error_chain;
use crate::search::api_error::ApiError;
use crate::ttl_cache::TtlCache;

/// How long a review from the hub is cached, and how often a watch is authorized again.
pub const REVIEW_TTL: Duration = Duration::from_secs(5);
const HUB_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HUB_REQUESTS: usize = 32;
const MAX_TOKEN_BYTES: usize = 16 << 10;
pub const POD_LOGS: &str = "pods/log";
const GROUP: &str = "search.fleetcast.io";

const NEEDS_REVIEWS: &str = "the manager needs to create TokenReviews and SubjectAccessReviews, which are \
    cluster-scoped, even when it runs with --namespace: bind the ClusterRole system:auth-delegator to it with a \
    ClusterRoleBinding";
const NEEDS_AUTHORITY: &str = "to accept client certificates, the manager needs to get the ConfigMap \
    extension-apiserver-authentication: bind the Role extension-apiserver-authentication-reader in kube-system to it";

/// A caller's token and certificates. A watch keeps them until it ends. There is no `Debug`, so that they cannot be
/// logged.
pub struct Credentials {
    token: Option<String>,
    chain: Arc<[CertificateDer<'static>]>,
}

impl Credentials {
    pub fn new(headers: &HeaderMap, chain: Arc<[CertificateDer<'static>]>) -> Result<Self, ApiError> {
        // If impersonation headers were ignored, the request would run with more rights than the caller asked for.
        if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(ApiError::bad_request("search does not support impersonation: leave out --as"));
        }
        let token = (headers.get(header::AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.trim().split_once(' '))
            .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && token.len() <= MAX_TOKEN_BYTES)
            .map(|(_, token)| token.trim().to_owned());
        Ok(Self { token, chain })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Right {
    /// The right to read the hub's version, which is checked as on the hub itself.
    ReadVersion,
    Read {
        hub_namespace: String,
        verb: &'static str,
        /// Such as `deployments.apps` or `pods/log`.
        resource: String,
        namespace: Option<String>,
    },
}

pub struct AccessChecker {
    hub: Client,
    requests: Semaphore,
    authority: TtlCache<(), Result<Authority, ApiError>>,
    // Keyed by hashes, so that no token is kept and an entry's size is fixed.
    users: TtlCache<[u8; 32], Result<Option<User>, ApiError>>,
    decisions: TtlCache<[u8; 32], Result<bool, ApiError>>,
}

impl AccessChecker {
    pub fn new(hub: Client) -> Self {
        Self {
            hub,
            requests: Semaphore::new(MAX_HUB_REQUESTS),
            authority: TtlCache::new(REVIEW_TTL),
            users: TtlCache::new(REVIEW_TTL),
            decisions: TtlCache::new(REVIEW_TTL),
        }
    }

    /// Logs the rights that the manager lacks, so that its operator learns of them before a caller does.
    pub async fn check_own_rights(&self) {
        for (group, resource) in
            [("authentication.k8s.io", "tokenreviews"), ("authorization.k8s.io", "subjectaccessreviews")]
        {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = Some(attributes("create", group, resource));
            if self.create(review).await.is_ok_and(|review| review.status.is_some_and(|status| !status.allowed)) {
                tracing::error!(lacks = resource, "search will refuse callers: {NEEDS_REVIEWS}");
            }
        }
        // A failure to read the authority is logged where it happens.
        self.authority().await.ok();
    }

    /// As on the hub, a valid certificate takes precedence over a token.
    pub async fn authenticate(&self, credentials: &Credentials) -> Result<User, ApiError> {
        let unauthorized = |message: &str| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let by_certificate = match &*credentials.chain {
            [] => Err(unauthorized("send a bearer token or a client certificate that the hub accepts")),
            [leaf, intermediates @ ..] => self.authority().await.and_then(|authority| {
                authority.identify(leaf, intermediates).map_err(|error| unauthorized(&error_chain(&error)))
            }),
        };
        match (by_certificate, &credentials.token) {
            (Err(_), Some(token)) => {
                let user = self.users.get(Sha256::digest(token).into(), self.review_token(token)).await?;
                user.ok_or_else(|| unauthorized("the hub does not accept this bearer token"))
            }
            (result, _) => result,
        }
    }

    pub async fn authorize(&self, user: &User, right: &Right) -> Result<(), ApiError> {
        let key = Sha256::digest(serde_json::json!([user, right]).to_string()).into();
        if self.decisions.get(key, self.review_access(user, right)).await? {
            return Ok(());
        }
        let denied = match right {
            Right::ReadVersion => "get the path \"/api\" on the hub".to_owned(),
            Right::Read { hub_namespace, verb, resource, namespace } => {
                let (place, names) = match namespace {
                    Some(namespace) => {
                        (format!("namespace {namespace:?}"), "no resourceNames, or that namespace among them")
                    }
                    None => ("all namespaces".to_owned(), "no resourceNames"),
                };
                format!(
                    "{verb} {resource:?} in {place} of the members: that takes a rule in hub namespace {hub_namespace:?} \
                     for API group {GROUP:?} with {names}"
                )
            }
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, format!("user {:?} cannot {denied}", user.name)))
    }

    /// Succeeds if the user has at least one of `rights`. The rights are reviewed one at a time, so that a caller with
    /// none of them does not use up the hub requests that other callers need.
    pub async fn authorize_discovery(
        &self,
        user: &User,
        hub_namespace: &str,
        rights: impl FnOnce() -> Vec<Right>,
    ) -> Result<(), ApiError> {
        let has_any = async {
            for right in rights() {
                if self.review_access(user, &right).await? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let key = Sha256::digest(serde_json::json!([user, "discovery of", hub_namespace]).to_string()).into();
        if self.decisions.get(key, has_any).await? {
            return Ok(());
        }
        let message = format!(
            "user {:?} cannot see which kinds are searchable: that takes a rule in hub namespace {hub_namespace:?} for API \
             group {GROUP:?} that allows reading a registered kind, or get on \"discovery\"",
            user.name
        );
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }

    async fn review_token(&self, token: &str) -> Result<Option<User>, ApiError> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: None };
        let status = self.create(TokenReview { spec, ..TokenReview::default() }).await?.status;
        let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
        Ok(user.map(|user| User {
            name: user.username.unwrap_or_default(),
            uid: user.uid,
            groups: user.groups.unwrap_or_default(),
            extra: user.extra,
        }))
    }

    async fn review_access(&self, user: &User, right: &Right) -> Result<bool, ApiError> {
        let User { name, uid, groups, extra } = user.clone();
        let mut spec =
            SubjectAccessReviewSpec { user: Some(name), uid, groups: Some(groups), extra, ..Default::default() };
        match right.clone() {
            Right::ReadVersion => {
                let attributes = NonResourceAttributes { path: Some("/api".into()), verb: Some("get".into()) };
                spec.non_resource_attributes = Some(attributes);
            }
            Right::Read { hub_namespace, verb, resource, namespace: name } => {
                let mut parts = resource.split('/').map(str::to_owned);
                let of_resource = attributes(verb, GROUP, &parts.next().unwrap_or_default());
                let attributes = ResourceAttributes {
                    namespace: Some(hub_namespace),
                    name,
                    subresource: parts.next(),
                    ..of_resource
                };
                spec.resource_attributes = Some(attributes);
            }
        }
        let review = self.create(SubjectAccessReview { spec, ..SubjectAccessReview::default() }).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    async fn authority(&self) -> Result<Authority, ApiError> {
        let fetch = async {
            let maps = Api::<ConfigMap>::namespaced(self.hub.clone(), "kube-system");
            let map = self.request_hub(maps.get_opt("extension-apiserver-authentication"), NEEDS_AUTHORITY).await?;
            Ok(Authority::new(&map.and_then(|map| map.data?.remove("client-ca-file")).unwrap_or_default()))
        };
        self.authority.get((), fetch).await
    }

    async fn create<K>(&self, review: K) -> Result<K, ApiError>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        self.request_hub(Api::all(self.hub.clone()).create(&PostParams::default(), &review), NEEDS_REVIEWS).await
    }

    async fn request_hub<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
        needed: &str,
    ) -> Result<T, ApiError> {
        let queued = async {
            let _permit = self.requests.acquire().await;
            request.await
        };
        // The caller is not authorized yet, so the hub's error message goes only to the log.
        let (cause, for_caller) = match tokio::time::timeout(HUB_TIMEOUT, queued).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.is_forbidden() => (status.message, needed),
            Ok(Err(error)) => (error_chain(&error), "the request to the hub failed"),
            Err(elapsed) => (elapsed.to_string(), "the hub did not answer"),
        };
        let message = format!("search cannot check access: {for_caller}");
        tracing::warn!(cause, "{message}");
        Err(ApiError::unavailable(message))
    }
}

fn attributes(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    let (verb, group, resource) = (Some(verb.into()), Some(group.into()), Some(resource.into()));
    ResourceAttributes { verb, group, resource, ..ResourceAttributes::default() }
}
