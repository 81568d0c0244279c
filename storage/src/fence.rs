use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Result, StoreError};

/// Proof of owning a scope, good until someone else acquires it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fence {
    scope: Arc<str>,
    epoch: u64,
}

impl Fence {
    /// For implementers of [`Store`](crate::Store): each acquisition of a scope needs a new epoch.
    pub fn new(scope: &str, epoch: u64) -> Self {
        Self { scope: scope.into(), epoch }
    }

    /// What is owned.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// Which acquisition this is.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }
}

/// The current owners in a store that only one process can open, so they need not be stored.
#[derive(Debug, Default)]
pub(crate) struct Owners(HashMap<Arc<str>, u64>);

impl Owners {
    pub(crate) fn acquire(&mut self, scope: &str) -> Fence {
        // One counter for the process, so that a fence does not survive reopening either.
        static NEXT_EPOCH: AtomicU64 = AtomicU64::new(1);
        let fence = Fence::new(scope, NEXT_EPOCH.fetch_add(1, Ordering::Relaxed));
        self.0.insert(fence.scope.clone(), fence.epoch);
        fence
    }

    pub(crate) fn release(&mut self, fence: &Fence) {
        if self.check(fence).is_ok() {
            self.0.remove(&fence.scope);
        }
    }

    pub(crate) fn check(&self, fence: &Fence) -> Result<()> {
        match self.0.get(&fence.scope) {
            Some(&epoch) if epoch == fence.epoch => Ok(()),
            _ => Err(StoreError::Fenced(fence.scope.to_string())),
        }
    }
}
