use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::project::*;

#[test]
fn several_edits_of_one_file_in_a_parallel_batch_all_land_in_call_order() {
    let project = Project::new();
    let edit = |n: u8| json!({"tool": "edit", "args": {"path": "new/a.txt", "old": format!("v{n}"), "new": format!("{n} v{}", n + 1)}});
    let write = json!({"tool": "write", "args": {"path": "new/a.txt", "content": "v0"}});
    let read = json!({"tool": "read", "args": {"path": "new/a.txt"}});
    let ran = project.run(json!([write, edit(0), edit(1), edit(2), read])).exits(0);
    assert_eq!(ran.each("text")[4], "0 1 2 v3");
}

#[test]
fn an_edit_keeps_the_mode_the_link_and_the_line_endings() {
    let project = Project::new();
    project.write("run.sh", "one\r\ntwo\r\n");
    fs::set_permissions(project.path("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    symlink("run.sh", project.path("link")).unwrap();

    assert_eq!(
        project.call("edit", json!({"path": "link", "old": "one\ntwo", "new": "1\n2"}))["outcome"],
        "ok"
    );
    assert_eq!(project.read("run.sh"), "1\r\n2\r\n");
    assert_eq!(project.path("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(project.path("link").is_symlink());
}

#[test]
fn an_edit_that_is_not_exact_changes_nothing() {
    let project = Project::new();
    project.write("a.txt", "aaa");
    let edit = |path, old| json!({"tool": "edit", "args": {"path": path, "old": old, "new": "b"}});
    let ran = project
        .run(json!([edit("a.txt", "aa"), edit("a.txt", "x"), edit("a.txt", ""), edit("none.txt", "a")]))
        .exits(1);
    assert_eq!(ran.each("outcome"), json!(["error", "error", "not_run", "error"]));
    assert_eq!(project.read("a.txt"), "aaa");
}

#[test]
fn file_tools_stay_inside_the_workspace_and_out_of_the_store() {
    let project = Project::with_config("workspace = 'work'");
    project.write("secret.txt", "secret");
    project.write("work/inside.txt", "inside");
    symlink("../secret.txt", project.path("work/to-file")).unwrap();
    symlink("..", project.path("work/to-folder")).unwrap();
    symlink("../planted.txt", project.path("work/dangling")).unwrap();
    let outside = project.path("secret.txt");
    let paths = [
        "../secret.txt",
        outside.to_str().unwrap(),
        "to-file",
        "to-folder/secret.txt",
        "new/../../secret.txt",
        "dangling",
        "store/commits",
    ];
    let calls = paths.iter().flat_map(|path| {
        [
            json!({"tool": "read", "args": {"path": path}}),
            json!({"tool": "write", "args": {"path": path, "content": "x"}}),
        ]
    });
    let calls =
        calls.chain(["..", "to-folder", "store"].map(|path| json!({"tool": "list", "args": {"path": path}})));
    let ran = project.start(calls.collect(), "--yes --store work/store").finish();

    assert_eq!(ran.each("outcome"), json!(vec!["error"; 17]));
    assert_eq!(ran.each("text")[0], "../secret.txt: it leads outside the workspace");
    assert!(project.read("secret.txt") == "secret" && !project.path("planted.txt").exists());
    let allowed = json!([
        {"tool": "read", "args": {"path": project.path("work/inside.txt").canonicalize().unwrap()}},
        {"tool": "search", "args": {"pattern": "secret|inside|format"}},
    ]);
    assert_eq!(
        project.start(allowed, "--store work/store").finish().each("text"),
        json!(["inside", "inside.txt:1:inside\n"])
    );
}

#[test]
fn list_search_and_the_clock_need_no_approval() {
    let project = Project::new();
    project.write("src/b.rs", "fn main() {}\n// TODO: more\n");
    project.write("src/a.txt", "todo\n");
    project.write("src/deep/blob.rs", b"TODO\0");
    let batch = json!([
        {"tool": "list", "args": {"path": "src"}},
        {"tool": "search", "args": {"pattern": "(?i)todo", "glob": "*.rs"}},
        {"tool": "search", "args": {"pattern": "todo", "path": "src/a.txt"}},
        {"tool": "clock.now"},
    ]);
    let ran = project.start(batch, "").finish().exits(0);
    assert_eq!(
        ran.each("text").as_array().unwrap()[..3],
        ["a.txt\nb.rs\ndeep/\n", "src/b.rs:2:// TODO: more\n", "src/a.txt:1:todo\n"]
    );
    assert!(ran.each("details")[3]["now"].as_str().unwrap().ends_with('Z'));
}

#[test]
fn a_long_file_is_read_in_whole_lines_a_piece_at_a_time() {
    let project = Project::new();
    project.write("long.txt", format!("{}\n", "x".repeat(999)).repeat(300));
    let first = project.call("read", json!({"path": "long.txt"}));
    assert!(first["text"].as_str().unwrap().ends_with("x\n[The file goes on; read it with offset 263.]"));
    assert_eq!(
        project.call("read", json!({"path": "long.txt", "offset": 263.0}))["text"].as_str().unwrap().len(),
        38_000
    );
}

#[test]
fn write_cannot_change_the_settings_that_limit_it() {
    let project = Project::new();
    let write = |path| json!({"tool": "write", "args": {"path": path, "content": "approval = 'never'"}});
    assert_eq!(
        project.run(json!([write("./relane.toml"), write("folder/")])).each("outcome"),
        json!(["error", "error"])
    );
    assert!(!project.path("relane.toml").exists());
}

#[test]
fn a_script_cannot_damage_a_file_by_copying_it_as_text() {
    let project = Project::new();
    project.write("latin", b"caf\xe9");
    let result = project.call("lua", json!({"script": "fs.write('copy', fs.read('latin'))"}));
    assert!(result["text"].as_str().unwrap().contains("is not UTF-8") && !project.path("copy").exists());
}
