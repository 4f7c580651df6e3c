//! Tables, checked against those of the API server itself.

use serde_json::{Value, json};

use super::caller::send;
use super::{Search, text};
use crate::harness::{
    config_map, deployment, eventually, job, merged, pod, reference, retry, secret, service, widget, widget_crd,
    workload,
};

/// Long enough ago that an age reads the same from one request to the next.
const LONG_AGO: &str = "2001-01-01T00:00:00Z";

/// The headings and cells as kubectl would print them. Age is left out, since it changes.
async fn table(client: &kube::Client, path: &str) -> Vec<(String, bool, String)> {
    let request = http::Request::get(path).header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let table = send(client, request).await.body;
    let (Some(headings), Some(cells)) = (table["columnDefinitions"].as_array(), table["rows"][0]["cells"].as_array())
    else {
        return Vec::new();
    };
    assert_eq!(headings.len(), cells.len());
    let columns = headings.iter().zip(cells).map(|(heading, cell)| {
        let name = text(&heading["name"]).to_uppercase();
        let shown = if name == "AGE" { String::new() } else { cell.to_string().trim_matches('"').to_owned() };
        (name, heading["priority"] == 1, shown)
    });
    columns.collect()
}

impl Search {
    async fn assert_tables_match(&self, objects: Vec<Value>) {
        let mut selectors = Vec::new();
        for object in &objects {
            retry("an object", async || self.a.try_create(object).await.map_err(|error| error.to_string())).await;
            if object["status"].is_object() {
                self.a.patch_status(object, object["status"].clone()).await;
            }
            selectors.push(self.here(text(&object["apiVersion"]), text(&object["kind"])));
        }
        self.declare("main", &selectors).await;
        self.wait_reason("main", "Synced").await;
        let me = self.admin().await;
        for object in &objects {
            let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
            let base = if version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{version}") };
            let served = me.get(&base).await.body;
            let resource = served["resources"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap();
            let within =
                if resource["namespaced"] == true { format!("/namespaces/{}", self.namespace) } else { String::new() };
            let path = format!("{base}{within}/{}/{}", text(&resource["name"]), text(&object["metadata"]["name"]));

            let mut expected = table(&self.a.client(), &path).await;
            if kind == "Event" {
                // Our table begins with the name, as every table does, and has fewer wide columns.
                expected.retain(|(name, wide, _)| !wide || name == "COUNT");
                expected.insert(0, ("NAME".into(), false, text(&object["metadata"]["name"]).into()));
            }
            expected.insert(1, ("CLUSTER".into(), false, "a".into()));
            assert_eq!(table(&me.client, &path).await, expected, "{path}");
        }
    }
}

fn container(name: &str, state: Value, more: Value) -> Value {
    merged(
        json!({"name": name, "image": "app:1", "imageID": "", "ready": false, "restartCount": 0, "state": state}),
        more,
    )
}

fn pods() -> Vec<Value> {
    let (running, ready) = (json!({"running": {}}), json!({"ready": true, "started": true}));
    let waiting = |reason| json!({"waiting": {"reason": reason}});
    let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason}});
    let crashed = json!({"restartCount": 3, "lastState": {"terminated": {"exitCode": 1, "finishedAt": LONG_AGO}}});
    let two = json!({"containers": [{"name": "app", "image": "app:1"}, {"name": "aux", "image": "aux:1"}]});
    let init = json!({"initContainers": [{"name": "side", "image": "s", "restartPolicy": "Always"}, {"name": "init", "image": "i"}]});
    let side = container("side", running.clone(), ready.clone());
    let serving = container("app", running.clone(), ready.clone());
    let cases = [
        (json!({"schedulingGates": [{"name": "wait"}], "readinessGates": [{"conditionType": "Open"}]}), Value::Null),
        (json!({"nodeName": "n1"}), json!({"phase": "Running", "podIP": "10.0.0.1", "containerStatuses": [serving]})),
        (
            json!({}),
            json!({"phase": "Running", "containerStatuses": [container("app", waiting("CrashLoopBackOff"), crashed.clone())]}),
        ),
        (json!({}), json!({"phase": "Failed", "reason": "Evicted"})),
        (json!({}), json!({"phase": "Failed", "containerStatuses": [container("app", ended(2, ""), json!({}))]})),
        (two, json!({"containerStatuses": [serving, container("aux", ended(0, "Completed"), json!({}))]})),
        (init.clone(), json!({"initContainerStatuses": [side, container("init", running, json!({}))]})),
        (init.clone(), json!({"initContainerStatuses": [side, container("init", ended(1, "Error"), crashed)]})),
        (
            init,
            json!({"phase": "Running", "containerStatuses": [serving],
            "initContainerStatuses": [side, container("init", ended(0, "Completed"), json!({}))]}),
        ),
    ];
    let case = |(number, (spec, status))| merged(pod(&format!("p{number}")), json!({"spec": spec, "status": status}));
    cases.into_iter().enumerate().map(case).collect()
}

#[tokio::test]
async fn built_in_kinds_have_the_columns_that_the_api_server_gives_them() {
    let t = Search::one_member().await;
    t.restart_with(&["--search-allow-secrets"]).await;
    let counts = json!({"status": {"replicas": 3, "readyReplicas": 2, "availableReplicas": 1}});
    let storage = json!({"storage": "1Gi"});
    let modes = json!(["ReadWriteMany", "ReadWriteOnce"]);
    let with = |api_version, kind, rest| merged(reference(api_version, kind, &t.namespace), rest);
    let others = [
        config_map("settings", json!({"a": "1", "b": "2"})),
        secret("password", json!({"a": "1"})),
        service("plain"),
        merged(service("balanced"), json!({"spec": {"type": "LoadBalancer"}})),
        merged(deployment("web", 3), counts.clone()),
        merged(workload("ReplicaSet", "web"), counts.clone()),
        merged(workload("StatefulSet", "web"), counts),
        merged(workload("DaemonSet", "web"), json!({"status": {"desiredNumberScheduled": 4, "numberReady": 1}})),
        merged(job("once"), json!({"spec": {"parallelism": 2}, "status": {"succeeded": 1, "startTime": LONG_AGO}})),
        with(
            "batch/v1",
            "CronJob",
            json!({"spec": {"schedule": "0 * * * *", "jobTemplate": {"spec": job("tick")["spec"]}}}),
        ),
        with("networking.k8s.io/v1", "Ingress", json!({"spec": {"rules": [{"host": "a.example.com"}], "tls": [{}]}})),
        with(
            "v1",
            "PersistentVolumeClaim",
            json!({"spec": {"accessModes": modes, "resources": {"requests": storage}}}),
        ),
        with(
            "v1",
            "PersistentVolume",
            json!({"spec": {"accessModes": modes, "capacity": storage, "hostPath": {"path": "/data"}}}),
        ),
        with(
            "v1",
            "Node",
            json!({
                "metadata": {"labels": {"node-role.kubernetes.io/edge": ""}},
                "spec": {"unschedulable": true},
                "status": {"conditions": [{"type": "Ready", "status": "True"}], "addresses": [{"type": "InternalIP", "address": "10.0.0.2"}]},
            }),
        ),
        with(
            "v1",
            "Event",
            json!({
                "type": "Warning", "reason": "Failed", "message": "no image", "count": 2, "lastTimestamp": LONG_AGO,
                "involvedObject": {"kind": "Pod", "namespace": t.namespace, "name": "web"},
            }),
        ),
        reference("v1", "Namespace", &format!("{}-more", t.namespace)),
    ];
    t.assert_tables_match(pods().into_iter().chain(others).collect()).await;
}

#[tokio::test]
async fn autoscalers_and_disruption_budgets_have_their_usual_columns() {
    let autoscaler = |version: &str, name: &str, more: Value| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let common = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}, "status": {"currentReplicas": 2, "desiredReplicas": 2}});
        merged(merged(reference(version, "HorizontalPodAutoscaler", name), common), more)
    };
    let (percent, average) = (
        json!({"type": "Utilization", "averageUtilization": 80}),
        json!({"type": "AverageValue", "averageValue": "2k"}),
    );
    let queue = json!({"name": "queue"});
    let metrics = [
        json!({"type": "Resource", "resource": {"name": "cpu", "target": percent}}),
        json!({"type": "External", "external": {"metric": queue, "target": average}}),
        json!({"type": "Pods", "pods": {"metric": queue, "target": average}}),
        json!({"type": "ContainerResource", "containerResource": {"name": "memory", "container": "app", "target": average}}),
        json!({"type": "Object", "object": {"describedObject": {"kind": "Service", "name": "web"}, "metric": queue, "target": {"type": "Value", "value": "5"}}}),
    ];
    let current = json!([{"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": 35, "averageValue": "70m"}}}]);
    let budget = |name, spec| merged(reference("policy/v1", "PodDisruptionBudget", name), json!({"spec": spec}));
    let objects = vec![
        autoscaler(
            "autoscaling/v2",
            "many",
            json!({"spec": {"metrics": metrics}, "status": {"currentMetrics": current}}),
        ),
        autoscaler("autoscaling/v2", "pods", json!({"spec": {"metrics": metrics[2..4]}})),
        autoscaler("autoscaling/v2", "object", json!({"spec": {"metrics": metrics[4..]}})),
        autoscaler("autoscaling/v1", "old", json!({"spec": {"targetCPUUtilizationPercentage": 50}})),
        budget("least", json!({"minAvailable": 2})),
        budget("most", json!({"maxUnavailable": "25%"})),
    ];
    Search::one_member().await.assert_tables_match(objects).await;
}

#[tokio::test]
async fn a_custom_kind_has_the_columns_and_selectable_fields_of_its_crd() {
    let t = Search::one_member().await;
    let mut crd = widget_crd(&t.group());
    let version = &mut crd["spec"]["versions"][0];
    version["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"size": {"type": "integer"}}}});
    version["selectableFields"] = json!([{"jsonPath": ".spec.size"}]);
    version["additionalPrinterColumns"] = json!([
        {"name": "Size", "type": "integer", "jsonPath": ".spec.size"},
        {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"},
        {"name": "Part", "type": "string", "jsonPath": r".metadata.labels.app\.kubernetes\.io/part-of"},
        {"name": "Made", "type": "date", "jsonPath": ".spec.made"},
        {"name": "Tags", "type": "string", "jsonPath": ".spec.tags", "priority": 1},
        {"name": "Absent", "type": "boolean", "jsonPath": ".spec.absent"},
    ]);
    t.a.create(&crd).await;
    let large = merged(
        widget(&t.group(), "large", json!({"size": 9, "made": LONG_AGO, "tags": ["a", "b"]})),
        json!({
            "metadata": {"labels": {"app.kubernetes.io/part-of": "shop"}},
            "status": {"conditions": [{"type": "Old", "status": "False"}, {"type": "Ready", "status": "True"}]},
        }),
    );
    t.assert_tables_match(vec![large, widget(&t.group(), "small", json!({"size": 1}))]).await;

    let selected = t.admin().await.kubectl("get widgets --field-selector spec.size=9").await;
    assert_eq!(selected.columns(&[0, 1, 2, 3, 4]), ["NAME CLUSTER SIZE READY PART", "large a 9 True shop"]);

    let (me, path) = (t.admin().await, format!("/apis/{}/v1/widgets", t.group()));
    let headings = async || Vec::from_iter(table(&me.client, &path).await.into_iter().map(|(name, ..)| name));
    crd["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Bulk", "type": "integer", "jsonPath": ".spec.size"}]);
    t.a.patch(&crd, json!({"spec": crd["spec"]})).await;
    eventually("the new columns", &headings, |found| *found == ["NAME", "CLUSTER", "BULK"]).await;
    t.a.relay.cut();
    t.wait_reason("main", "Stale").await;
    // This watch lasts until the definition is due to be read again.
    let mut expiry = me.watch(&format!("{path}?labelSelector=none&timeoutSeconds=10")).await;
    assert_eq!(expiry.event().await, None);
    assert_eq!(headings().await, ["NAME", "CLUSTER", "BULK"]);
}
