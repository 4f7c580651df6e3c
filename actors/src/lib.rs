//! An actor runtime that delivers Kubernetes objects from a hub to member clusters, keeps them as declared, and reports
//! back.
//!
//! ```text
//! hub adapter ──▶ hub cache ──▶ Fleet ──▶ Cluster (one for each member)
//!      ▲                                    ├─ Informer (one for each resource) ──▶ subscriptions
//!      │                                    │     │ Consult, Wake    ▲ claims, replies
//!      └──────── record, status ─────────── └─ Work (one for each Work)
//! ```
//!
//! The native hub also runs one actor for each WorkSet, which writes Works to the hub and combines their statuses.
//!
//! Start with [`Fleet::builder`], and give it an [`InProcessHub`], which needs no CRDs, or a [`NativeHub`].

pub mod api;
mod client;
mod cluster;
mod context;
#[cfg(all(doctest, feature = "sandbox"))]
mod doc_pages;
mod fleet;
mod hub;
mod hub_api;
mod informer;
#[doc(hidden)]
pub mod internal;
mod object;
mod rules;
mod runtime;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod work;
mod workset;

pub use actix;
pub use client::ResourceInfo;
pub use context::{ActorSnapshot, MemberSnapshot, WorkSnapshot};
pub use fleet::{Fleet, FleetBuilder, FleetStore, FleetSubscription, Member, Snapshot, StartError, WorkSetSnapshot};
pub use hub::{
    HubConfig, KarmadaHub, NativeHub,
    in_process::{
        FileStore, InProcessError, InProcessHub, IntentStore, MemberConfig, MemoryStore, StatusChange, StoreError,
    },
};
pub use informer::{Event, InformerSnapshot, Interest, Object, Subscription, SyncState};
pub use k8s_openapi;
pub use kube;
pub use prometheus_client;
pub use rules::{kind_rules::KindRules, status::combine::Statuses};
pub use serde_json;
