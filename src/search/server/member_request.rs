//! The requests that search passes on to a member, for what it does not cache.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fleetcast_actors::Member;
use fleetcast_actors::internal::separate_client;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::messages::{error_chain, one_line};
use crate::search::api_error::ApiError;

pub const MEMBER_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OPEN: usize = 128;
const MAX_STATUS_BYTES: usize = 16 << 10;

/// Limits the open requests of each hub namespace, so that one tenant cannot use up another's.
#[derive(Default)]
pub struct MemberRequests(Mutex<HashMap<String, Weak<Semaphore>>>);

impl MemberRequests {
    pub fn permit(&self, hub_namespace: &str, weight: u32) -> Result<OwnedSemaphorePermit, ApiError> {
        let mut all = self.0.lock();
        all.retain(|_, permits| permits.strong_count() > 0);
        let permits = all.get(hub_namespace).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(MAX_OPEN).into());
        all.insert(hub_namespace.to_owned(), Arc::downgrade(&permits));
        permits.try_acquire_many_owned(weight).map_err(|_| {
            let message = format!("search streams at most {MAX_OPEN} logs of a hub namespace at once: try again later");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }
}

/// A response that keeps its permit until it is sent.
pub struct Permitted {
    bytes: String,
    _permit: OwnedSemaphorePermit,
}

impl Permitted {
    pub fn bytes(bytes: String, permit: OwnedSemaphorePermit) -> Bytes {
        Bytes::from_owner(Self { bytes, _permit: permit })
    }
}

impl AsRef<[u8]> for Permitted {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_bytes()
    }
}

/// `text` as one segment of a path.
pub fn segment(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// Sends a GET for `resource` on a connection of its own, so that a body that is not read delays no other request.
pub async fn get(member: &Member, resource: &str, path_and_query: &str) -> Result<Body, ApiError> {
    let name = member.name();
    let unavailable = |cause: &str| {
        // Such a cause can name addresses in the member's network, so only the log has it.
        tracing::warn!(
            namespace = member.namespace(),
            member = name,
            resource,
            cause,
            "search cannot read from a member"
        );
        ApiError::unavailable(format!("member {name} did not give {resource}; the manager's log says why"))
    };
    let client =
        separate_client(member).ok_or_else(|| ApiError::unavailable(format!("member {name} is unreachable")))?;
    let request = Request::get(path_and_query).body(Body::empty()).map_err(|error| unavailable(&error.to_string()))?;
    let exchange = async {
        let (head, body) = client.send(request).await.map_err(|error| unavailable(&error_chain(&error)))?.into_parts();
        if head.status == StatusCode::OK {
            return Ok(body);
        }
        let body = Limited::new(body, MAX_STATUS_BYTES).collect().await.unwrap_or_default().to_bytes();
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = one_line(status["message"].as_str().unwrap_or(head.status.as_str()), 1024);
        Err(match head.status {
            // These are about the request, such as a container that has not started.
            code @ (StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY) => {
                ApiError::new(code, format!("member {name}: {message}"))
            }
            StatusCode::FORBIDDEN => ApiError::new(
                StatusCode::FORBIDDEN,
                format!("the hub's credentials for member {name} may not read {resource}"),
            ),
            _ => unavailable(&message),
        })
    };
    tokio::time::timeout(MEMBER_TIMEOUT, exchange)
        .await
        .unwrap_or_else(|_| Err(unavailable("it did not answer in time")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_hub_namespace_holds_no_other() {
        let requests = MemberRequests::default();
        let open = requests.permit("one", MAX_OPEN.try_into().unwrap()).unwrap();
        assert_eq!(requests.permit("one", 1).unwrap_err().code, 429);
        assert!(requests.permit("other", 1).is_ok());
        drop(open);
        assert!(requests.permit("one", 1).is_ok());
    }
}
