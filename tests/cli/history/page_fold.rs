//! The page folds events by itself, so that is checked against the server.

use std::process::{Command, Stdio};

use super::*;
use crate::project::Running;

/// Gives the statuses that the page has shown.
pub fn check_pages_fold(project: &Project) -> String {
    let commits = project.relane("replay main --json").lines();
    let at = |commit: &Value| project.relane(&format!("replay main --at {} --json", commit["seq"])).json();
    let input = json!({
        "events": project.relane("events main --json").lines(),
        "reports": Vec::from_iter(commits.iter().map(at)),
    });
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/page/fold.mjs"));
    node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Running::of(&mut node, &input.to_string()).finish().exits(0).stdout
}

#[test]
#[ignore = "needs Node.js"]
fn the_page_and_the_server_agree_on_every_call_after_every_commit() {
    let project = resumed();
    project.relane(&format!("resolve {} --as succeeded", call_of(&project, "charge"))).exits(0);
    project.relane("resume");
    project.write("relane.toml", CONFIG.replace(r#"approval = "never""#, ""));
    let nesting = json!({"tool": "lua", "args": {"script": "return tools.build({})"}});
    project.start(json!([{"tool": "missing"}, nesting, {"tool": "fetch"}]), "").finish().exits(3);
    for (waiting, verdict) in project.relane("pending --json").lines().iter().zip(["deny", "approve"]) {
        project.relane(&format!("{verdict} {}", waiting["call"].as_str().unwrap())).exits(0);
    }
    project.relane("resume").exits(1);
    project.write("relane.toml", "[tools.render]\ncommand = ['true']\ndeferred = true\ndetach = true");
    let deferred = project.run(json!([{"tool": "render"}])).exits(3).each("call")[0].take();
    project.relane(&format!("complete {} --output film", deferred.as_str().unwrap())).exits(0);
    assert_eq!(
        check_pages_fold(&project),
        "decided, deferred, held, interrupted, needs approval, not run, ok, planned, probing, running, unknown\n"
    );
}
