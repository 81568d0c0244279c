//! Tools with effect keys, and tools that fail for a while.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::life::Life;
use super::tools::{attempt, probe};
use crate::*;

pub(super) const KINDS: [&str; 4] = ["keyed", "keyed_probed", "keyed_held", "keyed_away"];
const TIMEOUT: Duration = Duration::from_millis(50);

pub(super) fn register(relane: Builder, life: &Life) -> Builder {
    let keyed = |kind: &str| {
        let life = life.clone();
        tool(kind, "", move |_: Value, call| attempt(life.clone(), call))
            .with_timeout(TIMEOUT)
            .with_key(["ms"])
    };
    let probe_life = life.clone();
    relane
        .wait_for_tool(Duration::from_millis(600))
        .tool(keyed("keyed"))
        .tool(keyed("keyed_probed").with_probe(move |call| probe(probe_life.clone(), call)))
        .tool(keyed("keyed_held").with_spec(|spec| spec.on_unknown = Some(OnUnknown::Hold)))
        .tool(Away { life: life.clone(), looks: AtomicU32::new(0) })
}

/// In each life its server is down for some looks, and it does not take a call's first request.
struct Away {
    life: Life,
    looks: AtomicU32,
}

#[async_trait]
impl Tool for Away {
    fn spec(&self) -> ToolSpec {
        let (key, timeout) = (vec!["ms".into()], Some(TIMEOUT));
        ToolSpec { key, timeout, may_be_away: true, ..ToolSpec::new("keyed_away", "") }
    }

    async fn reach(&self) -> Result<(), String> {
        let is_up = u64::from(self.looks.fetch_add(1, Ordering::Relaxed)) > self.life.seed % 3 * 2;
        if is_up { Ok(()) } else { Err("it is down".into()) }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        match call.attempt() {
            1 => Err(ToolError::undelivered("it is busy", None)),
            _ => attempt(self.life.clone(), call).await,
        }
    }
}
