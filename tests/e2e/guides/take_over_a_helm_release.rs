//! From Helm to Fleetcast and back, with the chart in `fixtures/web-chart`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{ROOT, owner, steps, terminal, uids};
use crate::harness::progress::our_annotations;
use crate::harness::{Fixture, config_map, deployment, image_of, reference, uid};
use crate::terminal::Terminal;

const HELM: &str = r#"helm --kube-context east -n "$NAMESPACE""#;
const KINDS: [(&str, &str); 5] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("web-chart.example.com/v1", "Route"),
];

/// Helm 4 uses server-side apply. With this flag it patches as Helm 3 does, which leaves different field managers.
const AS_HELM_3: &str = "--server-side=false";
const AS_HELM_4: &str = "--server-side=true";

/// The release `web` on the member `east`, and the guide's commands.
struct Release {
    t: Fixture,
    terminal: Terminal,
    adopt: String,
    remove_record: String,
    change: String,
    go_back: String,
}

impl Release {
    async fn install(flags: &str) -> Self {
        let [adopt, remove_record, change, go_back] = steps("take-over-a-helm-release.md");
        let t = Fixture::builder().controllers().start().await;
        t.register("east", &t.a.manager_access()).await;
        let mut terminal = terminal(&[("hub", &t.hub), ("east", &t.a)]).await;
        terminal.export("NAMESPACE", &t.namespace);
        symlink(format!("{ROOT}/tests/e2e/fixtures/web-chart"), terminal.path("chart")).expect("link the chart");
        terminal.enter(&format!("{HELM} install web ./chart --set image=nginx:1.26 {flags}")).await;
        let release = Self { t, terminal, adopt, remove_record, change, go_back };
        release.wait_rolled_out().await;
        release
    }

    async fn wait_rolled_out(&self) {
        let is_done = |web: &Value| {
            web["status"]["observedGeneration"] == web["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| web["status"][count] == 2)
        };
        self.t.a.wait(&deployment("web", 2), "to roll out", is_done).await;
    }

    /// The chart's live objects, in the order of `KINDS`.
    async fn objects(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        for (api_version, kind) in KINDS {
            objects.push(self.t.a.read(&reference(api_version, kind, "web")).await);
        }
        objects
    }

    async fn uids(&self) -> Vec<String> {
        self.objects().await.iter().map(|object| uid(object).to_owned()).collect()
    }

    async fn pods(&self) -> BTreeMap<String, String> {
        uids(&self.t.a, &[("v1", "Pod"), ("apps/v1", "ReplicaSet")]).await
    }

    async fn password(&self) -> String {
        let secret = self.t.a.read(&reference("v1", "Secret", "web")).await;
        let decoded = BASE64_STANDARD.decode(secret["data"]["password"].as_str().expect("a password"));
        String::from_utf8(decoded.expect("base64")).expect("text")
    }

    fn write_values(&self, image: &str, debug: bool, password: &str) {
        self.terminal
            .write("values.yaml", json!({"image": image, "debug": debug, "cache": true, "password": password}));
    }

    async fn assert_deployed(&self, image: &str, debug: bool) {
        let web = self.t.a.read(&deployment("web", 2)).await;
        assert_eq!(image_of(&web), image);
        assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["env"].to_string().contains("DEBUG"), debug);
        let data = if debug { json!({"mode": "fast", "debug": "true"}) } else { json!({"mode": "fast"}) };
        assert_eq!(self.t.a.read(&config_map("web", json!({}))).await["data"], data);
        assert_eq!(self.t.a.get(&config_map("web-debug", json!({}))).await.is_some(), debug);
    }

    async fn adopt_without_a_restart(&mut self) {
        let before = (self.uids().await, self.pods().await, self.password().await);
        let mark = self.t.mark();
        self.terminal.enter(&self.adopt).await;
        for object in self.objects().await {
            assert_eq!(owner(&object), format!("fleetcast/{}/web", self.t.namespace));
        }
        assert_eq!((self.uids().await, self.pods().await, self.password().await), before);
        let writes = mark.writes_to("a");
        assert!(
            writes.iter().all(|write| ["web", "web-debug"].contains(&&*write.name)),
            "a hook or the CRD was written: {writes:#?}"
        );
    }

    async fn go_back_with_another_image(&mut self, password: &str, debug: bool) {
        // Fleetcast created this object, so Helm has never marked it.
        let cache = self.t.a.read(&config_map("web-cache", json!({}))).await;
        self.write_values("nginx:1.29", debug, password);
        self.terminal.enter(&self.go_back).await;
        assert_eq!(uid(&self.t.a.read(&cache).await), uid(&cache));
        self.assert_deployed("nginx:1.29", debug).await;
        for object in self.objects().await {
            assert_eq!(our_annotations(&object), [""; 0]);
        }
        assert!(self.t.hub.list("fleetcast.io/v1alpha1", "Work").await.is_empty());
    }
}

async fn follow_the_whole_guide(flags: &str) {
    let mut release = Release::install(flags).await;
    let (uids, pods, password) = (release.uids().await, release.pods().await, release.password().await);
    release.adopt_without_a_restart().await;

    release.terminal.enter(&release.remove_record).await;
    assert_eq!(fs::read_to_string(release.terminal.path("values.yaml")).expect("the values"), "image: nginx:1.26\n");
    release.terminal.try_enter(&format!("{HELM} uninstall web")).await.fails_with("not found");
    assert_eq!((&release.uids().await, &release.pods().await), (&uids, &pods));

    release.write_values("nginx:1.28", false, &password);
    release.terminal.enter(&release.change).await;
    release.assert_deployed("nginx:1.28", false).await;
    assert_eq!(release.t.a.get(&config_map("web-hook", json!({}))).await, None);

    release.go_back_with_another_image(&password, false).await;
    assert_eq!((release.uids().await, release.password().await), (uids, password));
}

async fn go_back_with_the_record_still_there(flags: &str) {
    let mut release = Release::install(flags).await;
    let (uids, password) = (release.uids().await, release.password().await);
    release.adopt_without_a_restart().await;
    release.write_values("nginx:1.28", true, &password);
    release.terminal.enter(&release.change).await;
    release.assert_deployed("nginx:1.28", true).await;

    release.go_back_with_another_image(&password, true).await;
    assert_eq!(release.terminal.enter(&format!("{HELM} status web")).await.row("REVISION"), "REVISION: 2");
    release.terminal.enter(&format!("{HELM} upgrade web ./chart -f values.yaml --set debug=false")).await;
    release.assert_deployed("nginx:1.29", false).await;
    assert_eq!(release.uids().await, uids);
}

#[tokio::test]
async fn a_release_moves_to_fleetcast_and_back() {
    follow_the_whole_guide(AS_HELM_4).await;
}

#[tokio::test]
async fn a_client_side_release_moves_to_fleetcast_and_back() {
    follow_the_whole_guide(AS_HELM_3).await;
}

#[tokio::test]
async fn a_release_whose_record_was_kept_goes_back() {
    go_back_with_the_record_still_there(AS_HELM_4).await;
}

#[tokio::test]
async fn a_client_side_release_whose_record_was_kept_goes_back() {
    go_back_with_the_record_still_there(AS_HELM_3).await;
}

#[tokio::test]
async fn an_object_that_was_changed_by_hand_is_reported_and_left_alone() {
    let mut release = Release::install(AS_HELM_4).await;
    release.terminal.enter(r#"kubectl --context east -n "$NAMESPACE" set image deployment/web web=nginx:hotfix"#).await;
    release.terminal.try_enter(&release.adopt).await.fails_with("differs at /spec/template/spec/containers/0/image");
    assert!(release.terminal.enter("fleetcast status web").await.stdout.contains("nginx:hotfix"));
    release.assert_deployed("nginx:hotfix", true).await;

    release.terminal.enter(&release.adopt.replace("AdoptIfSame", "Adopt")).await;
    release.assert_deployed("nginx:1.26", true).await;
}
