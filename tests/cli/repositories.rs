//! The built-in tools on files and surroundings as real projects have them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::project::*;

fn text(project: &Project, tool: &str, args: Value) -> String {
    project.call(tool, args)["text"].as_str().unwrap().into()
}

fn with_files(files: &[(&str, &[u8])]) -> Project {
    let project = Project::new();
    for (name, content) in files {
        fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
        project.write(name, content);
    }
    project
}

#[test]
fn a_file_is_read_as_text_or_said_to_be_something_else() {
    let project = with_files(&[
        ("utf16", b"\xff\xfeh\0e\0l\0l\0o\0\r\0\n\0"),
        ("marked", b"\xef\xbb\xbfhello\n"),
        ("latin1", b"hello\ncaf\xe9\nend\n"),
        ("zip", b"PK\x03\x04\x14\0\0\0\x08\0hello"),
        ("bare16", b"h\0i\0\n\0"),
        ("gif", b"GIF89a is a format\n"),
    ]);
    let read = |path| text(&project, "read", json!({"path": path}));
    assert_eq!(["utf16", "marked", "gif"].map(read), ["hello\r\n", "hello\n", "GIF89a is a format\n"]);
    assert!(read("zip").contains("application/zip") && read("bare16").contains("not UTF-8"));
    assert!(read("latin1").contains("line 2 is not UTF-8"));
    assert_eq!(text(&project, "read", json!({"path": "latin1", "offset": 3})), "end\n");
    let edit = json!({"path": "latin1", "old": "end", "new": "x"});
    assert!(text(&project, "edit", edit).contains("line 2 is not UTF-8"));
    assert_eq!(
        text(&project, "search", json!({"pattern": "^hello$"})),
        "latin1:1:hello\nmarked:1:hello\nutf16:1:hello\n"
    );
    assert!(text(&project, "search", json!({"pattern": "café"})).contains("not UTF-8"));
}

#[test]
fn a_change_keeps_all_else_of_the_file_or_is_refused() {
    let project = with_files(&[("windows", b"\xef\xbb\xbfa\r\nb\r\n"), ("fixed", b"a"), ("linked", b"a")]);
    project.call("write", json!({"path": "windows", "content": "a\nc\n"}));
    project.call("edit", json!({"path": "windows", "old": "a", "new": "a\nb"}));
    assert_eq!(project.read("windows"), "\u{feff}a\r\nb\r\nc\r\n");

    fs::set_permissions(project.path("fixed"), Permissions::from_mode(0o444)).unwrap();
    fs::hard_link(project.path("linked"), project.path("twin")).unwrap();
    for (path, why) in
        [("fixed", "read-only"), ("linked", "hard links"), ("~/elsewhere", "outside the workspace")]
    {
        assert!(text(&project, "write", json!({"path": path, "content": "b"})).contains(why), "{path}");
    }
    assert_eq!(
        (project.read("fixed"), project.read("linked"), project.path("~").exists()),
        ("a".into(), "a".into(), false)
    );
}

#[test]
#[ignore = "needs root"]
fn a_change_never_takes_a_file_from_its_owner() {
    let project = with_files(&[("theirs", b"a")]);
    project.give_to_nobody();
    std::os::unix::fs::chown(project.path("theirs"), Some(65534), None).unwrap();
    project.write("roots", "a");
    let write = |path| json!([{"tool": "write", "args": {"path": path, "content": "b"}}]).to_string();
    let refused = Running::of(&mut project.command_as_nobody("run - --yes --json"), &write("roots")).finish();
    assert!(refused.each("text").to_string().contains("belongs to another user"));
    Running::of(&mut project.command("run - --yes --store other"), &write("theirs")).finish().exits(0);
    let state = |name| (project.read(name), project.path(name).metadata().unwrap().uid());
    assert_eq!([state("roots"), state("theirs")], [("a".into(), 0), ("b".into(), 65534)]);
}

#[test]
fn every_cut_is_marked_and_leads_to_the_rest() {
    let line = format!("{}NEEDLE{}", "€".repeat(100_000), "y".repeat(5000));
    let project = with_files(&[("long", line.as_bytes())]);
    let first = text(&project, "read", json!({"path": "long"}));
    let (start, mark) = first.split_once('\n').unwrap();
    assert_eq!(mark, "[This line was cut. Read on with offset 1 and column 262144.]");
    assert_eq!(start.to_owned() + &text(&project, "read", json!({"path": "long", "column": 262_144})), line);
    assert!(text(&project, "read", json!({"path": "long", "offset": 2})).contains("has only 1 line"));
    let found = text(&project, "search", json!({"pattern": "NEEDLE"}));
    assert!(
        found.starts_with("long:1:[from column 299902] …€")
            && found.contains("€NEEDLEy")
            && found.contains("y…\n")
    );

    let printed = text(&project, "bash", json!({"command": "cat long; echo; seq 50000"}));
    let log = printed.split_once("output is in ").unwrap().1.split_once(']').unwrap().0;
    assert!(!printed.contains('\u{fffd}'));
    assert!(text(&project, "search", json!({"pattern": "^25000$", "path": log})).ends_with(":25001:25000\n"));

    project.call("bash", json!({"command": "mkdir many; cd many; touch $(seq 1000 3001)"}));
    assert!(text(&project, "list", json!({"path": "many"})).ends_with(r#"List them with after "2999".]"#));
    assert_eq!(text(&project, "list", json!({"path": "many", "after": "2999"})), "3000\n3001\n");
}

#[test]
fn what_is_named_outright_is_searched_and_nothing_else_that_is_hidden() {
    let names =
        [".github/w/a.yml", "p/.github/b.yml", "p/.eslintrc", "dist/x/c.js", "src/x/d.js", "app/[id]/e.ts"];
    let project = with_files(&names.map(|name| (name, &b"NEEDLE\n"[..])));
    fs::create_dir(project.path(".git")).unwrap();
    project.write(".gitignore", "dist/\n");
    project.write("binary", "NEEDLE\0");
    symlink("src", project.path("link")).unwrap();
    symlink(".", project.path("src/again")).unwrap();
    symlink("/etc", project.path("out")).unwrap();
    symlink("..", project.path("p/up")).unwrap();
    project.write("ci.token", "NEEDLE");
    project.write("relane.toml", "[tokens.ci]\ntoken_file = 'ci.token'\nrole = 'viewer'");
    let search = |path: &str, glob: &str| {
        text(&project, "search", json!({"pattern": "NEEDLE|root", "path": path, "glob": glob}))
    };
    for (path, glob, expected) in [
        (".", ".github/**/*.yml", ".github/w/a.yml"),
        (".", "**/.github/*.yml", ".github/w/a.yml p/.github/b.yml"),
        (".", ".eslint*", "p/.eslintrc"),
        (".", "dist/**/*.js", "dist/x/c.js"),
        (".", "*.js", "src/x/d.js"),
        (".", "./src/", "src/x/d.js"),
        ("src", "x/*.js", "src/x/d.js"),
        (".", "link/**", "link/x/d.js"),
        (".", "app/[id]/e.ts", "app/[id]/e.ts"),
        (".", "!*.js", "app/[id]/e.ts"),
        ("binary", "", "binary"),
        ("p", "p/up/*.token", ""),
    ] {
        let found = search(path, glob);
        assert_eq!(
            Vec::from_iter(found.lines().filter_map(|it| Some(it.split_once(":1:")?.0))).join(" "),
            expected,
            "{glob}"
        );
    }
    for glob in ["**/*.yml", "out/*", ".relane/**", "**/again/none"] {
        let found = search(".", glob);
        assert!(
            found.starts_with("[No matches.]") && found.contains("No file was searched"),
            "{glob}: {found}"
        );
    }
}

#[test]
fn git_gets_its_settings_from_the_environment_but_not_their_secrets() {
    let project = Project::new();
    let mut command = project.command("run - --yes --json");
    command.envs([
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "color.ui"),
        ("GIT_CONFIG_VALUE_0", "never"),
        ("GIT_CONFIG_KEY_1", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_1", "X-Gate: hush"),
    ]);
    let ran = Running::of(&mut command, &json!([bash("env | grep GIT_CONFIG_ | sort")]).to_string()).finish();
    let expected = "COUNT=2\nKEY_0=color.ui\nKEY_1=relane.withheld\nVALUE_0=never\nVALUE_1=\n";
    assert_eq!(ran.each("text")[0].as_str().unwrap().replace("GIT_CONFIG_", ""), expected);
}

#[test]
fn a_tilde_in_the_settings_is_the_home_folder() {
    let project = with_files(&[
        ("home/work/a", b""),
        ("home/say.sh", b"echo $1"),
        ("home/mcp.json", br#"{"mcpServers": {}}"#),
    ]);
    let tool = "[tools.say]\ncommand = ['sh', '~/say.sh', '~/on-another-machine']";
    project.write("relane.toml", format!("workspace = '~/work'\nmcp_servers = '~/mcp.json'\n{tool}"));
    let batch =
        json!([{"tool": "list"}, {"tool": "say"}, {"tool": "list", "args": {"folder": "."}}]).to_string();
    let ran =
        Running::of(project.command("run - --yes --json").env("HOME", project.path("home")), &batch).finish();
    let texts = ran.each("text");
    assert_eq!([&texts[0], &texts[1]], ["a\n", "~/on-another-machine\n"]);
    assert!(texts[2].to_string().contains("it takes after, path"), "{texts}");
}
