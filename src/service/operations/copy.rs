//! Copying lanes: out of a store, into one, and within one.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Items, LaneView, Operation, Reader, Result, Writer};
use crate::journal::{Line, parse_export};
use crate::record::EventKind;
use crate::{LaneSummary, Rejection};

/// Gives the lines of an export: the lane's, and then its subagents'.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Export {
    pub(crate) lane: String,
}

impl Operation for Export {
    type Access = Reader;
    type Item = Line;
    type Output = ();

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let mut to_come = VecDeque::from([reader.existing_lane(&self.lane).await?]);
        while let Some(lane) = to_come.pop_front() {
            let mut lines = lane.export();
            while let Some(mut line) = lines.next().await? {
                match &mut line {
                    Line::Lane { name, .. } => *name = lane.name().into(),
                    line if !reader.is_owner() && has_redacted(line) => {
                        let why =
                            "an export has the redacted arguments in full, so a viewer may not make this one";
                        return Err(Rejection::Forbidden(why.into()).into());
                    }
                    Line::End { more, .. } => {
                        // Listed only now, so that no subagent that these events have started is missed.
                        let below = lane.descendants().await?;
                        to_come.extend(below.into_iter().filter(|below| below.is_child_of(&lane)));
                        *more = !to_come.is_empty();
                    }
                    _ => {}
                }
                items.send(line).await?;
            }
        }
        Ok(())
    }
}

/// Stores an export as new lanes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Import {
    pub(crate) text: Arc<String>,
    /// By default the name that the lane had.
    pub(crate) to: Option<String>,
}

impl Operation for Import {
    type Access = Writer;
    type Item = ();
    type Output = LaneSummary;

    const CREATES_STORE: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<LaneSummary> {
        let exported = parse_export(&self.text)?;
        if exported.iter().any(|(_, copy)| copy.has_claimed_keys()) {
            let warning =
                "An import brings no effect keys. Unless this store has them, a call with one runs again.";
            items.warn(warning).await?;
        }
        let old_name = exported.first().map(|(name, _)| name.clone()).unwrap_or_default();
        let root = new_lane(&writer, self.to.as_deref().unwrap_or(&old_name))?;
        let mut copies = Vec::new();
        for (name, copy) in exported {
            let stray = || Rejection::Invalid(format!("lane {name:?} is no subagent of {old_name:?}"));
            let suffix = name.strip_prefix(&old_name).ok_or_else(stray)?;
            let lane = writer.lane(&format!("{}{suffix}", root.name()))?;
            if lane.root().name() != root.name() {
                return Err(stray().into());
            }
            copies.push((lane, copy));
        }
        writer.import(copies).await?;
        Ok(root.summary().await?)
    }
}

/// Makes the lane `to` from the events of `lane` up to `at`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) lane: String,
    pub(crate) at: u64,
    pub(crate) to: String,
}

impl Operation for Fork {
    type Access = Writer;
    type Item = ();
    type Output = LaneSummary;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<LaneSummary> {
        let from = writer.existing_lane(&self.lane).await?;
        let to = new_lane(&writer, &self.to)?;
        let at = self.at;
        let copied = writer.fork(&from, at, &to).await?;
        if copied > at {
            items
                .warn(format!(
                    "Events up to {copied} were stored together with {at}, so they are copied too."
                ))
                .await?;
        }
        Ok(to.summary().await?)
    }
}

fn new_lane(writer: &Writer, name: &str) -> Result<LaneView> {
    let lane = writer.lane(name)?;
    if lane.is_subagents() {
        return Err(
            Rejection::Invalid(format!("{name:?} is a subagent's name; choose another with --to")).into()
        );
    }
    Ok(lane)
}

fn has_redacted(line: &Line) -> bool {
    match line {
        Line::Base(base) => {
            let batches = base.state.runs.iter().filter_map(|run| run.batch.as_ref());
            batches.flat_map(|batch| batch.calls.values()).any(|call| !call.redact.is_empty())
        }
        Line::Commit(events) => events.iter().any(|event| match &event.kind {
            EventKind::CallEdited { redact, .. } => !redact.is_empty(),
            kind => kind.planned().iter().any(|planned| !planned.redact.is_empty()),
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use relane_storage::MemoryStore;
    use serde_json::{Value, json};

    use super::*;
    use crate::{Approval, Batch, Call, Decision, Output, Relane, Retention, Verdict, tool};

    #[tokio::test(start_paused = true)]
    async fn each_line_with_a_redacted_value_is_known_after_its_plan_was_pruned() {
        let builder = Relane::builder()
            .approval(Approval::Always)
            .setting(|rules| _ = rules.redactions.insert("pay".into(), vec!["card".into()]))
            .tool(tool("pay", "", |_: Value, _| async { Ok(Output::text("paid")) }));
        let relane = builder.open_store(MemoryStore::new()).await.unwrap();
        let (lane, day) = (relane.lane("main").unwrap(), Duration::from_secs(24 * 3600));
        let run = lane.run(Batch::parallel([Call::new("pay", json!({"card": "4111-1"}))])).await.unwrap();
        tokio::time::sleep(2 * day).await;
        let edit = Decision {
            args: Some(json!({"card": "4111-2"}).into()),
            ..Decision::new(Verdict::Approve, "ops")
        };
        lane.decide(run.results[0].call, edit).await.unwrap();
        lane.wait(run.run).await.unwrap();
        relane.prune(Retention::new(day)).await.unwrap();

        let (mut lines, mut telling) = (relane.journal().export(lane.lane_name()), Vec::new());
        while let Some(line) = lines.next().await.unwrap() {
            if json!(line).to_string().contains("4111-") {
                telling.push((matches!(line, Line::Base(_)), has_redacted(&line)));
            }
        }
        assert_eq!(telling, [(true, true), (false, true)]);
    }
}
