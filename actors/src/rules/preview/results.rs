//! Groups the members that have the same result, and trims the results to fit a status.
//!
//! Results are trimmed as they arrive, so a preview takes little memory however many members and objects it has. They are
//! compared by fingerprints from before any trimming, so members that differ never share a result.

use std::cmp::Reverse;

use crate::{
    api::{ObjectAction, ObjectChange, PreviewResult},
    object::{identity::fingerprint, size::size_of, text::clip_to},
};

/// How many objects each result keeps at [`Detail::FewObjects`].
const FEW: usize = 3;
const SHORT_MESSAGE_BYTES: usize = 160;

/// What results keep. Each step keeps less than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    All,
    NoFieldsOfNewObjects,
    NoValues,
    NoFields,
    RemovalsAndErrors,
    FewObjects,
    Counts,
}

impl Detail {
    fn less(self) -> Option<Self> {
        use Detail::{All, Counts, FewObjects, NoFields, NoFieldsOfNewObjects, NoValues, RemovalsAndErrors};
        [All, NoFieldsOfNewObjects, NoValues, NoFields, RemovalsAndErrors, FewObjects, Counts]
            .into_iter()
            .find(|detail| *detail > self)
    }

    fn trim_object(self, object: &mut ObjectChange) {
        if self >= Self::NoFields || self >= Self::NoFieldsOfNewObjects && object.action == ObjectAction::Create {
            object.fields = Vec::new();
        }
        for field in object.fields.iter_mut().filter(|_| self >= Self::NoValues) {
            (field.before, field.after, field.lines) = (None, None, None);
        }
    }

    fn trim(self, result: &mut PreviewResult) {
        result.objects.iter_mut().for_each(|object| self.trim_object(object));
        if self >= Self::RemovalsAndErrors {
            result.objects.retain(|object| object.is_removal() || object.error.is_some());
        }
        if self >= Self::FewObjects {
            result.objects.truncate(if self == Self::Counts { 0 } else { FEW });
            result.notes.clear();
            let of_objects = result.objects.iter_mut().flat_map(|object| [&mut object.error, &mut object.message]);
            for text in of_objects.chain([&mut result.error, &mut result.not_checked]).flatten() {
                *text = clip_to(std::mem::take(text), SHORT_MESSAGE_BYTES);
            }
        }
    }
}

/// One member's result, while it is being put together.
#[derive(Debug, Default)]
pub(crate) struct MemberPreview {
    /// Its `clusters` are not set.
    pub result: PreviewResult,
    /// The sum of the fingerprints of the objects' fields.
    fields: u64,
    field_bytes: usize,
    is_trimmed: bool,
}

impl MemberPreview {
    /// The fields of one object may take this much, so that one large CRD does not hide the changes of the others.
    const OBJECT_BYTES: usize = 64 << 10;
    /// More than any status has room for.
    const MEMBER_BYTES: usize = 1 << 20;

    pub fn not_checked(why: impl Into<String>) -> Self {
        Self { result: PreviewResult { not_checked: Some(why.into()), ..Default::default() }, ..Self::default() }
    }

    pub fn failed(why: impl Into<String>) -> Self {
        Self { result: PreviewResult { error: Some(why.into()), ..Default::default() }, ..Self::default() }
    }

    /// Call this as soon as an object has its fields. It cuts those that there is no room for.
    pub fn admit_fields(&mut self, object: &mut ObjectChange) {
        self.fields = self.fields.wrapping_add(fingerprint(&*object));
        let room = Self::OBJECT_BYTES.min(Self::MEMBER_BYTES.saturating_sub(self.field_bytes));
        for detail in [Detail::NoValues, Detail::NoFields] {
            if !object.fields.is_empty() && size_of(&object.fields) > room {
                detail.trim_object(object);
                self.is_trimmed = true;
            }
        }
        self.field_bytes += size_of(&object.fields);
    }

    pub fn push(&mut self, object: ObjectChange) {
        let summary = &mut self.result.summary;
        summary.changes += 1;
        summary.removals += u32::from(object.is_removal());
        summary.errors += u32::from(object.error.is_some());
        self.result.objects.push(object);
    }

    fn fingerprint(&self) -> u64 {
        let PreviewResult { membership, not_checked, error, notes, objects, .. } = &self.result;
        let without_fields = objects.iter().map(|object| {
            let ObjectChange { action, api_version, kind, namespace, name, event, error, message, .. } = object;
            (action, api_version, kind, namespace, name, event, error, message)
        });
        fingerprint((membership, not_checked, error, notes, Vec::from_iter(without_fields), self.fields))
    }
}

/// The results of all members.
pub(crate) struct Results {
    groups: Vec<(u64, PreviewResult)>,
    room: usize,
    bytes: usize,
    detail: Detail,
    pub is_trimmed: bool,
}

impl Results {
    /// The results may take `room` bytes.
    pub fn new(room: usize) -> Self {
        Self { groups: Vec::new(), room, bytes: 0, detail: Detail::All, is_trimmed: false }
    }

    pub fn add(&mut self, member: String, preview: MemberPreview) {
        let fingerprint = preview.fingerprint();
        self.is_trimmed |= preview.is_trimmed;
        self.bytes += member.len() + r#""","#.len();
        match self.groups.iter_mut().find(|(known, _)| *known == fingerprint) {
            Some((_, group)) => group.clusters.push(member),
            None => {
                let mut result = preview.result;
                self.detail.trim(&mut result);
                self.bytes += size_of(&result) + 1;
                self.groups.push((fingerprint, PreviewResult { clusters: vec![member], ..result }));
            }
        }
        while self.bytes > self.room && self.trim_more() {}
    }

    /// Returns false if there is nothing left to cut.
    pub fn trim_more(&mut self) -> bool {
        let Some(detail) = self.detail.less() else { return false };
        self.groups.iter_mut().for_each(|(_, result)| detail.trim(result));
        self.bytes = self.groups.iter().map(|(_, result)| size_of(result) + 1).sum();
        (self.detail, self.is_trimmed) = (detail, true);
        true
    }

    /// The largest group comes first.
    pub fn to_sorted(&self) -> Vec<PreviewResult> {
        let mut results = Vec::from_iter(self.groups.iter().map(|(_, result)| result.clone()));
        results.iter_mut().for_each(|result| result.clusters.sort());
        results.sort_by_cached_key(|result| (Reverse(result.clusters.len()), result.clusters.first().cloned()));
        results
    }
}
