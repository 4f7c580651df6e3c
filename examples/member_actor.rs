//! An actor for each member, which reports the ConfigMaps that come and go there until you press Ctrl-C.
//!
//! ```sh
//! cargo run --example member_actor -- east=east.kubeconfig west=west.kubeconfig
//! ```

use std::collections::HashSet;

use fleetcast_actors::{
    Event, Fleet, Interest, Member, MemberConfig, Object, SyncState,
    actix::{Actor, AsyncContext, Context, StreamHandler},
    k8s_openapi::api::core::v1::ConfigMap,
};

/// The actor's state needs no lock. A panic loses only this member's count, and the restarted actor counts again.
struct Census {
    member: Member,
    uids: HashSet<String>,
}

impl Actor for Census {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(self.member.subscribe(Interest::metadata_of::<ConfigMap>()));
    }
}

impl StreamHandler<Event> for Census {
    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        let path = |object: &Object| format!("{}/{}", object.namespace().unwrap_or_default(), object.name());
        let news = match event {
            Event::Applied(object) if self.uids.insert(object.uid().to_owned()) => format!("+ {}", path(&object)),
            Event::Deleted(object) if self.uids.remove(object.uid()) => format!("- {}", path(&object)),
            Event::State(SyncState::Synced) => format!("synced, with {} ConfigMaps", self.uids.len()),
            Event::State(SyncState::Stale(why)) => format!("stale: {why}"),
            _ => return,
        };
        println!("{}: {news}", self.member.name());
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut members = Vec::new();
    for argument in std::env::args().skip(1) {
        let (name, kubeconfig) = argument.split_once('=').ok_or("give each cluster as NAME=KUBECONFIG")?;
        members.push((name.to_owned(), MemberConfig::from_file(kubeconfig).await?));
    }
    let census = |member, _: &mut _| Census { member, uids: HashSet::new() };
    let fleet = Fleet::builder().member_actor("census", census).start(members).await?;
    tokio::signal::ctrl_c().await?;
    fleet.shutdown().await;
    Ok(())
}
