//! TLS, and poolers.

use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use serde_json::json;

use super::database::{PASSWORD, free_port, url_at};
use super::{Daemon, Running, Site};
use crate::daemon::noting;
use crate::project::wait_until;

const CERTIFICATES: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    for ca in ours other; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.pem; done
    leaf() {
        openssl req -x509 $key -CA ours.pem -CAkey ours.key -subj /CN=$2 -keyout $1.key -out $1.crt \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    }
    leaf server db; leaf client relane";

#[test]
#[ignore = "needs PostgreSQL"]
fn sslrootcert_is_the_only_root_in_every_mode() {
    let Site { project, database } = Site::new("");
    assert!(
        Command::new("sh")
            .args(["-ec", CERTIFICATES])
            .current_dir(project.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    for name in ["server.crt", "server.key", "ours.pem"] {
        let file = database.data().join(name);
        std::fs::copy(project.path(name), &file).unwrap();
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&file, Some(database.data().metadata().unwrap().uid()), None).unwrap();
    }
    database.sql("ALTER SYSTEM SET ssl = on");
    database.sql("ALTER SYSTEM SET ssl_ca_file = 'ours.pem'");
    let restart = || ["stop", "start"].map(|action| database.control(action));
    restart();
    // The server's CA is among the system's roots.
    let look = |host: &str, parameters: &str| {
        let url = database.url.replace("127.0.0.1", host);
        let mut command = project.command(&format!("--store {url}?{parameters} lanes"));
        Running::of(command.env("SSL_CERT_FILE", "ours.pem"), "").finish()
    };

    for mode in ["require", "verify-ca", "verify-full"] {
        look("127.0.0.1", &format!("sslmode={mode}&sslrootcert=other.pem")).exits(5).says("UnknownIssuer");
        look("127.0.0.1", &format!("sslmode={mode}&sslrootcert=ours.pem")).exits(0);
    }
    look("localhost", "sslmode=verify-ca&sslrootcert=ours.pem").exits(0);
    look("localhost", "sslmode=verify-full&sslrootcert=ours.pem").exits(5).says("not valid for name");
    look("127.0.0.1", "sslmode=verify-full").exits(0);
    look("127.0.0.1", "sslrootcert=system").exits(0);
    look("127.0.0.1", "sslmode=require&sslrootcert=gone.pem").exits(5).says("gone.pem");

    std::fs::write(database.data().join("pg_hba.conf"), "hostssl all all all cert\n").unwrap();
    restart();
    look("127.0.0.1", "sslmode=verify-full&sslrootcert=ours.pem").exits(5).says("client certificate");
    look("127.0.0.1", "sslmode=verify-full&sslrootcert=ours.pem&sslcert=client.crt&sslkey=client.key")
        .exits(0);
}

/// PgBouncer on its defaults, but for `more`. Gives its URL.
fn pgbouncer(site: &Site, more: &str) -> (Running, String) {
    let (port, project) = (free_port(), &site.project);
    project.write("users.txt", format!("\"relane\" \"{PASSWORD}\""));
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_file = users.txt\n{more}",
        site.database.port
    );
    project.write("pgbouncer.ini", settings);
    std::fs::set_permissions(project.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new("/usr/sbin/pgbouncer");
    // It refuses to run as root.
    command
        .args(["--quiet", "pgbouncer.ini"])
        .args(rustix::process::geteuid().is_root().then_some("--user=nobody"));
    let running = Running::of(command.current_dir(project.path("")), "");
    wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    (running, url_at(port))
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn pgbouncer_works_on_its_defaults_and_transaction_mode_is_refused_by_name() {
    let site = Site::new("");
    let (_pooler, url) = pgbouncer(&site, "");
    let relane = |url: &str, arguments: &str, input: &str| {
        Running::of(site.project.command(arguments).env("RELANE_STORE", url), input).finish()
    };
    relane(&url, "run - --yes", &json!([noting("alone")]).to_string()).exits(0);
    let node = Daemon::start_with(&site.project, |command| _ = command.env("RELANE_STORE", &url));
    assert_eq!(node.run("main", json!([noting("served")]))["status"], "completed");
    relane(&url, "run - --yes", &json!([noting("forwarded")]).to_string()).exits(0);
    assert_eq!(site.project.read("ledger"), "alone\nserved\nforwarded\n");

    let (_pooler, url) = pgbouncer(&site, "pool_mode = transaction");
    relane(&url, "lanes", "").exits(5).says("a pooler in transaction mode. relane needs session mode");
}
