//! Answers `kubectl auth can-i` and `kubectl auth whoami` with the caller's rights in search.

use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::{POD_LOGS, Right, User};
use super::discovery::VERBS;
use super::endpoint::Endpoint;
use super::route::{Review, qualified};
use crate::search::api_error::ApiError;
use crate::search::cache::Kinds;

/// The hub reviews one right at a time.
const MAX_RESOURCES_IN_RULES: usize = 85;

// client-go sends these as protobuf. The tags are those of `k8s.io/api/authorization/v1`.
#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct AccessReview {
    #[prost(message, required, tag = 2)]
    spec: AccessSpec,
}

#[derive(Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
struct AccessSpec {
    #[prost(message, optional, tag = 1)]
    resource_attributes: Option<Attributes>,
}

#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct Attributes {
    #[prost(string, tag = 1)]
    namespace: String,
    #[prost(string, tag = 2)]
    verb: String,
    #[prost(string, tag = 3)]
    group: String,
    #[prost(string, tag = 5)]
    resource: String,
    #[prost(string, tag = 6)]
    subresource: String,
    #[prost(string, tag = 7)]
    name: String,
}

#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct RulesReview {
    #[prost(message, required, tag = 2)]
    spec: RulesSpec,
}

#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct RulesSpec {
    #[prost(string, tag = 1)]
    namespace: String,
}

/// What follows the prefix of a protobuf body.
#[derive(prost::Message)]
struct Envelope {
    #[prost(bytes, tag = 2)]
    raw: Vec<u8>,
}

fn decode<T: DeserializeOwned + prost::Message + Default>(body: &[u8]) -> Result<T, ApiError> {
    let decoded = match body.strip_prefix(b"k8s\0") {
        Some(protobuf) => {
            <Envelope as prost::Message>::decode(protobuf).and_then(|envelope| T::decode(&*envelope.raw)).ok()
        }
        None => serde_json::from_slice(body).ok(),
    };
    decoded.ok_or_else(|| ApiError::bad_request("the body is not a review in JSON or protobuf"))
}

/// A resource that search serves.
struct Served {
    group: String,
    /// With its subresource, if any.
    plural: String,
    is_namespaced: bool,
}

impl Served {
    fn all(kinds: &Kinds) -> Vec<Self> {
        let mut all = Vec::new();
        for (name, resource) in kinds.iter().filter_map(|(name, kind)| Some((name, kind.resource()?))) {
            let logs = (name.group.is_empty() && name.kind == "Pod").then_some(POD_LOGS);
            all.extend([&*resource.plural].into_iter().chain(logs).map(|plural| Self {
                group: name.group.clone(),
                plural: plural.to_owned(),
                is_namespaced: resource.namespaced,
            }));
        }
        all
    }

    fn verbs(&self) -> &'static [&'static str] {
        if self.plural == POD_LOGS { &["get"] } else { &VERBS }
    }

    fn right(&self, hub_namespace: &str, verb: &'static str, namespace: &str, name: &str) -> Right {
        let is_namespace = self.group.is_empty() && self.plural == "namespaces";
        let namespace = if is_namespace {
            name
        } else if self.is_namespaced {
            namespace
        } else {
            ""
        };
        Right::Read {
            hub_namespace: hub_namespace.to_owned(),
            verb,
            resource: qualified(&self.plural, &self.group),
            namespace: Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty()),
        }
    }
}

impl Endpoint {
    pub(super) async fn review(
        &self,
        review: Review,
        body: &[u8],
        user: &User,
        hub_namespace: &str,
    ) -> Result<Value, ApiError> {
        let served = async || self.cache.kinds(hub_namespace).await.map(|kinds| Served::all(&kinds));
        let (group, kind, status) = match review {
            Review::Access => {
                let wanted = decode::<AccessReview>(body)?.spec.resource_attributes.unwrap_or_default();
                let status = self.access_status(user, hub_namespace, &served().await?, &wanted).await?;
                ("authorization", "SelfSubjectAccessReview", status)
            }
            Review::Rules => {
                let namespace = decode::<RulesReview>(body)?.spec.namespace;
                let status = self.rules_status(user, hub_namespace, &served().await?, &namespace).await?;
                ("authorization", "SelfSubjectRulesReview", status)
            }
            Review::Subject => {
                let info = json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra});
                ("authentication", "SelfSubjectReview", json!({"userInfo": info}))
            }
        };
        Ok(
            json!({"apiVersion": format!("{group}.k8s.io/v1"), "kind": kind, "metadata": {}, "spec": {}, "status": status}),
        )
    }

    async fn access_status(
        &self,
        user: &User,
        hub_namespace: &str,
        served: &[Served],
        wanted: &Attributes,
    ) -> Result<Value, ApiError> {
        let plural = [&*wanted.resource, &wanted.subresource].join("/");
        let resource = served.iter().find(|it| it.group == wanted.group && it.plural == plural.trim_end_matches('/'));
        let verb = resource.and_then(|resource| resource.verbs().iter().find(|verb| **verb == wanted.verb));
        let allowed = match resource.zip(verb) {
            Some((resource, verb)) => {
                self.allows(user, &resource.right(hub_namespace, verb, &wanted.namespace, &wanted.name)).await?
            }
            None => false,
        };
        // One reason for every denial, since a caller with no rights may not learn which kinds are registered.
        let reason =
            "search allows only reading, of registered kinds, with a rule for the API group search.fleetcast.io";
        Ok(json!({"allowed": allowed, "reason": if allowed { "" } else { reason }}))
    }

    async fn rules_status(
        &self,
        user: &User,
        hub_namespace: &str,
        served: &[Served],
        namespace: &str,
    ) -> Result<Value, ApiError> {
        let mut rules = Vec::new();
        for resource in served.iter().take(MAX_RESOURCES_IN_RULES) {
            let mut verbs = Vec::<&str>::new();
            for verb in resource.verbs() {
                verbs.extend(
                    self.allows(user, &resource.right(hub_namespace, verb, namespace, "")).await?.then_some(*verb),
                );
            }
            if !verbs.is_empty() {
                rules.push(json!({"verbs": verbs, "apiGroups": [resource.group], "resources": [resource.plural]}));
            }
        }
        Ok(json!({"resourceRules": rules, "nonResourceRules": [], "incomplete": served.len() > MAX_RESOURCES_IN_RULES}))
    }

    pub(super) async fn allows(&self, user: &User, right: &Right) -> Result<bool, ApiError> {
        match self.access.authorize(user, right).await {
            Err(denial) if denial.code == StatusCode::FORBIDDEN => Ok(false),
            decision => decision.map(|()| true),
        }
    }
}
