//! One copy of each `fieldsV1` text. It names fields and not values, so objects of one shape have the same, and it
//! is about as large as the rest of such an object.

use std::{collections::HashSet, sync::Arc};

#[derive(Default)]
pub(super) struct FieldSets {
    known: HashSet<Arc<str>>,
    in_use_at_last_sweep: usize,
}

impl FieldSets {
    pub fn share(&mut self, fields: &str) -> Arc<str> {
        if let Some(known) = self.known.get(fields) {
            return known.clone();
        }
        if self.known.len() >= 2 * self.in_use_at_last_sweep {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.in_use_at_last_sweep = self.known.len();
        }
        let fields: Arc<str> = fields.into();
        self.known.insert(fields.clone());
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_shared_while_it_is_in_use_and_others_do_not_pile_up() {
        let mut sets = FieldSets::default();
        let held = sets.share("held");
        (0..1000).for_each(|number| drop(sets.share(&number.to_string())));
        assert!(Arc::ptr_eq(&held, &sets.share("held")));
        assert_eq!(sets.known.len(), 2);
    }
}
