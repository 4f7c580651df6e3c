//! Who decides an object's health, and how a status says why it is not Ready.

mod built_in;
mod offline;
mod policies;
mod repairs;
mod stale;

use serde_json::{Value, json};

use crate::harness::{merged, reference};

fn kind_policy(name: &str, group: &str, rules: Value) -> Value {
    let spec = merged(json!({"group": group, "kind": "Widget"}), rules);
    merged(reference("fleetcast.io/v1alpha1", "KindPolicy", name), json!({"spec": spec}))
}

fn by_state() -> Value {
    let (failed, ready) = ("self.status.state == 'out'", "self.status.state == 'serving'");
    json!({"health": {"failed": failed, "ready": ready, "message": "self.status.detail"}})
}
