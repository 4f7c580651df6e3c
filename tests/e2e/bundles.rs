//! Manifests from real installers and exports. The results are compared with what kubectl makes of the same text.

use std::fs;

use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use crate::cli_process::{Ran, finish, isolated};
use crate::harness::{Fixture, Site, deployment, job, retry, secret, service};

async fn kubectl(site: &Site, words: &str, input: &str) -> Ran {
    let mut command = isolated(Tool::Kubectl.path().await.expect("find kubectl"));
    let kubeconfig = site.cluster.kubeconfig_path();
    command
        .args(words.split(' '))
        .env("KUBECACHEDIR", kubeconfig.with_file_name("cache"))
        .env("KUBECONFIG", kubeconfig);
    finish(command, input.to_owned()).await
}

/// The live objects of `bundle`, without our marks and the fields that differ between any two clusters.
async fn live(site: &Site, bundle: &str) -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&kubectl(site, "get -f - -o json", bundle).await.succeeds().stdout).expect("JSON");
    let mut objects = list["items"].as_array().expect("a list").clone();
    for object in &mut objects {
        for field in ["uid", "resourceVersion", "creationTimestamp"] {
            object["metadata"][field].take();
        }
        let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("fleetcast.io/"));
        (object["metadata"]["annotations"], object["status"]) = (annotations.into(), Value::Null);
    }
    objects
}

#[tokio::test]
async fn an_install_bundle_gives_the_objects_that_kubectl_gives_and_then_rests() {
    let t = Fixture::builder().two_members().start().await;
    // The padding makes the bundle larger than the size limit for one object.
    let template = include_str!("fixtures/install-bundle.yaml").replace("NAME", &t.namespace);
    let dashboards = template.split("---").find(|document| document.contains("PADDING")).unwrap();
    let bundle = format!("{template}---{}", dashboards.replace("dashboards", "more-dashboards"));
    let bundle = bundle.replace("PADDING", &"<panel/>".repeat(100_000));
    fs::write(t.file("bundle.yaml"), &bundle).unwrap();

    t.cli(&format!("apply operator --cluster a -f {}", t.file("bundle.yaml").display())).await.succeeds();
    t.wait_condition("operator", "Applied", "True").await;
    retry("kubectl to get past the custom object that comes before its definition", async || {
        let ran = kubectl(t.b(), "apply --server-side -f -", &bundle).await;
        if ran.code == Some(0) { Ok(()) } else { Err(ran.stderr) }
    })
    .await;
    let (ours, theirs) = (live(&t.a, &bundle).await, live(t.b(), &bundle).await);
    assert_eq!((ours.len(), theirs.len()), (11, 11));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert!(ours == theirs, "{:.3000}\n{:.3000}", ours.to_string(), theirs.to_string());
    }

    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn an_export_from_one_cluster_is_delivered_to_another() {
    let t = Fixture::builder().two_members().start().await;
    let objects = [deployment("web", 2), service("web"), job("migrate"), secret("login", json!({"password": "0644"}))];
    for object in &objects {
        t.b().create(object).await;
    }
    let words = format!("get deployments,services,jobs,secrets -n {} -o yaml --show-managed-fields", t.namespace);
    let export = kubectl(t.b(), &words, "").await.succeeds().stdout;

    finish(t.cli_command("apply copy --cluster a -f -"), export).await.succeeds();
    assert_eq!(t.wait_condition("copy", "Applied", "True").await["status"]["summary"]["applied"], 4);
    assert_eq!(t.a.read(&objects[3]).await["data"], t.b().read(&objects[3]).await["data"]);
    t.assert_at_rest().await;
}
