//! Server-sent events.

use reqwest::Method;

use super::harness::Frames;
use super::*;

const EVENTS: &str = "/v1/lanes/main/events";

fn last_seq(daemon: &Daemon) -> u64 {
    daemon.get("/v1/lanes/main").ok()["seq"].as_u64().unwrap()
}

fn ids(frames: impl Iterator<Item = harness::Frame>) -> Vec<u64> {
    frames.map(|frame| frame.id.filter(|id| frame.data["seq"] == *id).unwrap()).collect()
}

#[test]
fn every_cursor_gives_the_events_that_follow_it() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.run("main", instant());
    daemon.run("main", instant());
    let last = last_seq(&daemon);
    for after in 0..=last {
        let rest = Vec::from_iter(after + 1..=last);
        assert_eq!(ids(daemon.stream(&format!("{EVENTS}?follow=false&after={after}"))), rest);
        let resumed = daemon.request(Method::GET, &format!("{EVENTS}?follow=false&after=1"));
        assert_eq!(ids(Frames::of(resumed.header("Last-Event-ID", after)).unwrap()), rest);
    }
    daemon.get(&format!("{EVENTS}?after={}", last + 1)).refused(409, "conflict");
    assert_eq!(daemon.events("main"), project.relane("events main --json").lines());
}

#[test]
fn progress_comes_only_when_asked_for_and_has_no_id() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.submit("main", json!([bash("sh gate speak; echo halfway; sh gate end")]));
    let (plain, mut live) = (daemon.stream(EVENTS), daemon.stream(&format!("{EVENTS}?progress=true")));
    project.write("speak", "");
    let progress = live.find(|frame| frame.data["text"] == "halfway\n").unwrap();
    assert_eq!((progress.name.as_deref(), progress.id), (Some("progress"), None));
    project.write("end", "");
    let before_the_end = ids(plain.take_while(|frame| frame.data["type"] != "run_ended"));
    assert_eq!(before_the_end, Vec::from_iter(1..last_seq(&daemon)));
}

/// Stores more than the sockets' buffers hold, and then more commits than a reader's backlog does.
fn outrun_readers(project: &Project, daemon: &Daemon) {
    project.write("big", "a long enough line of text\n".repeat(9000));
    let read = json!({"tool": "read", "args": {"path": "big", "limit": 9000}});
    for _ in 0..4 {
        daemon.run("main", json!(vec![&read; 16]));
    }
    for _ in 0..80 {
        daemon.run("main", instant());
    }
}

#[test]
fn a_stalled_reader_holds_nothing_up_and_then_gets_all_or_is_told_of_pruning() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.run("main", instant());
    let (patient, overtaken) = (daemon.stream(EVENTS), daemon.stream(EVENTS));
    outrun_readers(&project, &daemon);
    let last = last_seq(&daemon);
    assert_eq!(ids(patient.take(last as usize)), Vec::from_iter(1..=last));

    project.relane("prune --older-than 1ms").exits(0);
    let mut frames = Vec::from_iter(overtaken.take(last as usize));
    let error = frames.pop().unwrap();
    assert_eq!((error.name.as_deref(), &error.data["code"]), (Some("error"), &json!("pruned")));
    assert_eq!(Vec::from_iter(1..=frames.len() as u64), ids(frames.into_iter()));

    let first =
        daemon.get(&format!("{EVENTS}?after=0")).refused(410, "pruned").body["first"].as_u64().unwrap();
    daemon.get(&format!("{EVENTS}?after={}", first - 2)).refused(410, "pruned");
    assert_eq!(ids(daemon.stream(&format!("{EVENTS}?follow=false"))), Vec::from_iter(first..=last));
}
