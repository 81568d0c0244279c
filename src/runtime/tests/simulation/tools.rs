//! Tools that write what they do into the ledger, and check what must hold when they do it.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::life::Life;
use crate::*;

pub(super) const KINDS: [&str; 7] = ["safe", "unsafe", "probed", "held", "stepper", "exclusive", "patient"];

pub(super) fn register(relane: Builder, life: &Life) -> Builder {
    let relane = relane.tool(tool("outer", "", |_: Value, call| outer(call)).read_only());
    KINDS.into_iter().fold(relane, |relane, kind| {
        let (lies, life, probe_life) = (life.scenario.lies, life.clone(), life.clone());
        let made = tool(kind, "", move |_: Value, call| attempt(life.clone(), call));
        let made = if kind == "patient" { made } else { made.with_timeout(Duration::from_millis(50)) };
        relane.tool(match kind {
            "safe" => made.read_only(),
            "stepper" => made.replay_safe(),
            "unsafe" if lies => made.replay_safe(),
            "probed" => made.with_probe(move |call| probe(probe_life.clone(), call)),
            "held" => made.with_spec(|spec| spec.on_unknown = Some(OnUnknown::Hold)),
            "exclusive" => made.with_spec(|spec| spec.exclusive = true),
            _ => made,
        })
    })
}

/// Makes each group of calls in its arguments in turn, and carries on whatever becomes of them.
async fn outer(call: Invocation) -> Result<Output, ToolError> {
    for group in call.args()["groups"].as_array().unwrap() {
        let nested =
            |nested: &Value| Call::new(nested[0].as_str().unwrap(), nested[1].clone()).with_id("nested");
        let _ = call.call_all(group.as_array().unwrap().iter().map(nested).collect()).await;
    }
    Ok(Output::text("done"))
}

pub(super) async fn attempt(life: Life, call: Invocation) -> Result<Output, ToolError> {
    let _running = life.starting(&call).await;
    let pause = Duration::from_millis(call.args()["ms"].as_u64().unwrap());
    let effect = async {
        sleep(pause / 2).await;
        life.ledger().effects.push(call.id());
        if !pause.is_zero() {
            call.checkpoint(Output::text("took effect"));
            sleep(pause / 2).await;
        }
        Ok(())
    };
    if call.tool() == "stepper" {
        call.step("effect", effect).await?
    } else {
        effect.await?
    }

    match call.args()["ending"].as_str().unwrap() {
        "fail" => Err(ToolError::new("failed")),
        "lose" if call.attempt() == 1 => Err(ToolError::lost_connection("reset")),
        "hang" => {
            if tokio::time::timeout(Duration::from_millis(100), call.cancelled()).await.is_ok()
                && call.tool() == "patient"
            {
                life.signalled(&call).await;
                return Err(ToolError::new("told to stop"));
            }
            sleep(Duration::from_secs(3)).await;
            Ok(Output::text("done at last"))
        }
        _ => Ok(Output::text("done")),
    }
}

pub(super) async fn probe(life: Life, call: Invocation) -> Finding {
    sleep(Duration::from_millis(2)).await;
    let mut ledger = life.ledger();
    match ledger.effects.contains(&call.id()) {
        _ if call.args()["ending"] == "fail" => Finding::CannotTell,
        true => Finding::Happened(Output::text("done")),
        false => {
            ledger.cleared_by_probe.insert((call.id(), call.attempt()));
            Finding::DidNotHappen
        }
    }
}
