//! Puts payloads on the hub, with no right on them but `create`. Any other verb would return a Secret's data.
//!
//! A payload is used again only while the Work names it, so the manager cannot be about to delete it. In every other
//! case `apply` creates a payload under a new name.

use fleetcast_actors::api::annotations::COLLECT;
use fleetcast_actors::internal::EncodedPayload;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::key::{Error, PayloadKey};

use crate::cli::server::{self, Objects, Server};

/// The payloads of one run of `apply`, across its attempts to write the Work.
pub struct Upload<'a> {
    secrets: Objects<Secret>,
    bundle: &'a str,
    payloads: &'a [EncodedPayload],
    /// The new names that this run has stored payloads under.
    created: Vec<String>,
}

impl<'a> Upload<'a> {
    pub fn new(hub: &Server, bundle: &'a str, payloads: &'a [EncodedPayload]) -> Self {
        Self { secrets: hub.objects(), bundle, payloads, created: Vec::new() }
    }

    /// Makes sure that the hub has each payload, and returns their names. `in_use` is what the Work names now.
    pub async fn store(&mut self, in_use: &[String]) -> Result<Vec<String>, Error> {
        if self.payloads.is_empty() {
            return Ok(Vec::new());
        }
        let key = PayloadKey::of_namespace(&self.secrets).await?;
        let mut names = Vec::new();
        for payload in self.payloads {
            let mut known = in_use.iter().chain(&self.created);
            let name = match known.find(|name| key.is_name_of(name, self.bundle, payload.json())) {
                Some(name) => name.clone(),
                None => {
                    let name = key.unique_name(self.bundle, payload.json())?;
                    self.created.push(name.clone());
                    name
                }
            };
            match self.create_if_missing(payload.secret(&name)).await {
                // A full quota refuses even a name that exists. The Work already names this payload, so none is needed.
                Err(error) if error.is_over_quota() && in_use.contains(&name) => {}
                created => created?,
            }
            names.push(name);
        }
        Ok(names)
    }

    async fn create_if_missing(&self, mut secret: Secret) -> Result<(), server::Error> {
        // The dry run tells whether the name exists, and the time on the hub's own clock.
        let empty = Secret { data: None, ..secret.clone() };
        let create = async {
            if let Some(now) = self.secrets.create_dry_run(&empty).await?.creation_timestamp() {
                secret.annotations_mut().insert(COLLECT.to_owned(), now.0.to_string());
            }
            self.secrets.put(&secret).await
        };
        match create.await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    }
}
