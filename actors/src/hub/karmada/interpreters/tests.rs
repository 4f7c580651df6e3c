use std::fs;

use serde_json::json;

use super::*;
use crate::{rules::dialect::Interpreter, runtime::error_chain};

fn customization(name: &str, api_version: &str, kind: &str, field: &str) -> Value {
    let spec =
        json!({"target": {"apiVersion": api_version, "kind": kind}, "customizations": {field: {"luaScript": name}}});
    json!({"kind": Customization::KIND, "metadata": {"name": name}, "spec": spec})
}

fn webhooks(name: &str, version: &str, operation: &str) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": [version], "kinds": ["Db"], "operations": [operation]});
    json!({"metadata": {"name": name}, "webhooks": [{"name": "z", "rules": [rule]}, {"name": "a", "rules": [rule]}]})
}

#[test]
fn each_operation_goes_to_the_first_customization_then_webhook_then_bundled_rule() {
    let health = |name| customization(name, "x.io/v1", "Db", "healthInterpretation");
    let (interpreters, kind) =
        (Interpreters::new(Vec::from_iter(Customization::read(&health("bundled")))), Kind::parse("Db.x.io"));
    let (lua, hook) = (Source::Customizations, Source::Webhooks);
    let mut last = "bundled".to_owned();
    for (source, name, object, expected) in [
        (hook, "other-version", webhooks("other-version", "v2", "*"), "bundled"),
        (hook, "other-operation", webhooks("other-operation", "v1", "InterpretReplica"), "bundled"),
        (hook, "w", webhooks("w", "*", "InterpretHealth"), "w/a"),
        (hook, "w", webhooks("w", "*", "InterpretHealth"), "w/a"),
        (hook, "v", webhooks("v", "v1", "InterpretHealth"), "v/a"),
        (lua, "0", customization("0", "x.io/v1", "Db", "replicaResource"), "v/a"),
        (lua, "b", health("b"), "b"),
        (lua, "c", health("c"), "b"),
        (lua, "b", Value::Null, "c"),
        (lua, "c", customization("c", "x.io/v2", "Db", "healthInterpretation"), "v/a"),
    ] {
        let in_use = interpreters.for_kind(&kind, "v1");
        assert!(in_use.reflects() && !in_use.retains());
        let changed = interpreters.set(source, name, &object);
        let found = match interpreters.state.lock().rules.find(&kind, "v1", Operation::Health).unwrap() {
            Rule::Script { text, .. } => text.to_string(),
            Rule::Webhook(webhook) => webhook.id.clone(),
        };
        assert_eq!((found.as_str(), changed.contains(&kind)), (expected, found != last), "{object}");
        last = found;
    }
}

#[test]
fn a_bundled_rule_is_missed_only_where_it_would_decide() {
    let (kind, ray) = (Kind::parse("RayJob.ray.io"), |field| customization(field, "ray.io/v1", "RayJob", field));
    let interpreters = Interpreters::new(Vec::new());
    let warning = |version| interpreters.for_kind(&kind, version).warning().unwrap_or_default();
    assert!(warning("v1").contains("its health is Unknown") && warning("v1alpha1").is_empty());
    interpreters.set(Source::Customizations, "health", &ray("healthInterpretation"));
    assert!(warning("v1").contains("its whole status"));
    interpreters.set(Source::Customizations, "status", &ray("statusReflection"));
    assert!(warning("v1").is_empty());
    let supplied = Interpreters::new(Vec::from_iter(Customization::read(&ray("replicaResource"))));
    assert!(!supplied.for_kind(&kind, "v1").lacks_bundled());
}

#[test]
fn a_folder_is_read_as_people_save_it_and_a_bad_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    };
    let read = || match read_folder(folder.path()) {
        Ok(found) => Vec::from_iter(found.into_iter().map(|one| one.name)).join(" "),
        Err(error) => error_chain(&error),
    };
    let one = |name| customization(name, "x.io/v1", "Db", "retention");
    write("embed.go", b"package x");
    assert!(read().contains("no YAML or JSON file in it has a"));

    let utf_16 = format!("\u{feff}{}", one("c")).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    write(
        "a/v1/Db/customizations.yaml",
        format!("\u{feff}---\r\n{}\r\n---\r\nkind: Other\r\n---\r\n", one("a")).as_bytes(),
    );
    write("b.json", json!({"kind": "List", "items": [one("b")]}).to_string().as_bytes());
    write("c.YML", &utf_16);
    write("..data/b.json", one("again").to_string().as_bytes());
    write("a/v1/Db/testdata/case.yaml", b": [");
    assert_eq!(read(), "a b c");

    let no_target = json!({"kind": Customization::KIND}).to_string();
    let large = vec![b'#'; (1 << 20) + 1];
    for (bytes, cause) in [
        (&b"a: ["[..], "not valid YAML"),
        (b"a: \xff", "neither UTF-8"),
        (no_target.as_bytes(), "spec.target"),
        (&large, "1 MiB"),
    ] {
        write("bad.yaml", bytes);
        assert!(read().contains("bad.yaml") && read().contains(cause), "{}", read());
    }
}
