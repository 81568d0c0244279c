//! Which process a client is, and whether that is still there.

use std::{fs, io};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Random, and the same on each of its connections.
    client: String,
    /// The boot and the namespace in which `pid` has its meaning.
    #[serde(default)]
    machine: String,
    #[serde(default)]
    pid: u32,
    /// The process's start time in `/proc`, which tells it from a later one with its id.
    #[serde(default)]
    started: String,
    /// Set by relane: the account, since no other may speak for the client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) account: Option<String>,
    /// Set by relane: it came through the socket of an embedded store, so it shares that store's machine.
    #[serde(default)]
    pub(crate) is_local: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Presence {
    Alive,
    Gone,
    /// It is on another machine, or relane cannot look.
    Unseen,
}

impl Identity {
    pub(crate) fn to_handle(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub(crate) fn is_gone(handle: &str) -> bool {
        Self::presence_of(handle) == Presence::Gone
    }

    pub(super) fn presence_of(handle: &str) -> Presence {
        let found = serde_json::from_str::<Self>(handle).ok().and_then(|identity| identity.presence().ok());
        found.unwrap_or(Presence::Unseen)
    }

    fn presence(&self) -> io::Result<Presence> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let namespace = fs::read_link("/proc/self/ns/pid")?;
        match self.machine.split_once(' ') {
            Some((its_boot, _)) if its_boot != boot.trim() && self.is_local => return Ok(Presence::Gone),
            Some(its) if its == (boot.trim(), &*namespace.to_string_lossy()) => {}
            _ => return Ok(Presence::Unseen),
        }
        let Some(pid) = self.pid.try_into().ok().and_then(rustix::process::Pid::from_raw) else {
            return Ok(Presence::Unseen);
        };
        // `/proc` may hide another user's process, but this call tells of any.
        if rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH) {
            return Ok(Presence::Gone);
        }
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let fields = Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace());
        Ok(match (fields.first(), fields.get(17), fields.get(19)) {
            (.., Some(started)) if **started != self.started => Presence::Gone,
            // A process whose first thread has ended is a zombie, although its others run.
            (Some(&"Z"), Some(&"1"), _) => Presence::Gone,
            _ => Presence::Alive,
        })
    }
}
