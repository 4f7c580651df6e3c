//! Holds the text of manifests so that a set's Works on many members take little more memory than one.

use std::{borrow::Cow, sync::Arc};

use lz4_flex::block::{compress_with_dict, decompress_with_dict};

use super::Manifest;

#[derive(Debug)]
pub(super) enum Text {
    Whole(Box<str>),
    Edited(Box<Edit>),
}

/// A manifest after its patches or values. It is compressed with its original as the dictionary, which leaves little more
/// than the difference.
#[derive(Debug)]
pub(super) struct Edit {
    original: Arc<Manifest>,
    compressed: Box<[u8]>,
    len: usize,
}

impl Text {
    pub fn edited(from: &Arc<Manifest>, json: &str) -> Self {
        // Otherwise a patched manifest would be kept beside the one that has its values too.
        let original = match &from.text {
            Self::Whole(_) => from,
            Self::Edited(edit) => &edit.original,
        };
        let compressed = compress_with_dict(json.as_bytes(), original.json().as_bytes());
        // LZ4 looks back only 64 KiB, so a larger manifest may gain nothing.
        if compressed.len() > json.len() / 2 {
            return Self::Whole(json.into());
        }
        Self::Edited(Box::new(Edit {
            original: original.clone(),
            compressed: compressed.as_slice().into(),
            len: json.len(),
        }))
    }

    pub fn get(&self) -> Cow<'_, str> {
        match self {
            Self::Whole(json) => Cow::Borrowed(json),
            Self::Edited(edit) => {
                let bytes = decompress_with_dict(&edit.compressed, edit.len, edit.original.json().as_bytes());
                let bytes = bytes.expect("what we compressed to decompress");
                Cow::Owned(String::from_utf8(bytes).expect("what we compressed to be text"))
            }
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Whole(json) => json.len(),
            Self::Edited(edit) => edit.len,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::object::identity::fingerprint;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        /// LZ4 looks back 64 KiB, so some of these are larger.
        #[test]
        fn an_edit_of_an_edit_reads_back(parts in prop::collection::vec((".{0,40}", 0..4000_usize), 3)) {
            let text = |last: usize| json!(parts[..=last].iter().map(|(part, times)| part.repeat(*times)).collect::<String>()).to_string();
            let edited = Manifest::parse(&text(0)).edited(&text(1));
            let again = edited.edited(&text(2));
            prop_assert_eq!((edited.json(), again.json(), again.json_len()), (text(1).into(), text(2).into(), text(2).len()));
        }
    }

    #[test]
    fn an_edit_keeps_little_more_than_the_difference() {
        let data = String::from_iter((0..500_u64).map(|number| fingerprint(number).to_string()));
        let text = |namespace| json!({"data": {"a": data}, "metadata": {"namespace": namespace}}).to_string();
        let Text::Edited(edit) = Text::edited(&Manifest::parse(&text("${{ cluster.name }}")), &text("east")) else {
            panic!()
        };
        assert!(edit.compressed.len() < edit.len / 10, "{} of {}", edit.compressed.len(), edit.len);
    }

    #[test]
    fn an_edit_that_gains_little_does_not_keep_its_original() {
        let text = String::from_iter((0..10_000_u64).map(|number| format!("{:x}", fingerprint(number))));
        let original = Manifest::parse(&json!(text).to_string());
        let edited = original.edited(&json!([text]).to_string());
        assert_eq!((Arc::strong_count(&original), edited.json_len()), (1, original.json_len() + 2));
    }
}
