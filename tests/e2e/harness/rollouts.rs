//! Rollouts under the real controllers: one that cannot finish, an undo, and which Pods a workload has.

use std::collections::BTreeMap;

use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use super::{Site, chart::tool, eventually, merged, running_image};

/// How many Pods of each image a workload has. The image of a Pod that is not running, or is terminating, ends in `!`.
pub type Census = BTreeMap<String, usize>;

/// `workload` with an image whose Pods are never scheduled.
pub fn broken(workload: Value, image: &str) -> Value {
    let gated = json!({"spec": {"template": {"spec": {"schedulingGates": [{"name": "example.com/broken"}]}}}});
    merged(running_image(workload, image), gated)
}

impl Site {
    pub async fn census(&self, workload: &Value) -> Census {
        let mut census = Census::new();
        for pod in self.list("v1", "Pod").await {
            if pod["metadata"]["labels"]["app"] == workload["metadata"]["name"] {
                let runs = pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
                let image = pod["spec"]["containers"][0]["image"].as_str().expect("an image");
                *census.entry(format!("{image}{}", if runs { "" } else { "!" })).or_default() += 1;
            }
        }
        census
    }

    pub async fn wait_census(&self, workload: &Value, expected: &[(&str, usize)]) {
        let expected: Census = expected.iter().map(|(image, count)| (image.to_string(), *count)).collect();
        let what = format!("the Pods of {} to be {expected:?}", workload["metadata"]["name"]);
        eventually(&what, async || self.census(workload).await, |census| *census == expected).await;
    }

    /// `kubectl rollout undo`.
    pub async fn undo(&self, workload: &Value) {
        let title =
            [&workload["kind"], &workload["metadata"]["name"]].map(|part| part.as_str().expect("a name")).join("/");
        let kubeconfig = format!("--kubeconfig={}", self.cluster.kubeconfig_path().display());
        tool(Tool::Kubectl, &["rollout", "undo", &title, "-n", &self.namespace, &kubeconfig]).await;
    }
}
