//! A model whose response follows from the prompt and the step, and which checks each request.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::life::Life;
use super::scenario::tool_and_args;
use super::tools::KINDS;
use crate::model::*;
use crate::runtime::tests::puppet::check_request;
use crate::*;

pub(super) const INSTRUCTIONS: &str = "Be careful.";

#[async_trait]
impl Model for Life {
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError> {
        let invalid = check_request(&request).err().map(|why| format!("4: an invalid request: {why}"));
        self.ledger().violations.extend(invalid);
        if !request.system.ends_with(INSTRUCTIONS) {
            self.ledger().violations.push("a request lacks its run's instructions".into());
        }
        let asked_before = self.requesting(&request).await;
        let seed: u64 = request.prompt.parse().unwrap();
        let kinds = Rng::with_seed(seed).choose_multiple(KINDS, 2);
        let mut rng = Rng::with_seed(seed + 1 + u64::from(request.step));
        let mut parts = vec![Part::text("so far so good")];
        if rng.u8(..4) == 0 {
            stream.push("so far");
            sleep(Duration::from_millis(101)).await;
        }
        match rng.u8(..8) {
            0 if !asked_before => return Err(ModelError::retry_after("busy", Duration::from_millis(3))),
            1 | 2 if !asked_before && request.step > 0 => {
                return Err(ModelError::context_overflow("too long"));
            }
            3 if request.messages.len() > 4 => return Err(ModelError::refused("no")),
            _ => sleep(Duration::from_millis(2)).await,
        }
        for index in 0..if request.step > 2 { 0 } else { rng.usize(..4).min(2) } {
            let (tool, args) = tool_and_args(&mut rng, &kinds);
            parts.push(Part::Call(ToolCall::new(tool, args).with_id(format!("c{index}"))));
        }
        Ok(Response::new(parts).with_usage(Usage::new(1, 1)))
    }
}
