//! The Events of one registered object, read from its member. So `kubectl describe` shows them although no registry has
//! Events, which are too many to cache for a whole fleet.

use std::sync::Arc;

use fleetcast_actors::Object;
use fleetcast_actors::api::annotations::CLUSTER;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use kube::core::ObjectList;
use serde_json::{Value, json};

use super::fields::FieldSelector;
use super::member_request::{self, MEMBER_TIMEOUT, segment};
use crate::search::api_error::ApiError;
use crate::search::cache::Kinds;
use crate::search::cache::kind::{CachedObject, KindCache};
use crate::search::cache::scope::Scope;

const OF_OBJECT: [&str; 4] =
    ["involvedObject.kind", "involvedObject.namespace", "involvedObject.name", "involvedObject.uid"];
const MAX_EVENTS: &str = "200";
const MAX_BYTES: usize = 1 << 20;
/// A list of Events is held whole, so it counts as this many logs.
pub const WEIGHT: u32 = 4;

/// The object that a selector of Events names.
pub struct Involved {
    pub kind: Arc<KindCache>,
    pub cluster: String,
    pub namespace: Option<String>,
    /// The same selector, with only values that are from the cached object.
    selector: String,
}

impl Involved {
    /// `None` unless `fields` names exactly one registered object in `scope`, and selects by nothing else.
    pub fn find(kinds: &Kinds, scope: &Scope, fields: &FieldSelector) -> Option<Self> {
        let [name, uid, kind_name] =
            ["name", "uid", "kind"].map(|field| fields.required(&format!("involvedObject.{field}")));
        let scope = Scope { name: Some(name.filter(|_| fields.has_only(&OF_OBJECT))?.to_owned()), ..scope.clone() };
        let mut found = Vec::new();
        for kind in kinds.values().filter(|kind| kind_name.is_none_or(|name| name == kind.name.kind)) {
            let state = kind.read();
            // The Events of a cluster-scoped object are asked for in all namespaces.
            if state.is_namespaced() == scope.namespace.is_some() {
                let entries = state.index.read(state.index.version(), &scope, None, usize::MAX).unwrap_or_default();
                let is_meant =
                    |entry: &Arc<CachedObject>| uid.is_none_or(|uid| is_known_as(&entry.object, &kind.name.kind, uid));
                found.extend(entries.into_iter().filter(is_meant).map(|entry| (kind, entry)));
            }
        }
        // One object can be registered in two versions.
        found.dedup_by_key(|(_, entry)| (entry.cluster.clone(), entry.object.uid().to_owned()));
        let [(kind, entry)] = found.as_slice() else { return None };
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let terms =
            [("kind", Some(&*kind.name.kind)), ("namespace", Some(entry.key().1)), ("name", name), ("uid", uid)];
        let terms =
            terms.iter().filter_map(|(field, value)| Some(format!("involvedObject.{field}={}", escape((*value)?))));
        let selector = Vec::from_iter(terms).join(",");
        Some(Self { kind: Arc::clone(kind), cluster: entry.cluster.to_string(), namespace: scope.namespace, selector })
    }

    pub async fn list_events(&self, warnings: &mut Vec<String>) -> Result<Value, ApiError> {
        let failed = || ApiError::unavailable(format!("member {} did not give the Events", self.cluster));
        let member =
            self.kind.read().members.get(&*self.cluster).map(|source| source.member.clone()).ok_or_else(failed)?;
        let within =
            self.namespace.as_ref().map(|namespace| format!("/namespaces/{}", segment(namespace))).unwrap_or_default();
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("fieldSelector", &*self.selector), ("limit", MAX_EVENTS)])
            .finish();
        let body = member_request::get(&member, "events", &format!("/api/v1{within}/events?{query}")).await?;
        let body = tokio::time::timeout(MEMBER_TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await;
        let body = body.ok().and_then(Result::ok).ok_or_else(failed)?.to_bytes();

        let list: ObjectList<Event> = serde_json::from_slice(&body).map_err(|_| failed())?;
        if list.metadata.continue_.is_some_and(|token| !token.is_empty()) {
            warnings.push(format!("only the first {MAX_EVENTS} Events are shown"));
        }
        let mut events = list.items;
        for event in &mut events {
            event.annotations_mut().insert(CLUSTER.to_owned(), self.cluster.clone());
            (event.metadata.managed_fields, event.metadata.resource_version) = (None, None);
        }
        Ok(json!({"apiVersion": "v1", "kind": "EventList", "metadata": {}, "items": events}))
    }
}

/// In its Events, a kubelet puts the name of its Node in place of the UID, and the hash of a static Pod.
fn is_known_as(object: &Object, kind: &str, uid: &str) -> bool {
    let has_hash = |pod: Value| pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] == uid;
    uid == object.uid() || kind == "Node" && uid == object.name() || kind == "Pod" && object.parse().is_ok_and(has_hash)
}
