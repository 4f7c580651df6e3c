//! Leaves out the fields of a manifest that the member does not know, for a hub whose contract is to deliver the rest.

use serde_json::Value;

use crate::{
    api::annotations::UNKNOWN_FIELDS,
    client::RequestError,
    object::{api_error::ApiError, pointer},
    work::{context::ObjectError, member_api::WriteMode, object_client::ObjectClient},
};

/// Removes the unknown fields from `body`, and names them in an annotation, so that their absence is no drift. Returns whether there were any.
///
/// A refused apply names only some of the fields, and by list keys. A refused create names all, by indices.
pub(super) async fn leave_out(client: &ObjectClient<'_>, body: &mut Value) -> Result<bool, ObjectError> {
    let trial = client.create(body, WriteMode::DryRun).await?;
    let paths =
        trial.as_ref().err().and_then(RequestError::api_error).map(ApiError::unknown_fields).unwrap_or_default();
    let pointers = Vec::from_iter(paths.iter().filter_map(|path| pointer_of(body, path)));
    if pointers.is_empty() {
        return Ok(false);
    }
    pointers.iter().for_each(|unknown| drop(pointer::remove(body, unknown)));
    let fields = Value::from(pointers).to_string();
    tracing::info!(object = client.identity.to_string(), fields, "leaving out fields that the member does not know");
    pointer::annotate(body, UNKNOWN_FIELDS, fields);
    Ok(true)
}

/// The JSON pointer for a path such as `spec.rules[0].host`. A key may have dots itself.
fn pointer_of(value: &Value, path: &str) -> Option<String> {
    let below = |segment: &str, value: &Value, rest: &str| {
        let rest =
            if rest.is_empty() { String::new() } else { pointer_of(value, rest.strip_prefix('.').unwrap_or(rest))? };
        Some(format!("/{}{rest}", pointer::escape(segment)))
    };
    match value {
        Value::Array(items) => {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            below(index, items.get(index.parse::<usize>().ok()?)?, rest)
        }
        Value::Object(fields) => fields.iter().find_map(|(key, field)| {
            let rest = path.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
            below(key, field, rest)
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_servers_path_is_found_through_lists_and_keys_with_dots() {
        let body = json!({"spec": {"a": {"c": 1}, "a.b/c": {"d": 1}, "ab": 1, "rules": [{}, {"host": 1}]}});
        for (path, expected) in [
            ("spec.ab", Some("/spec/ab")),
            ("spec.a.b/c.d", Some("/spec/a.b~1c/d")),
            ("spec.rules[1].host", Some("/spec/rules/1/host")),
            ("spec.rules[0].host", None),
        ] {
            assert_eq!(pointer_of(&body, path).as_deref(), expected, "{path}");
        }
    }
}
