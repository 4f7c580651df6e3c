//! Takes, renews and releases the Lease of one hub namespace.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::PostParams};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Office,
    ballot::{LEASE_NAME, Sighting, Verdict, holder},
};
use crate::messages::error_chain;

/// A Lease that cannot be released by then is left to expire.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// How a round went. Only a change is logged.
#[derive(PartialEq)]
enum Standing {
    Leading,
    Following(String),
    Foreign(String),
    /// Someone else wrote the Lease first.
    Outrun,
    /// The namespace is missing or being deleted, so it can hold no Lease.
    Closed,
    Failed(String),
}

pub(super) struct Campaign {
    office: Arc<Office>,
    namespace: String,
    leases: Api<Lease>,
    /// As we wrote it in the last round, which saves reading it.
    written: Option<Lease>,
    /// Whether the Lease may name us. A write can succeed without our hearing of it.
    may_hold: bool,
    seen: Option<Sighting>,
}

impl Campaign {
    pub fn new(office: Arc<Office>, namespace: String) -> Self {
        let leases = Api::namespaced(office.client.clone(), &namespace);
        Self { office, namespace, leases, written: None, may_hold: false, seen: None }
    }

    /// Runs until `quit`, releases the Lease, and returns the namespace.
    pub async fn run(mut self, quit: CancellationToken) -> String {
        quit.run_until_cancelled(self.contend()).await;
        self.office.fleet.step_down(&self.namespace);
        if self.may_hold {
            let namespace = &self.namespace;
            match timeout(RELEASE_PATIENCE, self.release()).await {
                Ok(Ok(())) => tracing::info!(namespace, "released the Lease"),
                Ok(Err(error)) => tracing::warn!(namespace, error = error_chain(&error), "cannot release the Lease"),
                Err(_) => tracing::warn!(namespace, error = "the hub does not answer", "cannot release the Lease"),
            }
        }
        self.namespace
    }

    async fn contend(&mut self) {
        let (office, mut last, mut led) = (self.office.clone(), None, false);
        loop {
            let turn = office.requests.acquire().await;
            // One request that hangs must leave time for another.
            let outcome = timeout(office.timing.renew_deadline / 2, self.round()).await;
            drop(turn);
            let standing = match outcome {
                Ok(Ok(standing)) => standing,
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => Standing::Outrun,
                Ok(Err(kube::Error::Api(status))) if is_closed(&status) => Standing::Closed,
                Ok(Err(error)) => Standing::Failed(error_chain(&error)),
                Err(_) => Standing::Failed("the hub does not answer".to_owned()),
            };
            match standing {
                Standing::Leading => {}
                // The term runs out by itself.
                Standing::Failed(_) => drop(office.failures.inc()),
                _ => office.fleet.step_down(&self.namespace),
            }
            let leads = office.fleet.leads(&self.namespace);
            if std::mem::replace(&mut led, leads) && !leads {
                tracing::warn!(namespace = self.namespace, "no longer leading");
            }
            if last.as_ref() != Some(&standing) {
                log(&self.namespace, last.insert(standing));
            }
            sleep(office.timing.retry_period).await;
        }
    }

    async fn round(&mut self) -> kube::Result<Standing> {
        if let Some(lease) = self.written.take() {
            match self.write(Some(lease)).await {
                // Someone has edited or deleted it, which need not end our term.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                outcome => return outcome,
            }
        }
        let lease = self.leases.get_opt(LEASE_NAME).await?;
        self.may_hold = lease.as_ref().and_then(holder) == Some(&self.office.candidate.identity);
        match self.office.candidate.judge(lease.as_ref(), &mut self.seen, Instant::now()) {
            Verdict::Take => self.write(lease).await,
            Verdict::Wait(holder) => Ok(Standing::Following(holder)),
            Verdict::Foreign(flag) => Ok(Standing::Foreign(flag)),
        }
    }

    /// The write is conditional on `old`, so of two candidates one fails.
    async fn write(&mut self, old: Option<Lease>) -> kube::Result<Standing> {
        let exists = old.is_some();
        let lease = self.office.candidate.sign(old.unwrap_or_default(), jiff::Timestamp::now());
        // The term counts from before the request. Others count from after it, so theirs ends later.
        let sent = Instant::now();
        self.may_hold = true;
        self.written = Some(match exists {
            true => self.leases.replace(LEASE_NAME, &params(), &lease).await?,
            false => self.leases.create(&params(), &lease).await?,
        });
        self.office.fleet.lead(&self.namespace, sent + self.office.timing.renew_deadline);
        Ok(Standing::Leading)
    }

    async fn release(&self) -> kube::Result<()> {
        let _turn = self.office.requests.acquire().await;
        let is_ours = |lease: &Lease| holder(lease) == Some(&self.office.candidate.identity);
        while let Some(mut lease) = self.leases.get_opt(LEASE_NAME).await?.filter(is_ours) {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.leases.replace(LEASE_NAME, &params(), &lease).await {
                // A renewal that was cut short has arrived after all.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }
}

fn params() -> PostParams {
    PostParams { field_manager: Some("fleetcast".to_owned()), ..PostParams::default() }
}

fn is_closed(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 404 || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

fn log(namespace: &str, standing: &Standing) {
    match standing {
        Standing::Leading => tracing::info!(namespace, "leading"),
        Standing::Following(holder) => tracing::info!(namespace, holder, "standing by"),
        Standing::Foreign(theirs) => tracing::error!(
            namespace,
            theirs,
            fix = "use the same flag, or stop those managers and delete the Lease fleetcast there",
            "not leading a namespace that belongs to managers with other flags"
        ),
        Standing::Outrun => {}
        Standing::Closed => tracing::info!(namespace, "not leading a namespace that is missing or being deleted"),
        Standing::Failed(error) => tracing::warn!(namespace, error, "cannot take or renew the Lease"),
    }
}
