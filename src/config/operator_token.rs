//! The operator's token, which is kept in the store's folder unless the environment has one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;
use ulid::Ulid;

pub(crate) const FILE: &str = "token";
const VARIABLE: &str = "RELANE_TOKEN";

pub(crate) fn from_environment() -> Option<String> {
    std::env::var(VARIABLE).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub(crate) fn from_folder(store: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(store.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read?.trim().to_owned()).filter(|token| !token.is_empty())),
    }
}

/// The token that the daemon accepts. If there is none, its file is created atomically.
pub(crate) fn of_daemon(store: &Path) -> io::Result<String> {
    if let Some(token) = from_environment().map_or_else(|| from_folder(store), |token| Ok(Some(token)))? {
        return Ok(token);
    }
    // Each ULID has 80 bits from a cryptographic generator.
    let (token, mut draft) = (
        format!("{}{}", Ulid::generate(), Ulid::generate()),
        NamedTempFile::with_prefix_in("token.", store)?,
    );
    writeln!(draft, "{token}").and_then(|()| draft.as_file().sync_all())?;
    // Another node may be starting in the same folder.
    let folder = File::open(store)?;
    folder.lock()?;
    if let Some(theirs) = from_folder(store)? {
        return Ok(theirs);
    }
    draft.persist(store.join(FILE))?;
    Ok(token)
}
