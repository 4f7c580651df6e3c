//! The order of a delivery: dependencies, hooks and waves.

mod dependencies;
mod hooks;
mod waves;

use serde_json::{Value, json};

use crate::harness::*;

fn in_wave(wave: i32, object: Value) -> Value {
    annotated(object, "fleetcast.io/wave", &wave.to_string())
}

/// An object that stays after its deletion until [`release`] is called.
fn slow_to_go(object: Value) -> Value {
    merged(object, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

async fn wait_terminating(site: &Site, object: &Value) {
    site.wait(object, "to be terminating", |live| live["metadata"]["deletionTimestamp"].is_string()).await;
}

async fn release(site: &Site, object: &Value) {
    site.patch(object, json!({"metadata": {"finalizers": null}})).await;
}

async fn is_untouched(site: &Site, object: &Value) -> bool {
    site.get(object).await.is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
}
