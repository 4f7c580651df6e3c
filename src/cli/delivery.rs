//! A Work or a WorkSet. The commands take either kind by name.

use std::str::FromStr;
use std::time::Duration;

use fleetcast_actors::api::conditions::{READY, SUSPENDED};
use fleetcast_actors::api::{
    Dependency, MemberCluster, Phase, Reason, WORK_SET_LABEL, Work, WorkSet, WorkTemplate, annotations,
};
use fleetcast_actors::internal::{asks_to_be_paused, asks_to_be_suspended};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use kube::core::{Selector, SelectorExt};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::server::{self, Server};
use crate::names;

/// The most attempts to write a Work or WorkSet. A status write by the manager can make an attempt conflict.
pub const MAX_ATTEMPTS: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("namespace {namespace:?} has no {kind} {name:?}; `fleetcast status` lists what it has")]
    NotFound { kind: &'static str, name: String, namespace: String },
    #[error("a Work and a WorkSet are both named {0:?}; write work/{0} or workset/{0}")]
    Ambiguous(String),
    #[error("work/{work} is kept by workset/{set}, which would undo the change; change the set")]
    OwnedBySet { work: String, set: String },
    #[error("work/{0} is a single Work, and only a WorkSet has revisions and stages")]
    NotASet(String),
    #[error(transparent)]
    Server(#[from] server::Error),
}

/// `NAME`, `work/NAME` or `workset/NAME`.
#[derive(Clone, Debug)]
pub struct Name {
    kind: Option<DeliveryKind>,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum DeliveryKind {
    Work,
    WorkSet,
}

impl DeliveryKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::WorkSet => "workset",
        }
    }
}

/// The result of looking a name up as a Work and as a WorkSet.
struct Lookup {
    found: Vec<Delivery>,
    /// The error, if the user may read only one of the two kinds.
    forbidden: Option<server::Error>,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind), name));
        let kind = match kind.map(|kind| kind.trim_end_matches(".fleetcast.io")) {
            None => None,
            Some("work" | "works" | "fwork") => Some(DeliveryKind::Work),
            Some("workset" | "worksets" | "fws") => Some(DeliveryKind::WorkSet),
            Some(_) => return Err("write NAME, work/NAME or workset/NAME".to_owned()),
        };
        Ok(Self { kind, name: names::subdomain(name)? })
    }
}

impl Name {
    pub fn of(delivery: &Delivery) -> Self {
        Self { kind: Some(delivery.kind()), name: delivery.name().to_owned() }
    }

    pub fn is_bare(&self) -> bool {
        self.kind.is_none()
    }

    pub fn to_dependency(&self, is_set_if_bare: bool) -> Dependency {
        let is_set = self.kind.map_or(is_set_if_bare, |kind| kind == DeliveryKind::WorkSet);
        if is_set { Dependency::WorkSet(self.name.clone()) } else { Dependency::Work(self.name.clone()) }
    }

    /// Finds a WorkSet. If the set has just been edited, this gives the manager a moment to report on that edit.
    pub async fn find_set(&self, hub: &Server) -> Result<WorkSet, Error> {
        const POLL: Duration = Duration::from_millis(200);
        let give_up_at = Instant::now() + Duration::from_secs(5);
        let as_set = Self { kind: self.kind.or(Some(DeliveryKind::WorkSet)), name: self.name.clone() };
        loop {
            let found = match as_set.find(hub).await {
                Err(Error::NotFound { .. }) => self.find(hub).await?,
                found => found?,
            };
            let is_reported = found.conditions().is_some();
            match found {
                Delivery::Work(_) => return Err(Error::NotASet(self.name.clone())),
                Delivery::Set(set) if is_reported || Instant::now() >= give_up_at => return Ok(*set),
                Delivery::Set(_) => sleep(POLL).await,
            }
        }
    }

    pub async fn find(&self, hub: &Server) -> Result<Delivery, Error> {
        let Lookup { mut found, forbidden } = Delivery::look_up(hub, &self.name, self.kind).await?;
        match found.pop() {
            Some(_) if !found.is_empty() => Err(Error::Ambiguous(self.name.clone())),
            Some(only) => Ok(only),
            // The resource may exist, and be of the kind that the user may not read.
            None if let Some(error) = forbidden => Err(error.into()),
            None => Err(Error::NotFound {
                kind: self.kind.map_or("Work or WorkSet", DeliveryKind::as_str),
                name: self.name.clone(),
                namespace: hub.namespace.clone(),
            }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Delivery {
    Work(Box<Work>),
    Set(Box<WorkSet>),
}

impl From<Work> for Delivery {
    fn from(work: Work) -> Self {
        Self::Work(work.into())
    }
}

impl From<WorkSet> for Delivery {
    fn from(set: WorkSet) -> Self {
        Self::Set(set.into())
    }
}

impl Delivery {
    /// The Work and the WorkSet of this name, if they exist.
    pub async fn named(hub: &Server, name: &str) -> Result<Vec<Self>, server::Error> {
        Ok(Self::look_up(hub, name, None).await?.found)
    }

    /// Looks for a resource of `kind`, or of both kinds if `kind` is `None`.
    async fn look_up(hub: &Server, name: &str, kind: Option<DeliveryKind>) -> Result<Lookup, server::Error> {
        let work = if kind == Some(DeliveryKind::WorkSet) { Ok(None) } else { hub.objects::<Work>().get(name).await };
        let set = if kind == Some(DeliveryKind::Work) { Ok(None) } else { hub.objects::<WorkSet>().get(name).await };
        match (work.map(|work| work.map(Self::from)), set.map(|set| set.map(Self::from))) {
            // A role may cover only one of the two kinds.
            (Ok(found), Err(error)) | (Err(error), Ok(found)) if error.code() == Some(403) => {
                Ok(Lookup { found: Vec::from_iter(found), forbidden: Some(error) })
            }
            (work, set) => Ok(Lookup { found: work?.into_iter().chain(set?).collect(), forbidden: None }),
        }
    }

    /// Refuses a Work that belongs to a set.
    pub fn editable(self) -> Result<Self, Error> {
        match &self {
            Self::Work(work) if let Some(set) = work.labels().get(WORK_SET_LABEL) => {
                Err(Error::OwnedBySet { work: work.name_any(), set: set.clone() })
            }
            _ => Ok(self),
        }
    }

    pub async fn put(&self, hub: &Server) -> Result<Self, server::Error> {
        Ok(match self {
            Self::Work(work) => hub.objects::<Work>().put_whole(work).await?.into(),
            Self::Set(set) => hub.objects::<WorkSet>().put_whole(set).await?.into(),
        })
    }

    pub async fn merge(&self, hub: &Server, patch: Value) -> Result<Self, Error> {
        let merged = match self {
            Self::Work(_) => hub.objects::<Work>().merge(self.name(), patch).await?.map(Self::from),
            Self::Set(_) => hub.objects::<WorkSet>().merge(self.name(), patch).await?.map(Self::from),
        };
        merged.ok_or_else(|| Error::NotFound {
            kind: self.kind().as_str(),
            name: self.name().into(),
            namespace: hub.namespace.clone(),
        })
    }

    /// The Work itself, or the set's Works.
    pub async fn works(&self, hub: &Server) -> Result<Vec<Work>, server::Error> {
        match self {
            Self::Work(work) => Ok(vec![Work::clone(work)]),
            Self::Set(_) => {
                hub.objects().list(ListParams::default().labels(&format!("{WORK_SET_LABEL}={}", self.name()))).await
            }
        }
    }

    /// Sets an annotation on the Work, or on each of the set's Works, if `is_wanted`. Returns how many Works have got it.
    pub async fn annotate_works(
        &self,
        hub: &Server,
        (key, value): (&str, &str),
        is_wanted: impl Fn(&Work) -> bool,
    ) -> Result<usize, server::Error> {
        const AT_ONCE: usize = 8;
        let objects = hub.objects::<Work>();
        let works = self.works(hub).await?;
        let annotate = async |work: Work| {
            let patch = json!({"metadata": {"uid": work.uid(), "annotations": {key: value}}});
            objects.merge(&work.name_any(), patch).await.map(|merged| usize::from(merged.is_some()))
        };
        let writes = stream::iter(works.into_iter().filter(is_wanted)).map(annotate).buffer_unordered(AT_ONCE);
        writes.try_fold(0, async |sum, count| Ok(sum + count)).await
    }

    pub async fn delete(&self, hub: &Server) -> Result<(), server::Error> {
        match self {
            Self::Work(work) => hub.objects::<Work>().delete(work).await,
            Self::Set(set) => hub.objects::<WorkSet>().delete(set).await,
        }
    }

    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Work(work) => &work.metadata,
            Self::Set(set) => &set.metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn kind(&self) -> DeliveryKind {
        match self {
            Self::Work(_) => DeliveryKind::Work,
            Self::Set(_) => DeliveryKind::WorkSet,
        }
    }

    /// Such as `workset/web`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind().as_str(), self.name())
    }

    pub fn template(&self) -> &WorkTemplate {
        match self {
            Self::Work(work) => &work.spec.template,
            Self::Set(set) => &set.spec.template,
        }
    }

    /// Whether its spec or its annotation pauses delivery.
    pub fn is_paused(&self) -> bool {
        self.template().delivery_paused || asks_to_be_paused(self.meta())
    }

    /// Whether its own annotation or schedule asks for a suspension. The `Suspended` condition says whether the workloads
    /// have stopped.
    pub fn is_suspended(&self) -> bool {
        // An invalid value changes nothing, so the status shows the request that is in force.
        asks_to_be_suspended(self.meta(), None).unwrap_or_else(|| self.shows_suspension())
    }

    pub fn has_suspend_annotation(&self) -> bool {
        has_suspend_annotation(self.meta())
    }

    /// Like [`Self::is_suspended`], but the member may ask too.
    pub fn is_suspended_on(&self, member: &MemberCluster) -> bool {
        asks_to_be_suspended(self.meta(), Some(&member.metadata)).unwrap_or_else(|| self.shows_suspension())
    }

    /// Whether the status says that anybody has asked for a suspension.
    pub fn shows_suspension(&self) -> bool {
        matches!(self.reason(SUSPENDED), Some(Reason::Suspending | Reason::Suspended))
    }

    /// Whether a deletion of this resource must leave every object on the members.
    pub fn keeps_objects(&self) -> bool {
        let meta = self.meta();
        let annotation = meta.annotations.as_ref().and_then(|all| all.get(annotations::ON_DELETE));
        let has_orphan_finalizer = meta.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan");
        // A misspelt value keeps the objects, as it does in the manager.
        annotation.is_some_and(|value| value.trim() != "Delete")
            || meta.deletion_timestamp.is_some() && has_orphan_finalizer
    }

    pub fn targets(&self, member: &MemberCluster) -> bool {
        match self {
            _ if self.meta().namespace.is_some() && self.meta().namespace != member.metadata.namespace => false,
            Self::Work(work) => work.spec.cluster == member.name_any(),
            Self::Set(set) => Selector::try_from(set.spec.cluster_selector.clone())
                .is_ok_and(|selector| selector.matches(member.labels())),
        }
    }

    /// The conditions, unless the status is about an earlier spec.
    pub fn conditions(&self) -> Option<&[Condition]> {
        let (generation, conditions) = match self {
            Self::Work(work) => work.status.as_ref().map(|status| (status.observed_generation, &status.conditions)),
            Self::Set(set) => set.status.as_ref().map(|status| (status.observed_generation, &status.conditions)),
        }?;
        (self.meta().generation == Some(generation)).then_some(conditions)
    }

    /// A condition of the current spec.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions()?.iter().find(|condition| condition.type_ == type_)
    }

    /// The reason of a condition of the current spec. `None` also for a reason that this release does not know.
    pub fn reason(&self, type_: &str) -> Option<Reason> {
        self.condition(type_).and_then(Reason::of)
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Work(work) => work.phase(),
            Self::Set(set) => set.phase(),
        }
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }
}

/// An invalid value counts too, because a resumption removes it.
pub fn has_suspend_annotation(meta: &ObjectMeta) -> bool {
    meta.annotations.iter().any(|all| all.get(annotations::SUSPENDED).is_some_and(|value| value != "false"))
}

/// The title of the resource that a user edits to change `work`: the Work's set if it has one, or else the Work.
pub fn owner_title(work: &Work) -> String {
    work.labels()
        .get(WORK_SET_LABEL)
        .map_or_else(|| format!("work/{}", work.name_any()), |set| format!("workset/{set}"))
}

/// Why a member is not Ready. `None` if the member is Ready.
pub fn not_ready_message(member: &MemberCluster) -> Option<String> {
    let conditions = member.status.iter().flat_map(|status| &status.conditions);
    let mut current = conditions
        .filter(|ready| ready.observed_generation.is_none_or(|seen| Some(seen) == member.metadata.generation));
    match current.find(|condition| condition.type_ == READY) {
        Some(ready) if ready.status == "True" && member.metadata.deletion_timestamp.is_none() => None,
        Some(ready) => Some(explanation(ready)),
        None => Some(NO_STATUS.to_owned()),
    }
}

/// The message to show while the current spec has no status.
pub const NO_STATUS: &str = "waiting for the manager";

/// A condition's message, or else its reason.
pub fn explanation(condition: &Condition) -> String {
    if condition.message.is_empty() { condition.reason.clone() } else { condition.message.clone() }
}
