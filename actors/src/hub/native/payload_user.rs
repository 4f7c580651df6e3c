//! The keys under which a WorkSet is registered as a user of payload Secrets.

use crate::object::identity::Key;

/// The part of the adapter that reads a set's payloads.
///
/// Works and sets share one cache of payloads, which knows each user by a key. A Work's key is its own. A set's key has a
/// prefix with a slash, which the name of a Work cannot contain.
#[derive(Clone, Copy)]
pub(super) enum SetPayloadUser {
    Actor,
    /// The actor, for the earlier revisions that it gives to some member.
    EarlierRevisions,
    Template,
}

impl SetPayloadUser {
    pub fn key(self, set: &Key) -> Key {
        Key::new(set.namespace(), &format!("{}{}", self.prefix(), set.name()))
    }

    /// The set that `user` stands for. `None` if `user` is another kind of user.
    pub fn set_of(self, user: &Key) -> Option<Key> {
        let name = user.name().strip_prefix(self.prefix())?;
        Some(Key::new(user.namespace(), name))
    }

    /// The set whose actor `user` stands for.
    pub fn set_of_actor(user: &Key) -> Option<Key> {
        Self::Actor.set_of(user).or_else(|| Self::EarlierRevisions.set_of(user))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Actor => "worksets/",
            Self::EarlierRevisions => "revisions/",
            Self::Template => "templates/",
        }
    }
}
