//! A PostgreSQL server of one test's own, which it may stop.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub const PASSWORD: &str = "test-password";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/postgres/cluster");

pub struct Database {
    pub url: String,
    pub port: u16,
    folder: TempDir,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn url_at(port: u16) -> String {
    format!("postgres://relane:{PASSWORD}@127.0.0.1:{port}/postgres")
}

impl Database {
    pub fn new() -> Self {
        Self::made_by("create", "")
    }

    pub fn standby(&self) -> Self {
        Self::made_by("standby", &self.url)
    }

    fn made_by(action: &str, primary: &str) -> Self {
        let port = free_port();
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let database = Self { url: url_at(port), port, folder };
        assert!(database.script(action).args([&port.to_string(), primary]).status().unwrap().success());
        database
    }

    /// The server's own folder, where its `server.crt` and `server.key` belong.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// `action` is `start`, `stop`, `crash` or `promote`.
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
