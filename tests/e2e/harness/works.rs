//! Works on a fixture's hub.

use fleetcast_actors::api::WORK_SET_LABEL;
use serde_json::{Value, json};

use super::Fixture;
use super::manifests::{merged, work};
use super::wait::eventually;

impl Fixture {
    /// The Work with this spec, for member `a` and the test's namespace unless the spec says otherwise.
    pub fn new_work(&self, name: &str, spec: Value) -> Value {
        let defaults = json!({"cluster": "a", "defaultNamespace": self.namespace});
        merged(work(name), json!({"spec": merged(defaults, spec)}))
    }

    pub async fn create_work(&self, name: &str, spec: Value) -> Value {
        self.hub.create(&self.new_work(name, spec)).await
    }

    /// Merges `spec` into the Work's spec. A list, such as `manifests`, is replaced whole.
    pub async fn edit_work(&self, name: &str, spec: Value) -> Value {
        self.hub.patch(&work(name), json!({"spec": spec})).await
    }

    /// Creates a Work for member `a`, and waits until it is applied.
    pub async fn deliver(&self, name: &str, manifests: &[&Value]) -> Value {
        self.create_work(name, json!({"manifests": manifests})).await;
        self.wait_condition(name, "Applied", "True").await
    }

    /// Replaces the Work's manifests, and waits until they are applied.
    pub async fn redeliver(&self, name: &str, manifests: &[&Value]) -> Value {
        self.edit_work(name, json!({"manifests": manifests})).await;
        self.wait_condition(name, "Applied", "True").await
    }

    /// Waits until the WorkSet has a Work for member `a`, and returns that Work's name.
    pub async fn work_of_set(&self, set: &str) -> String {
        let is_it = |work: &Value| work["metadata"]["labels"][WORK_SET_LABEL] == set && work["spec"]["cluster"] == "a";
        let find = async || self.hub.list("fleetcast.io/v1alpha1", "Work").await.into_iter().find(is_it);
        let work = eventually(&format!("a Work of the set {set}"), find, Option::is_some).await.expect("a Work");
        work["metadata"]["name"].as_str().expect("a name").to_owned()
    }

    /// Deletes the Work, and waits until it has gone.
    pub async fn remove_work(&self, name: &str) {
        self.hub.delete(&work(name)).await;
        self.hub.wait_gone(&work(name)).await;
    }

    /// Waits until the Work has this condition at its current generation, and returns the Work.
    pub async fn wait_condition(&self, name: &str, kind: &str, status: &str) -> Value {
        let holds = |work: &Value| {
            let condition = condition(work, kind);
            condition["status"] == status && condition["observedGeneration"] == work["metadata"]["generation"]
        };
        self.hub.wait(&work(name), &format!("to have {kind}={status}"), holds).await
    }
}

/// An object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
