//! Search with exactly the rights that `join --namespaces` gives.

use serde_json::json;

use super::{Search, registry};
use crate::cli_join::as_admin;
use crate::harness::{Fixture, config_map, merged};

#[tokio::test]
async fn a_member_that_is_joined_with_namespaces_is_searched_in_those_alone() {
    let t = Search::start(Fixture::builder().controllers().manager_stopped().start().await).await;
    let (staging, other) = (t.beside("staging").await, t.beside("other").await);
    let join = format!("join east {} --labels team=b --wait --namespaces", as_admin(&t.a));
    t.cli(&format!("{join} {},{}", t.namespace, staging.namespace)).await.succeeds();
    for (site, name) in [(&t.a, "live"), (&staging, "staged"), (&other, "foreign")] {
        site.create(&merged(config_map(name, json!({})), json!({"metadata": {"labels": {"test": t.namespace}}}))).await;
    }
    let spec = json!({
        "clusterSelector": {"matchLabels": {"team": "b"}},
        "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}],
    });
    t.hub.create(&merged(registry("main"), json!({"spec": spec}))).await;
    t.wait_reason("main", "Synced").await;

    let path = format!("/api/v1/configmaps?labelSelector=test%3D{}", t.namespace);
    t.admin().await.wait_list(&path, &["east/live", "east/staged"]).await;
}
