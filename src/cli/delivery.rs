//! A Work or a WorkSet: the commands take either by name.

use std::str::FromStr;

use fleetcast_actors::api::conditions::{READY, SUSPENDED};
use fleetcast_actors::api::{MemberCluster, WORK_SET_LABEL, Work, WorkSet, WorkTemplate, annotations};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use serde::Serialize;
use serde_json::Value;

use super::server::{self, Server};
use crate::names;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("namespace {namespace:?} has no {kind} {name:?}; `fleetcast status` lists what it has")]
    NotFound { kind: &'static str, name: String, namespace: String },
    #[error("a Work and a WorkSet are both named {0:?}; write work/{0} or workset/{0}")]
    Ambiguous(String),
    #[error("work/{work} is kept by workset/{set}, which would undo the change; change the set")]
    Kept { work: String, set: String },
    #[error(transparent)]
    Server(#[from] server::Error),
}

/// `NAME`, `work/NAME` or `workset/NAME`.
#[derive(Clone, Debug)]
pub struct Name {
    kind: Option<&'static str>,
    name: String,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind), name));
        let kind = match kind.map(|kind| kind.trim_end_matches(".fleetcast.io")) {
            None => None,
            Some("work" | "works" | "fwork") => Some("work"),
            Some("workset" | "worksets" | "fws") => Some("workset"),
            Some(_) => return Err("write NAME, work/NAME or workset/NAME".to_owned()),
        };
        Ok(Self { kind, name: names::subdomain(name)? })
    }
}

impl Name {
    pub async fn find(&self, hub: &Server) -> Result<Delivery, Error> {
        let (mut found, refusal) = Delivery::look_up(hub, &self.name, self.kind).await?;
        match found.pop() {
            Some(_) if !found.is_empty() => Err(Error::Ambiguous(self.name.clone())),
            Some(only) => Ok(only),
            // It may be of the kind that could not be read.
            None if let Some(refusal) = refusal => Err(refusal.into()),
            None => Err(Error::NotFound {
                kind: self.kind.unwrap_or("Work or WorkSet"),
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
    /// The Work and the WorkSet of this name, as far as they exist.
    pub async fn named(hub: &Server, name: &str) -> Result<Vec<Self>, server::Error> {
        Ok(Self::look_up(hub, name, None).await?.0)
    }

    /// The same, or only that of `kind`, with the refusal if one kind may not be read.
    async fn look_up(
        hub: &Server,
        name: &str,
        kind: Option<&str>,
    ) -> Result<(Vec<Self>, Option<server::Error>), server::Error> {
        let work = if kind == Some("workset") { Ok(None) } else { hub.objects::<Work>().get(name).await };
        let set = if kind == Some("work") { Ok(None) } else { hub.objects::<WorkSet>().get(name).await };
        match (work.map(|work| work.map(Self::from)), set.map(|set| set.map(Self::from))) {
            // A role may cover one of the two kinds alone.
            (Ok(found), Err(error)) | (Err(error), Ok(found)) if error.code() == Some(403) => {
                Ok((Vec::from_iter(found), Some(error)))
            }
            (work, set) => Ok((work?.into_iter().chain(set?).collect(), None)),
        }
    }

    /// Refuses a Work that belongs to a set.
    pub fn editable(self) -> Result<Self, Error> {
        match &self {
            Self::Work(work) if let Some(set) = work.labels().get(WORK_SET_LABEL) => {
                Err(Error::Kept { work: work.name_any(), set: set.clone() })
            }
            _ => Ok(self),
        }
    }

    pub async fn put(&self, hub: &Server) -> Result<Self, server::Error> {
        Ok(match self {
            Self::Work(work) => hub.objects::<Work>().put(work).await?.into(),
            Self::Set(set) => hub.objects::<WorkSet>().put(set).await?.into(),
        })
    }

    pub async fn merge(&self, hub: &Server, patch: Value) -> Result<Self, Error> {
        let merged = match self {
            Self::Work(_) => hub.objects::<Work>().merge(self.name(), patch).await?.map(Self::from),
            Self::Set(_) => hub.objects::<WorkSet>().merge(self.name(), patch).await?.map(Self::from),
        };
        merged.ok_or_else(|| Error::NotFound {
            kind: self.kind(),
            name: self.name().into(),
            namespace: hub.namespace.clone(),
        })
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

    fn kind(&self) -> &'static str {
        match self {
            Self::Work(_) => "work",
            Self::Set(_) => "workset",
        }
    }

    /// Such as `workset/web`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind(), self.name())
    }

    pub fn template(&self) -> &WorkTemplate {
        match self {
            Self::Work(work) => &work.spec.template,
            Self::Set(set) => &set.spec.template,
        }
    }

    /// Whether it is asked to be suspended. The `Suspended` condition says whether it is.
    pub fn is_suspended(&self) -> bool {
        match self.meta().annotations.as_ref().and_then(|all| all.get(annotations::SUSPENDED)).map(String::as_str) {
            Some("true") => true,
            None | Some("false") => false,
            // Another value changes nothing.
            Some(_) => self.condition(SUSPENDED).is_some_and(|state| state.reason.starts_with("Suspend")),
        }
    }

    /// Whether its deletion is asked to leave every object on the members.
    pub fn keeps_objects(&self) -> bool {
        let meta = self.meta();
        let annotation = meta.annotations.as_ref().and_then(|all| all.get(annotations::ON_DELETE));
        let has_orphan_finalizer = meta.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan");
        // For the manager too, a misspelt value keeps the objects.
        annotation.is_some_and(|value| value.trim() != "Delete")
            || meta.deletion_timestamp.is_some() && has_orphan_finalizer
    }

    pub fn targets(&self, member: &MemberCluster) -> bool {
        match self {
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

    pub fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }
}

/// The title of what a user would change to affect `work`: its set, or else itself.
pub fn keeper(work: &Work) -> String {
    work.labels()
        .get(WORK_SET_LABEL)
        .map_or_else(|| format!("work/{}", work.name_any()), |set| format!("workset/{set}"))
}

/// Why a member is not Ready, unless it is.
pub fn member_trouble(member: &MemberCluster) -> Option<String> {
    let conditions = member.status.iter().flat_map(|status| &status.conditions);
    let mut current = conditions
        .filter(|ready| ready.observed_generation.is_none_or(|seen| Some(seen) == member.metadata.generation));
    match current.find(|condition| condition.type_ == READY) {
        Some(ready) if ready.status == "True" && member.metadata.deletion_timestamp.is_none() => None,
        Some(ready) => Some(explanation(ready)),
        None => Some(NO_STATUS.to_owned()),
    }
}

/// What is said while there is no status of the current spec.
pub const NO_STATUS: &str = "waiting for the manager";

/// A condition's message, or else its reason.
pub fn explanation(condition: &Condition) -> String {
    if condition.message.is_empty() { condition.reason.clone() } else { condition.message.clone() }
}
