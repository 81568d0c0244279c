//! `cargo run --example embed`, and kill it while it charges. Run it again: the card is not charged twice.

use std::time::Duration;

use relane::{Batch, Call, Finding, Invocation, Output, Relane, tool};
use serde_json::json;

const FOLDER: &str = "target/embed-example";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Charge {
    cents: u32,
}

/// A file stands in for the payment provider's record.
fn receipt(call: &Invocation) -> String {
    format!("{FOLDER}/receipt-{}", call.idempotency_key())
}

#[tokio::main]
async fn main() -> relane::Result<()> {
    let charge = tool("charge", "Charge a card", |args: Charge, call: Invocation| async move {
        println!("charging {} cents", args.cents);
        tokio::fs::write(receipt(&call), args.cents.to_string()).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        Ok(Output::text("charged"))
    })
    .with_probe(|call| async move {
        match tokio::fs::try_exists(receipt(&call)).await {
            Ok(true) => Finding::Happened(Output::text("charged before the crash")),
            Ok(false) => Finding::DidNotHappen,
            Err(_) => Finding::CannotTell,
        }
    });

    let relane = Relane::builder().tool(charge).open(FOLDER).await?;
    relane.resume().await?;

    // With a key, the same batch again gives the same run.
    let batch = Batch::parallel([Call::new("charge", json!({"cents": 500}))]).with_key("order-17");
    let report = relane.lane("checkout")?.run(batch.preapproved()).await?;
    for result in &report.results {
        println!(
            "{}: {:?} after {} attempt(s): {}",
            result.tool, result.outcome, result.attempts, result.text
        );
    }
    relane.shutdown(Duration::from_secs(5)).await;
    Ok(())
}
