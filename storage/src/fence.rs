//! Fences, which let a store refuse the commits of a scope's former owner.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::lease::Lease;
use crate::{Result, StoreError};

/// Proof of owning a scope, good until someone else acquires it.
#[derive(Debug, Clone)]
pub struct Fence {
    scope: Arc<str>,
    epoch: u64,
    tenure: Option<Arc<dyn Tenure>>,
}

/// What a shared store attaches to a fence. It is dropped with the fence's last clone.
pub(crate) trait Tenure: std::fmt::Debug + Send + Sync {
    fn lease(&self) -> &Lease;
}

impl Fence {
    /// For implementers of [`Store`](crate::Store): each acquisition of a scope needs a new epoch.
    pub fn new(scope: &str, epoch: u64) -> Self {
        Self { scope: scope.into(), epoch, tenure: None }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn with_tenure(self, tenure: impl Tenure + 'static) -> Self {
        Self { tenure: Some(Arc::new(tenure)), ..self }
    }

    /// In a shared store, the lease with which this fence ends.
    #[doc(hidden)]
    pub fn lease(&self) -> Option<&Lease> {
        self.tenure.as_deref().map(Tenure::lease)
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

/// A new epoch, from one counter for the whole process, so that no fence stays valid when a store is reopened.
pub(crate) fn next_epoch() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The current owners in a store that only one process can open, so they need not be stored.
#[derive(Debug, Default)]
pub(crate) struct Owners(HashMap<Arc<str>, u64>);

impl Owners {
    pub(crate) fn acquire(&mut self, scope: &str) -> Fence {
        let fence = Fence::new(scope, next_epoch());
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
