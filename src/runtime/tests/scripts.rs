//! The `lua` tool and code mode. Scripts have threads of their own, so the clock is not paused here.

use std::sync::Arc;

use relane_storage::{Fault, MemoryStore};
use serde_json::{Value, json};

use super::puppet::*;
use crate::sync::Lock;
use crate::*;

type Ledger = Arc<Lock<Vec<Value>>>;

fn builder(ledger: &Ledger) -> Builder {
    let ledger = ledger.clone();
    let append = tool("append", "", move |args: Value, _| {
        ledger.lock().push(args.clone());
        async move {
            if args["lose"] == true {
                Err(ToolError::lost_connection("reset"))
            } else {
                Ok(Output::json(args))
            }
        }
    });
    Relane::builder().approval(Approval::Never).tool(tools::lua()).tool(append)
}

fn script(script: &str) -> Batch {
    Batch::parallel([Call::new("lua", json!({"script": script}))]).with_key("k")
}

pub(super) async fn run(source: &str) -> (CallReport, usize) {
    let ledger = Ledger::default();
    let relane = builder(&ledger).open_store(MemoryStore::new()).await.unwrap();
    let result = relane.lane("main").unwrap().run(script(source)).await.unwrap().results.remove(0);
    (result, ledger.lock().len())
}

#[tokio::test]
async fn scripts_call_tools_and_give_what_they_print_and_return() {
    for (source, expected) in [
        ("print('a', 1, {}) return tools.append{n = 6}.n * 7", "a\t1\ttable\n42"),
        ("return parallel{{'append', {n = 1}}, {tool = 'append', args = {n = 2}}}", r#"[{"n":1},{"n":2}]"#),
        (
            "return select(2, pcall(tools.lua, {script = ''}))",
            "lua: This call did not run: no tool named \"lua\" is available.",
        ),
        (
            "return json.encode{a = json.array(), b = {}, c = json.decode('[null,1.5]')}",
            r#"{"a":[],"b":{},"c":[null,1.5]}"#,
        ),
        (
            "local s = '' for k in pairs{z=1, a=1, [2]=1, m=1} do s = s .. k end return s .. next{y=1, b=1}",
            "2amzb",
        ),
        (
            "local t = {3, 1, 2, 5, 4} table.sort(t, function(a, b) return a > b end) return table.concat(t)",
            "54321",
        ),
        ("return ('%s %s'):format(print, setmetatable({}, {__name = 'x'}))", "function table"),
        (
            "return {io, load, require, dofile, debug, coroutine, collectgarbage, os.execute, os.getenv, ('').dump}",
            "{}",
        ),
    ] {
        assert_eq!(run(source).await.0.text, expected, "{source}");
    }
}

#[tokio::test]
async fn patterns_do_what_luas_own_do() {
    let source = r#"
        local out = {}
        local function note(ok, ...)
            local got = table.pack(...)
            for i = 1, got.n do got[i] = tostring(got[i]) end
            out[#out + 1] = ok and table.concat(got, ",") or "error"
        end
        for _, s in ipairs{"", "abc", "a.b-c", "  key = (f(x)) 12.5 ", "aaab^a]", "THE (quick) fox"} do
            for _, p in ipairs{"", "a*", "a-b", "^a", "a?a", "%w+", "(%w+) = (.*)", "%b()", "%f[%a]%a+", "()a()", "(a)%1", "[^%s]+$",
                               "[a-c%d]+", "[]^]", "%.", "%s*", ".-", "((a)(b))", "(a", "a)", "[a", "%", "%d+%.?%d*", "^%s*(.-)%s*$"} do
                note(pcall(string.find, s, p))
                note(pcall(string.find, s, p, -2, true))
                note(pcall(string.match, s, p, 2))
                note(pcall(string.gsub, s, p, "<%0|%1%%>"))
                note(pcall(string.gsub, s, p, {a = "X"}, 2))
                note(pcall(string.gsub, s, p, function(x) return x ~= "" and tostring(x):upper() end))
                note(pcall(function() local all = "" for a, b in s:gmatch(p) do all = all .. a .. tostring(b) .. ";" end return all end))
            end
        end
        return table.concat(out, "\n")"#;
    let theirs: String = mlua::Lua::new().load(source).eval().unwrap();
    let ours = run(source).await.0.text;
    assert_eq!(ours.split('\n').count(), 6 * 24 * 7);
    for (index, (ours, theirs)) in ours.split('\n').zip(theirs.split('\n')).enumerate() {
        assert_eq!(
            ours,
            theirs,
            "subject {}, pattern {}, function {}",
            index / 168,
            index / 7 % 24,
            index % 7
        );
    }
}

#[tokio::test]
async fn no_script_outlives_its_limits() {
    for (source, expected) in [
        ("while true do pcall(function() while true do end end) end", "instructions"),
        ("xpcall(function() while true do end end, function() while true do end end)", "instructions"),
        ("pcall(string.find, ('a'):rep(40), ('a*'):rep(40) .. 'b') tools.append{}", "instructions"),
        ("return ('a'):rep(4e6):find(('a'):rep(2e6) .. 'b', 1, true)", "instructions"),
        ("pcall(string.rep, 'x', 1e9) tools.append{}", "32 MiB of memory"),
        ("local t = {} while true do t[#t + 1] = ('x'):rep(1e5) .. #t end", "32 MiB of memory"),
        ("local function f() return 1 + f() end f()", "memory"),
        ("table.move({}, 1, math.maxinteger - 1, 1)", "too long"),
        ("table.insert(setmetatable({}, {__len = function() return 1e18 end}), 1, 1)", "__len"),
        ("setmetatable({}, {__gc = function() while true do end end})", "not available"),
        ("getmetatable(json.array{}).__gc = function() while true do end end", "nil value"),
        (
            "local m = {__len = function() return 1e18 end} local t = setmetatable({}, m) m.__metatable = false table.insert(t, 1, 1)",
            "__len",
        ),
        ("return ('%p'):format('text')", "not available"),
        ("local t = {} t.t = t return t", "holds itself"),
        ("local t = {} for _ = 1, 60 do t = {t, t} end return t", "this large"),
        ("for _ = 1, 1e5 do print((''):rep(1e18) .. 'line') end error('end')", "Only the first 65536 bytes"),
        ("\u{1b}Lua", "binary chunk"),
    ] {
        let (result, effects) = run(source).await;
        assert!(result.text.contains(expected) && result.text.len() < 70_000, "{source}: {}", result.text);
        assert_eq!((result.outcome, effects), (Some(Outcome::Error), 0));
    }
}

#[tokio::test]
async fn a_nested_unknown_escapes_pcall() {
    let (result, effects) =
        run("for _ = 1, 5 do pcall(tools.append, {lose = true}) end print('went on')").await;
    assert_eq!(
        (result.outcome, result.reason, effects),
        (Some(Outcome::Unknown), Some(Reason::NestedUnknown), 1)
    );
    assert!(!result.text.contains("went on"));
}

#[tokio::test]
async fn twenty_unsafe_appends_killed_at_every_commit_never_append_twice() {
    let source = "local salt = {os.time(), math.random(1e9), tostring({})} for n = 1, 20 do tools.append{n = n, salt = salt} end";
    let mut outcomes = std::collections::BTreeSet::new();
    for (commit, fault) in (1..).flat_map(|commit| [(commit, Fault::BeforeWrite), (commit, Fault::AfterSync)])
    {
        let (ledger, store) = (Ledger::default(), MemoryStore::new());
        store.fail_after(commit, fault);
        let first = builder(&ledger).open_store(store.clone()).await.unwrap();
        if first.lane("main").unwrap().run(script(source)).await.is_ok() {
            assert!(commit > 40);
            break;
        }
        let second = builder(&ledger).open_store(store.after_power_cut()).await.unwrap();
        let result = second.lane("main").unwrap().run(script(source)).await.unwrap().results.remove(0);
        let appended: Vec<u64> = ledger.lock().iter().map(|line| line["n"].as_u64().unwrap()).collect();
        assert_eq!(appended, Vec::from_iter(1..=appended.len() as u64));
        assert!(result.outcome == Some(Outcome::Unknown) || appended.len() == 20, "{}", result.text);
        outcomes.insert(result.outcome.unwrap().to_string());
    }
    assert_eq!(Vec::from_iter(outcomes), ["ok", "unknown"]);
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Pair {
    a: f64,
    b: f64,
}

#[cfg(feature = "tools")]
#[tokio::test]
async fn code_mode_hides_the_math_tools_and_a_script_reaches_them() {
    let source = r#"
        local product = tools.multiply({ a = 6, b = 7 })
        local sum = tools.add({ a = product.result, b = 8 })
        fs.write("/workspace/out.txt", string.format("%d", sum.result))
        return fs.read("out.txt") .. type(tools.clock.now().now)"#;
    let math =
        |name, operation: fn(f64, f64) -> f64| {
            tool(name, "", move |Pair { a, b }, _| async move {
                Ok(Output::json(json!({"result": operation(a, b)})))
            })
            .read_only()
        };
    let (folder, model) =
        (tempfile::tempdir().unwrap(), Puppet::new([use_tool("lua", json!({"script": source}))]));
    let relane = Relane::builder().tools(tools::Workspace::open(folder.path()).unwrap().tools());
    let relane = relane
        .tool(tools::lua())
        .tool(math("multiply", |a, b| a * b))
        .tool(math("add", |a, b| a + b))
        .model("default", model.clone());
    let relane =
        relane.agent(Agent::new("default").in_code_mode()).open_store(MemoryStore::new()).await.unwrap();
    let report = relane.lane("main").unwrap().ask(Prompt::new("6 * 7 + 8").preapproved()).await.unwrap();

    let offered = &model.requests()[0].tools;
    assert_eq!(
        Vec::from_iter(offered.iter().map(|tool| tool.name.as_str())),
        ["bash", "edit", "lua", "write"]
    );
    assert!(
        offered[2].description.contains("multiply(a: number, b: number)")
            && offered[2].description.contains("tools.<name>")
    );
    assert_eq!(std::fs::read_to_string(folder.path().join("out.txt")).unwrap(), "50");
    assert_eq!((report.results.len(), &*report.results[0].text), (1, "50string"));
}
