//! An actor runtime for operators of many Kubernetes clusters. It reconciles any kind on every member, and delivers
//! objects from a hub to the members, keeps them as declared, and reports back.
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
//! A [`Controller`] runs one more actor for each member. That actor reads subscriptions, and starts your reconciles.
//!
//! Start with [`Fleet::builder`]. Give it a [`MemberProvider`] to run controllers. To deliver Works too, give it an
//! [`InProcessHub`], which needs no CRDs, or a [`NativeHub`]. With several replicas, add a [`LeaderElection`].

pub mod api;
mod client;
mod cluster;
mod context;
mod controller;
#[cfg(all(doctest, feature = "sandbox"))]
mod doc_pages;
mod election;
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
pub use context::{ActorSnapshot, ControllerSnapshot, MemberSnapshot, WorkSnapshot};
pub use controller::{Cluster, Controller, Objects, ReadError, Store};
pub use election::{ElectionError, Leader, LeaderElection, NamespaceLeases};
pub use fleet::{
    Fleet, FleetBuilder, FleetStore, FleetSubscription, Member, MemberEvent, Snapshot, StartError, WorkSetSnapshot,
};
pub use hub::{
    HubConfig, InterpreterFolderError, KarmadaHub, NativeHub,
    in_process::{
        FileStore, InProcessError, InProcessHub, IntentStore, MemberConfig, MemoryStore, StatusChange, StoreError,
    },
    provided::{KubeconfigContexts, KubeconfigSecrets, MemberProvider, MemberUpdate},
};
pub use informer::{Event, InformerSnapshot, Interest, Object, Subscription, SyncState};
pub use k8s_openapi;
pub use kube;
pub use prometheus_client;
pub use rules::{kind_rules::KindRules, status::combine::Statuses};
pub use serde_json;
