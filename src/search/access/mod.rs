//! Who is asking, and whether they may. The hub decides both; with no answer from it, nothing is served.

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
use super::cache::Cache;
use super::refusal::Refusal;
use crate::messages::error_chain;

/// How long an answer from the hub is used, and how often a watch asks again.
pub const ANSWER_LIFETIME: Duration = Duration::from_secs(5);
const HUB_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HUB_REQUESTS: usize = 32;
const MAX_TOKEN_BYTES: usize = 16 << 10;
const GROUP: &str = "search.fleetcast.io";

const NEEDS_REVIEWS: &str = "the manager needs to create TokenReviews and SubjectAccessReviews, which are \
    cluster-scoped, even when it runs with --namespace: bind the ClusterRole system:auth-delegator to it with a \
    ClusterRoleBinding";
const NEEDS_AUTHORITY: &str = "to accept client certificates, the manager needs to get the ConfigMap \
    extension-apiserver-authentication: bind the Role extension-apiserver-authentication-reader in kube-system to it";

/// What a caller presented. It is kept for as long as a watch lasts, and so has no `Debug`.
pub struct Credentials {
    token: Option<String>,
    chain: Arc<[CertificateDer<'static>]>,
}

impl Credentials {
    pub fn new(headers: &HeaderMap, chain: Arc<[CertificateDer<'static>]>) -> Result<Self, Refusal> {
        // Ignoring these would answer with more rights than the caller asked to use.
        if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Refusal::bad_request("search does not support impersonation: leave out --as"));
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
    name: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Right {
    /// To read the hub's version, as on the hub itself.
    ReadVersion,
    Read {
        fleet: String,
        verb: &'static str,
        resource: String,
        namespace: Option<String>,
    },
}

pub struct Access {
    hub: Client,
    requests: Semaphore,
    authority: Cache<(), Result<Authority, Refusal>>,
    // Keyed by hashes, so that no token is kept and an entry's size is fixed.
    users: Cache<[u8; 32], Result<Option<User>, Refusal>>,
    decisions: Cache<[u8; 32], Result<bool, Refusal>>,
}

impl Access {
    pub fn new(hub: Client) -> Self {
        Self {
            hub,
            requests: Semaphore::new(MAX_HUB_REQUESTS),
            authority: Cache::new(ANSWER_LIFETIME),
            users: Cache::new(ANSWER_LIFETIME),
            decisions: Cache::new(ANSWER_LIFETIME),
        }
    }

    /// Logs the rights that the manager lacks, so that its operator need not hear of them from a caller.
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
        drop(self.authority().await);
    }

    /// As on the hub, a valid certificate goes before a token.
    pub async fn authenticate(&self, credentials: &Credentials) -> Result<User, Refusal> {
        let unauthorized = |message: &str| Refusal::new(StatusCode::UNAUTHORIZED, message);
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

    pub async fn authorize(&self, user: &User, right: &Right) -> Result<(), Refusal> {
        let key = Sha256::digest(serde_json::json!([user, right]).to_string()).into();
        if self.decisions.get(key, self.review_access(user, right)).await? {
            return Ok(());
        }
        let denied = match right {
            Right::ReadVersion => "get the path \"/api\" on the hub".to_owned(),
            Right::Read { fleet, verb, resource, namespace } => {
                let (place, names) = match namespace {
                    Some(namespace) => {
                        (format!("namespace {namespace:?}"), "no resourceNames, or that namespace among them")
                    }
                    None => ("all namespaces".to_owned(), "no resourceNames"),
                };
                format!(
                    "{verb} {resource:?} in {place} of the members: that takes a rule in hub namespace {fleet:?} \
                     for API group {GROUP:?} with {names}"
                )
            }
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, format!("user {:?} cannot {denied}", user.name)))
    }

    /// Passes if the user has any one of `rights`. The hub is asked about one at a time, so that a caller
    /// with none of them does not use up the requests that other callers need.
    pub async fn authorize_discovery(
        &self,
        user: &User,
        fleet: &str,
        rights: impl FnOnce() -> Vec<Right>,
    ) -> Result<(), Refusal> {
        let has_any = async {
            for right in rights() {
                if self.review_access(user, &right).await? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let key = Sha256::digest(serde_json::json!([user, "discovery of", fleet]).to_string()).into();
        if self.decisions.get(key, has_any).await? {
            return Ok(());
        }
        let message = format!(
            "user {:?} cannot see which kinds are searchable: that takes a rule in hub namespace {fleet:?} for API \
             group {GROUP:?} that allows reading a registered kind, or get on \"discovery\"",
            user.name
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, message))
    }

    async fn review_token(&self, token: &str) -> Result<Option<User>, Refusal> {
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

    async fn review_access(&self, user: &User, right: &Right) -> Result<bool, Refusal> {
        let User { name, uid, groups, extra } = user.clone();
        let mut spec =
            SubjectAccessReviewSpec { user: Some(name), uid, groups: Some(groups), extra, ..Default::default() };
        match right.clone() {
            Right::ReadVersion => {
                let attributes = NonResourceAttributes { path: Some("/api".into()), verb: Some("get".into()) };
                spec.non_resource_attributes = Some(attributes);
            }
            Right::Read { fleet, verb, resource, namespace: name } => {
                let attributes =
                    ResourceAttributes { namespace: Some(fleet), name, ..attributes(verb, GROUP, &resource) };
                spec.resource_attributes = Some(attributes);
            }
        }
        let review = self.create(SubjectAccessReview { spec, ..SubjectAccessReview::default() }).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    async fn authority(&self) -> Result<Authority, Refusal> {
        let fetch = async {
            let maps = Api::<ConfigMap>::namespaced(self.hub.clone(), "kube-system");
            let map = self.ask(maps.get_opt("extension-apiserver-authentication"), NEEDS_AUTHORITY).await?;
            Ok(Authority::new(&map.and_then(|map| map.data?.remove("client-ca-file")).unwrap_or_default()))
        };
        self.authority.get((), fetch).await
    }

    async fn create<K>(&self, review: K) -> Result<K, Refusal>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        self.ask(Api::all(self.hub.clone()).create(&PostParams::default(), &review), NEEDS_REVIEWS).await
    }

    async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>, needed: &str) -> Result<T, Refusal> {
        let queued = async {
            let _permit = self.requests.acquire().await;
            request.await
        };
        // The caller is still a stranger, so the hub's own words go only to the log.
        let (cause, told) = match tokio::time::timeout(HUB_TIMEOUT, queued).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.is_forbidden() => (status.message, needed),
            Ok(Err(error)) => (error_chain(&error), "the request to the hub failed"),
            Err(elapsed) => (elapsed.to_string(), "the hub did not answer"),
        };
        let message = format!("search cannot check access: {told}");
        tracing::warn!(cause, "{message}");
        Err(Refusal::unavailable(message))
    }
}

fn attributes(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    let (verb, group, resource) = (Some(verb.into()), Some(group.into()), Some(resource.into()));
    ResourceAttributes { verb, group, resource, ..ResourceAttributes::default() }
}
