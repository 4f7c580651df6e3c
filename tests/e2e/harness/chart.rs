//! The Helm chart, and the rights that it gives the manager.

use std::process::Output;

use fleetcast_actors::sandbox::{AuditEvent, AuditLog, Tool};
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::OnceCell;

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
pub const WITH_SEARCH: &str = "search.enabled=true,search.tlsSecret=search";

/// Runs a program. The program finds no cluster unless its arguments name a cluster.
pub async fn try_tool(tool: Tool, args: &[&str]) -> Output {
    let home = tempfile::tempdir().expect("make a folder");
    let mut command = Command::new(tool.path().await.expect("find the program"));
    command.args(args).env_clear().env("HOME", home.path());
    command.output().await.expect("start the program")
}

/// Runs a program that must succeed, and returns its standard output.
pub async fn tool(tool: Tool, args: &[&str]) -> String {
    let output = try_tool(tool, args).await;
    assert!(output.status.success(), "{tool} {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("text")
}

/// The chart's manifests with these values, in the form of `--set`.
pub async fn render(values: &str) -> String {
    tool(Tool::Helm, &["template", "fleetcast", CHART, "--namespace=fleetcast-system", "--set", values]).await
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).expect("well-formed YAML")
}

/// What the chart grants with search on, in a namespace or in all. `role` looks up a role of Kubernetes' own.
pub(super) async fn manager_rules(role: impl AsyncFn(&Value) -> Value) -> &'static [Value] {
    static RULES: OnceCell<Vec<Value>> = OnceCell::const_new();
    let collect = async || {
        let mut rules = Vec::new();
        for scope in ["", ",namespaces={tenant}"] {
            let objects = documents(&render(&format!("crds.install=false,{WITH_SEARCH}{scope}")).await);
            for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
                let (kind, name) = (&binding["roleRef"]["kind"], &binding["roleRef"]["name"]);
                let own = objects.iter().find(|role| role["kind"] == *kind && role["metadata"]["name"] == *name);
                let role = match own {
                    Some(role) => role.clone(),
                    None => role(binding).await,
                };
                rules.extend(role["rules"].as_array().expect("rules").iter().cloned());
            }
        }
        rules
    };
    RULES.get_or_init(collect).await
}

/// When dropped, fails the test if the manager got a 403 from the hub for a request that the chart does not allow.
///
/// A 403 for a request that the chart allows is ignored, because the test caused it. The test has removed the right,
/// deleted the namespace, or restarted the server, which then has yet to load its roles.
#[must_use]
pub struct RightsCheck {
    pub(super) requests: AuditLog,
    pub(super) rules: &'static [Value],
}

impl RightsCheck {
    fn allows(&self, request: &AuditEvent) -> bool {
        let resource = format!("{}/{}", request.resource, request.subresource);
        let resource = resource.trim_end_matches('/');
        let has = |list: &Value, wanted: &str| list.as_array().is_some_and(|list| list.iter().any(|it| it == wanted));
        let open_to_all = resource.is_empty() || resource == "selfsubjectaccessreviews";
        open_to_all
            || self.rules.iter().any(|rule| {
                has(&rule["apiGroups"], &request.group)
                    && has(&rule["resources"], resource)
                    && has(&rule["verbs"], &request.verb)
                    && (rule["resourceNames"].is_null() || has(&rule["resourceNames"], &request.name))
            })
    }
}

impl Drop for RightsCheck {
    fn drop(&mut self) {
        let mut refused = self.requests.read().unwrap_or_default();
        refused.retain(|request| request.code == 403 && !self.allows(request));
        let Some(request) = refused.first() else { return };
        let complaint = format!("the manager needs a right that deploy/chart does not grant: {request}");
        if std::thread::panicking() { eprintln!("{complaint}") } else { panic!("{complaint}") }
    }
}
