//! A member in memory. Its informers are always synced, and it checks preconditions and honours finalizers.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::write_log::WriteLog;
use crate::{
    client::{RequestError, Resource, Session},
    informer::{CacheRead, Informer, Object, Retention},
    object::{
        api_error::ApiError,
        identity::{Identity, Key, Kind},
        metadata::Metadata,
        pod_owners::is_pod_of,
        pointer,
    },
    work::{
        context::ReconcileError,
        member_api::{MemberApi, Reply, Request, WriteMode},
    },
};

pub struct FakeMember {
    objects: RefCell<BTreeMap<Identity, Value>>,
    revision: Cell<u64>,
    /// The name of each object that has been created, in order.
    pub created: RefCell<Vec<String>>,
    /// Every write of an object with this name is refused.
    pub refused_name: Cell<Option<&'static str>>,
    /// Another writer changes the object with this name just before each of our writes.
    pub contested_name: Cell<Option<&'static str>>,
    /// How long each write takes.
    pub latency: Cell<Duration>,
    log: Arc<WriteLog>,
}

fn refusal(code: u16, details: &Value) -> RequestError {
    let status = json!({"kind": "Status", "message": "the fake member refuses", "details": details});
    RequestError::Api(Box::new(ApiError::decode(code, status.to_string().as_bytes())))
}

fn identity_of(object: &Value) -> Identity {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
    let kind = Kind::of(text("/apiVersion"), text("/kind")).0;
    Identity { kind, key: Key::new("default", text("/metadata/name")) }
}

fn metadata_of(object: &Value) -> Metadata {
    Metadata::decode(&object.to_string()).unwrap()
}

impl FakeMember {
    pub fn new(log: Arc<WriteLog>) -> Self {
        Self {
            objects: RefCell::default(),
            revision: Cell::new(1),
            created: RefCell::default(),
            refused_name: Cell::default(),
            contested_name: Cell::default(),
            latency: Cell::default(),
            log,
        }
    }

    pub fn get(&self, manifest: &Value) -> Option<Value> {
        self.objects.borrow().get(&identity_of(manifest)).cloned()
    }

    pub fn names(&self) -> Vec<String> {
        self.objects.borrow().keys().map(|identity| identity.key.name().to_owned()).collect()
    }

    /// Another writer's merge patch. It does nothing if the object does not exist.
    pub fn patch(&self, manifest: &Value, patch: &Value) {
        if let Some(mut object) = self.get(manifest) {
            json_patch::merge(&mut object, patch);
            self.put(object);
        }
    }

    /// Another writer's deletion.
    pub fn delete(&self, manifest: &Value) {
        self.patch(manifest, &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    }

    /// Stores the object as a new version, or removes it if it is terminating and has no finalizer.
    pub fn put(&self, mut object: Value) -> Value {
        let (identity, old) = (identity_of(&object), self.get(&object));
        self.revision.update(|revision| revision + 1);
        let generation = old.as_ref().map_or(0, |old| old["metadata"]["generation"].as_u64().unwrap());
        let has_new_spec = old.as_ref().is_none_or(|old| old["spec"] != object["spec"]);
        let metadata = &mut object["metadata"];
        metadata["namespace"] = json!("default");
        metadata["generation"] = json!(generation + u64::from(has_new_spec));
        metadata["resourceVersion"] = json!(self.revision.get().to_string());
        if old.is_none() {
            metadata["uid"] = json!(format!("uid-{}", self.revision.get()));
            self.created.borrow_mut().push(identity.key.name().to_owned());
        }
        if !metadata["deletionTimestamp"].is_null() && pointer::is_empty(&metadata["finalizers"]) {
            self.objects.borrow_mut().remove(&identity);
        } else {
            self.objects.borrow_mut().insert(identity, object.clone());
        }
        object
    }

    pub fn of_kind(&self, kind: &Kind) -> Vec<Value> {
        let objects = self.objects.borrow();
        objects.iter().filter(|(identity, _)| identity.kind == *kind).map(|(_, object)| object.clone()).collect()
    }

    fn find(&self, resource: &Resource, key: &Key) -> Result<Value, RequestError> {
        let identity = Identity { kind: resource.kind.clone(), key: key.clone() };
        self.objects.borrow().get(&identity).cloned().ok_or_else(|| refusal(404, &json!({})))
    }

    fn update(&self, old: &Value, new: Value, mode: WriteMode) -> Result<Value, RequestError> {
        for field in ["uid", "resourceVersion"] {
            if !new["metadata"][field].is_null() && new["metadata"][field] != old["metadata"][field] {
                return Err(refusal(409, &json!({})));
            }
        }
        if old["kind"] == "Job" && old["spec"]["template"] != new["spec"]["template"] {
            return Err(refusal(
                422,
                &json!({"causes": [{"field": "spec.template", "message": "field is immutable"}]}),
            ));
        }
        Ok(if mode == WriteMode::DryRun { new } else { self.put(new) })
    }

    fn answer(&self, resource: &Resource, request: Request) -> Result<Value, RequestError> {
        match request {
            Request::Get(key) => self.find(resource, key),
            Request::List { .. } => Ok(json!({"metadata": {}, "items": self.of_kind(&resource.kind)})),
            Request::GetCrd | Request::GetOpenApi => Err(refusal(404, &json!({}))),
            Request::Apply { key, .. } | Request::JsonPatch { key, .. } | Request::Delete { key, .. }
                if self.refused_name.get() == Some(key.name()) =>
            {
                Err(refusal(403, &json!({})))
            }
            Request::Apply { key, .. } if self.contested_name.get() == Some(key.name()) => {
                self.put(self.find(resource, key)?);
                Err(refusal(409, &json!({})))
            }
            Request::Create { key, .. } if self.find(resource, key).is_ok() => Err(refusal(409, &json!({}))),
            Request::Create { body, mode: WriteMode::DryRun, .. } => Ok(body.clone()),
            Request::Create { body, .. } => Ok(self.put(body.clone())),
            Request::Apply { key, body, mode, .. } => match self.find(resource, key) {
                Ok(old) => self.update(
                    &old,
                    Value::from_iter(
                        body.as_object()
                            .unwrap()
                            .clone()
                            .into_iter()
                            .chain([("status".to_owned(), old["status"].clone())]),
                    ),
                    mode,
                ),
                Err(_) => Ok(self.put(body.clone())),
            },
            Request::JsonPatch { key, operations, mode, .. } => {
                let (old, patch): (_, json_patch::Patch) =
                    (self.find(resource, key)?, serde_json::from_value(json!(operations))?);
                let mut new = old.clone();
                json_patch::patch(&mut new, &patch).map_err(|_| refusal(422, &json!({})))?;
                self.update(&old, new, mode)
            }
            Request::Delete { key, uid } => {
                let object = self.find(resource, key)?;
                if object["metadata"]["uid"] != uid {
                    return Err(refusal(409, &json!({})));
                }
                self.delete(&object);
                Ok(self.get(&object).unwrap_or_else(|| json!({"kind": "Status"})))
            }
        }
    }
}

impl MemberApi for FakeMember {
    fn cached(&self, _: &Session, informer: &Informer, key: &Key) -> CacheRead<Option<Object>> {
        let decode =
            |object: Value| informer.store_reply(object.to_string().as_bytes(), 0, |_| Retention::Keep).unwrap();
        CacheRead::Known(self.find(informer.resource(), key).ok().map(decode))
    }

    fn cached_with_mark(&self, _: &Session, informer: &Informer, _: u64) -> CacheRead<Vec<Metadata>> {
        // The caller checks each mark.
        CacheRead::Known(self.of_kind(&informer.resource().kind).iter().map(metadata_of).collect())
    }

    fn cached_pods_of(
        &self,
        _: &Session,
        pods: &Informer,
        kind: &Kind,
        workload: &Metadata,
    ) -> CacheRead<Vec<Metadata>> {
        let all = self.of_kind(&pods.resource().kind);
        CacheRead::Known(
            all.iter().map(metadata_of).filter(|pod| is_pod_of(pod, kind, workload.name(), workload.uid())).collect(),
        )
    }

    fn send<'a>(
        &'a self,
        _: &'a Session,
        resource: &'a Resource,
        request: Request<'a>,
    ) -> LocalBoxFuture<'a, Result<Reply, ReconcileError>> {
        let answer = move || self.answer(resource, request).map(|body| body.to_string().into_bytes());
        let write = match request {
            Request::Apply { key, mode: WriteMode::Store, .. } => format!("apply {}", key.name()),
            Request::JsonPatch { key, mode: WriteMode::Store, .. } => format!("patch {}", key.name()),
            Request::Delete { key, .. } => format!("delete {}", key.name()),
            _ => return async move { Ok(answer()) }.boxed_local(),
        };
        Box::pin(async move {
            if !self.latency.get().is_zero() {
                tokio::time::sleep(self.latency.get()).await;
            }
            Ok(self.log.write(write, answer).await)
        })
    }
}
