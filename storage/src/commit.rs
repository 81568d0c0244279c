//! A set of writes that a store applies atomically.

use std::collections::BTreeMap;

use crate::fence::Owners;
use crate::{Fence, Result, StoreError};

/// The longest key that a store accepts.
pub const MAX_KEY_BYTES: usize = 2048;

/// Writes that land together or not at all. Of several writes to one key, the last counts.
#[derive(Debug, Clone)]
pub struct Commit {
    fence: Fence,
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    new_keys: Vec<Vec<u8>>,
}

impl Commit {
    /// An empty commit that lands only while `fence` is current.
    pub fn new(fence: Fence) -> Self {
        Self { fence, writes: BTreeMap::new(), new_keys: Vec::new() }
    }

    /// Sets a key.
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.writes.insert(key.into(), Some(value.into()));
    }

    /// Sets a key that must not exist yet. If it does, the whole commit is refused.
    ///
    /// Several scopes may race for a key only with commits that write nothing else. Then exactly one of them lands.
    pub fn insert(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        let key = key.into();
        self.new_keys.push(key.clone());
        self.put(key, value);
    }

    /// Whether it is one [`insert`](Self::insert) and nothing else.
    #[cfg(feature = "postgres")]
    pub(crate) fn is_lone_insert(&self) -> bool {
        self.writes.len() == 1 && !self.new_keys.is_empty()
    }

    /// The keys of [`insert`](Self::insert). On a store that does not check them, no call with an effect key runs.
    pub fn new_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.new_keys.iter().map(Vec::as_slice)
    }

    /// Removes a key, if it exists.
    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.writes.insert(key.into(), None);
    }

    /// The ownership under which this commit is made.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Each key with its new value, or `None` for a removal.
    pub fn writes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.writes.iter().map(|(key, value)| (key.as_slice(), value.as_deref()))
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn bytes(&self) -> usize {
        self.writes().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len)).sum()
    }

    pub(crate) fn check(&self, owners: &Owners) -> Result<()> {
        self.check_keys().and_then(|()| owners.check(&self.fence))
    }

    pub(crate) fn check_keys(&self) -> Result<()> {
        let too_long = self.writes.keys().find(|key| key.len() > MAX_KEY_BYTES);
        too_long.map_or(Ok(()), |key| Err(StoreError::KeyTooLong(key.len())))
    }
}
