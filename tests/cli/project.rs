//! A user's folder, and relane run in it.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

/// `sh gate NAME` waits until the file NAME exists. It gives up in time, and when the project is removed.
const GATE: &str =
    r#"n=0; until [ -e "$1" ] || [ ! -e gate ] || [ $((n += 1)) -gt 3000 ]; do sleep 0.02; done"#;

pub const NOBODY: u32 = 65534;

pub struct Project(TempDir);

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that may still be running. It does not outlive its test.
pub struct Running(Option<Child>);

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("gate", GATE);
        project
    }

    pub fn with_config(config: &str) -> Self {
        let project = Self::new();
        project.write("relane.toml", config);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// How many lines of the file "ledger" are `line`.
    pub fn noted(&self, line: &str) -> usize {
        self.read("ledger").lines().filter(|noted| *noted == line).count()
    }

    /// `arguments` are split at spaces. `RELANE_TEST_BINARY` may name another build to test.
    pub fn command(&self, arguments: &str) -> Command {
        let binary = std::env::var_os("RELANE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_relane").into());
        let mut command = Command::new(binary);
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env_remove("RELANE_STORE")
            .env_remove("RELANE_URL")
            .env_remove("RELANE_TOKEN")
            .env("USER", "ops");
        command.env_remove("SUDO_USER").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `launcher` is a program and its arguments, such as `prlimit --nofile=48`, which then runs relane.
    pub fn command_under(&self, launcher: &str, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        put_under(launcher, &mut command);
        command
    }

    /// Gives the folder and a link to the binary to the user `nobody`.
    pub fn give_to_nobody(&self) {
        let binary = self.command("").get_program().to_owned();
        fs::hard_link(&binary, self.path("relane"))
            .or_else(|_| fs::copy(&binary, self.path("relane")).map(drop))
            .unwrap();
        std::os::unix::fs::chown(self.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
    }

    pub fn command_as_nobody(&self, arguments: &str) -> Command {
        let mut command = rebuilt(&self.command(arguments), self.path("relane"), []);
        command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/bin:/bin");
        command
    }

    pub fn relane(&self, arguments: &str) -> Ran {
        Running::of(&mut self.command(arguments), "").finish()
    }

    /// Starts `run` with these further arguments.
    pub fn start(&self, batch: Value, arguments: &str) -> Running {
        Running::of(&mut self.command(format!("run - --json {arguments}").trim_end()), &batch.to_string())
    }

    pub fn run(&self, batch: Value) -> Ran {
        self.start(batch, "--yes").finish()
    }

    /// The result of one call.
    pub fn call(&self, tool: &str, args: Value) -> Value {
        self.run(json!([{"tool": tool, "args": args}])).json()["results"][0].take()
    }

    /// Waits until the last run of the lane `main` is stored in a state that satisfies `condition`.
    pub fn wait_for_results(&self, condition: impl Fn(&Value) -> bool) {
        wait_until(|| {
            self.relane("show main --json").lines().last().is_some_and(|run| condition(&run["results"]))
        });
    }

    /// Whether the process whose id is in this file is alive.
    pub fn is_alive(&self, pid_file: &str) -> bool {
        let pid: u32 = self.read(pid_file).trim().parse().unwrap();
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }
}

impl Running {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        // It may refuse its input before it has read all of it.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        Self(Some(child))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    /// SIGKILL, to relane alone: its children live on.
    pub fn kill(self) {}

    pub fn finish(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, message: &str) -> Self {
        assert!(self.stderr.contains(message), "expected {message:?} in {:?}", self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let [line] = self.lines().try_into().unwrap_or_else(|_| panic!("expected one line: {self:#?}"));
        line
    }

    /// One field of each result.
    #[track_caller]
    pub fn each(&self, field: &str) -> Value {
        self.json()["results"].as_array().unwrap().iter().map(|result| result[field].clone()).collect()
    }
}

pub fn put_under(launcher: &str, command: &mut Command) {
    let mut words = launcher.split(' ').map(OsStr::new);
    *command = rebuilt(command, words.next().unwrap(), words.chain([command.get_program()]));
}

/// Has the last release run in place of this build. `tests/support/last-release` makes it.
pub fn give_to_last_release(command: &mut Command) {
    let released = std::env::var_os("RELANE_TEST_LAST_RELEASE").expect("RELANE_TEST_LAST_RELEASE");
    *command = rebuilt(command, released, []);
}

/// The same with another program, and with `first` before its arguments.
fn rebuilt<'a>(
    command: &'a Command,
    program: impl AsRef<OsStr>,
    first: impl IntoIterator<Item = &'a OsStr>,
) -> Command {
    let mut new = Command::new(program);
    new.args(first).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => new.env(name, value),
            None => new.env_remove(name),
        };
    }
    new.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    new
}

pub fn bash(command: &str) -> Value {
    json!({"tool": "bash", "args": {"command": command}})
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(Duration::from_millis(10));
    }
}
