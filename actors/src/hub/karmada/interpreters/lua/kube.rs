//! The module that a script gets from `require("kube")`.

use std::collections::{BTreeMap, BTreeSet};

use mlua::{Error, Lua, LuaString, Result, Table, Variadic};
use serde_json::{Map, Value, json};

use super::{
    convert::{to_json, to_lua},
    quantity::{NANOS_PER_UNIT, Notation, Quantity},
};
use crate::object::pointer;

/// What this module copies is outside of Lua's limit on memory, so it has limits of its own.
const MAX_TEXT_BYTES: usize = 253;
const MAX_DEPENDENCIES: usize = 10_000;

/// Where a Pod's spec names other objects. `*` stands for each item of a list, and `containers` for each sort of container.
const REFERENCES: [(&str, &str); 20] = [
    ("ConfigMap", "containers * env * valueFrom configMapKeyRef name"),
    ("ConfigMap", "containers * envFrom * configMapRef name"),
    ("ConfigMap", "volumes * configMap name"),
    ("ConfigMap", "volumes * projected sources * configMap name"),
    ("PersistentVolumeClaim", "volumes * persistentVolumeClaim claimName"),
    ("Secret", "containers * env * valueFrom secretKeyRef name"),
    ("Secret", "containers * envFrom * secretRef name"),
    ("Secret", "imagePullSecrets * name"),
    ("Secret", "volumes * azureFile secretName"),
    ("Secret", "volumes * cephfs secretRef name"),
    ("Secret", "volumes * cinder secretRef name"),
    ("Secret", "volumes * csi nodePublishSecretRef name"),
    ("Secret", "volumes * flexVolume secretRef name"),
    ("Secret", "volumes * iscsi secretRef name"),
    ("Secret", "volumes * projected sources * secret name"),
    ("Secret", "volumes * rbd secretRef name"),
    ("Secret", "volumes * scaleIO secretRef name"),
    ("Secret", "volumes * secret secretName"),
    ("Secret", "volumes * storageos secretRef name"),
    ("ServiceAccount", "serviceAccountName"),
];

pub(super) fn module(lua: &Lua) -> Result<Table> {
    let add = |_: &Lua, terms: Variadic<Option<LuaString>>| {
        let sum = terms
            .iter()
            .flatten()
            .try_fold(Quantity::default(), |sum, term| quantity(&short_text(term)?).map(|term| sum.plus(term)));
        Ok(sum?.to_string())
    };
    let amount = |_: &Lua, text: Option<LuaString>| match text
        .map_or(Ok(Quantity::default()), |text| quantity(&short_text(&text)?))?
        .nanos
    {
        ..0 => Err(Error::runtime("a quantity is negative")),
        nanos => Ok((nanos / NANOS_PER_UNIT) as f64 + (nanos % NANOS_PER_UNIT) as f64 / 1e9),
    };
    let requirements = |lua: &Lua, template: Table| to_lua(lua, &requirements(&to_json(&template, &[])?["spec"])?);
    let dependencies = |lua: &Lua, (template, namespace): (Table, Option<LuaString>)| {
        let namespace = namespace.as_ref().map(short_text).transpose()?;
        to_lua(lua, &dependencies(&to_json(&template, &[])?["spec"], namespace.as_deref().unwrap_or("default"))?)
    };
    lua.create_table_from([
        ("resourceAdd", lua.create_function(add)?),
        ("getResourceQuantity", lua.create_function(amount)?),
        ("accuratePodRequirements", lua.create_function(requirements)?),
        ("getPodDependencies", lua.create_function(dependencies)?),
    ])
}

fn short_text(text: &LuaString) -> Result<String> {
    if text.as_bytes().len() > MAX_TEXT_BYTES {
        return Err(Error::runtime(format!("a quantity or a namespace is longer than {MAX_TEXT_BYTES} bytes")));
    }
    Ok(text.to_string_lossy())
}

fn quantity(text: &str) -> Result<Quantity> {
    Quantity::parse(text).ok_or_else(|| Error::runtime(format!("{text:?} is not a quantity")))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The amounts in billionths, by resource. Each is rounded up to a whole unit, or for CPU to a thousandth.
fn amounts<'a>(lists: &[&'a Value]) -> Result<BTreeMap<&'a str, i128>> {
    let mut found = BTreeMap::new();
    for (name, amount) in lists.iter().filter_map(|list| list.as_object()).flatten() {
        let nanos = quantity(&amount.as_str().map_or_else(|| amount.to_string(), str::to_owned))?.nanos;
        let step = if name == "cpu" { NANOS_PER_UNIT / 1000 } else { NANOS_PER_UNIT };
        found.insert(name.as_str(), nanos.saturating_add(step - 1) / step * step);
    }
    Ok(found)
}

/// A resource that has only a limit requests that limit.
fn requests(container: &Value) -> Result<BTreeMap<&str, i128>> {
    amounts(&[&container["resources"]["limits"], &container["resources"]["requests"]])
}

/// What one Pod needs of a node, or null if it needs nothing.
fn requirements(pod: &Value) -> Result<Value> {
    let mut total = BTreeMap::<&str, i128>::new();
    let mut combine = |more: BTreeMap<_, i128>, operation: fn(i128, i128) -> i128| {
        for (name, amount) in more {
            total.entry(name).and_modify(|sum| *sum = operation(*sum, amount)).or_insert(amount);
        }
    };
    for container in items(&pod["containers"]) {
        combine(requests(container)?, i128::saturating_add);
    }
    for container in items(&pod["initContainers"]) {
        combine(requests(container)?, i128::max);
    }
    combine(amounts(&[&pod["overhead"]])?, i128::saturating_add);

    let written = |(name, nanos): (&str, i128)| {
        let is_in_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        let notation = if is_in_bytes { Notation::Binary } else { Notation::Decimal };
        (name.to_owned(), Quantity { nanos, notation }.to_string().into())
    };
    let request: Map<_, _> = total.into_iter().filter(|(_, nanos)| *nanos > 0).map(written).collect();
    let node_claim = without_empty_fields([
        ("nodeSelector", pod["nodeSelector"].clone()),
        ("tolerations", pod["tolerations"].clone()),
        ("hardNodeAffinity", pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].clone()),
    ]);
    Ok(without_empty_fields([("nodeClaim", node_claim), ("resourceRequest", request.into())]))
}

/// Null if no field is left.
fn without_empty_fields<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let map: Value = fields.into_iter().filter(|(_, value)| !pointer::is_empty(value)).collect();
    if pointer::is_empty(&map) { Value::Null } else { map }
}

/// The objects that a Pod uses, or null if it uses none.
fn dependencies(pod: &Value, namespace: &str) -> Result<Value> {
    let mut used = BTreeSet::new();
    for (kind, path) in REFERENCES {
        let names = path.split(' ').fold(vec![pod], |values, step| match step {
            "*" => values.into_iter().flat_map(items).collect(),
            "containers" => ["containers", "initContainers", "ephemeralContainers"].map(|list| &pod[list]).into(),
            field => values.into_iter().map(|value| &value[field]).collect(),
        });
        used.extend(names.into_iter().filter_map(Value::as_str).map(|name| (kind, name)));
    }
    used.retain(|(kind, name)| !name.is_empty() && (*kind, *name) != ("ServiceAccount", "default"));
    if used.len() > MAX_DEPENDENCIES {
        return Err(Error::runtime(format!("a Pod uses more than {MAX_DEPENDENCIES} objects")));
    }
    let reference = |(kind, name)| json!({"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name});
    Ok(if used.is_empty() { Value::Null } else { used.into_iter().map(reference).collect() })
}
