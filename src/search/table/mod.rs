//! The columns that `kubectl get` prints.

mod basics;
mod cell;
mod json_path;
mod pods;
mod scaling;
mod workloads;

use serde::Deserialize;
use serde_json::{Value, json};

use self::json_path::JsonPath;
use crate::search::kind_name::KindName;

const MAX_PRINTER_COLUMNS: usize = 64;

/// A column of a built-in kind.
struct Column {
    name: &'static str,
    /// Shown only by `-o wide`.
    wide: bool,
    cell: fn(&Value) -> Value,
}

const fn column(name: &'static str, cell: fn(&Value) -> Value) -> Column {
    Column { name, wide: false, cell }
}

const fn wide(name: &'static str, cell: fn(&Value) -> Value) -> Column {
    Column { name, wide: true, cell }
}

const AGE: Column = column("Age", |object| cell::age(&object["metadata"]["creationTimestamp"]).into());

/// A column as a CRD declares it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PrinterColumn {
    name: String,
    #[serde(rename = "type")]
    cell_type: String,
    description: String,
    priority: i32,
    json_path: String,
}

/// The columns after Name and Cluster.
pub struct Table {
    built_in: &'static [Column],
    /// The CRD's columns. A column whose path cannot be parsed has empty cells.
    declared: Vec<(PrinterColumn, Option<JsonPath>)>,
}

pub fn is_built_in(kind: &KindName) -> bool {
    built_in(kind).is_some()
}

fn built_in(kind: &KindName) -> Option<&'static [Column]> {
    Some(match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "Pod") => pods::POD,
        ("", "Service") => basics::SERVICE,
        ("", "ConfigMap") => basics::CONFIG_MAP,
        ("", "Secret") => basics::SECRET,
        ("", "Namespace") => basics::NAMESPACE,
        ("", "Node") => basics::NODE,
        ("", "Event") => basics::EVENT,
        ("", "PersistentVolume") => basics::VOLUME,
        ("", "PersistentVolumeClaim") => basics::CLAIM,
        ("networking.k8s.io", "Ingress") => basics::INGRESS,
        ("apps", "Deployment") => workloads::DEPLOYMENT,
        ("apps", "ReplicaSet") => workloads::REPLICA_SET,
        ("apps", "StatefulSet") => workloads::STATEFUL_SET,
        ("apps", "DaemonSet") => workloads::DAEMON_SET,
        ("batch", "Job") => workloads::JOB,
        ("batch", "CronJob") => workloads::CRON_JOB,
        ("autoscaling", "HorizontalPodAutoscaler") => scaling::AUTOSCALER,
        ("policy", "PodDisruptionBudget") => scaling::DISRUPTION_BUDGET,
        _ => return None,
    })
}

impl Table {
    pub fn new(kind: &KindName, declared: &[PrinterColumn]) -> Self {
        let declared = declared.iter().take(MAX_PRINTER_COLUMNS);
        let declared: Vec<_> = declared.map(|column| (column.clone(), JsonPath::parse(&column.json_path))).collect();
        Self { built_in: built_in(kind).unwrap_or(if declared.is_empty() { &[AGE] } else { &[] }), declared }
    }

    pub fn headings(&self) -> Vec<Value> {
        let heading = |name: &str, cell_type: &str, description: &str, priority: i32| {
            let format = if name == "Name" { "name" } else { "" };
            json!({"name": name, "type": cell_type, "format": format, "description": description, "priority": priority})
        };
        let mut headings =
            vec![heading("Name", "string", "", 0), heading("Cluster", "string", "The member that holds it.", 0)];
        for column in self.built_in {
            headings.push(heading(column.name, "string", "", column.wide.into()));
        }
        for (column, _) in &self.declared {
            headings.push(heading(&column.name, &column.cell_type, &column.description, column.priority));
        }
        headings
    }

    pub fn cells(&self, name: &str, cluster: &str, json: &str) -> Vec<Value> {
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        let mut cells = vec![name.into(), cluster.into()];
        cells.extend(self.built_in.iter().map(|column| (column.cell)(&object)));
        cells.extend(self.declared.iter().map(|(column, path)| {
            path.as_ref().and_then(|path| path.first(&object)).map_or(Value::Null, |found| column.cell(found))
        }));
        cells
    }
}

impl PrinterColumn {
    fn cell(&self, found: &Value) -> Value {
        match (self.cell_type.as_str(), found) {
            ("string", Value::String(_) | Value::Null) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => {
                found.clone()
            }
            ("string", other) => other.to_string().into(),
            ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|float| float as i64)).into(),
            ("date", Value::String(_)) => cell::age(found).into(),
            _ => Value::Null,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_columns_are_typed_and_a_bad_one_is_only_empty() {
        let declared = [
            ("string", ".spec.tags"),
            ("integer", ".spec.size"),
            ("boolean", ".spec.size"),
            ("string", ".spec.absent"),
            ("string", ".spec[[["),
        ];
        let declared = declared.map(|(cell_type, path)| PrinterColumn {
            cell_type: cell_type.into(),
            json_path: path.into(),
            ..PrinterColumn::default()
        });
        let table = Table::new(&KindName::new("example.com/v1", "Widget"), &declared);
        let cells = table.cells("w", "east", r#"{"spec":{"tags":["a"],"size":2.5}}"#);
        assert_eq!(cells.len(), table.headings().len());
        assert_eq!(Value::from(cells), json!(["w", "east", r#"["a"]"#, 2, null, null, null]));
    }

    #[test]
    fn a_kind_without_columns_shows_its_age() {
        let headings = Table::new(&KindName::new("example.com/v1", "Pod"), &[]).headings();
        assert_eq!(Vec::from_iter(headings.iter().map(|heading| &heading["name"])), ["Name", "Cluster", "Age"]);
    }
}
