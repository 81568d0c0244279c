//! Fields of a lane's state that snapshots from older versions lack.

use serde::{Deserialize, Serialize};

/// A value in a lane's state that older versions do not store. Where it is missing it equals any value, so that
/// their snapshots still agree with their journals.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Optional<T>(pub(crate) Option<T>);

impl<T> Optional<T> {
    pub(crate) fn is_missing(&self) -> bool {
        self.0.is_none()
    }
}

impl<T: PartialEq> PartialEq for Optional<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_none() || other.0.is_none() || self.0 == other.0
    }
}

impl<T> Default for Optional<T> {
    fn default() -> Self {
        Self(None)
    }
}
