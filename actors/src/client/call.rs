//! The description of one request.

use bytes::Bytes;
use http::{Method, Request, header};
use kube::{
    api::{DeleteParams, Preconditions},
    client::Body,
};
use serde::Serialize;

use super::RequestError;

const JSON: &str = "application/json";
/// Unlike kube's media types, these two fall back to whole objects if a server cannot leave the bodies out.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One request. Unlike a request that kube builds, a `Call` can be sent again, and takes query parameters later.
pub(crate) struct Call {
    method: Method,
    path: String,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), content_type: JSON, accept: JSON, body: Bytes::new() }
    }

    fn with_body(method: Method, path: String, content_type: &'static str, body: &impl Serialize) -> Self {
        // Only maps with keys that are not strings fail to serialize, and we have none.
        let body = serde_json::to_vec(body).unwrap_or_default().into();
        Self { method, path, content_type, accept: JSON, body }
    }

    pub fn post(path: String, object: &impl Serialize) -> Self {
        Self::with_body(Method::POST, path, JSON, object)
    }

    pub fn put(path: String, object: &impl Serialize) -> Self {
        Self::with_body(Method::PUT, path, JSON, object)
    }

    pub fn apply(path: String, object: &impl Serialize) -> Self {
        let mut call = Self::with_body(Method::PATCH, path, "application/apply-patch+yaml", object);
        call.body = escape_for_yaml(call.body);
        call
    }

    pub fn json_patch(path: String, operations: &impl Serialize) -> Self {
        Self::with_body(Method::PATCH, path, "application/json-patch+json", operations)
    }

    pub fn merge_patch(path: String, patch: &impl Serialize) -> Self {
        Self::with_body(Method::PATCH, path, "application/merge-patch+json", patch)
    }

    /// Deletes the object only if the UID matches. The garbage collector deletes the dependents in the background.
    pub fn delete(path: String, uid: &str) -> Self {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        Self::with_body(Method::DELETE, path, JSON, &DeleteParams::background().preconditions(preconditions))
    }

    /// Deletes the object only if the UID and the resourceVersion match.
    pub fn delete_version(path: String, uid: &str, resource_version: &str) -> Self {
        let preconditions =
            Preconditions { uid: Some(uid.to_owned()), resource_version: Some(resource_version.to_owned()) };
        Self::with_body(Method::DELETE, path, JSON, &DeleteParams::default().preconditions(preconditions))
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.path.push(if self.path.contains('?') { '&' } else { '?' });
        self.path.push_str(key);
        self.path.push('=');
        self.path.extend(form_urlencoded::byte_serialize(value.as_bytes()));
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Asks for only the metadata of the object, since a whole object can be large.
    pub fn metadata_only(self) -> Self {
        self.accept(METADATA_ONLY)
    }

    /// Asks for only the metadata of each item of a list.
    pub fn metadata_list(self) -> Self {
        self.accept(METADATA_LIST)
    }

    pub(super) fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    pub(super) fn to_request(&self) -> Result<Request<Body>, RequestError> {
        let mut request = Request::builder().method(&self.method).uri(&self.path).header(header::ACCEPT, self.accept);
        if !self.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, self.content_type);
        }
        request.body(self.body.clone().into()).map_err(|error| RequestError::from_transport(&error))
    }
}

/// The server reads an apply as YAML, which refuses or changes some characters that JSON takes unescaped.
fn escape_for_yaml(json: Bytes) -> Bytes {
    let needs_escape =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let Some(text) = str::from_utf8(&json).ok().filter(|text| text.contains(needs_escape)) else { return json };
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}
