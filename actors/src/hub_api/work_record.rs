//! What a Work stores on its hub before it changes its member, so that a crash leaks nothing and deletes nothing wrongly.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    object::identity::{Identity, Kind, digest},
    rules::sequence::run::HookRun,
};

const ID_DIGITS: usize = 12;

/// The bytes that one more object takes in a stored [`ObjectSet`].
const BYTES_PER_ID: usize = ID_DIGITS + 1;
/// The most bytes that one more run takes in stored [`Runs`], with its quotes escaped.
const BYTES_PER_RUN: usize = 2 * ID_DIGITS + r#"\"\":{\"hash\":\"\",\"result\":\"Succeeded\"},"#.len();

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkRecord {
    /// The kinds of which the Work may have an object, sorted. These are searched for its owner mark.
    pub kinds: Box<[Kind]>,
    /// The objects that the Work may have created. A mark alone does not show that, since a Work of the same name on
    /// another hub writes the same mark. An object whose UID is in the Work's status need not be in here.
    pub objects: ObjectSet,
    /// The objects whose last manifest asked to keep them, whether or not that manifest was applied.
    pub orphans: ObjectSet,
    /// The objects that an edit dropped, and the workloads that the same edit changed. The dropped objects stay until
    /// those workloads have no old Pods.
    pub rollout: ObjectSet,
    pub runs: Runs,
    /// Set once the Work has had a hook.
    pub hooks: Option<Box<HookRun>>,
    /// The last request to retry that the Work has acted on.
    pub retried: Option<Box<str>>,
}

impl WorkRecord {
    /// Text that someone has damaged reads as no run. The objects on the member then show whether hooks are due.
    pub fn parse_hooks(text: &str) -> Option<Box<HookRun>> {
        serde_json::from_str(text).ok()
    }

    /// Empty if there is no run.
    pub fn hooks_text(&self) -> String {
        self.hooks.as_ref().and_then(|run| serde_json::to_string(run).ok()).unwrap_or_default()
    }

    /// The most bytes that the stored record gains if it grows to these numbers of entries.
    pub fn bytes_to_grow_to(&self, objects: usize, orphans: usize, runs: usize) -> usize {
        let new_ids = objects.saturating_sub(self.objects.len()) + orphans.saturating_sub(self.orphans.len());
        new_ids * BYTES_PER_ID + runs.saturating_sub(self.runs.len()) * BYTES_PER_RUN
    }
}

/// The Jobs and Pods that a Work has run. It takes one word for a Work that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Runs(Option<Box<StoredRuns>>);

/// A stored format, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct StoredRuns {
    /// The id of the cluster on which they ran. It is absent if it could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    objects: BTreeMap<ObjectId, Run>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The first 12 digits of the manifest's hash.
    hash: String,
    /// Stored only for a Job with a TTL, which removes the Job and its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<RunResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RunResult {
    Succeeded,
    Failed,
}

impl Run {
    pub fn new(manifest_hash: &str, result: Option<RunResult>) -> Self {
        Self { hash: manifest_hash.chars().take(ID_DIGITS).collect(), result }
    }

    pub fn is_of(&self, manifest_hash: &str) -> bool {
        manifest_hash.get(..ID_DIGITS) == Some(&self.hash)
    }
}

impl Runs {
    /// Text that someone has damaged reads as no runs. The Work's status then still shows what has run.
    pub fn parse(text: &str) -> Self {
        Self(serde_json::from_str(text).ok())
    }

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |stored| stored.objects.len())
    }

    /// A run on another cluster does not count. If either cluster's id is unknown, they count as the same cluster.
    pub fn get(&self, id: ObjectId, cluster_id: Option<&str>) -> Option<&Run> {
        self.0.as_ref().filter(|stored| stored.are_on(cluster_id))?.objects.get(&id)
    }

    /// Keeps a stored result of the same run, and forgets all runs on another cluster.
    pub fn insert(&mut self, id: ObjectId, cluster_id: Option<&str>, run: &Run) {
        self.0.take_if(|stored| !stored.are_on(cluster_id));
        let stored = self.0.get_or_insert_default();
        if stored.cluster.is_none() {
            stored.cluster = cluster_id.map(str::to_owned);
        }
        let earlier = stored.objects.get(&id).filter(|earlier| earlier.hash == run.hash);
        let result = run.result.or(earlier.and_then(|earlier| earlier.result));
        stored.objects.insert(id, Run { hash: run.hash.clone(), result });
    }

    pub fn retain(&mut self, keep: impl Fn(ObjectId) -> bool) {
        if let Some(stored) = &mut self.0 {
            stored.objects.retain(|id, _| keep(*id));
        }
        self.0.take_if(|stored| stored.objects.is_empty());
    }
}

impl StoredRuns {
    fn are_on(&self, cluster_id: Option<&str>) -> bool {
        self.cluster.as_deref().zip(cluster_id).is_none_or(|(stored, current)| stored == current)
    }
}

/// Empty if there are no runs.
impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(stored) => f.write_str(&serde_json::to_string(stored).map_err(|_| fmt::Error)?),
            None => Ok(()),
        }
    }
}

/// A stored format: the first 12 digits of the digest of `Kind.group` and `namespace/name`, each on a line.
///
/// The names of 2,000 objects would not fit in an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ObjectId(u64);

impl From<ObjectId> for String {
    fn from(ObjectId(id): ObjectId) -> Self {
        format!("{id:0ID_DIGITS$x}")
    }
}

impl TryFrom<String> for ObjectId {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&digits, 16).map(Self)
    }
}

impl ObjectId {
    pub fn of(identity: &Identity) -> Self {
        let digest = digest(&format!("{}\n{}", identity.kind, identity.key.as_str()));
        Self(u64::from_str_radix(&digest[..ID_DIGITS], 16).unwrap_or_default())
    }
}

/// A stored format: sorted [`ObjectId`]s, separated by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ObjectSet(Box<[ObjectId]>);

impl ObjectSet {
    /// Skips what is not an id. The object that it stood for is then kept.
    pub fn parse(text: &str) -> Self {
        text.split(',').filter_map(|id| u64::from_str_radix(id.trim(), 16).ok()).map(ObjectId).collect()
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = ObjectId> + Clone {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<ObjectId> for ObjectSet {
    fn from_iter<T: IntoIterator<Item = ObjectId>>(ids: T) -> Self {
        let mut ids: Vec<ObjectId> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        Self(ids.into())
    }
}

impl fmt::Display for ObjectSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ObjectId(id)) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(f, "{separator}{id:0ID_DIGITS$x}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::identity::Key;

    #[test]
    fn a_set_has_a_fixed_format_and_reads_back() {
        let id = |kind, namespace| ObjectId::of(&Identity { kind: Kind::parse(kind), key: Key::new(namespace, "web") });
        let set: ObjectSet =
            [id("Deployment.apps", "shop"), id("Namespace", ""), id("Namespace", "")].into_iter().collect();
        assert_eq!(set.to_string(), "9b62a6b1894d,cd28c6bc2ac3");
        assert_eq!(ObjectSet::parse(&format!("not-an-id, {set}")), set);
        assert!(!set.contains(id("Service", "shop")) && ObjectSet::parse("") == ObjectSet::default());
    }

    #[test]
    fn runs_have_a_fixed_format_keep_their_result_and_count_only_on_their_cluster() {
        let (id, hash) = (ObjectId(0xab), "0123456789abcdef");
        let mut runs = Runs::default();
        runs.insert(id, Some("east"), &Run::new(hash, Some(RunResult::Failed)));
        runs.insert(id, None, &Run::new(hash, None));
        let stored = r#"{"cluster":"east","objects":{"0000000000ab":{"hash":"0123456789ab","result":"Failed"}}}"#;
        assert_eq!((runs.to_string().as_str(), &Runs::parse(stored)), (stored, &runs));

        let counts_on = |runs: &Runs, cluster| runs.get(id, cluster).is_some_and(|run| run.is_of(hash));
        assert_eq!([Some("east"), None, Some("west")].map(|cluster| counts_on(&runs, cluster)), [true, true, false]);
        runs.insert(ObjectId(1), Some("west"), &Run::new(hash, None));
        assert!(!counts_on(&runs, Some("west")));
        runs.retain(|_| false);
        assert_eq!((runs.to_string().as_str(), Runs::parse("damaged")), ("", Runs::default()));
    }
}
