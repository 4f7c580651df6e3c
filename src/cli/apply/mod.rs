//! `fleetcast apply`: stores a bundle as a Work or a WorkSet.

mod guard;
mod key;
mod removals;
mod upload;

use std::path::PathBuf;

use fleetcast_actors::api::MemberCluster;
use fleetcast_actors::internal::EncodedPayload;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use self::guard::GuardArgs;
use self::key::PayloadKey;
use self::upload::Upload;
pub use self::upload::upload_for_preview;
use super::Outcome;
use super::bundle::{BundleArgs, Input, Packed};
use super::delivery::{Delivery, MAX_ATTEMPTS};
use super::output::{self, Format, count};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    guard: GuardArgs,
    /// Print the objects and send nothing
    #[arg(long, value_name = "client", value_parser = ["client"], hide_possible_values = true, conflicts_with = "wait")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<String>,
    /// With --dry-run, name payloads with the secret key in this file, so that each run prints the same bytes
    #[arg(long, value_name = "FILE", requires = "dry_run", value_hint = clap::ValueHint::FilePath)]
    payload_key: Option<PathBuf>,
    /// Print the Work or WorkSet in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    bundle: BundleArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(mut args: ApplyArgs) -> Outcome {
    if args.dry_run.is_some() {
        let input = args.bundle.read(None).await?;
        let payload_names = args.dry_run_names(&input.packed)?;
        let delivery = args.bundle.desired(None, &input.packed, &payload_names)?;
        input.print_notes(&delivery);
        return args.print_objects(&input.packed, &payload_names, &delivery);
    }

    let (input, hub) = args.bundle.read_and_connect(&args.connection).await?;
    let (delivery, change) = args.send(&hub, &input).await?;
    input.print_notes(&delivery);
    match args.output {
        Some(format) => format.print(&delivery)?,
        None => output::report(&format!("{} {change} ({})", delivery.title(), count(input.objects.len(), "object"))),
    }
    warn_if_idle(&hub, &delivery).await;
    Ok(args.wait.until(&hub, &delivery, Goal::Delivered).await?)
}

impl ApplyArgs {
    /// The payload names for a dry run. A dry run cannot read the hub's key, but its output may be applied unchanged,
    /// so the names must not reveal a Secret.
    fn dry_run_names(&self, packed: &Packed) -> Result<Vec<String>, key::Error> {
        let contents = packed.payloads.iter().map(EncodedPayload::json);
        let key = match &self.payload_key {
            Some(file) => PayloadKey::from_file(file)?,
            None if packed.has_secrets => {
                output::hint("the bundle has Secrets, so its payloads get new names in each run (see --payload-key)");
                PayloadKey::random()?
            }
            None => return Ok(contents.map(|content| names::hashed(&self.bundle.name, content)).collect()),
        };
        Ok(contents.map(|content| key.stable_name(&self.bundle.name, content)).collect())
    }

    fn print_objects(&self, packed: &Packed, payload_names: &[String], delivery: &Delivery) -> Outcome {
        let secrets = packed.payloads.iter().zip(payload_names).map(|(payload, name)| json!(payload.secret(name)));
        let mut objects: Vec<_> = secrets.chain([json!(delivery)]).collect();
        if let Some(namespace) = &self.connection.namespace {
            objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!(namespace));
        }
        match self.output {
            Some(Format::Json) => Format::Json.print(&output::list(objects))?,
            Some(Format::Yaml) | None => output::print_yaml(&objects)?,
        }
        Ok(())
    }

    /// Stores the payloads, and then the Work or WorkSet. Also returns the word that reports the change.
    async fn send(&self, hub: &Server, input: &Input) -> Outcome<(Delivery, &'static str)> {
        let packed = &input.packed;
        let mut upload = Upload::new(hub, &self.bundle.name, &packed.payloads);
        let (mut attempts, mut guarded) = (1, None);
        loop {
            let current = self.bundle.current(hub).await?;
            // Check for errors before any payload is uploaded.
            let desired = self.bundle.desired(current.clone(), packed, &[])?;
            if let Some(current) = &current {
                // A retry after a status write must not ask again. Another spec may have other objects.
                let spec = Some((current.meta().uid.clone(), current.meta().generation));
                if std::mem::replace(&mut guarded, spec.clone()) != spec {
                    self.guard.check(hub, current, desired, input, self.bundle.reads_standard_input()).await?;
                }
            }
            // These payloads can be reused safely: if the Work stops naming them meanwhile, the write below conflicts.
            let sources = current.iter().flat_map(|current| &current.template().manifests_from);
            let in_use: Vec<String> = sources.map(|source| source.secret_ref.name.clone()).collect();
            let payload_names = upload.store(&in_use).await?;
            let desired = self.bundle.desired(current.clone(), packed, &payload_names)?;
            if current.as_ref() == Some(&desired) {
                return Ok((desired, "unchanged"));
            }
            match desired.put(hub).await {
                Err(error) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => attempts += 1,
                stored => {
                    let change = if current.is_some() { "configured" } else { "created" };
                    return Ok((stored?, change));
                }
            }
        }
    }
}

/// Warns if the bundle is suspended, is paused, or matches no member. The last check is skipped if the members cannot
/// be listed.
async fn warn_if_idle(hub: &Server, delivery: &Delivery) {
    if delivery.is_suspended() {
        let or_schedule =
            if delivery.has_suspend_annotation() { "`" } else { " --for 2h`, or until its schedule wakes it" };
        output::hint(&format!("it stays suspended until `fleetcast resume {}{or_schedule}", delivery.name()));
    }
    if delivery.is_paused() {
        output::hint(&format!("delivery is paused until `fleetcast unpause {}`", delivery.name()));
    }
    let Ok(members) = hub.objects::<MemberCluster>().list(ListParams::default()).await else { return };
    let is_suspended = |member: &&MemberCluster| delivery.targets(member) && delivery.is_suspended_on(member);
    if let Some(member) = members.iter().find(is_suspended).filter(|_| !delivery.is_suspended()) {
        output::hint(&format!(
            "its workloads do not start on members that are suspended, such as {}",
            member.name_any()
        ));
    }
    if !members.iter().any(|member| delivery.targets(member)) {
        let names: Vec<String> = members.iter().map(ResourceExt::name_any).collect();
        output::warn(&format!("no member matches yet; namespace {:?} has {}", hub.namespace, some_of(&names)));
    }
}
