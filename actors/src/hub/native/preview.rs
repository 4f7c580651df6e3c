//! One preview: makes the Work that each member would have, as the hub would, and has each member's actor try it.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{sync::Mutex, time::sleep};

use super::{
    Native,
    payload::{Payload, manifests_of, manifests_of_set},
    payload_user::SetPayloadUser,
    work_sets::WorkSets,
    works::{DeclaredSpec, Works},
};
use crate::{
    api::{
        ManifestPatch, Membership, Override, PREVIEW_PAYLOAD_PREFIX, PreviewSpec, PreviewStatus, WorkSetSpec, WorkSpec,
        WorkTemplate,
    },
    hub_api::{OrphanRequest, ResourceMeta, WorkSource},
    object::{
        identity::{Key, fingerprint},
        size::size_of,
        text::clip,
    },
    rules::{
        manifest::Spec,
        preview::{
            guesses::Guess,
            may_expose_secret,
            results::{MemberPreview, Results},
        },
        values::SecretUse,
    },
    workset::{Delivery, PreviewTarget, SetPreview, SetSpec, WorkSetSource},
};

const MEMBERS_AT_ONCE: usize = 16;
/// The caches of Secrets wake actors, and a preview has none.
const SECRET_POLL: Duration = Duration::from_millis(20);

/// Dropping this releases the Secrets that the preview has had read.
pub(super) struct PreviewRun<'a> {
    hub: &'a Native,
    works: &'a Works<'a>,
    /// The two users of Secrets: the Preview's spec, and the Works that are made from it. No Work has a slash in its name.
    spec_user: Key,
    work_user: Key,
    only_removals: Cell<bool>,
    /// The Preview names a payload of Secrets that was not made for a preview. Its author may not know their values.
    names_stored_secrets: Cell<bool>,
    /// Held while one member's Work is made and rendered. Otherwise other tenants would wait for 16 members at once.
    turn: Mutex<()>,
}

impl Drop for PreviewRun<'_> {
    fn drop(&mut self) {
        for user in [&self.spec_user, &self.work_user] {
            self.works.payloads.set_uses(user, Vec::new());
            self.works.values.forget(user);
        }
    }
}

impl<'a> PreviewRun<'a> {
    pub fn new(hub: &'a Native, works: &'a Works<'a>, preview: &Key) -> Self {
        let user = |role: &str| Key::new(preview.namespace(), &format!("previews/{}/{role}", preview.name()));
        Self {
            hub,
            works,
            spec_user: user("spec"),
            work_user: user("works"),
            only_removals: Cell::new(false),
            names_stored_secrets: Cell::new(false),
            turn: Mutex::new(()),
        }
    }

    fn key(&self, name: &str) -> Key {
        Key::new(self.spec_user.namespace(), name)
    }

    /// Returns the status without its results, which together take at most `room` bytes. The error is for the status.
    pub async fn run(
        &self,
        sets: &WorkSets<'_>,
        spec: PreviewSpec,
        room: usize,
    ) -> Result<(PreviewStatus, Results), String> {
        self.only_removals.set(spec.only_removals);
        self.hub.runtime.guesses.lock().forget_old(Timestamp::now());
        let key = self.key(&spec.name);
        match (spec.work, spec.work_set) {
            (Some(work), None) => Ok((PreviewStatus::default(), self.of_work(key, work, room).await?)),
            (None, Some(set)) => self.of_set(sets, key, set, room).await,
            _ => Err("give either work or workSet".to_owned()),
        }
    }

    async fn of_work(&self, key: Key, mut spec: WorkSpec, room: usize) -> Result<Results, String> {
        self.read_payloads(&mut spec.template, &key).await?;
        check_patches(spec.template.patches.iter().cloned())?;
        let (member, stored) = (spec.cluster.clone(), self.hub.runtime.hub_cache.work(&key));
        if let Some(stored) = stored.as_ref().filter(|stored| stored.member.name() != member) {
            return Err(format!("the Work {} is for the member {}", key.name(), stored.member.name()));
        }
        let mut preview = self.ask_member(self.work_with(&key, spec, None).await).await;
        preview.result.membership = if stored.is_some() { Membership::Stay } else { Membership::Join };
        let mut results = Results::new(room);
        results.add(member, preview);
        Ok(results)
    }

    async fn of_set(
        &self,
        sets: &WorkSets<'_>,
        key: Key,
        mut spec: WorkSetSpec,
        room: usize,
    ) -> Result<(PreviewStatus, Results), String> {
        self.read_payloads(&mut spec.template, &SetPayloadUser::Actor.key(&key)).await?;
        check_patches(spec.template.patches.iter().cloned().chain(spec.overrides.iter().filter_map(Override::change)))?;
        let manifests = manifests_of_set(&self.works.payloads, &key, &spec).ok_or("its payloads have changed")?;
        let spec = Rc::new(SetSpec::new(Some(spec), manifests));
        let set = &match sets.get(&key) {
            Some(stored) if stored.meta.deleting => return Err(format!("the WorkSet {} is being deleted", key.name())),
            Some(stored) => WorkSetSource { spec, loading: false, ..Rc::unwrap_or_clone(stored) },
            None => WorkSetSource {
                meta: ResourceMeta::with_finalizer(key.clone(), 0),
                suspend: Default::default(),
                requests: Rc::default(),
                spec,
                loading: false,
            },
        };
        let read_secrets = |names: BTreeSet<&str>| self.works.values.read_for(&self.spec_user, names);
        let secret_use = if self.names_stored_secrets.get() {
            SecretUse::NoEntry
        } else {
            SecretUse::Only { entries: Box::default(), is_text_secret: false }
        };
        let SetPreview { targets, stages, matches_nothing } = loop {
            match SetPreview::new(&self.hub.runtime, set, sets.works_of(&key), secret_use.clone(), read_secrets).await?
            {
                Some(preview) => break preview,
                None => sleep(SECRET_POLL).await,
            }
        };
        let warnings = matches_nothing.then(|| "the selector matches no member, so nothing would change".to_owned());
        let status = PreviewStatus { stages, warnings: Vec::from_iter(warnings), ..PreviewStatus::default() };

        let mut results = Results::new(room.saturating_sub(size_of(&status) + r#","trimmed":true"#.len()));
        let try_target = |target: PreviewTarget| async move { (self.try_target(set, &target).await, target) };
        let mut previews = stream::iter(targets).map(try_target).buffer_unordered(MEMBERS_AT_ONCE);
        while let Some((mut preview, target)) = previews.next().await {
            preview.result.membership = target.membership;
            results.add(target.member, preview);
        }
        Ok((status, results))
    }

    /// Waits until the template's payloads have been read. A payload with the content of one that `user` has now is
    /// replaced by that one, which `fleetcast apply` would reuse. A payload's name can decide whether hooks run.
    async fn read_payloads(&self, template: &mut WorkTemplate, user: &Key) -> Result<(), String> {
        let payloads = &self.works.payloads;
        let mut in_use = payloads.named_by(user);
        let named = Vec::from_iter(template.manifests_from.iter().map(|source| self.key(&source.secret_ref.name)));
        let all = [&*named, &*in_use].concat();
        payloads.set_uses(&self.spec_user, all.clone());
        while all.iter().any(|payload| payloads.get(payload).is_none()) {
            sleep(SECRET_POLL).await;
        }
        let read = |payload: &Key| payloads.get(payload)?.ok();
        // This stops at the limit of a Work, so the loop below unpacks no payload past that limit.
        let unpack = |keys: &[Key]| manifests_of(&[], &Vec::from_iter(keys.iter().filter_map(read)));
        unpack(&named)?;
        if unpack(&in_use).is_err() {
            in_use.clear();
        }
        for name in template.manifests_from.iter_mut().map(|source| &mut source.secret_ref.name) {
            let Some(new) = read(&self.key(name)) else { continue };
            if new.has_secret() && !name.starts_with(PREVIEW_PAYLOAD_PREFIX) {
                self.names_stored_secrets.set(true);
                // A limit of size could show the length of such a value.
                if new.has_nested_secret_data() {
                    return Err(format!(
                        "a Secret in {name} has an entry that is no string; correct it, and apply again"
                    ));
                }
            }
            if let Some(same) =
                in_use.iter().find(|old| read(old).is_some_and(|found| self.is_known_as_same(old, &found, &new)))
            {
                same.name().clone_into(name);
            }
        }
        Ok(())
    }

    /// Whether the payload `old`, which has the name `key`, has the manifests of `new`. That tests a guess at its Secrets.
    fn is_known_as_same(&self, key: &Key, old: &Payload, new: &Payload) -> bool {
        let Some((old_manifests, new_manifests)) = old.manifests().zip(new.manifests()) else { return false };
        let is_same = old_manifests.iter().map(|found| found.json()).eq(new_manifests.iter().map(|found| found.json()));
        if !(old.has_secret() && new.has_secret()) {
            return is_same;
        }
        let guess = Guess { target: fingerprint(key), wrong_value: (!is_same).then(|| new.fingerprint()) };
        self.hub.runtime.guesses.lock().may_compare(key.namespace(), guess, Timestamp::now()) && is_same
    }

    async fn try_target(&self, set: &WorkSetSource, target: &PreviewTarget) -> MemberPreview {
        let turn = self.turn.lock().await;
        // Other tenants' events are handled between two members.
        tokio::task::yield_now().await;
        let work = match target.delivery(set) {
            Delivery::Blocked(why) => return MemberPreview::failed(clip(why)),
            Delivery::Write(spec) => self.work_with(&target.work, *spec, Some(set)).await,
            Delivery::Delete { on_delete, orphans, is_paused } => {
                let Some(stored) = self.hub.runtime.hub_cache.work(&target.work).filter(|work| !work.loading) else {
                    return MemberPreview::not_checked("its Work has just changed");
                };
                let mut work = Arc::unwrap_or_clone(stored);
                let spec = Arc::make_mut(&mut work.spec);
                (spec.on_delete, spec.paused) = (on_delete, is_paused);
                work.meta.deleting = true;
                if orphans {
                    work.meta.orphan_request = OrphanRequest::Annotation;
                }
                Some(work)
            }
        };
        drop(turn);
        self.ask_member(work).await
    }

    /// The Work `key` as it would be with `spec`. `None` if the stored Work is being deleted.
    async fn work_with(&self, key: &Key, spec: WorkSpec, set: Option<&WorkSetSource>) -> Option<WorkSource> {
        let member = self.key(&spec.cluster);
        let spec = self.render(key, &member, Arc::new(DeclaredSpec::of_work(spec))).await;
        match self.hub.runtime.hub_cache.work(key) {
            Some(stored) if stored.meta.deleting => None,
            Some(stored) => {
                let mut work = Arc::unwrap_or_clone(stored);
                work.meta.generation += i64::from(!has_same_manifests(&work.spec, &spec));
                Some(WorkSource { spec, loading: false, ..work })
            }
            None => {
                let suspend_options = set.map(|set| set.meta.suspend_options.clone()).unwrap_or_default();
                let meta = ResourceMeta { suspend_options, ..ResourceMeta::with_finalizer(key.clone(), 0) };
                let suspend = set.map(|set| set.suspend).unwrap_or_default();
                Some(WorkSource { meta, member, spec, loading: false, suspend, record: Default::default() })
            }
        }
    }

    async fn render(&self, work: &Key, member: &Key, declared: Arc<DeclaredSpec>) -> Arc<Spec> {
        loop {
            let spec = match (declared.may_be_slow_to_render(), self.hub.runtime.hub_cache.work(work)) {
                (true, Some(stored)) if stored.loading => None,
                (true, stored) => {
                    let computed = stored.and_then(|stored| Some(stored.spec.values.as_ref()?.secret_entries.clone()));
                    let secret_use = SecretUse::Only {
                        entries: computed.unwrap_or_default(),
                        is_text_secret: self.names_stored_secrets.get(),
                    };
                    self.works
                        .render_on_another_thread(&self.work_user, member.clone(), declared.clone(), secret_use)
                        .await
                }
                (false, _) => {
                    Some(self.works.assemble(&self.work_user, &declared)).filter(|(_, loading)| !loading).unzip().0
                }
            };
            match spec {
                Some(spec) => return spec,
                None => sleep(SECRET_POLL).await,
            }
        }
    }

    /// `work` is as [`Self::work_with`] gives it.
    async fn ask_member(&self, work: Option<WorkSource>) -> MemberPreview {
        let Some(work) = work else { return MemberPreview::not_checked("its Work is being deleted") };
        let member_cache = self.hub.runtime.hub_cache.member_cache(&work.member);
        let Some(member_cache) = member_cache.filter(|member_cache| member_cache.member().is_some()) else {
            return MemberPreview::not_checked("there is no MemberCluster of this name");
        };
        let answer = member_cache.request_preview(work, self.only_removals.get());
        // If the member leaves meanwhile, dropping its cache ends the wait.
        drop(member_cache);
        answer.await.unwrap_or_else(|_| MemberPreview::not_checked("its actor stopped during the preview"))
    }
}

/// The right to preview must not be a right to read Secrets.
fn check_patches(mut patches: impl Iterator<Item = ManifestPatch>) -> Result<(), String> {
    if patches.any(|patch| may_expose_secret(&patch)) {
        return Err(
            "a patch copies, moves or tests a field of a Secret, or changes its kind, so a preview could show \
                    the Secret's values; give the value in the manifest or with valuesFrom"
                .to_owned(),
        );
    }
    Ok(())
}

fn has_same_manifests(old: &Spec, new: &Spec) -> bool {
    let texts = |spec| Spec::readable(spec).iter().map(|manifest| manifest.json());
    old.default_namespace == new.default_namespace && texts(old).eq(texts(new))
}
