//! Converts between JSON and CEL, and has the functions that only expressions over values may call.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use cel::{
    ExecutionError,
    common::{
        types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::{CowVal, Val},
    },
};
use serde_json::{Number, Value};

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// As in Kubernetes, a field that is null counts as missing.
pub(super) fn to_cel(value: &Value) -> Box<dyn Val + '_> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Box::new(CelInt::from(integer)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(to_cel).collect::<Vec<_>>())),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            let entries = present.map(|(key, value)| (CelMapKey::from(key.as_str()), to_cel(value)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

/// `None` for what JSON cannot hold, such as bytes, an optional or an infinite number.
pub(super) fn from_cel(value: &dyn Val) -> Option<Value> {
    if let Some(text) = value.downcast_ref::<CelString>() {
        Some(text.inner().into())
    } else if let Some(number) = value.downcast_ref::<CelInt>() {
        Some((*number.inner()).into())
    } else if let Some(number) = value.downcast_ref::<CelUInt>() {
        Some((*number.inner()).into())
    } else if let Some(number) = value.downcast_ref::<CelDouble>() {
        Number::from_f64(*number.inner()).map(Value::Number)
    } else if let Some(truth) = value.downcast_ref::<CelBool>() {
        Some((*truth.inner()).into())
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|item| from_cel(&**item)).collect()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let mut entries = Vec::from_iter(map.iter());
        entries.sort_unstable_by_key(|(key, _)| *key);
        let name_of = |key: &CelMapKey| Some(key.inner().downcast_ref::<CelString>()?.inner().to_owned());
        entries.into_iter().map(|(key, value)| name_of(key).zip(from_cel(&**value))).collect()
    } else {
        value.downcast_ref::<CelNull>().map(|_| Value::Null)
    }
}

/// The range of a loop. A map's keys come in a random order, which would give another manifest each time.
pub(super) fn in_order<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let range = arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let Some(map) = range.downcast_ref::<CelMap>() else { return Ok(range) };
    let mut keys = Vec::from_iter(map.inner().keys());
    keys.sort_unstable();
    Ok(CowVal::owned(CelList::from(Vec::from_iter(keys.into_iter().map(|key| key.inner().clone_as_boxed())))))
}

pub(super) fn encode_json<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let json = arguments.first().and_then(|value| from_cel(&**value));
    let json = json.ok_or_else(|| ExecutionError::function_error("json.encode", "not JSON"))?;
    Ok(CowVal::owned(CelString::from(json.to_string())))
}

pub(super) fn encode_base64<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let bytes = arguments.first().and_then(|value| match value.downcast_ref::<CelString>() {
        Some(text) => Some(text.inner().as_bytes()),
        None => value.downcast_ref::<CelBytes>().map(CelBytes::inner),
    });
    let bytes = bytes.ok_or_else(|| ExecutionError::function_error("base64.encode", "not a string"))?;
    Ok(CowVal::owned(CelString::from(STANDARD.encode(bytes))))
}
