//! `fleetcast diff`, and the guard of `fleetcast apply`.

mod agreement;
mod fleet;
mod guard;
mod refusals;
mod secrets;

use serde_json::Value;

use crate::cli_process::{Ran, finish};
use crate::harness::*;

impl Fixture {
    /// `fleetcast diff` of these manifests, into the test's namespace on the members.
    async fn cli_diff(&self, words: &str, manifests: &[&Value]) -> Ran {
        let words = format!("diff {words} -f - --default-namespace {}", self.namespace);
        finish(self.cli_command(&words), manifests.iter().map(ToString::to_string).collect()).await
    }

    /// The JSON of a diff that must exit with `code`.
    async fn diff(&self, words: &str, manifests: &[&Value], code: i32) -> Value {
        let ran = self.cli_diff(&format!("{words} -o json"), manifests).await;
        assert_eq!(ran.code, Some(code), "{}{}", ran.stdout, ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("no JSON: {ran:#?}"))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn result_for<'a>(diff: &'a Value, member: &str) -> &'a Value {
    let has_member = |result: &&Value| items(&result["clusters"]).any(|name| name == member);
    items(&diff["results"]).find(has_member).unwrap_or_else(|| panic!("no result for {member}: {diff:#}"))
}

/// Such as `Prune ConfigMap/old`, in the order of the diff.
fn actions(diff: &Value, member: &str) -> Vec<String> {
    let line =
        |change: &Value| format!("{} {}/{}", text(&change["action"]), text(&change["kind"]), text(&change["name"]));
    items(&result_for(diff, member)["objects"]).map(line).collect()
}

/// The change of `object` on member `a`.
fn change_of<'a>(diff: &'a Value, object: &Value) -> &'a Value {
    let is_it = |change: &&Value| change["kind"] == object["kind"] && change["name"] == object["metadata"]["name"];
    items(&result_for(diff, "a")["objects"]).find(is_it).unwrap_or_else(|| panic!("no change of {object}: {diff:#}"))
}

/// Such as `Remove data.mode`.
fn fields(change: &Value) -> Vec<String> {
    items(&change["fields"]).map(|field| format!("{} {}", text(&field["op"]), text(&field["path"]))).collect()
}
