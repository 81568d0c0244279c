//! Loops, structured output and stop gates.

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::model::*;
use crate::*;

#[tokio::test(start_paused = true)]
async fn a_loop_gets_a_reminder_at_its_8th_batch_and_ends_at_its_16th() {
    let respelt = [r#"{"x": 1, "y": 2}"#, r#"{"y": 2.0, "x": 1}"#]
        .map(|args| use_tool("a", serde_json::from_str(args).unwrap()));
    for round in [respelt.to_vec(), busy_turns("a", 2).collect(), busy_turns("a", 3).collect()] {
        let model = Puppet::new(round.into_iter().cycle().take(30));
        let rig = model.rig(|agent| agent).await;
        let report = rig.ask("go").await;
        assert_eq!((failure(&report).as_str(), rig.starts("a")), ("degraded loop", 15));
        assert_eq!(outcomes(&report)[15], "not_run loop");
        let reminded = |request: &Request| lines(request).last().unwrap().contains("repeated the same calls");
        assert_eq!(
            Vec::from_iter(
                model.requests().iter().filter(|request| reminded(request)).map(|request| request.step)
            ),
            [8]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_call_breaks_a_loop() {
    let same = || vec![use_tools(&["a"]); 7];
    let rig = Puppet::new([same(), vec![use_tools(&["b"])], same()].concat()).rig(|agent| agent).await;
    assert_eq!(rig.ask("go").await.status, RunStatus::Completed);
    assert_eq!(rig.count("message_added").await, 1);
}

fn with_schema(agent: Agent) -> Agent {
    agent.with_output_schema(
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}),
    )
}

#[tokio::test(start_paused = true)]
async fn structured_output_is_asked_for_again_until_it_fits() {
    let model = Puppet::new([say("seven"), say(r#"{"n": "7"}"#), say("```json\n{\"n\": 7}\n```")]);
    let report = model.rig(with_schema).await.ask("go").await;
    assert_eq!((report.status, report.output), (RunStatus::Completed, Some(json!({"n": 7}))));
    assert!(model.last_seen()[4].contains("the value at /n is not of type"));
    assert!(model.requests()[0].system.contains(r#""required":["n"]"#));
}

#[tokio::test(start_paused = true)]
async fn structured_output_gets_three_retries() {
    let report = Puppet::default().rig(with_schema).await.ask("go").await;
    assert_eq!(
        (failure(&report).as_str(), report.steps, report.answer.as_deref()),
        ("degraded output", 4, Some("done"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_required_call_is_reminded_of_up_to_a_limit() {
    let model = Puppet::new([say("early"), use_tools(&["a"])]);
    let rig = model.rig(|agent| agent.requiring_call("a", "Call a first.").with_gate_retries(2)).await;
    assert_eq!(rig.ask("go").await.status, RunStatus::Completed);
    assert_eq!(model.last_seen()[2], "user: Call a first.");
    let report = rig.ask("again").await;
    assert_eq!((failure(&report).as_str(), report.steps), ("degraded gate", 3));
}

#[tokio::test(start_paused = true)]
async fn a_gate_of_the_embedders_sees_each_answer() {
    let polite = |answer: agent::Answer| async move {
        if answer.text.contains("please") { Ok(()) } else { Err("Be polite.".into()) }
    };
    let model = Puppet::new([say("now"), say("now, please")]);
    let report = model.rig(move |agent| agent.with_gate(polite)).await.ask("go").await;
    assert_eq!(report.answer.as_deref(), Some("now, please"));
    assert_eq!(model.last_seen(), ["user: go", "model: now", "user: Be polite."]);
}
