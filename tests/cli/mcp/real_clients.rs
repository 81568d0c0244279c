//! The official clients and the conformance suite, as `tests/support/mcp/install` installs them.

use std::process::Stdio;

use super::*;
use crate::daemon::Daemon;

fn home() -> String {
    std::env::var("RELANE_TEST_MCP_SERVERS").expect("RELANE_TEST_MCP_SERVERS names the servers' folder")
}

/// Runs one of the scripts in `tests/support/mcp`, with the daemon's address and token in its environment.
fn run_script(project: &Project, daemon: &Daemon, script: &str, arguments: &[&str]) -> Ran {
    let interpreter = if script.ends_with(".py") { "venv/bin/python" } else { "bin/node" };
    let mut command = Command::new(format!("{}/{interpreter}", home()));
    command.arg(format!("{SUPPORT}/{script}")).args(arguments).current_dir(project.path("."));
    command.env("GATEWAY_URL", format!("{}/mcp", daemon.url)).env("GATEWAY_TOKEN", &daemon.token);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Running::of(command.env("NODE_PATH", format!("{}/node_modules", home())), "").finish()
}

#[test]
#[ignore = "needs the official MCP clients"]
fn the_python_and_typescript_clients_work_over_stdio_and_http() {
    let server = format!("{}/bin/mcp-server-everything", home());
    let project = Project::with_config(&format!("[mcp.all]\ncommand = ['{server}']"));
    let daemon = Daemon::start(&project);
    let wrap = [env!("CARGO_BIN_EXE_relane"), "mcp", "--store", "own", "--", &server, "stdio"];

    for script in ["client.py", "client.cjs"] {
        for (arguments, prefix) in [(&wrap[..], ""), (&[], "all__")] {
            let seen = run_script(&project, &daemon, script, &[&[prefix], arguments].concat()).exits(0);

            let wrapped = !arguments.is_empty();
            let expected = json!({"sum": "The sum of 20 and 30 is 50.", "structured": true, "progress": true, "prompts": wrapped});
            assert!(
                !seen.lines().is_empty() && seen.lines().iter().all(|line| *line == expected),
                "{script}: {seen:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs the MCP conformance suite"]
fn the_conformance_suite_passes_but_for_its_listed_exceptions() {
    let project = Project::with_config(&format!("[mcp.suite]\ncommand = {}", mock("conformance")));

    run_script(&project, &Daemon::start(&project), "conformance.cjs", &[]).exits(0);
}
