//! Probes, metrics and the actor tree.

use std::sync::Arc;

use axum::{Json, Router, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use fleetcast_actors::Fleet;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, fleet: Fleet, registry: Registry, actors_endpoint: bool) {
    let registry = Arc::new(registry);
    let metrics = async move || {
        // A scrape visits every Work. It runs on a blocking thread, so that the probes are not delayed.
        let scrape = tokio::task::spawn_blocking(move || {
            let mut text = String::new();
            encode(&mut text, &registry).ok().map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
        });
        scrape.await.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    };
    let ready = {
        let fleet = fleet.clone();
        async move || match fleet.is_synced() {
            _ if fleet.is_locked_out() => {
                (StatusCode::SERVICE_UNAVAILABLE, "the hub refuses the credentials; see the log\n")
            }
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the hub has not been listed yet; see the log\n"),
        }
    };
    let mut routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
    if actors_endpoint {
        routes = routes.route("/actors", get(async move || Json(fleet.snapshot().await)));
    }
    if let Ok(addr) = listener.local_addr() {
        tracing::info!(%addr, "serving http");
    }
    axum::serve(listener, routes).await.ok();
}
