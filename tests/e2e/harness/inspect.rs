//! Reading a Work's entries and the manager's actor tree.

use serde_json::Value;

use super::Fixture;
use super::manifests::work;
use super::wait::eventually;

/// The first entry of this name in a Work's status, or null.
pub fn entry<'a>(work: &'a Value, name: &str) -> &'a Value {
    find(&work["status"]["manifests"], "name", name)
}

/// Whether the message of a condition or an entry holds `text`.
pub fn says(subject: &Value, text: &str) -> bool {
    subject["message"].as_str().is_some_and(|message| message.contains(text))
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().expect("a live object")
}

fn find<'a>(list: &'a Value, field: &str, text: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item[field] == text).unwrap_or(&Value::Null)
}

impl Fixture {
    /// Waits until the Work's entry for `object` says `text` at the current generation, and returns the Work.
    pub async fn wait_entry_says(&self, name: &str, object: &str, text: &str) -> Value {
        let holds = |work: &Value| {
            work["status"]["observedGeneration"] == work["metadata"]["generation"] && says(entry(work, object), text)
        };
        self.hub.wait(&work(name), &format!("to say {text:?} of {object}"), holds).await
    }

    /// A member's Cluster actor, or null. It needs the flag `--actors-endpoint`.
    pub async fn cluster_actor(&self, member: &str) -> Value {
        find(&self.manager.actors().await["members"], "name", member).clone()
    }

    /// Member `a`'s informer for a kind, or null.
    pub async fn informer(&self, kind: &str) -> Value {
        find(&self.cluster_actor("a").await["informers"], "kind", kind).clone()
    }

    /// Waits until that informer holds so many objects in full, and so many as metadata.
    pub async fn wait_holdings(&self, kind: &str, full: usize, metadata: usize) {
        let what = format!("{full} of {kind} in full and {metadata} as metadata");
        let holds = |informer: &Value| informer["full"] == full && informer["metadata"] == metadata;
        eventually(&what, async || self.informer(kind).await, holds).await;
    }
}
