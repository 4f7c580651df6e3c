//! The pages in `docs/guides/`, word for word. Each page has a module of its name.

mod different_values_for_each_cluster;
mod find_a_failing_pod;
mod follow_a_release_in_the_browser;
mod give_a_team_its_own_namespaces;
mod install_add_ons_in_order;
mod join_real_clusters;
mod leave_replicas_to_an_autoscaler;
mod preview_a_change_in_a_pull_request;
mod recover_from_a_lost_hub;
mod release_to_a_canary_then_to_production;
mod rename_or_split_a_bundle;
mod retire_a_cluster;
mod run_a_migration_before_an_upgrade;
mod stop_staging_at_night;
mod take_over_a_helm_release;
mod teach_fleetcast_a_kind;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use crate::harness::{Fixture, Site, member_cluster, uid};
use crate::terminal::{Terminal, blocks};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// The shell blocks of a guide.
fn steps<const N: usize>(page: &str) -> [String; N] {
    blocks(&read(&format!("docs/guides/{page}")))
}

/// A terminal with kubectl and Helm. Each site has a context in that site's namespace, and the first context is
/// current.
async fn terminal(contexts: &[(&str, &Site)]) -> Terminal {
    let mut terminal = Terminal::new();
    terminal.install(Tool::Kubectl).await;
    terminal.install(Tool::Helm).await;
    let (mut clusters, mut users, mut named) = (Vec::new(), Vec::new(), Vec::new());
    for (name, site) in contexts {
        let admin = json!(site.cluster.admin().kubeconfig());
        clusters.push(json!({"name": name, "cluster": admin["clusters"][0]["cluster"]}));
        users.push(json!({"name": name, "user": admin["users"][0]["user"]}));
        // A member's context names no namespace, so a command that forgets `-n` fails the test.
        let namespace = if name.ends_with("hub") { &site.namespace } else { "default" };
        named.push(json!({"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}));
    }
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": contexts[0].0,
        "clusters": clusters, "users": users, "contexts": named,
    });
    terminal.write("home/kubeconfig", kubeconfig);
    // With a home of their own, kubectl and Helm use none of the developer's settings and caches.
    terminal.export("HOME", &terminal.path("home").to_string_lossy());
    terminal.export("KUBECONFIG", &terminal.path("home/kubeconfig").to_string_lossy());
    terminal
}

/// The UIDs of the site's objects of these kinds, by `Kind/name`. Objects that are being deleted are left out.
async fn uids(site: &Site, kinds: &[(&str, &str)]) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for (api_version, kind) in kinds {
        for object in site.list(api_version, kind).await {
            let name = object["metadata"]["name"].as_str().expect("a name");
            // A controller adds this ConfigMap to each namespace, at a time of its own.
            if name != "kube-root-ca.crt" && object["metadata"]["deletionTimestamp"].is_null() {
                found.insert(format!("{kind}/{name}"), uid(&object).to_owned());
            }
        }
    }
    found
}

/// The object's owner mark, or the empty string.
fn owner(object: &Value) -> &str {
    object["metadata"]["annotations"]["fleetcast.io/owner"].as_str().unwrap_or_default()
}

async fn label_as_prod(t: &Fixture, members: &[&str]) {
    for member in members {
        t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"env": "prod"}}})).await;
    }
}

#[test]
fn every_guide_has_a_test_and_a_link_in_the_readme() {
    let (modules, readme) = (read("tests/e2e/guides/mod.rs"), read("README.md"));
    let pages: Vec<_> = fs::read_dir(Path::new(ROOT).join("docs/guides")).unwrap().collect();
    assert!(!pages.is_empty());
    for page in pages {
        let page = page.unwrap().file_name().into_string().unwrap();
        let module = page.trim_end_matches(".md").replace('-', "_");
        assert!(modules.lines().any(|line| line == format!("mod {module};")), "{page} needs the tests `{module}`");
        let tests = read(&format!("tests/e2e/guides/{module}.rs"));
        assert!(tests.contains(&format!("steps({page:?})")), "the tests `{module}` do not run {page}");
        assert!(readme.contains(&format!("(docs/guides/{page})")), "the README does not link to {page}");

        let text = read(&format!("docs/guides/{page}"));
        for fence in text.lines().filter(|line| line.contains("```")) {
            assert!(["```sh", "```text", "```"].contains(&fence), "{page}: no test runs the block {fence:?}");
        }
    }
}
