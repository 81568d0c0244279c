//! An address that leads to the wrong server for a while.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::{io, thread};

use serde_json::json;

use super::database::{Database, url_at};
use super::{Daemon, Site};
use crate::daemon::noting;
use crate::project::wait_until;

/// Passes new connections on to the port in `target`. Those that are open stay where they are.
struct Address {
    url: String,
    target: Arc<AtomicU16>,
    connections: Arc<AtomicUsize>,
}

impl Address {
    fn of(database: &Database) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url_at(listener.local_addr().unwrap().port());
        let address = Self { url, target: Arc::new(database.port.into()), connections: Arc::default() };
        let (target, connections) = (address.target.clone(), address.connections.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target.load(Ordering::SeqCst))) else {
                    continue;
                };
                connections.fetch_add(1, Ordering::SeqCst);
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
            }
        });
        address
    }
}

/// `fall_behind` is done to a copy of the database, to which the node's readers then connect.
fn a_key_charges_once(fall_behind: impl Fn(&Database)) {
    let site = Site::new("");
    let address = Address::of(&site.database);
    let url = format!("{}?target_session_attrs=read-write", address.url);
    let node = Daemon::start_with(&site.project, |command| _ = command.env("RELANE_STORE", &url));
    node.run("main", json!([noting("first")]));
    let copy = site.database.standby();
    fall_behind(&copy);

    address.target.store(copy.port, Ordering::SeqCst);
    let before = address.connections.load(Ordering::SeqCst);
    // Each of these makes a new connection, as long as the pool has room.
    wait_until(|| {
        thread::scope(|threads| (0..16).for_each(|_| _ = threads.spawn(|| node.get("/v1/lanes"))));
        address.connections.load(Ordering::SeqCst) > before + 1
    });
    address.target.store(site.database.port, Ordering::SeqCst);

    let mut runs = std::collections::BTreeSet::new();
    for _ in 0..20 {
        let run = node
            .post_once("order", "/v1/lanes/main/batches?yes=true", &json!([noting("charged")]))
            .unwrap()
            .run();
        assert_eq!(node.settled(&run)["status"], "completed");
        runs.insert(run);
    }
    assert_eq!((runs.len(), site.project.noted("charged")), (1, 1));
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_is_never_read() {
    a_key_charges_once(|standby| drop(standby.sql("SELECT pg_wal_replay_pause()")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nor_is_a_second_primary_that_lacks_our_writes() {
    a_key_charges_once(|standby| standby.control("promote"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_command_names_the_standby() {
    let site = Site::new("");
    site.relane("lanes", "").exits(0);
    let standby = site.database.standby();
    site.project.relane(&format!("--store {} lanes", standby.url)).exits(5).says("is a standby");
}
