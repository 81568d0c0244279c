//! Submitting, results, errors and lists.

use super::*;

const BATCHES: &str = "/v1/lanes/main/batches?yes=true";

#[test]
fn a_key_gives_the_same_run_even_after_a_kill_and_refuses_other_content() {
    let project = with_model("");
    let (batch, message) = (json!([noting("a")]), json!({"text": "hello"}));
    let submit = |daemon: &Daemon| {
        let asked = daemon.post_once("m", "/v1/lanes/chat/messages", &message).unwrap().run();
        (daemon.post_once("k", BATCHES, &batch).unwrap().run(), asked)
    };
    let daemon = Daemon::start(&project);
    let runs = submit(&daemon);
    daemon.settled(&runs.0);
    daemon.kill();

    let daemon = Daemon::start(&project);
    assert_eq!(submit(&daemon), runs);
    assert_eq!(daemon.settled(&runs.1)["answer"], "I received: hello");
    daemon.post_once("k", BATCHES, &json!([noting("b")])).unwrap().refused(409, "key_reused");
    daemon.post_once("k", "/v1/lanes/main/messages", &message).unwrap().refused(409, "key_reused");
    assert_eq!(project.read("ledger"), "a\n");
}

#[test]
fn every_refusal_is_a_problem_document_and_stores_nothing() {
    let project = Project::new();
    let (daemon, nobody) = (Daemon::start(&project), "01ARZ3NDEKTSV4RRFFQ69G5FAV");
    daemon.post(BATCHES, "{").refused(400, "invalid");
    daemon.post("/v1/lanes/main/batches?yse=true", instant()).refused(400, "bad_request");
    daemon.post("/v1/lanes/a%00b/batches", instant()).refused(400, "invalid");
    daemon.post("/v1/lanes/main/messages", json!({"text": "hi"})).refused(400, "no_model");
    daemon.get("/v1/lanes/main/runs/nonsense").refused(400, "bad_request");
    daemon.get(&format!("/v1/lanes/main/runs/{nobody}?wait=NaN")).refused(400, "invalid");
    daemon.get("/v1/pending?after=nonsense").refused(400, "invalid");
    daemon.get(&format!("/v1/lanes/main/runs/{nobody}?wait=1")).refused(404, "not_found");
    daemon.post(&format!("/v1/calls/{nobody}/approve"), "").refused(404, "not_found");
    daemon.get("/v2").refused(404, "not_found");
    assert_eq!(daemon.get(BATCHES).refused(405, "method_not_allowed").headers["allow"], "POST");
    daemon.post(BATCHES, " ".repeat((16 << 20) + 1)).refused(413, "too_large");
    daemon.post_once(&"k".repeat(257), BATCHES, &instant()).unwrap().refused(413, "too_large");
    assert_eq!(daemon.get("/v1/lanes").ok(), json!({"lanes": [], "next": null}));
}

#[test]
fn a_full_lane_answers_429_until_a_cancel_makes_room() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.await_approval("main", noting("a"));
    let queued = Vec::from_iter((1..128).map(|_| daemon.submit("main", instant())));
    assert_eq!(daemon.post(BATCHES, instant()).refused(429, "busy").headers["retry-after"], "1");

    let cancel = format!("/v1/lanes/main/cancel?run={}", text(&daemon.get(&queued[5]).ok()["run"]));
    assert!(daemon.post(&cancel, "").ok()["run"].is_string());
    assert!(daemon.post(&cancel, "").ok()["run"].is_null());
    assert_eq!(daemon.settled(&queued[5])["status"], "cancelled");
    daemon.submit("main", instant());
}

#[test]
fn results_come_as_messages_for_either_provider_once_the_batch_has_ended() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let call = |id, command| {
        let arguments = json!({"command": command}).to_string();
        json!({"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}})
    };
    let calls = [call("one", "sh gate open; printf fine"), call("two", "exit 3")];
    let run = daemon.submit("main", json!({"role": "assistant", "content": null, "tool_calls": calls}));
    daemon.get(&format!("{run}/messages")).refused(409, "conflict");
    assert_eq!(daemon.get(&format!("{run}?wait=0.01")).ok()["status"], "running");
    project.write("open", "");

    let openai = daemon.get(&format!("{run}/messages?wait=60")).ok()["messages"].take();
    assert_eq!(openai[0], json!({"role": "tool", "tool_call_id": "one", "content": "fine"}));
    assert!(openai[1]["tool_call_id"] == "two" && text(&openai[1]["content"]).contains("exit status 3"));
    let anthropic = daemon.get(&format!("{run}/messages?format=anthropic")).ok()["messages"].take();
    assert_eq!(each(&anthropic, "role"), json!(["user"]));
    let blocks = &anthropic[0]["content"];
    assert_eq!(each(blocks, "type"), json!(["tool_result", "tool_result"]));
    assert_eq!(each(blocks, "tool_use_id"), json!(["one", "two"]));
    assert!(blocks[0]["is_error"] != true && blocks[1]["is_error"] == true);
}

#[test]
fn pages_give_each_item_once() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let runs = json!([(); 5].map(|()| daemon.run("main", instant())));
    for lane in ["a", "a:b", "c"] {
        let calls = json!([noting("1"), noting("2"), noting("3")]);
        daemon.settled(&daemon.post(&format!("/v1/lanes/{lane}/batches"), calls).run());
    }
    assert_eq!(each(&daemon.paged("/v1/lanes", "lanes"), "lane"), json!(["a", "a:b", "c", "main"]));
    assert_eq!(daemon.paged("/v1/lanes/main/runs", "runs"), runs);
    let pending = daemon.paged("/v1/pending", "pending");
    assert_eq!(pending.as_array().unwrap().len(), 9);
    assert_eq!(pending, daemon.get("/v1/pending").ok()["pending"]);
}

#[test]
fn a_denial_is_safe_to_repeat_and_cannot_be_reversed() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let (run, call) = daemon.await_approval("main", noting("a"));
    for _ in 0..2 {
        daemon.post(&format!("/v1/calls/{call}/deny"), json!({"reason": "not today"})).ok();
    }
    daemon.post(&format!("/v1/calls/{call}/approve"), "").refused(409, "not_waiting");
    assert!(text(&daemon.settled(&run)["results"][0]["text"]).contains("not today"));
    assert_eq!(project.noted("a"), 0);
}

#[test]
fn steering_joins_the_run_at_work_and_a_stop_ends_it_after_its_turn() {
    let project = with_model("");
    let daemon = Daemon::start(&project);
    let send = |lane, message| daemon.post(&format!("/v1/lanes/{lane}/messages?yes=true"), message).run();
    let [steered, stopped] = ["a", "b"].map(|lane| send(lane, json!({"text": "[[pay]]"})));
    wait_until(|| project.noted("paid") == 2);
    assert_eq!(send("a", json!({"text": "turn left", "delivery": "steer"})), steered);
    daemon.post("/v1/lanes/b/stop", "").ok();
    project.write("paid", "");
    assert_eq!(daemon.settled(&steered)["answer"], "I received: turn left");
    let stopped = daemon.settled(&stopped);
    assert!(stopped["status"] == "stopped" && stopped["results"][0]["outcome"] == "ok");
}
