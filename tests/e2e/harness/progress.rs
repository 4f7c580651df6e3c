//! Helpers that set a Work's annotations, and wait for its reasons and entries.

use fleetcast_actors::api::annotations::SUSPENDED;
use serde_json::{Value, json};

use super::manifests::{widget_crd, work};
use super::wait::eventually;
use super::{Fixture, condition, entry, says};

impl Fixture {
    /// Sets the Work's suspend annotation, or removes it.
    pub async fn set_suspended(&self, name: &str, value: Option<&str>) {
        self.hub.patch(&work(name), json!({"metadata": {"annotations": {SUSPENDED: value}}})).await;
    }

    /// Suspends the Work, and waits until it says that it is in `state`.
    pub async fn suspend_until(&self, name: &str, state: &str) -> Value {
        self.set_suspended(name, Some("true")).await;
        self.wait_state(name, state).await
    }

    /// Resumes the Work, and waits until it is Running.
    pub async fn resume_work(&self, name: &str) -> Value {
        self.set_suspended(name, None).await;
        self.wait_state(name, "Running").await
    }

    /// Waits until the Work is Running, Suspending, Suspended or Resuming.
    pub async fn wait_state(&self, name: &str, state: &str) -> Value {
        let work = self.wait_verdict(name, "Suspended", state, "").await;
        assert_eq!(condition(&work, "Suspended")["status"] == "True", state == "Suspended");
        work
    }

    /// Waits until a condition of the Work's current generation has this reason, and `words` in its message.
    pub async fn wait_verdict(&self, name: &str, kind: &str, reason: &str, words: &str) -> Value {
        let holds = |work: &Value| {
            let found = condition(work, kind);
            found["reason"] == reason
                && says(found, words)
                && found["observedGeneration"] == work["metadata"]["generation"]
        };
        self.hub.wait(&work(name), &format!("to have {kind} with the reason {reason} and {words:?}"), holds).await
    }

    /// Waits until `accept` is true for the Work's entry for `object`, and returns that entry.
    pub async fn wait_entry_for(&self, name: &str, object: &Value, accept: impl Fn(&Value) -> bool) -> Value {
        let probe = async || entry_for(&self.hub.read(&work(name)).await, object).clone();
        eventually(&format!("the entry of {} in {name}", object["metadata"]["name"]), probe, accept).await
    }

    /// The reasons of the Work's Events, sorted.
    pub async fn event_reasons(&self, name: &str) -> Vec<String> {
        let events = self.hub.list("v1", "Event").await;
        let about_it = events.iter().filter(|event| event["involvedObject"]["name"] == name);
        let mut reasons: Vec<_> = about_it.filter_map(|event| event["reason"].as_str().map(str::to_owned)).collect();
        reasons.sort();
        reasons
    }

    /// Lets the manager settle, and asserts that it writes nothing more, even after a restart.
    pub async fn assert_quiet_across_restart(&self) {
        self.settle().await;
        let mark = self.mark();
        self.settle().await;
        self.restart_manager().await;
        self.settle().await;
        mark.assert_no_writes();
    }

    /// Defines the kind `Widget` on member `a`, and returns its group.
    pub async fn serve_widgets(&self) -> String {
        self.a.install(&widget_crd(&self.group())).await;
        self.group()
    }
}

/// The entry for `object` in a Work's status, or null.
pub fn entry_for<'a>(work: &'a Value, object: &Value) -> &'a Value {
    entry(work, object["metadata"]["name"].as_str().expect("a named object"))
}

/// The object's annotations that start with `fleetcast.io/`, without that prefix.
pub fn our_annotations(object: &Value) -> Vec<&str> {
    let keys = object["metadata"]["annotations"].as_object().into_iter().flatten();
    keys.filter_map(|(key, _)| key.strip_prefix("fleetcast.io/")).collect()
}
