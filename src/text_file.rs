//! Reading text files that people write, with errors that name the file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::record::Rejection;

/// The name of `path` in a message.
pub(crate) fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Reads a file, or standard input for `-`. It is UTF-8, unless a byte order mark says UTF-16.
pub(crate) fn read_text(path: &Path, limit_mib: usize) -> Result<String, Rejection> {
    let fail = |cause: &dyn std::fmt::Display| Rejection::at(name_of(path), cause);
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| fail(&error))?)
    };
    let (limit, mut bytes) = (limit_mib << 20, Vec::new());
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| fail(&error))?;
    if bytes.len() > limit {
        return Err(fail(&format_args!("it is over the limit of {limit_mib} MiB")));
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let line = line_at(&text, text.find([char::REPLACEMENT_CHARACTER, '\0']).unwrap_or_default());
        return Err(fail(&format_args!(
            "line {line} is not {} text; save the file as UTF-8",
            encoding.name()
        )));
    }
    Ok(text.into_owned())
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
