//! A PostgreSQL server of one test's own, which it may stop.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

pub const PASSWORD: &str = "test-password";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/postgres/cluster");

pub struct Database {
    pub url: String,
    folder: TempDir,
}

impl Database {
    pub fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let database =
            Self { url: format!("postgres://relane:{PASSWORD}@127.0.0.1:{port}/postgres"), folder };
        assert!(database.script("create").arg(port.to_string()).status().unwrap().success());
        database
    }

    /// `action` is `start`, `stop` or `crash`.
    pub fn control(&self, action: &str) {
        assert!(self.script(action).status().unwrap().success());
    }

    pub fn sql(&self, statement: &str) -> String {
        let ran = Command::new("psql").args([&self.url, "-XAtc", statement]).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().trim().into()
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(SCRIPT);
        script.arg(action).arg(self.folder.path());
        script
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.script("crash").output();
    }
}
