//! Many connections, readers that stall, and lanes that are too heavy.

use std::io::Read;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::*;
use crate::memory::rows;
use crate::project::put_under;

#[test]
fn silent_connections_keep_neither_clients_nor_calls_from_their_descriptors() {
    let project = Project::new();
    let daemon = Daemon::start_with(&project, |command| put_under("prlimit --nofile=128", command));
    let address = daemon.url.trim_start_matches("http://");
    let mut over_tcp = Vec::from_iter((0..140).map(|_| TcpStream::connect(address).unwrap()));
    let _over_socket =
        Vec::from_iter((0..140).map(|_| UnixStream::connect(project.path(".relane/socket")).unwrap()));

    assert_eq!(
        each(&daemon.run("main", json!(vec![bash("true"); 8]))["results"], "outcome"),
        json!(vec!["ok"; 8])
    );
    project.run(json!([bash("true")])).exits(0);
    // The last one is in nobody's way, so it is closed only for its silence.
    let last = over_tcp.last_mut().unwrap();
    last.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
}

#[test]
fn readers_that_stall_in_the_middle_of_events_get_each_one_whole_and_hold_nobody_up() {
    let project = Project::new();
    project.write("long", "0123456789abcdé\n".repeat(15_000));
    let daemon = Daemon::start(&project);
    for _ in 0..4 {
        daemon.run("main", json!(vec![json!({"tool": "read", "args": {"path": "long"}}); 10]));
    }
    let stalled = Vec::from_iter((0..10).map(|_| daemon.stream("/v1/lanes/main/events?follow=false")));

    let events = daemon.events("main");
    assert_eq!(events.last().unwrap()["seq"], events.len());
    for frames in stalled {
        assert!(frames.map(|frame| frame.data).eq(events.iter().cloned()));
    }
}

#[test]
fn a_lane_that_is_too_heavy_for_this_daemon_can_be_shown_and_cancelled_and_loses_nothing() {
    let project = Project::with_config("[tools.take]\ncommand = ['true']");
    let daemon = Daemon::start(&project);
    for _ in 0..6 {
        daemon.post("/v1/lanes/heavy/batches", rows("take", 80_000)).run();
    }
    daemon.kill();

    let daemon = Daemon::start_with(&project, |command| put_under("prlimit --as=500000000", command));
    assert_eq!(daemon.run("other", instant())["status"], "completed");
    daemon.post("/v1/lanes/heavy/batches", rows("take", 80_000)).refused(429, "busy");
    daemon.post("/v1/lanes/other/batches", rows("take", 150_000)).refused(413, "too_large");
    assert!(
        project.relane("show heavy").exits(0).stdout.contains("left out, since relane has too little memory")
    );
    project.relane("verify").exits(2).says("needs more memory");
    project.relane("cancel heavy --all").exits(0);
    assert_eq!(daemon.run("heavy", instant())["status"], "completed");
    daemon.kill();

    project.relane("verify").exits(0);
    assert_eq!(project.relane("export heavy").stdout.matches(r#"{"a":1}"#).count(), 6 * 80_000);
}

#[test]
fn those_who_wait_leave_room_for_the_steps_and_decisions_that_they_wait_for() {
    let project =
        Project::with_config("[tools.pay]\ncommand = ['sh', '-c', 'sh gate go; relane step pay -- true']");
    let daemon = Daemon::start_with(&project, |command| put_under("prlimit --nofile=128", command));
    let (run, call) = daemon.await_approval("gated", bash("true"));
    let streams = Vec::from_iter((0..24).map(|_| daemon.stream("/v1/lanes/gated/events")));
    daemon.get("/v1/lanes/gated/events").refused(429, "busy");
    daemon.post(&format!("/v1/calls/{call}/approve"), "").ok();
    drop(streams);
    wait_until(|| daemon.get(&run).ok()["status"] == "completed");

    let step = json!([{"tool": "pay"}]);
    let clients = Vec::from_iter((0..34).map(|_| project.start(step.clone(), "--yes")));
    wait_until(|| {
        daemon.get("/v1/lanes/main/runs").ok()["runs"].as_array().is_some_and(|runs| runs.len() == 34)
    });
    project.write("go", "");
    clients.into_iter().for_each(|client| drop(client.finish().exits(0)));
}

#[test]
fn prompts_and_calls_without_arguments_count_towards_a_lanes_memory() {
    let project = Project::with_config("[models.default]\nprovider = 'scripted'");
    let daemon = Daemon::start_with(&project, |command| put_under("prlimit --as=400000000", command));
    let wide = json!(vec![json!({"tool": "clock.now"}); 10_000]).to_string();
    let long = json!({"text": "x".repeat(4 << 20)}).to_string();
    for (lane, route, body, fitting) in [("a", "batches", wide, 6), ("b", "messages", long, 15)] {
        daemon.await_approval(lane, bash("true"));
        let path = format!("/v1/lanes/{lane}/{route}");
        (0..fitting).for_each(|_| drop(daemon.post(&path, &body).run()));
        daemon.post(&path, &body).refused(429, "busy");
        let cancelled = daemon.post(&format!("/v1/lanes/{lane}/cancel?all=true"), "").ok();
        assert_eq!(cancelled["runs"].as_array().unwrap().len(), fitting + 1);
    }
}

#[test]
fn the_waiting_calls_of_many_heavy_lanes_can_be_listed() {
    let project = Project::with_config("[tools.take]\ncommand = ['true']");
    let daemon = Daemon::start(&project);
    for lane in 0..8 {
        daemon.post(&format!("/v1/lanes/{lane}/batches"), rows("take", 80_000)).run();
    }
    wait_until(|| daemon.get("/v1/lanes").ok().to_string().matches("waiting").count() >= 8);
    daemon.kill();

    let daemon = Daemon::start_with(&project, |command| put_under("prlimit --as=500000000", command));
    assert_eq!(daemon.get("/v1/pending").ok()["pending"].as_array().unwrap().len(), 1);
    let listed = project.relane("pending --json").exits(0);
    assert_eq!((listed.stdout.lines().count(), listed.stdout.matches("left out").count()), (8, 7));
}
