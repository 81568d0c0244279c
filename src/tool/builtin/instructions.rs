//! A project's own instructions for an agent, such as `AGENTS.md`.

use std::io::{self, ErrorKind, Read};

use super::Workspace;
use super::paths::{Root, open_regular};
use super::text::TextFile;
use crate::shortage::explained;

/// The size limit for all instruction files together.
const BYTES: usize = 256 << 10;

impl Workspace {
    /// Returns a function that reads `files` as the `read` tool would, each under a heading. It skips missing files.
    pub(crate) fn instructions(
        &self,
        files: Vec<String>,
    ) -> io::Result<impl Fn() -> io::Result<String> + Send + Sync + use<>> {
        let root = Root { protected: self.root.protected.clone(), ..Root::open(&self.root.path)? };
        Ok(move || {
            let mut sections = Vec::<String>::new();
            for name in &files {
                match read(&root, name, BYTES.saturating_sub(sections.iter().map(String::len).sum())) {
                    Ok(text) if text.trim().is_empty() => {}
                    Ok(text) => sections.push(format!("Instructions from {name}:\n\n{}", text.trim())),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(explained(&error, format!("the instructions in {name}"))),
                }
            }
            Ok(sections.join("\n\n"))
        })
    }
}

fn read(root: &Root, name: &str, room: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if open_regular(&root.dir, &root.resolve(name)?)?.take(room as u64 + 1).read_to_end(&mut bytes)? > room {
        let why =
            format!("they are over the limit of {} KiB, which holds for all files together", BYTES >> 10);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(TextFile::decode(&bytes)?.text.replace("\r\n", "\n"))
}
