//! The requests that search passes on to a member, for what it does not cache.

use std::time::Duration;

use fleetcast_actors::Member;
use fleetcast_actors::internal::separate_client;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::messages::{error_chain, one_line};
use crate::search::api_error::ApiError;

pub const MEMBER_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_STATUS_BYTES: usize = 16 << 10;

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
