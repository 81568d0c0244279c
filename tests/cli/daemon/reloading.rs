//! `check`, and new settings without a restart.

use rustix::process::Signal;

use super::*;

fn saying(word: &str) -> String {
    format!("[tools.say]\ncommand = ['sh', '-c', 'echo {word} >> ledger; sh gate go; echo {word}']\n")
}

#[test]
fn check_reports_every_mistake_once_and_creates_nothing() {
    let project = Project::with_config(
        "aproval = 'never'\n\
         [tools.a]\ncommand = 'text'\ntimeout = 5\n\
         [tools.b]\ndescription = ''\n\
         [models.default]\nprovider = 'nobody'\n\
         [agents.sound]\ntools = ['a', 'b']\n\
         [agents.unsound]\ntools = ['c']\n\
         [tools.read]\ndeferred = true\n\
         [serve]\npublic_url = 'relane.test'",
    );
    let mistakes = project.relane("check --json").exits(2).json()["mistakes"].take();
    let line = |mistake: &Value| text(mistake).split(':').nth(1).unwrap().parse::<u32>().unwrap();
    let mut lines = Vec::from_iter(mistakes.as_array().unwrap().iter().map(line));
    lines.sort();
    assert_eq!(lines, [1, 3, 4, 5, 8, 11, 13, 16], "{mistakes:#}");
    project.relane("tools").exits(2).says("lists all 8 mistakes");

    project.write("relane.toml", "[tools.a]\ncommand = ['./missing']");
    project.relane("check").exits(0).says("there is no program");
    assert!(!project.path(".relane").exists());
}

#[test]
fn a_running_attempt_keeps_its_settings_and_the_next_call_has_the_new_ones() {
    let project = Project::with_config(&saying("old"));
    let daemon = Daemon::start(&project);
    let run =
        daemon.submit("main", json!({"mode": "sequential", "calls": [{"tool": "say"}, {"tool": "say"}]}));
    wait_until(|| project.noted("old") == 1);
    project.write(
        "relane.toml",
        format!("max_processes = 3\n{}[models.default]\nprovider = 'scripted'", saying("new")),
    );

    assert_eq!(daemon.post("/v1/reload", "").ok()["needs_restart"], json!(["max_processes"]));

    project.write("go", "");
    assert_eq!(each(&daemon.settled(&run)["results"], "text"), json!(["old\n", "new\n"]));
    assert_eq!(daemon.ask("main", "hello")["answer"], "I received: hello");
}

#[test]
fn a_bad_or_missing_file_changes_nothing_and_sighup_reloads() {
    let project = Project::with_config(&saying("old"));
    project.write("go", "");
    project.relane("reload").exits(2).says("no daemon");
    let mut daemon = Daemon::start(&project);
    let said = |daemon: &Daemon| daemon.run("main", json!([{"tool": "say"}]))["results"][0]["text"].take();

    project.write("relane.toml", format!("{}timout = '1s'", saying("new")));
    project.relane("reload").exits(2).says("relane.toml:3: unknown key");
    project.write("relane.toml", format!("{}[tokens.t]\nrole = 'owner'\ntoken_file = 'none'", saying("new")));
    project.relane("reload").exits(2).says("[tokens.t]");
    std::fs::remove_file(project.path("relane.toml")).unwrap();
    daemon.process.signal(Signal::HUP);
    wait_until(|| daemon.logged("kept the old settings").len() == 3);
    assert_eq!(said(&daemon), "old\n");

    project.write("relane.toml", saying("new"));
    daemon.process.signal(Signal::HUP);
    wait_until(|| daemon.logged("reloaded the settings").len() == 1);
    assert_eq!(said(&daemon), "new\n");
}

#[test]
fn a_removed_token_loses_its_streams_and_an_unchanged_one_keeps_them() {
    let token = |name| format!("[tokens.{name}]\nrole = 'owner'\ntoken_file = '{name}'\n");
    let project = Project::with_config(&(token("kept") + &token("gone")));
    ["kept", "gone", "new"].iter().for_each(|name| project.write(name, name));
    let daemon = Daemon::start(&project);
    daemon.run("main", instant());
    let [mut kept, gone] =
        ["kept", "gone"].map(|name| daemon.with_token(name).stream("/v1/lanes/main/events"));
    project.write("relane.toml", token("kept") + &token("new"));
    daemon.with_token("kept").post("/v1/reload", "").refused(403, "forbidden");

    project.relane("reload").exits(0);

    assert!(gone.count() < 100);
    daemon.with_token("gone").get("/v1/lanes").refused(401, "unauthorized");
    let run = daemon.with_token("new").run("main", instant());
    assert!(kept.any(|frame| frame.data["run"] == run["run"]));
}
