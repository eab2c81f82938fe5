//! A local copy of one collection, kept by the events of its watch. Every relist is handled here.
//!
//! A relist shows what exists and is silent about what has gone. The reflector works that out, so
//! its users see plain additions, updates and deletions.
//!
//! The replies to a caller's own writes may go in too. No decision is then made in ignorance of a
//! write that has been answered, and nothing like the stock controller's expectations is needed.
//! Versions keep the two sources in order: a lagging watch never undoes a reply, and a late reply
//! never revives an object that the watch has seen go.
//!
//! An object that stops decoding keeps its last readable state, and is named by [`Reflector::unreadable`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Event, Meta, Object, Version, Versioned};

/// What tells the objects of a collection apart.
pub trait ObjectKey: Ord + Clone {
    /// The key of the object with this metadata.
    fn from_meta(meta: &Meta) -> Self;
}

/// A name.
impl ObjectKey for Arc<str> {
    fn from_meta(meta: &Meta) -> Self {
        meta.name.as_str().into()
    }
}

/// An object that a [`Reflector`] can hold.
pub trait Cached: Versioned {
    /// What tells objects apart.
    type Key: ObjectKey;

    /// This object's key.
    fn key(&self) -> Self::Key;

    /// Whether the object is worth its memory. One that is not counts as absent.
    fn is_relevant(&self) -> bool {
        true
    }

    /// Copies from the cached object what [`Reflector::amend`] set there, such as that it is terminating.
    fn inherit(&mut self, _cached: &Self) {}
}

/// A change to one cached object.
#[derive(Debug)]
pub enum Delta<T> {
    /// It is new.
    Added(Arc<T>),
    /// It has changed from the first state to the second.
    Updated(Arc<T>, Arc<T>),
    /// It is gone, and this was its last state.
    Deleted(Arc<T>),
}

impl<T> Delta<T> {
    /// The state before.
    pub fn old(&self) -> Option<&Arc<T>> {
        match self {
            Self::Added(_) => None,
            Self::Updated(old, _) | Self::Deleted(old) => Some(old),
        }
    }

    /// The state after.
    #[expect(clippy::new_ret_no_self, reason = "it is the counterpart of `old`")]
    pub fn new(&self) -> Option<&Arc<T>> {
        match self {
            Self::Added(new) | Self::Updated(_, new) => Some(new),
            Self::Deleted(_) => None,
        }
    }

    /// The latest known state.
    pub fn object(&self) -> &Arc<T> {
        let (Self::Added(object) | Self::Updated(_, object) | Self::Deleted(object)) = self;
        object
    }

    /// The states before and after, as far as they exist.
    pub fn states(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old().into_iter().chain(self.new())
    }
}

/// One collection.
pub struct Reflector<T: Cached> {
    items: BTreeMap<T::Key, Arc<T>>,
    unreadable: BTreeMap<T::Key, Meta>,
    /// The watch has shown everything up to here. A cached object with a later version came from a reply.
    seen: Version,
    state: State<T::Key>,
    has_rewound: bool,
}

enum State<K> {
    /// No list has begun.
    Empty,
    /// A list is under way, and has not yet shown these cached objects.
    Listing {
        unlisted: BTreeSet<K>,
    },
    Watching,
}

impl<T: Cached> Default for Reflector<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            seen: Version::default(),
            state: State::Empty,
            has_rewound: false,
        }
    }
}

impl<T: Cached> Reflector<T> {
    /// Whether it shows one moment. In the middle of a list it mixes the present with objects that are gone.
    pub fn is_synced(&self) -> bool {
        matches!(self.state, State::Watching)
    }

    /// Whether a list was ever older than an event before it, as after a restore of etcd.
    pub fn has_rewound(&self) -> bool {
        self.has_rewound
    }

    /// The objects.
    pub fn items(&self) -> &BTreeMap<T::Key, Arc<T>> {
        &self.items
    }

    /// The objects that exist and do not decode. What [`Self::items`] has of them is out of date.
    pub fn unreadable(&self) -> &BTreeMap<T::Key, Meta> {
        &self.unreadable
    }

    /// Takes in an event of the watch, and returns what it changed.
    pub fn apply(&mut self, event: Event<T>) -> Vec<Delta<T>> {
        self.apply_with(event, |object| object)
    }

    /// Like [`Self::apply`], but passes an object through `prepare` unless the cache has that version or a later one.
    pub fn apply_with(&mut self, event: Event<T>, prepare: impl FnOnce(T) -> T) -> Vec<Delta<T>> {
        match event {
            Event::Listing => {
                self.state = State::Listing { unlisted: self.items.keys().cloned().collect() };
                self.unreadable.clear();
                Vec::new()
            }
            Event::Applied(object) => {
                let (key, version) = (object.key(), object.version());
                // Only a reply can be ahead of the watch. Any other later version was lost to a restore of etcd.
                let is_news = self
                    .version_of(&key)
                    .is_none_or(|cached| cached < version || (cached > version && cached <= self.seen));
                self.note_shown(&key, version);
                self.unreadable.remove(&key);
                let news = is_news.then(|| prepare(object));
                news.and_then(|object| self.put(object.key(), object)).into_iter().collect()
            }
            Event::Unreadable(object) => {
                let key = T::Key::from_meta(&object.meta);
                self.note_shown(&key, object.meta.resource_version);
                self.unreadable.insert(key, object.meta);
                Vec::new()
            }
            Event::Deleted(object) => self.delete(&object.key(), object.version()),
            Event::UnreadableDeleted(object) => {
                self.delete(&T::Key::from_meta(&object.meta), object.meta.resource_version)
            }
            Event::Listed(version) => self.finish_list(version),
        }
    }

    /// How far the watch has come. See [`Self::write_created`].
    pub fn seen(&self) -> Version {
        self.seen
    }

    /// Takes in the reply to a write or a read.
    pub fn write_through(&mut self, object: T) -> Option<Delta<T>> {
        self.write(object, self.seen)
    }

    /// Takes in the reply to a create, which was sent when [`Self::seen`] was `seen_before`.
    ///
    /// A version up to that one means that etcd has been restored. The watch has then not seen the
    /// object come and go, as it would seem, and dropping the reply would have it created without end.
    pub fn write_created(&mut self, object: T, seen_before: Version) -> Option<Delta<T>> {
        let gone_up_to = if object.version() <= seen_before { Version::default() } else { self.seen };
        self.write(object, gone_up_to)
    }

    /// An object that is not cached counts as deleted if its version is at most `gone_up_to`.
    fn write(&mut self, object: T, gone_up_to: Version) -> Option<Delta<T>> {
        let key = object.key();
        let cached = self.version_of(&key);
        if object.version() <= cached.unwrap_or(gone_up_to) {
            return None;
        }
        if let (State::Listing { unlisted }, None) = (&mut self.state, cached) {
            unlisted.insert(key.clone());
        }
        self.put(key, object)
    }

    /// Changes a cached object by what a reply proves and does not show, such as that it is being deleted.
    pub fn amend(&mut self, key: &T::Key, change: impl FnOnce(&T) -> T) -> Option<Delta<T>> {
        let amended = change(self.items.get(key)?);
        self.put(key.clone(), amended)
    }

    fn note_shown(&mut self, key: &T::Key, version: Version) {
        match &mut self.state {
            State::Listing { unlisted } => _ = unlisted.remove(key),
            State::Empty | State::Watching => self.seen = version,
        }
    }

    fn delete(&mut self, key: &T::Key, version: Version) -> Vec<Delta<T>> {
        self.seen = version;
        self.unreadable.remove(key);
        self.remove(key).into_iter().collect()
    }

    fn finish_list(&mut self, version: Version) -> Vec<Delta<T>> {
        let seen = std::mem::replace(&mut self.seen, version);
        self.has_rewound |= version < seen;
        let State::Listing { mut unlisted } = std::mem::replace(&mut self.state, State::Watching) else {
            return Vec::new();
        };
        // An object that we wrote after the list was cut is rightly missing from it.
        unlisted.retain(|key| self.version_of(key).is_some_and(|cached| cached <= version.max(seen)));
        unlisted.iter().filter_map(|key| self.remove(key)).collect()
    }

    fn version_of(&self, key: &T::Key) -> Option<Version> {
        self.items.get(key).map(|item| item.version())
    }

    fn put(&mut self, key: T::Key, mut object: T) -> Option<Delta<T>> {
        if !object.is_relevant() {
            return self.remove(&key);
        }
        if let Some(cached) = self.items.get(&key) {
            object.inherit(cached);
        }
        let new = Arc::new(object);
        Some(match self.items.insert(key, Arc::clone(&new)) {
            Some(old) => Delta::Updated(old, new),
            None => Delta::Added(new),
        })
    }

    fn remove(&mut self, key: &T::Key) -> Option<Delta<T>> {
        self.items.remove(key).map(Delta::Deleted)
    }
}

/// Whatever a caller keeps of an object whose name is unique in its collection.
#[derive(Clone, Debug)]
pub struct Named<T> {
    /// The object's name.
    pub name: Arc<str>,
    /// The object's `resourceVersion`.
    pub version: Version,
    /// What is kept.
    pub value: T,
}

impl<T> Named<T> {
    /// Keeps what `keep` makes of `object`.
    pub fn new<Spec, Status>(object: Object<Spec, Status>, keep: impl FnOnce(Object<Spec, Status>) -> T) -> Self {
        let (name, version) = (object.metadata.name.as_str().into(), object.metadata.resource_version);
        Self { name, version, value: keep(object) }
    }
}

impl<T> Cached for Named<T> {
    type Key = Arc<str>;

    fn key(&self) -> Arc<str> {
        Arc::clone(&self.name)
    }
}

impl<T> Versioned for Named<T> {
    fn version(&self) -> Version {
        self.version
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, version: u64) -> Named<()> {
        Named { name: name.into(), version: Version(version), value: () }
    }

    fn synced_at(version: u64) -> Reflector<Named<()>> {
        let mut reflector = Reflector::default();
        reflector.apply(Event::Listing);
        reflector.apply(Event::Listed(Version(version)));
        reflector
    }

    fn contents(reflector: &Reflector<Named<()>>) -> Vec<(&str, u64)> {
        reflector.items().values().map(|item| (&*item.name, item.version.0)).collect()
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let mut reflector = synced_at(1);
        reflector.apply(Event::Applied(object("a", 2)));
        reflector.apply(Event::Deleted(object("a", 3)));
        reflector.write_through(object("a", 2));
        reflector.write_created(object("a", 2), Version(1));
        assert_eq!(contents(&reflector), []);
    }

    #[test]
    fn an_object_created_after_a_restore_of_etcd_is_kept_and_edited() {
        let mut reflector = synced_at(1500);
        reflector.write_created(object("a", 7), reflector.seen());
        reflector.write_through(object("a", 8));
        assert_eq!(contents(&reflector), [("a", 8)]);
    }

    #[test]
    fn an_unreadable_object_is_not_absent() {
        let unreadable = |version| {
            let meta = Meta { name: "a".into(), resource_version: Version(version), ..Meta::default() };
            Box::new(crate::Unreadable { meta, cause: String::new(), json: String::new() })
        };
        let mut reflector = synced_at(1);
        reflector.apply(Event::Applied(object("a", 2)));
        for event in [Event::Listing, Event::Unreadable(unreadable(3)), Event::Listed(Version(3))] {
            assert!(reflector.apply(event).is_empty());
        }
        assert_eq!((contents(&reflector), reflector.unreadable().len()), (vec![("a", 2)], 1));
        reflector.apply(Event::Applied(object("a", 4)));
        assert!(reflector.unreadable().is_empty());
        reflector.apply(Event::Unreadable(unreadable(5)));
        reflector.apply(Event::UnreadableDeleted(unreadable(6)));
        assert_eq!((contents(&reflector), reflector.unreadable().len()), (vec![], 0));
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let mut reflector = synced_at(1);
        reflector.write_through(object("a", 5));
        assert!(reflector.apply(Event::Applied(object("a", 3))).is_empty());
        assert!(reflector.apply(Event::Applied(object("a", 5))).is_empty());
        assert_eq!(contents(&reflector), [("a", 5)]);
    }

    #[test]
    fn a_relist_drops_what_it_lacks_unless_that_is_newer() {
        let mut reflector = synced_at(1);
        reflector.apply(Event::Applied(object("kept", 2)));
        reflector.apply(Event::Applied(object("missed", 3)));
        reflector.apply(Event::Listing);
        assert!(reflector.apply(Event::Applied(object("kept", 2))).is_empty());
        reflector.write_through(object("short-lived", 7));
        reflector.write_through(object("newer", 11));
        assert!(!reflector.is_synced());
        let gone = reflector.apply(Event::Listed(Version(10)));
        assert_eq!(gone.iter().map(|delta| &*delta.object().name).collect::<Vec<_>>(), ["missed", "short-lived"]);
        assert_eq!(contents(&reflector), [("kept", 2), ("newer", 11)]);
        assert!(reflector.is_synced() && !reflector.has_rewound());
    }

    #[test]
    fn a_relist_after_a_restore_of_etcd_replaces_everything() {
        let mut reflector = synced_at(1);
        reflector.apply(Event::Applied(object("edited", 50)));
        reflector.apply(Event::Applied(object("created", 51)));
        reflector.apply(Event::Listing);
        reflector.apply(Event::Applied(object("edited", 4)));
        reflector.apply(Event::Listed(Version(9)));
        assert_eq!(contents(&reflector), [("edited", 4)]);
        assert!(reflector.has_rewound());
    }
}
