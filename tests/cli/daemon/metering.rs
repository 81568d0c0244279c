//! Usage and credits. The scripted model counts words: a prompt of n costs 2n + 2 tokens with its echo.

use super::*;

#[test]
fn a_run_costs_a_credit_for_each_started_thousand_tokens() {
    let project = with_model("");
    let daemon = Daemon::start(&project);
    for words in [1, 499, 500] {
        daemon.ask("main", &"word ".repeat(words));
    }
    daemon.ask("other", "word");
    assert_eq!(each(&daemon.paged("/v1/lanes/main/usage", "runs"), "credits"), json!([1, 1, 2]));
    let usage = project.relane("usage --json").lines();
    assert_eq!(each(&json!(usage), "lane"), json!(["main", "other", null]));
    assert_eq!(each(&json!(usage), "credits"), json!([4, 1, 5]));
    assert_eq!(daemon.get("/v1/usage").ok()["accounts"], json!([usage[2]]));
}

#[test]
fn an_empty_balance_refuses_new_runs_but_not_retries_or_other_accounts() {
    let project = with_model("tokens_per_credit = 2");
    let daemon = Daemon::start(&project);
    let lot =
        |id, credits| daemon.post("/v1/accounts/default/credits", json!({"id": id, "credits": credits}));
    let send = |key| daemon.post_once(key, "/v1/lanes/main/messages", &json!({"text": "one two"})).unwrap();
    assert_eq!([lot("a", 2).ok()["balance"].take(), lot("a", 2).ok()["balance"].take()], [2, 2]);
    lot("a", 9).refused(409, "conflict");

    let overdrawing = send("first").run();
    assert_eq!(daemon.settled(&overdrawing)["status"], "completed");
    assert_eq!(daemon.get("/v1/usage").ok()["accounts"][0]["balance"], -1);
    send("second").refused(402, "no_credit");
    project.run(instant()).exits(2).says("no credits left");
    assert_eq!(send("first").run(), overdrawing);
    assert_eq!(daemon.ask("@acme%2Fmain", "hi")["status"], "completed");

    assert_eq!(project.relane("credit default 1 --json").json()["balance"], 0);
    send("second").refused(402, "no_credit");
    lot("b", 1).ok();
    send("second").run();
}

#[test]
fn pruning_runs_keeps_what_they_spent() {
    let project = with_model("[agents.default]\ncompaction = { keep_messages = 2 }");
    let daemon = Daemon::start(&project);
    project.relane("credit default 100").exits(0);
    let before_and_after = |asks| {
        (0..asks).for_each(|_| _ = daemon.ask("main", "hello"));
        let before = project.relane("usage --json").lines();
        project.relane("prune --older-than 1ms").exits(0);
        assert_eq!(project.relane("usage --json").lines(), before);
    };
    before_and_after(8);
    before_and_after(8);
    let usage = daemon.get("/v1/lanes/main/usage").ok();
    assert!(usage["total"]["runs"] == 16 && usage["runs"].as_array().unwrap().len() < 8, "{usage}");
}

const PRICED: &str = r#"
    [models.default]
    provider = "scripted"
    script = "script.toml"
    price = { input = 1000000, output = 100000.5 }
    [models.free]
    provider = "scripted"
    [agents.default]
    max_cost = 12
    [agents.unpriced]
    model = "free""#;

#[test]
fn costs_are_stored_by_run_lane_and_account_and_bound_a_run_with_its_subagents() {
    let project = Project::with_config(PRICED);
    let delegate = |agent| {
        format!(
            "{{ type = \"tool_use\", name = \"agent\", input = {{ agent = {agent:?}, prompt = \"a b c d e f\" }} }}"
        )
    };
    let turn =
        format!("[[scenario.turns]]\nevents = [{0}, {0}, {1}]", delegate("default"), delegate("unpriced"));
    project.write("script.toml", format!("[[scenario]]\nmarker = \"delegate\"\n{turn}"));
    let daemon = Daemon::start(&project);

    assert_eq!(daemon.ask("other", "one")["usage"]["cost_nanos"], 1_300_001_500_u64);
    let run = daemon.ask("main", "delegate");

    assert_eq!(each(&run["results"], "outcome"), json!(["ok", "ok", "error"]));
    assert!(text(&run["results"][2]["text"]).contains("has no price"));
    assert_eq!(
        (&run["bound"], &run["steps"]),
        (&json!({"bound": "cost", "value": 12_000_000_000_u64}), &json!(1))
    );
    let subagent = daemon.events(&format!("main%2F~{}", text(&run["results"][0]["call"])));
    assert_eq!(subagent[0]["task"]["bounds"]["cost_nanos"], 11_000_000_000_u64 / 3);
    assert_eq!(daemon.get("/v1/usage").ok()["accounts"][0]["usage"]["cost_nanos"], 15_900_009_500_u64);
    assert!(project.relane("usage").stdout.contains("14.600008"));
}

#[test]
fn a_max_cost_needs_a_price() {
    with_model("[agents.default]\nmax_cost = 5.0")
        .relane("check")
        .exits(2)
        .says("[models.default] needs a price");
}
