//! The harness of the end-to-end tests. A test starts from a [`Fixture`], whose helpers panic on failure.
//!
//! ```text
//! let t = Fixture::new().await;
//! let settings = config_map("settings", json!({"mode": "fast"}));
//! t.create_work("web", json!({"manifests": [settings]})).await;
//! t.wait_condition("web", "Applied", "True").await;
//! assert_eq!(t.a.read(&settings).await["data"]["mode"], "fast");
//! t.assert_at_rest().await;
//! ```

mod annotations;
pub mod chart;
mod fixture;
mod inspect;
pub mod kubelet;
mod manager;
pub mod manifests;
mod members;
pub mod payloads;
pub mod progress;
pub mod proxy;
pub mod requests;
pub mod rollouts;
mod second_hub;
mod servers;
mod site;
mod wait;
mod works;

pub use annotations::*;
pub use fixture::Fixture;
pub use inspect::{entry, says, uid};
pub use manager::Manager;
pub use manifests::*;
pub use second_hub::SecondHub;
pub use servers::{grant_manager_rights, shared_sandbox, shared_workloads};
pub use site::Site;
pub use wait::{eventually, retry};
pub use works::condition;
