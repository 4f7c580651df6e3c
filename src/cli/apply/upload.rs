//! Uploads payloads to the hub. Only the verb `create` is used on payloads, because any other verb would return a
//! Secret's data.
//!
//! An existing payload is reused only while the Work names it, because the manager may be about to delete any other
//! payload. Otherwise `apply` creates a payload under a new name.

use fleetcast_actors::api::{PREVIEW_PAYLOAD_PREFIX, annotations::COLLECT};
use fleetcast_actors::internal::EncodedPayload;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::key::{Error, PayloadKey, random};
use crate::cli::server::{self, Objects, Server};
use crate::names::hex;

/// The payloads of one run of `apply`, across its attempts to write the Work.
pub struct Upload<'a> {
    secrets: Objects<Secret>,
    bundle: &'a str,
    payloads: &'a [EncodedPayload],
    /// The names of the payloads that this run has created.
    created: Vec<String>,
}

impl<'a> Upload<'a> {
    pub fn new(hub: &Server, bundle: &'a str, payloads: &'a [EncodedPayload]) -> Self {
        Self { secrets: hub.objects(), bundle, payloads, created: Vec::new() }
    }

    /// Makes sure that the hub has each payload, and returns the payloads' names. `in_use` lists the payloads that the
    /// Work names now.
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
            match create_if_missing(&self.secrets, payload.secret(&name)).await {
                // A full quota refuses a create even if the Secret exists. The Work already names this payload, so no
                // new Secret is needed.
                Err(error) if error.is_over_quota() && in_use.contains(&name) => {}
                created => created?,
            }
            names.push(name);
        }
        Ok(names)
    }
}

/// Stores the payloads under names of their own, which the manager collects after the Preview. Returns the names.
pub async fn upload_for_preview(hub: &Server, payloads: &[EncodedPayload]) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for payload in payloads {
        let name = format!("{PREVIEW_PAYLOAD_PREFIX}{}", hex(&random::<16>()?));
        create_if_missing(&hub.objects(), payload.secret(&name)).await?;
        names.push(name);
    }
    Ok(names)
}

async fn create_if_missing(secrets: &Objects<Secret>, mut secret: Secret) -> Result<(), server::Error> {
    // The dry run fails if the Secret exists. Otherwise its reply has the time by the hub's clock.
    let empty = Secret { data: None, ..secret.clone() };
    let create = async {
        if let Some(now) = secrets.create_dry_run(&empty).await?.creation_timestamp() {
            secret.annotations_mut().insert(COLLECT.to_owned(), now.0.to_string());
        }
        secrets.put(&secret).await
    };
    match create.await {
        Err(error) if !error.is_already_exists() => Err(error),
        _ => Ok(()),
    }
}
