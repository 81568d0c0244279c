//! What a model is asked, and what comes of its answers.

use std::time::Duration;

use super::*;
use crate::model::{Finish, Message, ModelError, Part, Response, ToolCall};
use crate::policy::{Cut, Trigger};
use crate::record::Content;

/// Each message's role, with the text of the user's and the ids of the results.
fn outline(lane: &Driver) -> Vec<String> {
    let line = |message: &Message| match message {
        Message::User { text } => text.lines().next().unwrap().to_owned(),
        Message::Assistant { .. } => "assistant".into(),
        Message::Tool { results } => Vec::from_iter(results.iter().map(|result| &*result.id)).join(" "),
    };
    lane.request().messages.iter().map(line).collect()
}

fn results(lane: &Driver) -> Vec<Arc<Output>> {
    let results = lane.request().messages.iter().flat_map(|message| match message {
        Message::Tool { results } => &results[..],
        _ => &[],
    });
    results.map(|result| result.output.clone()).collect()
}

fn compacting_past(messages: usize) -> impl FnOnce(&mut Rules) {
    move |rules| rules.agents.get_mut("default").unwrap().trigger = Trigger::Messages(messages)
}

fn cut(lane: &mut Driver, cut: Cut) {
    lane.model_report(ModelReport::Compacted { cut: Ok(cut), forced: false });
}

#[test]
fn a_batch_that_is_submitted_and_withdrawn_during_a_turn_stays_out_of_it() {
    let mut lane = Driver::asked(unchanged);
    lane.model_calls(&["pay"]);
    let queued = lane.run(Batch::parallel([call("fetch")])).unwrap();
    lane.act(|machine| machine.cancel(Some(queued)));
    lane.succeeds("pay");
    assert_eq!(outline(&lane), ["go", "assistant", "pay"]);
    assert_eq!(results(&lane)[0].to_text(), "pay");
}

#[test]
fn a_lanes_first_prompt_is_sent_as_soon_as_the_run_ahead_of_it_ends() {
    let mut lane = Driver::running(&["pay"], unchanged);
    lane.ask(Prompt::new("go")).unwrap();
    lane.succeeds("pay");
    assert_eq!(outline(&lane), ["go"]);
}

#[test]
fn the_answer_to_a_cancelled_request_is_not_taken_for_the_next_ones() {
    let mut lane = Driver::asked(unchanged);
    let (cancelled, _) = lane.job.take().unwrap();
    lane.act(|machine| machine.cancel(None));
    lane.ask(Prompt::new("again")).unwrap();
    lane.act(|machine| {
        machine.model_report(cancelled, ModelReport::Responded(Response::default(), Vec::new()))
    });
    assert_eq!(lane.machine.state.runs.len(), 1);
}

#[test]
fn the_calls_of_a_refusal_are_not_planned() {
    let mut lane = Driver::asked(unchanged);
    lane.respond(Response::new([Part::Call(ToolCall::new("pay", json!({})))]).with_finish(Finish::Refused));
    assert!(lane.events.iter().all(|event| event.kind.planned().is_empty()));
}

#[test]
fn a_resolution_comes_before_the_next_prompt_and_steering_after_it() {
    let mut lane = Driver::asked(unchanged);
    lane.model_calls(&["pay"]);
    lane.cut("pay", Reason::Timeout);
    lane.respond(Response::new([Part::text("unsure")]));
    lane.decide("pay", Verdict::Succeeded).unwrap();
    lane.run(Batch::parallel([call("fetch")])).unwrap();
    lane.ask(Prompt::new("next")).unwrap();
    lane.ask(Prompt::new("left").steering()).unwrap();
    lane.succeeds("fetch");

    let outline = outline(&lane);
    assert!(outline[4].starts_with("The pay call"), "{outline:?}");
    assert_eq!(outline[5..], ["next", "left"]);
}

#[test]
fn the_deepest_cut_keeps_the_newest_turn_whole() {
    const LEAD: &str = "[Earlier messages are left out.]";
    let mut lane = Driver::asked(compacting_past(3));
    for label in ["fetch1", "fetch2"] {
        lane.model_calls(&[label]);
        lane.succeeds(label);
    }
    cut(&mut lane, Cut::dropping(usize::MAX));
    assert_eq!(outline(&lane), [LEAD, "assistant", "fetch2"]);

    lane.model_calls(&["fetch3"]);
    lane.act(|machine| machine.stop(None));
    lane.succeeds("fetch3");
    lane.ask(Prompt::new("after results")).unwrap();
    cut(&mut lane, Cut::dropping(usize::MAX));
    assert_eq!(outline(&lane), [LEAD, "after results"]);

    lane.respond(Response::new([Part::text("done")]));
    lane.run(Batch::parallel([call("fetch4")])).unwrap();
    lane.ask(Prompt::new("after an answer")).unwrap();
    lane.ask(Prompt::new("left").steering()).unwrap();
    lane.succeeds("fetch4");
    cut(&mut lane, Cut::dropping(usize::MAX));
    assert_eq!(outline(&lane), [LEAD, "after an answer", "left"]);
}

#[test]
fn pruning_spares_errors_and_small_results_and_offers_the_way_to_the_rest() {
    let mut lane = Driver::asked(compacting_past(3));
    lane.model_calls(&["fetch1", "fetch2", "fetch3"]);
    lane.returns("fetch1", Output::text("x".repeat(500)));
    lane.returns("fetch2", Output::error("x".repeat(500)));
    lane.returns("fetch3", Output::text("x".repeat(300)));
    lane.model_calls(&["fetch4"]);
    lane.succeeds("fetch4");
    cut(&mut lane, Cut::pruning(usize::MAX));

    let is_pruned = results(&lane).into_iter().map(|output| output.to_text().contains("left out"));
    assert_eq!(Vec::from_iter(is_pruned), [true, false, false, false]);
    assert!(lane.machine.transcript().unwrap().has_cut_results());
}

#[test]
fn an_error_stays_one_when_it_is_cut_to_fit_or_loses_its_pictures() {
    let mut lane =
        Driver::asked(|rules| rules.agents.get_mut("default").unwrap().models[0].window = Some(24_000));
    lane.model_calls(&["fetch1", "fetch2"]);
    let mut large = Output::error("x".repeat(100_000));
    large.content.extend(vec![Content::image("image/png", "AA=="); 3]);
    lane.returns("fetch1", large);
    lane.succeeds("fetch2");

    let fitted = &results(&lane)[0];
    assert!(fitted.is_error && fitted.to_text().ends_with("[2 images are left out, for lack of room.]"));
    assert_eq!(fitted.content.len(), 2, "text, and the one picture that half of the room holds");
    assert!((17_900..18_300).contains(&fitted.to_text().len()));

    lane.model_report(ModelReport::Failed(ModelError::image_refused("no")));
    let [bare, untouched] = &results(&lane)[..] else { panic!() };
    assert!(bare.is_error && bare.content.len() == 1);
    assert_eq!(untouched.to_text(), "fetch2");
}

#[test]
fn a_refusal_that_nothing_can_cure_ends_the_run() {
    for error in [
        ModelError::image_refused("it has none"),
        ModelError::tool_refused("it was not offered", "other"),
        ModelError::context_overflow("there is only the prompt"),
    ] {
        let mut lane = Driver::asked(unchanged);
        lane.model_report(ModelReport::Failed(error));
        assert!(matches!(lane.machine.state.last_ending, Some(Ending::Failed(_))));
    }
}

#[test]
fn only_a_long_pause_is_left_for_a_fallback() {
    for (seconds, falls_back) in [(60, false), (61, true)] {
        let mut lane = Driver::asked(|rules| {
            let models = &mut rules.agents.get_mut("default").unwrap().models;
            models.push(models[0].clone());
        });
        lane.model_report(ModelReport::Failed(ModelError::retry_after("busy", Duration::from_secs(seconds))));
        assert_eq!(lane.job.is_some(), falls_back);
    }
}

#[test]
fn a_forced_compaction_that_fails_ends_the_run_with_its_cause() {
    let mut lane = Driver::asked(unchanged);
    lane.model_calls(&["fetch"]);
    lane.succeeds("fetch");
    lane.model_report(ModelReport::Failed(ModelError::context_overflow("too long")));
    assert!(matches!(lane.job, Some((_, ModelJob::Compact { target_tokens: Some(2..), .. }))));

    lane.model_report(ModelReport::Compacted { cut: Err(ModelError::terminal("no summary")), forced: true });
    assert!(
        matches!(&lane.machine.state.last_ending, Some(Ending::Failed(failure)) if failure.message.contains("no summary"))
    );
}

#[test]
fn a_lane_without_a_model_keeps_no_note_for_one() {
    let mut lane = Driver::running(&["pay"], unchanged);
    lane.crash();
    lane.decide("pay", Verdict::Succeeded).unwrap();
    assert!(lane.machine.state.inbox.is_empty());
}

#[test]
fn a_request_is_measured_by_the_providers_last_count_and_what_came_since() {
    let mut lane = Driver::asked(unchanged);
    let before = lane.machine.transcript().unwrap().message_tokens();
    let call = Part::Call(ToolCall::new("fetch", json!({})));
    lane.respond(Response::new([call]).with_usage(crate::Usage::new(5000, 1)));
    let transcript = lane.machine.transcript().unwrap();
    assert_eq!(transcript.request_tokens(0), 5000 + transcript.message_tokens() - before);
}

#[test]
fn an_empty_reply_gets_a_few_reminders_and_then_fails_the_run() {
    let mut lane = Driver::asked(unchanged);
    for _ in 0..=crate::limits::OUTPUT_RETRIES {
        assert!(!lane.machine.state.runs.is_empty());
        lane.respond(Response::new([Part::text(" ")]));
    }
    assert!(matches!(lane.machine.state.last_ending, Some(Ending::Failed(_))));
}

#[test]
fn a_server_that_counts_under_half_of_a_request_is_warned_of_once() {
    for (counted, warnings) in [(127, 0), (128, 1), (900, 1), (1400, 0)] {
        let mut lane = Driver::new(unchanged);
        lane.ask(Prompt::new("word ".repeat(1600))).unwrap();
        for label in ["fetch1", "fetch2"] {
            let call = Part::Call(ToolCall::new("fetch", json!({"label": label})).with_id(label));
            lane.respond(Response::new([call]).with_usage(crate::Usage::new(counted, 1)));
            lane.succeeds(label);
        }
        let given = Vec::from_iter(lane.events.iter().filter_map(|event| event.kind.warning()));
        assert_eq!(given.len(), warnings, "{counted}: {given:?}");
    }
}
