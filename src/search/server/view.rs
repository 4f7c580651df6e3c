//! The objects of a kind that one request selects, and the response to a get.

use std::cell::LazyCell;
use std::sync::Arc;

use fleetcast_actors::api::annotations::CLUSTER;
use http::StatusCode;

use super::fields::FieldFilter;
use super::options::Options;
use super::reader::Reader;
use super::render::{Renderer, VisibleObject};
use super::route::qualified;
use crate::messages::some_of;
use crate::search::api_error::ApiError;
use crate::search::cache::gaps::{Gap, check_known};
use crate::search::cache::key::Indexed;
use crate::search::cache::kind::{CachedObject, KindCache};
use crate::search::cache::scope::Scope;
use crate::search::cache::version::{ContinueToken, ResourceVersion};
use crate::search::contexts::SearchContext;

/// A body is sent in chunks of about this size. A chunk is rendered only when the client can receive it.
pub const CHUNK_BYTES: usize = 16 << 10;
/// The most objects that are examined before the task yields.
pub const CHUNK_OBJECTS: usize = 128;

pub struct View {
    pub kind: Arc<KindCache>,
    pub scope: Scope,
    pub options: Options,
    pub fields: FieldFilter,
    pub renderer: Renderer,
    pub reader: Reader,
    pub hub_namespace: String,
    /// Whether objects of two members can reach the client under one name, and the client would mix them up.
    pub needs_distinct_names: bool,
}

impl View {
    pub fn selects(&self, entry: &CachedObject) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches(namespace, name, entry.object.json().unwrap_or_default())
    }

    /// Like `selects`, but ignores field terms about the object's body. A caller could learn the body's values from
    /// those terms.
    pub fn selects_identity(&self, entry: &CachedObject) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches_identity(namespace, name)
    }

    fn selects_labels(&self, entry: &CachedObject) -> bool {
        let labels = LazyCell::new(|| entry.object.labels());
        self.options.labels.matches(|key| match key {
            CLUSTER if self.renderer.has_unique_names => Some(&entry.cluster),
            _ => (*labels).get(key).copied(),
        })
    }

    pub fn is_registered(&self, entry: &CachedObject) -> bool {
        let (cluster, namespace, _) = entry.key();
        self.kind.read().index.covers(cluster, namespace)
    }

    /// Handles to the first `max` objects in scope, and the version that they were read at.
    pub fn snapshot(&self, max: usize) -> Result<(Vec<Arc<CachedObject>>, ResourceVersion), ApiError> {
        let index = &self.kind.read().index;
        let (version, after) = match (&self.options.continue_token, self.options.version) {
            (Some(ContinueToken { version, after }), _) => (*version, Some((&*after.0, &*after.1, &*after.2))),
            (None, Some(version)) if self.options.exact => (version, None),
            (None, not_older_than) => {
                if let Some(version) = not_older_than {
                    index.check_version(version)?;
                }
                (index.version(), None)
            }
        };
        Ok((index.read(version, &self.scope, after, max)?, version))
    }

    /// The one object that the path names.
    pub fn find(&self) -> Result<Arc<CachedObject>, ApiError> {
        let (mut matches, _) = self.snapshot(usize::MAX)?;
        if matches.len() > 1 {
            return Err(self.conflict(&matches));
        }
        let object = format!("{} {:?}", self.resource(), self.scope.name.as_deref().unwrap_or_default());
        if matches.is_empty() {
            check_known(&self.kind.gaps(&self.scope), &format!("whether {object} exists"))?;
        }
        matches.pop().ok_or_else(|| ApiError::not_found(format!("{object} not found")))
    }

    pub fn get(&self) -> Result<Vec<u8>, ApiError> {
        let (entry, mut out) = (self.find()?, Vec::new());
        let rendered =
            self.renderer.single(&mut out, &VisibleObject::whole(&entry), ResourceVersion(entry.sequence), true);
        rendered.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        Ok(out)
    }

    fn resource(&self) -> String {
        self.kind.resource().map(|resource| qualified(&resource.plural, &self.kind.name.group)).unwrap_or_default()
    }

    /// A client that waits must not succeed on what is out of date or left out.
    pub fn check_complete(&self, gaps: &[Gap]) -> Result<(), ApiError> {
        if self.reader == Reader::Wait { check_known(gaps, "the state that this client waits for") } else { Ok(()) }
    }

    /// Fails if the client would mix up two of the objects that it selects in `scope` at `version`.
    pub fn check_names(&self, scope: &Scope, version: ResourceVersion) -> Result<(), ApiError> {
        if !self.needs_distinct_names {
            return Ok(());
        }
        let mut entries = self.kind.read().index.read(version, scope, None, usize::MAX)?;
        entries.sort_by(|a, b| a.object.identity().cmp(&b.object.identity()));
        for namesakes in entries.chunk_by(|a, b| a.object.identity() == b.object.identity()).filter(|all| all.len() > 1)
        {
            let selected = Vec::from_iter(namesakes.iter().filter(|entry| self.selects(entry)).cloned());
            if selected.len() > 1 {
                return Err(self.conflict(&selected));
            }
        }
        Ok(())
    }

    /// Fails if the client would mix up `entry`, which the change `sequence` adds or deletes, with another member's object.
    pub fn check_name_of(&self, entry: &CachedObject, sequence: u64) -> Result<(), ApiError> {
        if !self.needs_distinct_names {
            return Ok(());
        }
        let (_, namespace, name) = entry.key();
        let scope = Scope { cluster: None, namespace: Some(namespace.to_owned()), name: Some(name.to_owned()) };
        if self.reader == Reader::Wait {
            return self.check_names(&scope, ResourceVersion(sequence));
        }
        // Reading an old version scans the log, which is too slow for every object of a member that joins.
        let (namesakes, now) = {
            let index = &self.kind.read().index;
            (index.read(index.version(), &scope, None, usize::MAX)?, index.version())
        };
        if namesakes.iter().any(|other| other.cluster != entry.cluster && self.selects(other)) {
            self.check_names(&scope, now)?;
            return Err(ApiError::expired());
        }
        Ok(())
    }

    fn conflict(&self, namesakes: &[Arc<CachedObject>]) -> ApiError {
        let members = Vec::from_iter(namesakes.iter().map(|entry| entry.cluster.to_string()));
        let (first, _, name) = namesakes.first().map(|entry| entry.key()).unwrap_or_default();
        let [one, all] =
            [SearchContext::Member(first), SearchContext::UniqueNames].map(|context| context.name(&self.hub_namespace));
        let (resource, members) = (self.resource(), some_of(&members));
        let for_all = format!(" For all, use --context {all}, where the names are such as {name}@{first}.");
        let message = format!(
            "{resource} {name:?} is on several members ({members}). For one member, repeat the command with --context {one}.{} \
             `fleetcast kubeconfig --all-members` writes the contexts",
            if resource == "namespaces" { "" } else { &for_all }
        );
        ApiError::new(StatusCode::CONFLICT, message)
    }
}
