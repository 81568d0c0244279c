//! Several daemons on PostgreSQL.

mod chaos;
mod connecting;
mod database;
mod failures;
mod migrating;
mod operating;
mod outliving;
mod sharing;
mod standbys;
mod unattended;
mod upgrading;

use serde_json::Value;

use self::database::Database;
use super::{Daemon, Project, Running, with_model};
use crate::project::{Ran, wait_until};

/// One folder and one database, for any number of nodes.
struct Site {
    project: Project,
    database: Database,
}

impl Site {
    fn new(config: &str) -> Self {
        Self { project: with_model(config), database: Database::new() }
    }

    /// Its tools find `name` in `$NODE`.
    fn node(&self, name: &str) -> Daemon {
        Daemon::start_with(&self.project, |command| {
            command.env("RELANE_STORE", &self.database.url).env("NODE", name);
        })
    }

    fn relane(&self, arguments: &str, input: &str) -> Ran {
        Running::of(self.project.command(arguments).env("RELANE_STORE", &self.database.url), input).finish()
    }

    fn await_note(&self, line: &str) {
        wait_until(|| self.project.noted(line) > 0);
    }

    #[track_caller]
    fn verify(&self) {
        assert_eq!(self.relane("verify --json", "").exits(0).json()["faults"], 0);
    }
}

/// The run at this path, once it has ended or waits, whatever the node has to get over first.
fn eventually_settled(node: &Daemon, run: &str) -> Value {
    let mut report = Value::Null;
    wait_until(|| {
        report = node.get(&format!("{run}?wait=5")).body;
        report["status"].as_str().is_some_and(|status| !["queued", "running"].contains(&status))
    });
    report
}
