use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use crate::project::*;

/// `relane run` with a terminal as its standard input and error.
struct Terminal {
    screen: File,
    shown: String,
    running: Running,
}

impl Terminal {
    fn run(project: &Project, batch: Value) -> Self {
        let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let name = ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
        let side = || {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(OpenptFlags::NOCTTY.bits() as i32)
                .open(&name)
                .unwrap()
        };
        project.write("batch.json", batch.to_string());
        let mut command = project.command("run batch.json --json");
        let running = Running::of(command.stdin(side()).stderr(side()).env("TERM", "xterm"), "");
        Self { screen: screen.into(), shown: String::new(), running }
    }

    /// Gives what was shown up to and including `text`.
    fn wait_for(&mut self, text: &str) -> String {
        while !self.shown.contains(text) {
            let mut bytes = [0; 4096];
            let count =
                self.screen.read(&mut bytes).unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.shown));
            self.shown += &String::from_utf8_lossy(&bytes[..count]);
        }
        self.shown.drain(..self.shown.find(text).unwrap() + text.len()).collect()
    }

    fn answer(&mut self, answer: &str) -> String {
        let question = self.wait_for("Approve?");
        writeln!(self.screen, "{answer}").unwrap();
        question
    }

    fn finish(mut self) -> Ran {
        // It fails once the other side is closed, and until then keeps relane from blocking.
        let _ = self.screen.read_to_end(&mut Vec::new());
        self.running.finish()
    }
}

#[test]
fn a_terminal_is_asked_and_sees_live_progress() {
    let project = Project::new();
    let mut terminal = Terminal::run(
        &project,
        json!([bash("echo work$((20 + 1))ing; sh gate go"), bash("echo no"), bash("echo later")]),
    );
    assert!(terminal.answer("y").contains("sh gate go"));
    terminal.answer("what?");
    terminal.answer("n");
    terminal.answer("l");
    terminal.wait_for("work21ing");
    project.write("go", "");
    assert_eq!(terminal.finish().exits(3).each("outcome"), json!(["ok", "not_run", null]));
}

#[test]
fn all_answers_the_later_questions_too() {
    let project = Project::new();
    let mut terminal = Terminal::run(
        &project,
        json!({"mode": "sequential", "calls": [bash("true"), bash("true"), bash("true")]}),
    );
    terminal.answer("a");
    terminal.finish().exits(0);
}

#[test]
fn no_text_of_a_tool_or_model_reaches_the_terminal_as_an_escape() {
    const NASTY: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";
    let project = Project::with_config(&format!(
        "[tools.cat]\ncommand = ['printf', {}]\ndestructive = false",
        json!(NASTY)
    ));
    project.write("batch.json", json!([{"id": NASTY, "tool": "cat"}, bash(NASTY)]).to_string());
    for command in
        ["run batch.json", "show main", "show main --json", "events main", "events main --json", "pending"]
    {
        let ran = project.relane(command);
        assert!(ran.stdout.contains("title"), "{command}");
        assert!(
            !(ran.stdout + &ran.stderr).contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']),
            "{command}"
        );
    }
    assert_eq!(project.relane("show main --json").each("text")[0], NASTY);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let project = Project::new();
    project.write("batch.json", json!([bash("seq 10000")]).to_string());
    for arguments in ["run batch.json --yes", "show main", "events main --follow", "completions bash"] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(Running::of(project.command(arguments).stdout(closed), "").finish().exits(0).stderr, "");
    }
}
