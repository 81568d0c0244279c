//! Approving a call with other arguments, and answers that are bound to their question.

use super::*;

pub(super) const CONFIG: &str = r#"
    [tools.pay]
    command = ["sh", "-c", "read args; echo $args >> ledger; case $args in *die*) kill -9 $$; esac; echo paid"]
    parameters = { type = "object", properties = { cents = { type = "integer" }, card = {}, to = {} } }
    redact = ["card"]
    [tools.refund]
    command = ["sh", "-c", "read args; echo $args >> ledger"]
    key = "order"
    [[rules]]
    tool = "pay"
    when = "args.cents > 1000"
    then = "deny""#;

pub(super) fn pay(args: Value) -> Value {
    json!({"tool": "pay", "args": args})
}

fn approve(daemon: &Daemon, call: &str, body: Value) -> Answer {
    daemon.post(&format!("/v1/calls/{call}/approve"), body)
}

#[test]
fn an_edit_runs_in_place_of_the_call_and_both_are_kept() {
    let project = Project::with_config(CONFIG);
    let daemon = Daemon::start(&project);
    let (run, call) = daemon.await_approval("main", pay(json!({"cents": 900, "card": "4111-1"})));
    let refusal = approve(&daemon, &call, json!({"args": {"cents": "many"}})).refused(400, "invalid");
    assert!(text(&refusal.body["detail"]).contains("/cents"));
    approve(&daemon, &call, json!({"args": [1]})).refused(400, "invalid");

    approve(&daemon, &call, json!({"args": {"cents": 90, "card": "[redacted]"}})).ok();
    let result = result(&daemon, &run);
    assert_eq!(project.read("ledger"), "{\"card\":\"4111-1\",\"cents\":90}\n");
    assert_eq!([&result["args"]["cents"], &result["issued_args"]["cents"]], [90, 900]);
    let told =
        "[A person changed the arguments of this call to {\"card\":\"[redacted]\",\"cents\":90}]\npaid\n";
    assert_eq!(daemon.get(&format!("{run}/messages")).ok()["messages"][0]["content"], told);
    // Neither of these is what was approved.
    approve(&daemon, &call, json!({})).refused(409, "not_waiting");
    approve(&daemon, &call, json!({"args": {"cents": 9}})).refused(409, "not_waiting");

    let shown = project.relane("show main").exits(0).stdout;
    assert!(shown.contains(r#"edited from {"card":"[redacted]","cents":900}"#), "{shown}");
    assert!(!format!("{shown}{result}{:?}", daemon.events("main")).contains("4111"));
    project.relane("verify").exits(0);
}

#[test]
fn an_edit_meets_the_rules_the_key_and_the_repeat_guard() {
    let project = Project::with_config(CONFIG);
    let daemon = Daemon::start(&project);
    let edited = |call: Value, args: Value| {
        let (run, call) = daemon.await_approval("main", call);
        approve(&daemon, &call, json!({"args": args})).ok();
        result(&daemon, &run)
    };
    assert_eq!(edited(pay(json!({"cents": 1})), json!({"cents": 5000}))["reason"], "denied");

    let refund = |order: u32| json!({"tool": "refund", "args": {"order": order}});
    let holder = daemon.run("other", json!([refund(1)]))["results"][0]["call"].take();
    assert_eq!(edited(refund(2), json!({"order": 1}))["holder"], holder);
    assert_eq!(daemon.run("other", json!([refund(2)]))["results"][0]["holder"], Value::Null);

    assert!(text(&edited(refund(3), json!({"order": 4}))["text"]).contains("A person changed"));
    let answered = daemon.run("other", json!([refund(4)]))["results"][0].take();
    assert!(answered["holder"].is_string() && !text(&answered["text"]).contains("A person changed"));

    let dies = json!({"cents": 1, "to": "die"});
    let unknown = edited(pay(json!({"cents": 2})), dies.clone());
    assert_eq!(unknown["outcome"], "unknown");
    // A model that tries again issues what it issued before.
    let again = daemon.run("main", json!([pay(json!({"cents": 2}))]))["results"][0].take();
    assert_eq!(again["repeats"], unknown["call"]);
    approve(&daemon, &text(&again["call"]), json!({"args": {"cents": 3}})).ok();
    let repeat = edited(pay(json!({"cents": 4})), dies);
    assert_eq!([&repeat["needs"], &repeat["repeats"]], [&json!("approval"), &unknown["call"]]);
    assert_eq!(project.read("ledger").lines().count(), 5);
}

#[test]
fn an_approval_from_before_a_warning_does_not_answer_the_warning() {
    let project = Project::with_config(CONFIG);
    let daemon = Daemon::start(&project);
    let dies = pay(json!({"cents": 1, "to": "die"}));
    let run = daemon.post("/v1/lanes/main/batches", json!([dies, dies])).run();
    daemon.settled(&run);
    let pending = daemon.get("/v1/pending").ok()["pending"].take();
    let answer = |seen: &Value| {
        approve(&daemon, &text(&seen["call"]), json!({"asked": seen["asked"]})).ok();
        daemon.settled(&run)
    };
    // The third is a second tab's, which still shows the first question.
    for seen in [&pending[0], &pending[1], &pending[1]] {
        assert_eq!(answer(seen)["status"], "waiting");
    }
    assert_eq!(project.read("ledger").lines().count(), 1);
    assert_eq!(answer(&daemon.get("/v1/pending").ok()["pending"][0])["status"], "completed");
}

#[test]
fn the_command_edits_without_a_daemon_and_a_script_gets_its_result_untouched() {
    let project = Project::with_config(CONFIG);
    let script = json!([{"tool": "lua", "args": {"script": "return '<' .. tools.pay({cents = 5}) .. '>'"}}]);
    let call = text(&project.start(script, "").finish().exits(3).json()["results"][0]["nested"][0]["call"]);
    project.relane(&format!("approve {call} --args cents=1")).exits(2).says("expected a JSON object");
    project.relane(&format!("approve {call} --args {{\"cents\":0.5}}")).exits(2).says("/cents");
    project.relane(&format!("approve {call} --args {{\"cents\":6}}")).exits(0);
    let told = project.relane("resume --json").exits(0).json()["results"][0]["text"].take();
    assert_eq!(told, "[A person changed the arguments of a nested call of pay to {\"cents\":6}]\n<paid\n>");
}
