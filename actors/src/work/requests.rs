//! A Work's requests to its member. Each is guarded, so that it fails if the object is not the one that was planned for.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    pass::{Halt, Pass},
    tend::Subject,
};
use crate::{
    api::annotations,
    client::{Call, RequestError},
    informer::Object,
    object::{Live, api_error::ApiError, metadata::Metadata, pointer},
    rules::{
        apply::{Step, managers},
        kind_rules::RulePanic,
        manifest::{clean::drop_nulls, desired::Desired},
        suspend::Suspender,
    },
};

/// More than the largest cluster needs. A server that never ends a list would otherwise be asked for ever.
const MOST_PAGES: usize = 2000;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next_page: String,
}

/// Why a request did not have its effect.
#[derive(Debug)]
pub(super) enum Miss {
    /// The object has changed since it was looked at.
    Stale,
    /// In words for the object's entry.
    Refused(String),
    Halt(Halt),
}

impl From<Halt> for Miss {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl Miss {
    pub fn into_message(self) -> Result<String, Halt> {
        match self {
            Self::Refused(message) => Ok(message),
            Self::Stale => Err(Halt::Later),
            Self::Halt(halt) => Err(halt),
        }
    }
}

fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}

impl Subject<'_> {
    pub(super) fn path(&self) -> String {
        self.informer.resource().object(self.identity.key.namespace(), self.identity.key.name())
    }

    pub(super) fn miss(&self, error: &RequestError) -> Miss {
        match error.refusal() {
            Some(refusal) if refusal.is_stale() => Miss::Stale,
            Some(refusal) if self.identity.kind.is_secret() => Miss::Refused(refusal.without_values()),
            _ => Miss::Refused(error.to_string()),
        }
    }
}

impl Pass<'_> {
    pub(super) fn rule_panicked(&self, panic: &RulePanic) -> Miss {
        self.site.runtime.metrics.rule_panics.inc();
        Miss::Refused(panic.to_string())
    }

    /// A request without an answer is the object's own failure, such as a hanging webhook, only if the member answers
    /// others. It is sent twice before that is concluded, which its guard makes safe.
    pub(super) async fn send(&self, call: impl Fn() -> Call) -> Result<Result<Vec<u8>, RequestError>, Halt> {
        let connection = &self.session.connection;
        let mut resent = false;
        loop {
            match connection.call(call()).await {
                Err(RequestError::NotLeading) => return Err(Halt::Later),
                Err(error) if error.is_unanswered() || matches!(error.code(), Some(401 | 503)) => {
                    if Box::pin(connection.probe()).await.is_err() {
                        self.site.informer_context.requests.probe();
                        return Err(Halt::Later);
                    }
                    if std::mem::replace(&mut resent, true) || matches!(error, RequestError::TimedOut) {
                        return Ok(Err(error));
                    }
                }
                reply => return Ok(reply),
            }
        }
    }

    /// Gives `each` the items of every page of a list.
    pub(super) async fn list(
        &self,
        first_page: impl Fn() -> Call,
        mut each: impl FnMut(&str) -> Result<(), RequestError>,
    ) -> Result<Result<(), RequestError>, Halt> {
        let mut token = String::new();
        for _ in 0..MOST_PAGES {
            let reply = self.send(|| first_page().query("continue", &token)).await?;
            let next_page = reply.and_then(|reply| {
                let page: Page = serde_json::from_slice(&reply)?;
                page.items.iter().flatten().try_for_each(|item| each(item.get()))?;
                Ok(page.metadata.next_page)
            });
            match next_page {
                Ok(next_page) if !next_page.is_empty() => token = next_page,
                last => return Ok(last.map(drop)),
            }
        }
        Ok(Err(RequestError::Undecodable))
    }

    pub(super) fn receive(&self, subject: &Subject, reply: &[u8]) -> Result<Object, Miss> {
        let retention = |metadata: &Metadata| self.persona.retention(&subject.identity.kind, metadata);
        subject.informer.offer(reply, self.claimant.owner, retention).map_err(|error| Miss::Refused(error.to_string()))
    }

    async fn get(&self, subject: &Subject<'_>) -> Result<Option<Vec<u8>>, Miss> {
        match self.send(|| Call::get(subject.path())).await? {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some).map_err(|error| subject.miss(&error)),
        }
    }

    pub(super) async fn fetch(&self, subject: &mut Subject<'_>) -> Result<Option<Object>, Miss> {
        let reply = self.get(subject).await?;
        subject.memory.unsure = false;
        reply.map(|reply| self.receive(subject, &reply)).transpose()
    }

    /// Fetches the object after a conflict. Returns a complaint if, once more, it has not changed: then no race is the
    /// cause, and trying on at once would hold up the rest of the Work.
    pub(super) async fn look_again(
        &self,
        subject: &mut Subject<'_>,
        object: &mut Option<Object>,
        baseless_conflicts: &mut u32,
    ) -> Result<Option<String>, Miss> {
        let before = std::mem::replace(object, self.fetch(subject).await?);
        *baseless_conflicts +=
            u32::from(before.map(|old| old.metadata).as_ref() == object.as_ref().map(|new| &new.metadata));
        let complaint =
            "the member answers 409 Conflict although the object has not changed; check its admission webhooks";
        Ok((*baseless_conflicts > 1).then(|| complaint.to_owned()))
    }

    /// The object with all its `managedFields`, if it is still the version `expected`.
    pub(super) async fn get_unabridged(&self, subject: &Subject<'_>, expected: &str) -> Result<Value, Miss> {
        let object: Value =
            self.get(subject).await?.and_then(|reply| serde_json::from_slice(&reply).ok()).ok_or(Miss::Stale)?;
        if object["metadata"]["resourceVersion"] == expected { Ok(object) } else { Err(Miss::Stale) }
    }

    /// Changes just what differs between `from` and `to`, if the object is still `from`.
    pub(super) async fn edit(
        &self,
        subject: &Subject<'_>,
        from: &Value,
        to: &Value,
        field_manager: &str,
    ) -> Result<Object, Miss> {
        let guard =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": from["metadata"]["resourceVersion"]});
        let operations: Vec<Value> =
            json_patch::diff(from, to).iter().map(|operation| json!(operation)).chain([guard]).collect();
        match self.send(|| Call::json_patch(subject.path(), &operations).query("fieldManager", field_manager)).await? {
            Ok(reply) => self.receive(subject, &reply),
            Err(error) if error.code() == Some(404) => Err(Miss::Stale),
            // An operation whose target has gone fails before the guard is checked.
            Err(error) if error.code() == Some(422) => {
                self.get_unabridged(subject, version_of(from)).await.and(Err(subject.miss(&error)))
            }
            Err(error) => Err(subject.miss(&error)),
        }
    }

    /// Returns the object if finalizers or a grace period keep it for now.
    pub(super) async fn delete(&self, subject: &mut Subject<'_>, uid: &str) -> Result<Option<Object>, Miss> {
        let remains = match self.send(|| Call::delete(subject.path(), uid)).await? {
            Ok(reply) => {
                let metadata = Metadata::of_reply(&reply);
                metadata.is_some_and(|metadata| metadata.rest().deletion_timestamp.is_some())
            }
            Err(error) if error.code() == Some(404) => false,
            Err(error) => return Err(subject.miss(&error)),
        };
        tracing::info!(kind = %subject.identity.kind, object = subject.identity.key.to_string(), "deleted an object");
        if remains {
            // A Pod that goes at once comes back with a deletion time too.
            return self.fetch(subject).await;
        }
        subject.memory.deleted = Some(uid.into());
        Ok(None)
    }

    /// Returns the object as the step left it.
    pub(super) async fn take(
        &self,
        subject: &mut Subject<'_>,
        step: &Step,
        desired: Option<&Desired>,
        live: Option<&Live>,
        suspender: &Suspender<'_>,
        stops: bool,
    ) -> Result<Option<Object>, Miss> {
        let manager = &self.policy.field_manager;
        let panicked = |panic| self.rule_panicked(&panic);
        match (step, desired, live.map(|live| &live.object)) {
            (Step::Create, Some(desired), _) => {
                let mut body = desired.body.clone();
                if stops {
                    body = suspender.stopped_manifest(body, None).map_err(panicked)?;
                }
                // Apply is an upsert. No object has this version, so it fails if there is one.
                pointer::set(&mut body, "/metadata/resourceVersion", "1".into());
                self.apply(subject, step, desired, body).await
            }
            (Step::Update | Step::Adopt, Some(desired), Some(live)) => {
                let mut version = live["metadata"]["resourceVersion"].clone();
                if *step == Step::Adopt {
                    let whole = self.get_unabridged(subject, version_of(live)).await?;
                    let inherited = managers::inherit(&whole, self.policy.dialect.predecessors(), manager);
                    let mut taken = managers::take_over(&inherited, &desired.body, manager);
                    if pointer::unannotate(&mut taken, annotations::RETAINED_FROM).is_some() {
                        // In the same request, so that a crash cannot leave the object with neither mark.
                        self.policy.marks.stamp(&mut taken, subject.identity, &self.persona.owner);
                    }
                    if taken != whole {
                        version = self.edit(subject, &whole, &taken, manager).await?.resource_version().into();
                    }
                }
                let mut body = desired.over(&suspender.running(live));
                let stays_stopped =
                    (stops || suspender.is_marked(live)) && suspender.refusal(live, Some(&body)).is_none();
                if stays_stopped {
                    if let Some(why) = suspender.reason_to_wait(live, &body) {
                        return Err(Miss::Refused(why.to_owned()));
                    }
                    let stopped = suspender.stopped(live, Some(&desired.body)).map_err(panicked)?;
                    body = suspender.stopped_manifest(body, Some(&stopped)).map_err(panicked)?;
                }
                pointer::set(&mut body, "/metadata/uid", live["metadata"]["uid"].clone());
                let retains = !desired.options.ignored.is_empty() || desired.options.retain.is_some();
                if stays_stopped || *step == Step::Adopt || retains {
                    // The body holds live values, or rests on the object having no owner.
                    pointer::set(&mut body, "/metadata/resourceVersion", version);
                }
                self.apply(subject, step, desired, body).await
            }
            (Step::Suspend(to) | Step::Resume(to), _, Some(live)) => {
                self.edit(subject, live, to, &managers::suspender(manager)).await.map(Some)
            }
            (Step::HandBack, Some(desired), Some(live)) => {
                let pointers: Vec<String> =
                    suspender.fields(live).map_err(panicked)?.into_iter().map(|(pointer, _)| pointer).collect();
                let whole = self.get_unabridged(subject, version_of(live)).await?;
                let handed_back = managers::hand_back(&whole, &desired.enforced(), &pointers, manager);
                self.edit(subject, &whole, &handed_back, manager).await.map(Some)
            }
            _ => Err(Miss::Stale),
        }
    }

    async fn apply(
        &self,
        subject: &mut Subject<'_>,
        step: &Step,
        desired: &Desired,
        mut body: Value,
    ) -> Result<Option<Object>, Miss> {
        self.policy.marks.stamp(&mut body, subject.identity, &self.persona.owner);
        self.policy.marks.stamp_hash(&mut body, &desired.hash);
        let path = subject.path();
        let force = if *step == Step::Create { "false" } else { "true" };
        let call = |body: &Value| {
            Call::apply(path.clone(), body).query("fieldManager", &self.policy.field_manager).query("force", force)
        };

        subject.memory.unsure = true;
        let mut reply = self.send(|| call(&body)).await?;
        if reply.as_ref().is_err_and(|error| error.refusal().is_some_and(ApiError::is_about_null)) {
            drop_nulls(&mut body);
            reply = self.send(|| call(&body)).await?;
        }
        subject.memory.unsure = reply.as_ref().is_err_and(|error| error.code().is_none_or(|code| code == 504));

        let error = match reply {
            Ok(reply) => {
                tracing::debug!(kind = %subject.identity.kind, object = subject.identity.key.to_string(), ?step, "applied an object");
                if subject.identity.kind.group() == "apiextensions.k8s.io" {
                    self.site.informer_context.requests.rediscover();
                }
                return self.receive(subject, &reply).map(Some);
            }
            Err(error) => error,
        };
        let immutable = *step == Step::Update && error.refusal().is_some_and(ApiError::is_immutable);
        match subject.miss(&error) {
            Miss::Refused(_) if immutable && desired.options.recreate => {
                subject.memory.delivered = None;
                self.delete(subject, body["metadata"]["uid"].as_str().unwrap_or_default()).await
            }
            Miss::Refused(message) if immutable => Err(Miss::Refused(format!(
                "{message}; to replace the object, annotate its manifest {}: Recreate",
                annotations::ON_IMMUTABLE
            ))),
            miss => {
                if error.code() == Some(404) && subject.identity.kind.is_custom() {
                    self.site.informer_context.requests.rediscover();
                }
                Err(miss)
            }
        }
    }
}
