//! The functions that programs have offered to agents, batches and MCP clients. Their declarations are kept in the
//! store's folder, so that after a restart their calls wait for the program, and are not refused.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde_json::Value;

use crate::{Rejection, text_file};

const FILE: &str = "functions.json";
const FILE_MIB: usize = 16;

/// The declarations, by name.
pub(crate) fn read(store: &Path) -> Result<BTreeMap<String, Value>, Rejection> {
    let path = store.join(FILE);
    if !path.exists() {
        return Ok(BTreeMap::new());
    }
    serde_json::from_str(&text_file::read_text(&path, FILE_MIB)?)
        .map_err(|error| Rejection::at(path.display(), error))
}

pub(crate) fn write(store: &Path, declarations: &BTreeMap<String, Value>) -> Result<(), Rejection> {
    let writing = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(store)?;
        file.write_all(&serde_json::to_vec_pretty(declarations)?)?;
        file.as_file().sync_data()?;
        Ok(file.persist(store.join(FILE)).map(drop)?)
    };
    writing().map_err(|error| Rejection::at(store.join(FILE).display(), error))
}
