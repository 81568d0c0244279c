use relane::storage::{Commit, Scan, SledStore, Store};

use super::*;

/// Changes the entries under a prefix, behind relane's back.
fn tamper(project: &Project, prefix: &str, change: impl FnOnce(&mut Commit, Vec<(Vec<u8>, Vec<u8>)>)) {
    let store = SledStore::open(project.path(".relane")).unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut commit = Commit::new(store.acquire("").await.unwrap());
        change(&mut commit, store.scan(Scan::prefix(prefix)).await.unwrap().entries);
        store.commit(commit).await.unwrap();
    });
}

/// Gives what puts both copies back as they are now. The high-water mark then stays ahead of them.
fn rolling_back(project: &Project) -> impl FnOnce() {
    let copies =
        [".relane/sled/db", ".relane/commits"].map(|name| (name, std::fs::read(project.path(name)).unwrap()));
    move || copies.into_iter().for_each(|(name, bytes)| project.write(name, bytes))
}

/// The lane `main` has run `build` three times, and `other` once.
fn with_history() -> Project {
    let project = Project::with_config(CONFIG);
    for arguments in ["--id a", "--id b", "--id c", "--lane other"] {
        project.start(json!([{"tool": "build"}]), arguments).finish().exits(0);
    }
    project
}

#[test]
fn verify_names_the_lane_and_event_of_each_fault() {
    type Change = fn(&mut Commit, Vec<(Vec<u8>, Vec<u8>)>);
    let faults: [(&str, Change, &str); 6] = [
        (
            "Jmain\0",
            |commit, entries| commit.delete(&*entries[3].0),
            "lane main, event 9: the store is damaged: event 9 of lane main is missing",
        ),
        ("Jmain\0", |commit, entries| commit.put(&*entries[3].0, [1, 0xc1]), "lane main, event 9: "),
        ("Lmain\0", |commit, entries| commit.delete(&*entries[0].0), "lane main: it has no stored state"),
        (
            "Lmain\0",
            |commit, entries| commit.put(&*entries[0].0, *b"\x01\x81\xaaended_runs\x07"),
            "lane main: its stored state is not the fold",
        ),
        (
            "Kmain\0",
            |commit, entries| commit.delete(&*entries[1].0),
            "lane main: event 9 is missing from an index",
        ),
        ("U", |commit, _| commit.put("Umain\0", []), "lane main: its mark of unfinished work"),
    ];
    for (prefix, change, message) in faults {
        let project = with_history();
        project.relane("verify").exits(0);
        tamper(&project, prefix, change);
        let found = project.relane("verify").exits(5).says("salvage").stdout;
        assert!(found.starts_with(message) && found.contains("in 2 lanes, and found 1 fault."), "{found}");
    }
}

#[test]
fn salvage_copies_what_is_readable_and_holds_the_lane_that_lost_something() {
    let project = with_history();
    tamper(&project, "Jmain\0", |commit, entries| commit.delete(&*entries[3].0));
    let lanes = project.relane("salvage saved --json").exits(0).lines();
    assert_eq!((field(&lanes, "seq"), field(&lanes, "held")), (json!([8, 8]), json!([true, false])));
    project.relane("verify --store saved").exits(0);
    project.start(json!([{"tool": "build"}]), "--store saved --id new").finish().exits(3).says("held");
    project.start(json!([{"tool": "build"}]), "--store saved --id b").finish().exits(2);
    assert_eq!(project.noted("build"), 4);
}

#[test]
fn a_store_that_has_lost_commits_is_salvaged_with_every_lane_held() {
    let project = with_history();
    let roll_back = rolling_back(&project);
    project.start(json!([{"tool": "build"}]), "--id lost").finish().exits(0);
    roll_back();
    project.relane("lanes").exits(5).says("relane verify");
    project.relane("verify").exits(5).says("salvage");
    assert_eq!(field(&project.relane("salvage saved --json").exits(0).lines(), "held"), json!([true, true]));
    project.start(json!([{"tool": "build"}]), "--store saved --id lost").finish().exits(3);
    assert_eq!(project.noted("build"), 5);
}

#[test]
fn a_call_whose_intent_was_lost_is_unknown_and_only_a_release_ends_the_hold() {
    let project = Project::with_config(&CONFIG.replace("\"never\"", "\"always\""));
    project.start(json!([{"tool": "build"}]), "").finish().exits(3);
    let roll_back = rolling_back(&project);
    project.relane(&format!("approve {}", call_of(&project, "build"))).exits(0);
    project.relane("resume").exits(0);
    roll_back();
    project.relane("salvage saved").exits(0);
    assert_eq!(project.relane("show main --store saved --json").each("reason"), json!(["salvaged"]));

    project.start(json!([{"tool": "list"}]), "--store saved --yes").finish().exits(3);
    project.relane("cancel main --store saved").exits(0);
    assert_eq!(project.relane("lanes --store saved --json").json()["status"], "held");
    project.relane("release main --store saved").exits(0);
    project.start(json!([{"tool": "build"}]), "--store saved --yes").finish().exits(3).says("repeats call");
    assert_eq!(project.noted("build"), 1);
}

#[test]
fn a_store_with_nothing_left_is_not_called_salvaged() {
    let project = with_history();
    project.write(".relane/sled/db", "");
    project.write(".relane/commits", "");
    project.relane("salvage nothing").exits(5).says("Restore a backup");
    assert!(!project.path("nothing").exists());
}

#[test]
fn a_subagents_fault_holds_its_idle_root() {
    let project = Project::with_config(&format!("{CONFIG}[models.default]\nprovider = 'scripted'"));
    project.start(json!([{"tool": "agent", "args": {"prompt": "hello"}}]), "").finish().exits(0);
    let subagent = project.relane("lanes --json").lines()[1]["lane"].take();
    let journal = format!("J{}\0", subagent.as_str().unwrap());
    tamper(&project, &journal, |commit, entries| commit.put(&*entries[1].0, [1, 0xc1]));
    let root = project.relane("salvage saved --json").exits(0).lines().remove(0);
    assert_eq!((&root["lane"], &root["fault"], &root["held"]), (&json!("main"), &Value::Null, &json!(true)));
}

#[test]
fn journals_are_salvaged_although_a_record_that_every_lane_needs_is_bad() {
    for key in ["F", "S", "Pmain\0"] {
        let project = with_history();
        let whole = field(&project.relane("lanes --json").lines(), "seq");
        tamper(&project, key, |commit, _| commit.put(key, [1, 0xc1]));
        let lanes = project.relane("salvage saved --json").exits(0).lines();
        assert_eq!((field(&lanes, "seq"), &lanes[0]["held"]), (whole, &json!(true)), "{key}");
        project.relane("verify --store saved").exits(0);
    }
}
