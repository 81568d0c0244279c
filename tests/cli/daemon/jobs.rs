//! Background jobs.

use super::*;

const SERVER: &str = "echo $$ > pid; echo one; echo start >> ledger; sh gate go; echo two; exit 7";

fn in_background(command: &str) -> Value {
    json!({"tool": "bash", "args": {"command": command, "background": true}})
}

fn start(project: &Project) -> String {
    let job = text(&project.run(json!([in_background(SERVER)])).exits(0).each("details")[0]["job"]);
    wait_until(|| project.noted("start") == 1);
    job
}

fn act(project: &Project, job: &str, action: &str) -> Value {
    project.call("job", json!({"id": job, "action": action}))["text"].take()
}

#[test]
fn a_job_outlives_each_relane_and_gives_each_line_once() {
    let project = Project::new();
    let job = start(&project);

    assert_eq!(act(&project, &job, "output"), "one\n[The job is still running.]");
    assert_eq!(act(&project, &job, "output"), "[The job is still running.]");
    assert_eq!(project.relane("jobs --json").json()["id"], job);
    assert!(project.relane("show main").says("is running. To end it").stdout.contains("its job is running"));
    project.write("go", "");
    assert_eq!(act(&project, &job, "wait"), "two\n[The job ended with exit status 7.]");

    wait_until(|| project.relane("jobs --json").lines().is_empty());
    assert_eq!(
        project.relane(&format!("show {job} --json")).json()["job_ending"],
        json!({"how": "exited", "code": 7})
    );
    assert_eq!(act(&project, &job, "output"), "[The job ended with exit status 7.]");
    assert_eq!(attempt_files(&project), [""; 0]);
    project.relane("verify").exits(0);
}

#[test]
fn the_model_or_a_person_can_kill_a_job_but_not_another_lane() {
    let project = Project::new();
    let job = start(&project);
    let kill = json!([{"tool": "job", "args": {"id": job, "action": "kill"}}]);
    assert!(project.start(kill, "--lane other").finish().exits(1).stdout.contains("this lane has no job"));
    assert_eq!(act(&project, &job, "kill"), "one\n[The job was killed.]");
    assert!(!project.is_alive("pid"));

    let project = Project::new();
    let (job, daemon) = (start(&project), Daemon::start(&project));
    assert_eq!(daemon.get("/v1/lanes/main").ok()["jobs"][0]["command"], SERVER);
    assert_eq!(daemon.post(&format!("/v1/jobs/{job}/kill"), "").ok()["ending"]["how"], "killed");
    assert!(!project.is_alive("pid"));
    assert!(project.relane(&format!("kill {job}")).exits(0).stdout.contains("was killed"));
}

#[test]
fn the_model_is_told_when_a_job_ends_and_gets_the_tool_for_it() {
    let project = with_model("[agents.default]\ntools = ['bash']");
    let turn = format!(
        "{{ type = 'tool_use', name = 'bash', input = {{ command = '{SERVER}', background = true }} }}"
    );
    project.write(
        "script.toml",
        format!("[[scenario]]\nmarker = '[[go]]'\n[[scenario.turns]]\nevents = [{turn}]"),
    );
    let daemon = Daemon::start(&project);
    daemon.ask("main", "[[go]]");
    project.write("go", "");
    wait_until(|| daemon.get("/v1/lanes/main").ok()["jobs"].is_null());

    daemon.ask("main", "and now?");

    let request = project.relane("replay main --request --json").stdout;
    assert!(request.contains("ended with exit status 7") && request.contains(r#""name":"job""#), "{request}");
}

#[test]
fn a_job_whose_supervisor_is_killed_is_ended_and_said_to_be_lost() {
    let project = Project::new();
    let job = text(
        &project.run(json!([in_background(&format!("echo $PPID > supervisor; {SERVER}"))])).each("call")[0],
    );
    wait_until(|| project.noted("start") == 1);
    project.run(json!([bash("kill -9 $(cat supervisor)")])).exits(0);
    wait_until(|| project.relane(&format!("show {job} --json")).json()["job_ending"]["how"] == "lost");
    assert!(!project.is_alive("pid"));
}

#[test]
fn jobs_are_limited_in_number() {
    let project = Project::new();
    let ran = project.run(json!(vec![in_background("sh gate go"); 17])).exits(1);
    assert_eq!(
        ran.each("reason").as_array().unwrap().iter().filter(|reason| *reason == "forbidden").count(),
        1
    );
    assert_eq!(project.relane("jobs --json").lines().len(), 16);
}

#[test]
fn a_job_holds_back_exclusive_programs_and_counts_as_a_process_but_files_can_be_written() {
    let exclusive = "[tools.t]\ncommand = ['cat', 'ledger']\nexclusive = true";
    for config in [exclusive, "max_processes = 1\n[tools.t]\ncommand = ['cat', 'ledger']"] {
        let project = Project::with_config(config);
        let calls = [
            in_background("sh gate go; echo ended >> ledger"),
            json!({"tool": "write", "args": {"path": "written", "content": ""}}),
            json!({"tool": "t"}),
        ];
        let running = project.start(json!({"mode": "sequential", "calls": calls}), "--yes");
        project.wait_for_results(|results| results[1]["outcome"] == "ok");
        project.write("go", "");
        assert_eq!(running.finish().exits(0).each("text")[2], "ended\n");
    }
}

#[test]
fn a_script_gets_a_jobs_id_and_its_output() {
    let script = r#"local id = tools.bash{command = "echo hi", background = true}
        return tools.job{id = id, action = "wait", timeout = "1m"}.output"#;

    assert_eq!(Project::new().call("lua", json!({"script": script}))["text"], "hi\n");
}

#[test]
fn a_job_lasts_as_long_as_what_it_has_started_with_an_ampersand() {
    let project = Project::new();
    let started =
        project.run(json!([in_background("sh -c 'echo $$ > pid; echo start >> ledger; sh gate go' &")]));
    wait_until(|| project.noted("start") == 1);

    assert_eq!(act(&project, &text(&started.each("details")[0]["job"]), "kill"), "[The job was killed.]");
    assert!(!project.is_alive("pid"));
}
