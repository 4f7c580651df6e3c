//! An actor runtime that delivers Kubernetes objects from a hub to member clusters, keeps them as declared, and reports
//! back.
//!
//! ```text
//! hub adapter ──▶ directory ──▶ Fleet ──▶ Cluster (one for each member)
//!      ▲                                    ├─ Informer (one for each resource) ──▶ subscriptions
//!      │                                    │     │ Consult, Wake    ▲ claims, replies
//!      └──────── intent, status ─────────── └─ Work (one for each Work)
//! ```
//!
//! The native hub also runs one actor for each WorkSet, which writes Works to the hub and combines their statuses.
//!
//! Start with [`Fleet::builder`], and give it an [`InProcessHub`], which needs no CRDs, or a [`NativeHub`].

pub mod api;
mod boundary;
mod client;
mod cluster;
#[cfg(all(doctest, feature = "sandbox"))]
mod doc_pages;
mod fleet;
mod hub;
mod informer;
mod rules;
mod runtime;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod work;
mod workset;

pub use client::ResourceInfo;
pub use cluster::{ActorSnapshot, MemberSnapshot};
pub use fleet::{Fleet, FleetBuilder, FleetStore, FleetSubscription, Member, Snapshot, StartError, WorkSetSnapshot};
pub use hub::in_process::{
    FileStore, InProcessError, InProcessHub, IntentStore, MemberConfig, MemoryStore, StatusChange, StoreError,
};
pub use hub::{HubConfig, KarmadaHub, NativeHub};
pub use informer::{Event, InformerSnapshot, Interest, Object, Subscription, SyncState};
pub use rules::{aggregate::Statuses, policy::KindRules};
pub use work::WorkSnapshot;
pub use {actix, k8s_openapi, kube, prometheus_client, serde_json};
