//! The operator's token.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ulid::Ulid;

pub(super) const FILE: &str = "token";
const VARIABLE: &str = "RELANE_TOKEN";

pub(super) fn from_environment() -> Option<String> {
    std::env::var(VARIABLE).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub(super) fn from_folder(store: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(store.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read?.trim().to_owned()).filter(|token| !token.is_empty())),
    }
}

/// The one that the daemon accepts, made if there is none. It appears whole or not at all.
pub(super) fn of_daemon(store: &Path) -> io::Result<String> {
    if let Some(token) = from_environment().map_or_else(|| from_folder(store), |token| Ok(Some(token)))? {
        return Ok(token);
    }
    // Each has 80 bits from a cryptographic generator.
    let (token, draft) = (format!("{}{}", Ulid::generate(), Ulid::generate()), store.join("token.new"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{token}").and_then(|()| file.sync_all())?;
    fs::rename(draft, store.join(FILE))?;
    Ok(token)
}
