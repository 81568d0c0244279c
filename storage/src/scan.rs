//! Reading a range of keys, a page at a time.

use crate::Result;

/// A page ends once it holds this much, so that a reader never delays commits for long.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// Which entries to read: those whose key starts with `prefix` and is not before `from`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// What every key starts with.
    pub prefix: Vec<u8>,
    /// The lowest key wanted. Never before `prefix`.
    pub from: Vec<u8>,
    /// The most entries wanted.
    pub limit: usize,
}

impl Scan {
    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let prefix = prefix.into();
        Self { from: prefix.clone(), prefix, limit: usize::MAX }
    }

    /// Skips the keys before `key`.
    pub fn from(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.from = self.from.max(key.into());
        self
    }

    /// Skips the keys up to and including `key`.
    pub fn after(self, key: &[u8]) -> Self {
        self.from([key, &[0]].concat())
    }

    /// Reads at most `limit` entries.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}

/// The first entries of a range. A store may return fewer than were asked for, but not none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// Keys with their values, in key order.
    pub entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the range may go on after the last entry.
    pub more: bool,
}

impl Page {
    pub(crate) fn fill<E>(
        limit: usize,
        mut range: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), E>>,
    ) -> Result<Self, E> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < limit && bytes < PAGE_BYTES {
            let Some((key, value)) = range.next().transpose()? else {
                return Ok(Self { entries, more: false });
            };
            bytes += key.len() + value.len();
            entries.push((key, value));
        }
        Ok(Self { entries, more: true })
    }
}
