//! The owner's answers about what has happened. None of them starts a tool, a probe or a request.

use std::collections::VecDeque;

use super::answer::{Answer, Stop};
use crate::cli::args::Filter;
use crate::inspect::{self, Passage, Story};
use crate::journal::{Lanes, Line, Verified, parse_export};
use crate::policy::AGENT;
use crate::record::LaneName;
use crate::socket::{Inspection, Item};
use crate::{CallReport, Lane, Rejection};

impl Filter {
    fn admits(&self, call: &CallReport) -> bool {
        let planned_at = call.call.minted_at();
        self.tool.as_ref().is_none_or(|tool| *tool == call.tool)
            && self.outcome.is_none_or(|outcome| call.outcome == Some(outcome))
            && self.since.is_none_or(|since| planned_at >= since)
            && self.until.is_none_or(|until| planned_at <= until)
    }
}

impl Answer<'_> {
    pub(super) async fn inspect(&mut self, inspection: Inspection) -> Result<(), Stop> {
        let (desk, journal) = (self.desk, self.owner.relane().journal());
        match inspection {
            Inspection::Story { lane } => {
                self.story(desk.existing_lane(&lane).await?.lane_name().clone(), 0).await
            }
            Inspection::Call { call } => {
                let mut lanes = journal.lanes_with(call).await?;
                lanes.retain(|lane| desk.sees(lane));
                lanes.first().ok_or(Rejection::NoSuchCall(call))?;
                for lane in lanes {
                    let report = inspect::read_call(journal, &lane, call).await?;
                    self.send_all(
                        report.into_iter().map(|report| Item::Call(desk.shown(lane.to_string()), report)),
                    )
                    .await?;
                }
                Ok(())
            }
            Inspection::Calls { lane: Some(lane), filter } => {
                let lane = desk.existing_lane(&lane).await?;
                self.calls(&lane, &filter).await?;
                for subagent in
                    journal.lanes(Lanes::All, &lane.lane_name().descendants(), "", usize::MAX).await?
                {
                    self.calls(&self.owner.relane().lane_named(subagent), &filter).await?;
                }
                Ok(())
            }
            Inspection::Calls { lane: None, filter } => {
                for lane in desk.lanes(Lanes::All, "", usize::MAX).await? {
                    if filter.since.is_none()
                        || Some(lane.summary_or_damage().await?.updated_at) >= filter.since
                    {
                        self.calls(&lane, &filter).await?;
                    }
                }
                Ok(())
            }
            Inspection::Unresolved => {
                self.send_all(desk.unresolved().await?.into_iter().map(Item::Pending)).await
            }
            Inspection::Commits { lane } => {
                let lane = desk.existing_lane(&lane).await?;
                let mut commits = lane.event_reader(lane.first_event().await? - 1);
                while let Some(events) = commits.next_commit().await? {
                    self.send(Item::Commit(events)).await?;
                }
                Ok(())
            }
            Inspection::Moment { lane, at } => {
                let mut moment =
                    inspect::moment(journal, desk.existing_lane(&lane).await?.lane_name(), at).await?;
                moment.summary = desk.shown(moment.summary);
                moment.unfinished = moment.unfinished.into_iter().map(|run| desk.shown(run)).collect();
                self.send(Item::Moment(moment)).await
            }
            Inspection::Request { lane, at } => {
                let lane = desk.existing_lane(&lane).await?;
                let at = at.unwrap_or(lane.summary().await?.seq);
                self.send(Item::Sampled(inspect::request_at(journal, lane.lane_name(), at).await?)).await
            }
            Inspection::Export { lane } => self.export(desk.existing_lane(&lane).await?.lane_name()).await,
            Inspection::Verify => self.verify().await,
        }
    }

    async fn story(&mut self, lane: LaneName, depth: usize) -> Result<(), Stop> {
        let mut story = Story::of(self.owner.relane().journal(), &lane).await?;
        while let Some(passage) = story.next().await? {
            let calls = if let Passage::Batch { calls, .. } = &passage { &calls[..] } else { &[] };
            let delegating = calls
                .iter()
                .flat_map(CallReport::with_nested)
                .filter(|call| call.tool == AGENT && call.attempts > 0);
            let subagents = Vec::from_iter(delegating.map(|call| lane.child(call.call)));
            self.send(Item::Passage(depth, passage)).await?;
            for subagent in subagents {
                let heading = Passage::Aside(format!(
                    "The subagent in lane {}:",
                    self.desk.shown(subagent.to_string())
                ));
                self.send(Item::Passage(depth + 1, heading)).await?;
                Box::pin(self.story(subagent, depth + 1)).await?;
            }
        }
        Ok(())
    }

    async fn calls(&mut self, lane: &Lane, filter: &Filter) -> Result<(), Stop> {
        let (mut story, name) = (
            Story::of(self.owner.relane().journal(), lane.lane_name()).await?,
            self.desk.shown(lane.name().to_owned()),
        );
        while let Some(passage) = story.next().await? {
            let Passage::Batch { calls, .. } = passage else { continue };
            let admitted = Vec::from_iter(
                calls.iter().flat_map(CallReport::with_nested).filter(|call| filter.admits(call)).cloned(),
            );
            self.send_all(admitted.into_iter().map(|call| Item::Call(name.clone(), call))).await?;
        }
        Ok(())
    }

    async fn export(&mut self, root: &LaneName) -> Result<(), Stop> {
        let journal = self.owner.relane().journal();
        let mut to_come = VecDeque::from([root.clone()]);
        while let Some(lane) = to_come.pop_front() {
            let mut lines = journal.export(&lane);
            while let Some(line) = lines.next().await? {
                let line = match line {
                    Line::Lane { name, version } => Line::Lane { name: self.desk.shown(name), version },
                    Line::End { seq, .. } => {
                        // Listed only now, so that no subagent that these events have started is missed.
                        let subagents =
                            journal.lanes(Lanes::All, &lane.descendants(), "", usize::MAX).await?;
                        to_come.extend(
                            subagents
                                .into_iter()
                                .filter(|below| below.parent().is_some_and(|(parent, _)| parent == lane)),
                        );
                        Line::End { seq, more: !to_come.is_empty() }
                    }
                    other => other,
                };
                self.send(Item::Exported(line)).await?;
            }
        }
        Ok(())
    }

    async fn verify(&mut self) -> Result<(), Stop> {
        let relane = self.desk.as_operator()?;
        for lane in relane.journal().lanes_by_any_record().await? {
            let turn = relane.journal().pruning_turn().await?;
            let verified = relane.journal().verify(&lane).await?;
            turn.end().await?;
            self.send(Item::Verified(verified)).await?;
        }
        self.send(Item::Verified(Verified { events: 0, faults: relane.journal().verify_books().await? }))
            .await
    }

    pub(super) async fn import(&mut self, text: &str, to: Option<String>) -> Result<(), Stop> {
        let (desk, mut copies) = (self.desk.as_owner()?, Vec::new());
        let exported = parse_export(text)?;
        let was = exported.first().map(|(name, _)| name.clone()).unwrap_or_default();
        let root = self.new_lane(to.as_deref().unwrap_or(&was))?;
        for (name, copy) in exported {
            let below = name
                .strip_prefix(&was)
                .ok_or_else(|| Rejection::Invalid(format!("lane {name:?} is no subagent of {was:?}")))?;
            let lane = desk.lane(&format!("{}{below}", to.as_deref().unwrap_or(&was)))?;
            if lane.root().name() != root.name() {
                return Err(Rejection::Invalid(format!("lane {name:?} is no subagent of {was:?}")).into());
            }
            copies.push((lane.lane_name().clone(), copy));
        }
        self.owner.relane().journal().import(copies).await?;
        self.summarize(&root).await
    }

    pub(super) async fn fork(&mut self, lane: &str, at: u64, to: &str) -> Result<(), Stop> {
        let (from, to) = (self.desk.as_owner()?.existing_lane(lane).await?, self.new_lane(to)?);
        let copied = self.owner.relane().journal().fork(from.lane_name(), at, to.lane_name()).await?;
        if copied > at {
            self.send(Item::Note(format!(
                "Events up to {copied} were stored together with {at}, so they are copied too."
            )))
            .await?;
        }
        self.summarize(&to).await
    }

    fn new_lane(&self, name: &str) -> Result<Lane, Stop> {
        let lane = self.desk.lane(name)?;
        if lane.is_subagents() {
            Err(Rejection::Invalid(format!("{name:?} is a subagent's name; choose another with --to")).into())
        } else {
            Ok(lane)
        }
    }
}
