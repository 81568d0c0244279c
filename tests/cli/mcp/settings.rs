//! `[mcp.NAME]`, `[tools.NAME__tool]` and `mcpServers` files.

use super::*;

/// The name, replay, access and destructiveness of every server's tools.
fn declared(ran: &Ran) -> Vec<String> {
    let served = ran.lines().into_iter().filter(|tool| tool["name"].as_str().unwrap().contains("__"));
    let fields =
        |tool: Value| ["name", "replay", "access", "destructive"].map(|it| tool[it].to_string()).join(" ");
    served.map(|tool| fields(tool).replace('"', "")).collect()
}

#[test]
fn annotations_count_only_from_a_trusted_server_and_overrides_count_either_way() {
    let overrides = "[tools.m__act]\nreplay = 'safe'\naccess = 'read'\ndestructive = false";
    let project = with_mock("", overrides);
    assert_eq!(
        declared(&project.relane("tools --json")),
        [
            "m__act safe read false",
            "m__add never execute true",
            "m__look never execute true",
            "m__put never execute true"
        ]
    );
    assert!(!project.path(".relane").exists());

    let project = with_mock("", "trust_annotations = true\n[tools.m__lok]\nreplay = 'never'");
    assert_eq!(
        declared(&project.relane("tools --json").says(r#"no such tool; did you mean "m__look"?"#)),
        [
            "m__act never execute true",
            "m__add never execute false",
            "m__look safe read false",
            "m__put safe write true"
        ]
    );
}

#[test]
fn an_override_can_distrust_one_tool_and_hold_its_call() {
    let project =
        with_mock("", "trust_annotations = true\n[tools.m__look]\nreplay = 'never'\non_unknown = 'hold'");
    let ran = project.run(json!([call("m__look", json!({"die": true}))])).exits(3);
    assert_eq!((ran.each("needs"), project.noted("effect")), (json!(["resolution"]), 1));
}

#[test]
fn a_server_gets_only_the_secrets_that_its_own_table_gives_it() {
    let project = Project::with_config(&format!(
        "pass_env = ['SHARED_KEY']\n[mcp.m]\ncommand = {}\npass_env = ['ITS_KEY']\nenv = {{ RENAMED = '${{GH_TOKEN}}' }}\n\
         [tokens.ci]\ntoken_env = 'PLAIN'\nrole = 'viewer'",
        mock("")
    ));
    let names = ["ORDINARY", "ITS_KEY", "RENAMED", "GH_TOKEN", "SHARED_KEY", "PLAIN"];
    let mut command = project.command("run - --json --yes");
    command.envs(names.map(|name| (name, name.to_lowercase())));
    let ran = Running::of(&mut command, &json!([act(json!({"env": names}))]).to_string()).finish();
    assert_eq!(ran.exits(0).each("text"), json!(["ordinary its_key gh_token - - -"]));
}

#[test]
fn another_clients_file_is_read_as_people_save_it() {
    let project =
        Project::with_config("mcp_servers = '.cursor/mcp.json'\n[mcp.My_Server]\ntrust_annotations = true");
    let file = r#"{
        // Comments and trailing commas, as editors allow.
        "globalShortcut": "",
        "mcpServers": {
            "My Server": {
                "type": "stdio", "command": "python3", "args": ["-B", "${env:SUPPORT}/mock_server.py"],
                "env": {"PORT": 80, "WHO": "${USER}", "LEVEL": "${UNSET:-low}", "NONE": null}, "autoApprove": [],
            },
            "line": {"command": "python3 -B SUPPORT_FOLDER/mock_server.py old"},
            "off": {"command": "./never", "disabled": true},
            "legacy": {"type": "sse", "url": "http://localhost/sse"},
            "keyless": {"command": "./never", "env": {"KEY": "${UNSET}"}},
        },
    }"#;
    let file = file.replace("SUPPORT_FOLDER", SUPPORT).replace('\n', "\r\n");
    project.write(".cursor/mcp.json", format!("\u{feff}{file}"));
    // Without `--yes`, so the first needs the table's trust.
    let batch = json!([call("My_Server__look", json!({"env": ["PORT", "WHO", "LEVEL", "NONE"]}))]);
    let ran =
        Running::of(project.command("run - --json").env("SUPPORT", SUPPORT), &batch.to_string()).finish();
    let ran = ran.exits(0).says(r#"its type is "sse""#).says(r#"the variable "UNSET" is not set"#);
    assert_eq!(ran.each("text"), json!(["80 ops low -"]));
    assert!(!ran.stderr.contains("off") && project.noted("started") == 2, "{ran:?}");

    let overwrite = project.call("write", json!({"path": ".cursor/mcp.json", "content": "{}"}));
    assert_eq!(overwrite["outcome"], "error");
}

#[test]
fn a_command_does_not_share_servers_that_were_started_from_another_file_or_variable() {
    let servers = |value: &str| {
        let entry = json!({"command": "python3", "args": ["-B", format!("{SUPPORT}/mock_server.py")], "env": {"WHO": value}});
        json!({"mcpServers": {"m": entry}}).to_string()
    };
    for (value, user) in [("guest", "ops"), ("${USER}", "guest")] {
        let project = Project::with_config("mcp_servers = 'mcp.json'");
        project.write("mcp.json", servers("${USER}"));
        let owner = under_way(&project, act(json!({"gate": "go"})));
        project.write("mcp.json", servers(value));
        let mut command = project.command("run - --json --yes --lane other");
        let mut guest =
            Running::of(command.env("USER", user), &json!([act(json!({"env": ["WHO"]}))]).to_string());
        // Its first words say that it waits, or else it has run.
        let _ = std::io::Read::read(guest.child().stderr.as_mut().unwrap(), &mut [0]);
        project.write("go", "");
        owner.finish().exits(0);
        assert_eq!(guest.finish().each("text"), json!(["guest"]));
    }
}

#[test]
fn a_mistake_names_its_place() {
    for (config, file, message) in [
        ("[mcp.m]", "", "relane.toml:1: [mcp.m]: it needs a command or a url"),
        ("[mcp.m]\ncommand = ['x']\nurl = 'y'", "", "both a command and a url"),
        ("[mcp.m]\nurl = 'localhost:1'", "", "its url is not like"),
        ("[mcp.m]\ncommand = ['x']\nheaders = { a = 'b' }", "", "need a url"),
        ("[mcp.'../m']\ncommand = ['x']", "", "its name must be"),
        ("[mcp.m]\ntrust_annotation = true", "", r#"did you mean "trust_annotations"?"#),
        (
            "[mcp.m]\ncommand = ['x']\n[tools.n__a]",
            "",
            "relane.toml:3: [tools.n__a]: it needs a command, or an MCP",
        ),
        ("[mcp.m]\ncommand = ['x']\n[tools.m__a]\npass_env = ['X']", "", "needs a command or a probe"),
        ("mcp_servers = 'gone.json'", "", "gone.json"),
        ("mcp_servers = 's.json'", "{}", "s.json: missing field `mcpServers`"),
        ("mcp_servers = 's.json'", "{\n'a'", "line 2"),
    ] {
        let project = Project::with_config(config);
        project.write("s.json", file);
        project.relane("tools").exits(2).says(message);
    }
}

#[test]
fn a_bad_entry_in_another_clients_file_costs_only_its_server() {
    for (entries, message) in [
        (json!({"a": {}}), r#"server "a": it needs a command or a url"#),
        (json!({"a": {"command": " ", "args": ["x"]}}), "it needs a command"),
        (json!({"a": null}), r#"server "a": invalid type: null"#),
        (json!({"a": {"args": "x"}}), r#"server "a": args: invalid type"#),
        (json!({"a": {"url": "localhost:1"}}), "its url is not like"),
        (json!({"a b": {"command": "x"}, "a.b": {"command": "x"}}), "also named"),
    ] {
        let project = Project::with_config("mcp_servers = 's.json'\n[mcp.m]\ntrust_annotations = true");
        let mut servers = entries;
        servers["m"] = json!({"command": "python3", "args": mock("").as_array().unwrap()[1..]});
        project.write("s.json", json!({"mcpServers": servers}).to_string());
        assert_eq!(project.run(json!([act(json!({}))])).exits(0).says(message).each("text"), json!(["done"]));
    }
}
