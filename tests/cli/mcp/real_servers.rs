//! The reference servers, as `tests/support/mcp/install` installs them.

use super::*;

/// Calls that work in this order, each with a part of its result's text.
struct Scenario {
    project: Project,
    steps: Vec<(&'static str, Value, &'static str)>,
    _server: Option<Running>,
}

fn installed(server: &str) -> String {
    let home =
        std::env::var("RELANE_TEST_MCP_SERVERS").expect("RELANE_TEST_MCP_SERVERS names the servers' folder");
    format!("{home}/bin/mcp-server-{server}")
}

fn over_stdio(name: &str, server: &str, arguments: &[&str]) -> Project {
    let program = installed(server);
    let command = json!([&[program.as_str()], arguments].concat());
    Project::with_config(&format!("[mcp.{name}]\ncommand = {command}\ntrust_annotations = true"))
}

fn filesystem() -> Scenario {
    let project = over_stdio("files", "filesystem", &["."]);
    let path = project.path("note.txt");
    let steps = vec![
        ("files__write_file", json!({"path": path, "content": "buy milk"}), "note.txt"),
        (
            "files__edit_file",
            json!({"path": path, "edits": [{"oldText": "milk", "newText": "tea"}]}),
            "+buy tea",
        ),
        ("files__read_text_file", json!({"path": path}), "buy tea"),
    ];
    Scenario { project, steps, _server: None }
}

fn git() -> Scenario {
    let project = over_stdio("git", "git", &[]);
    project.write("repo/note.txt", "buy milk");
    let repo = project.path("repo");
    assert!(Command::new("git").args(["init", "-q"]).arg(&repo).status().unwrap().success());
    let steps = vec![
        ("git__git_status", json!({"repo_path": repo}), "note.txt"),
        ("git__git_add", json!({"repo_path": repo, "files": ["note.txt"]}), "staged"),
        ("git__git_commit", json!({"repo_path": repo, "message": "Add a note"}), "committed"),
        ("git__git_log", json!({"repo_path": repo}), "Add a note"),
    ];
    Scenario { project, steps, _server: None }
}

fn everything() -> Scenario {
    let steps = vec![
        ("all__get-tiny-image", json!({}), "image"),
        ("all__get-structured-content", json!({"location": "Chicago"}), "temperature"),
        ("all__get-sum", json!({"a": 20, "b": 30}), "50"),
        ("all__trigger-long-running-operation", json!({"duration": 0.2, "steps": 2}), "completed"),
    ];
    Scenario { project: over_stdio("all", "everything", &[]), steps, _server: None }
}

fn everything_over_http() -> Scenario {
    let Scenario { project, steps, .. } = everything();
    let mut command = Command::new("node");
    command.args([
        "--require",
        &format!("{SUPPORT}/loopback.cjs"),
        &installed("everything"),
        "streamableHttp",
    ]);
    let (server, url) = listening(&project, command.stdout(std::process::Stdio::null()));
    project.write("relane.toml", format!("[mcp.all]\nurl = '{url}'"));
    Scenario { project, steps, _server: Some(server) }
}

impl Scenario {
    fn through_lua(&self) {
        let line = |(tool, args, _): &(&str, Value, &str)| {
            format!("print(json.encode(tools[{tool:?}](json.decode[==[{args}]==])))\n")
        };
        let result =
            self.project.call("lua", json!({"script": String::from_iter(self.steps.iter().map(line))}));
        assert_eq!(result["outcome"], "ok", "{result}");
        let printed = Vec::from_iter(result["text"].as_str().unwrap().lines());
        assert_eq!(printed.len(), self.steps.len());
        for (printed, (.., expected)) in printed.iter().zip(&self.steps) {
            assert!(printed.contains(expected), "{printed}");
        }
    }

    fn through_a_batch(&self) -> Ran {
        let calls = self.steps.iter().map(|(tool, args, _)| call(tool, args.clone()));
        let ran = self.project.run(in_turn(calls)).exits(0);
        assert!(!ran.stderr.contains("WARN") && !ran.stderr.contains("ERROR"), "{}", ran.stderr);
        for (index, (.., expected)) in self.steps.iter().enumerate() {
            assert_text_has(&ran, index, expected);
        }
        ran
    }
}

#[test]
#[ignore = "needs the real MCP servers"]
fn the_filesystem_server_works_through_a_batch_and_its_reads_need_no_approval() {
    let scenario = filesystem();
    scenario.through_a_batch();
    assert_eq!(scenario.project.read("note.txt"), "buy tea");
    let unapproved = scenario.steps.iter().map(|(tool, args, _)| call(tool, args.clone())).collect();
    let ran = scenario.project.start(unapproved, "").finish().exits(3);
    assert_eq!(ran.each("needs"), json!(["approval", "approval", null]));
}

#[test]
#[ignore = "needs the real MCP servers"]
fn the_git_server_works_through_a_batch() {
    git().through_a_batch();
}

#[test]
#[ignore = "needs the real MCP servers"]
fn the_everything_server_works_through_a_batch_over_either_transport() {
    for scenario in [everything(), everything_over_http()] {
        let ran = scenario.through_a_batch();
        assert_eq!(ran.each("attachments")[0][0]["media_type"], "image/png");
        assert!(ran.each("details")[1]["temperature"].is_number());
    }
}

#[test]
#[ignore = "needs the real MCP servers"]
fn every_server_works_through_lua() {
    for scenario in [filesystem, git, everything, everything_over_http] {
        scenario().through_lua();
    }
}
