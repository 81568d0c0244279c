//! `read`, `list` and `search`.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use globset::{Glob, GlobMatcher};
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::on_disk;
use super::paths::{Root, open_regular};
use crate::record::{Content, Output};
use crate::shortage::{Shortage, explained};
use crate::tool::{FnTool, Invocation, tool};

const READ_BYTES: usize = 256 << 10;
/// In Base64 that stays under the 5 MB that Anthropic accepts.
const PICTURE_BYTES: usize = 3 << 20;
const LISTED_ENTRIES: usize = 2000;
const MATCHES: usize = 500;
const MATCH_CHARS: usize = 300;
/// Only this much of a longer line is searched.
const LINE_BYTES: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadArgs {
    /// The file, relative to the workspace.
    path: String,
    /// The first line to read, from 1.
    #[schemars(range(min = 1))]
    offset: Option<u64>,
    /// The most lines to read.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListArgs {
    /// The folder, relative to the workspace. By default, the workspace itself.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchArgs {
    /// A regular expression. Start it with (?i) to ignore case.
    pattern: String,
    /// The file or folder to search. By default, the workspace.
    path: Option<String>,
    /// Only files that match this, such as "*.rs".
    glob: Option<String>,
}

pub(super) fn read(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let read = move |args: ReadArgs, _: Invocation| {
        let root = root.clone();
        async move { on_disk(&args.path.clone(), move || read_lines(&root, &args)).await }
    };
    tool("read", "Read a text file or a picture in the workspace.", read).read_only()
}

fn read_lines(root: &Root, args: &ReadArgs) -> io::Result<Output> {
    let mut file = BufReader::new(root.open_for_reading(&args.path)?);
    if let Some(media_type) = picture_type(file.fill_buf()?) {
        return read_picture(file, media_type);
    }
    let first = args.offset.unwrap_or(1);
    for line in 1..first {
        if file.skip_until(b'\n')? == 0 {
            return Ok(Output::error(format!("{} has only {} lines", args.path, line - 1)));
        }
    }
    let (mut bytes, mut lines) = (Vec::new(), 0);
    let mut window = file.by_ref().take(READ_BYTES as u64);
    while lines < args.limit.unwrap_or(u64::MAX) && window.read_until(b'\n', &mut bytes)? > 0 {
        lines += 1;
    }
    let more = !file.fill_buf()?.is_empty();
    if more
        && !bytes.ends_with(b"\n")
        && let Some(end) = bytes.iter().rposition(|&byte| byte == b'\n')
    {
        bytes.truncate(end + 1);
        lines -= 1;
    }
    let mut output = Output::text(String::from_utf8_lossy(&bytes));
    if more {
        let cut = if bytes.ends_with(b"\n") { "" } else { "This line was cut. " };
        output.push_text(format!("[{cut}The file goes on; read it with offset {}.]", first + lines));
    }
    Ok(output)
}

/// By content, since a provider refuses a picture whose stated type is wrong. These four are what they take.
fn picture_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn read_picture(file: impl Read, media_type: &str) -> io::Result<Output> {
    let mut bytes = Vec::new();
    if file.take(PICTURE_BYTES as u64 + 1).read_to_end(&mut bytes)? > PICTURE_BYTES {
        return Ok(Output::error(format!("the picture is over the limit of {} MiB", PICTURE_BYTES >> 20)));
    }
    let mut output = Output::text(format!("A picture ({media_type}, {} bytes).", bytes.len()));
    output
        .content
        .push(Content::Image { media_type: media_type.into(), data: BASE64_STANDARD.encode(bytes) });
    Ok(output)
}

pub(super) fn list(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let list = move |args: ListArgs, _: Invocation| {
        let (root, path) = (root.clone(), args.path.unwrap_or_else(|| ".".into()));
        async move { on_disk(&path.clone(), move || list_folder(&root, &path)).await }
    };
    tool("list", "List a folder in the workspace. The names of folders end with a slash.", list).read_only()
}

fn list_folder(root: &Root, path: &str) -> io::Result<Output> {
    let folder = root.resolve(path)?;
    let (mut names, mut left_out) = (BTreeSet::new(), 0);
    for entry in root.dir.read_dir(&folder)? {
        let entry = entry?;
        if !root.is_protected(&root.path.join(&folder).join(entry.file_name())) {
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            names.insert(format!("{}{slash}\n", entry.file_name().display()));
        }
        if names.len() > LISTED_ENTRIES {
            names.pop_last();
            left_out += 1;
        }
    }
    let mut output = Output::text(if names.is_empty() {
        "[The folder is empty.]".into()
    } else {
        String::from_iter(names)
    });
    if left_out > 0 {
        output.push_text(format!("[{left_out} more are left out.]"));
    }
    Ok(output)
}

pub(super) fn search(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let search = move |args: SearchArgs, call: Invocation| {
        let (root, path) = (root.clone(), args.path.unwrap_or_else(|| ".".into()));
        async move {
            let glob = args.glob.as_deref().map(Glob::new).transpose()?.map(|glob| glob.compile_matcher());
            let search = Search { root, pattern: Regex::new(&args.pattern)?, glob, call, found: Vec::new() };
            on_disk(&path.clone(), move || search.run(&path)).await
        }
    };
    let description =
        "Find lines in the workspace's files, as path:line:text. Skips binary, hidden and git-ignored files.";
    tool("search", description, search).read_only()
}

struct Search {
    root: Arc<Root>,
    pattern: Regex,
    glob: Option<GlobMatcher>,
    call: Invocation,
    found: Vec<String>,
}

impl Search {
    fn run(mut self, path: &str) -> io::Result<Output> {
        let (root, start) = (self.root.clone(), self.root.resolve(path)?);
        root.dir.metadata(&start)?;
        // The walk only proposes names. Each file is opened through the workspace's handle.
        let start: std::path::PathBuf = root.path.join(start).components().collect();
        let mut unreadable = 0;
        // One unreadable file does not spoil the search, but the result must not pass for a whole one.
        let mut skip = |error: Option<&io::Error>| match error.filter(|error| error.is_shortage()) {
            Some(shortage) => Err(explained(shortage, "it cannot be searched")),
            None => {
                unreadable += 1;
                Ok(())
            }
        };
        for entry in ignore::WalkBuilder::new(start).sort_by_file_name(Ord::cmp).build() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    skip(error.io_error())?;
                    continue;
                }
            };
            let Ok(file) = entry.path().strip_prefix(&root.path) else { continue };
            let wanted =
                self.glob.as_ref().is_none_or(|glob| glob.is_match(file) || glob.is_match(entry.file_name()));
            if wanted
                && entry.file_type().is_some_and(|kind| kind.is_file())
                && !root.is_protected(entry.path())
                && let Err(error) = self.search_file(file)
            {
                skip(Some(&error))?;
            }
            if self.is_over() {
                break;
            }
        }
        if self.found.len() > MATCHES {
            self.found[MATCHES] = format!("[There are more than {MATCHES} matches; narrow the search.]");
        }
        let mut output =
            Output::text(if self.found.is_empty() { "[No matches.]".into() } else { self.found.concat() });
        if unreadable > 0 {
            output.push_text(format!(
                "[Files or folders that could not be read, and were not searched: {unreadable}.]"
            ));
        }
        Ok(output)
    }

    fn is_over(&self) -> bool {
        self.found.len() > MATCHES || self.call.has_ended()
    }

    fn search_file(&mut self, path: &Path) -> io::Result<()> {
        let mut file = BufReader::new(open_regular(&self.root.dir, path)?);
        let (mut line, mut number) = (Vec::new(), 0u64);
        let binary = file.fill_buf()?.contains(&0);
        while !binary && !self.is_over() && file.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") {
                file.skip_until(b'\n')?;
            }
            number += 1;
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if self.pattern.is_match(text) {
                let text: String = String::from_utf8_lossy(text).chars().take(MATCH_CHARS).collect();
                self.found.push(format!("{}:{number}:{text}\n", path.display()));
            }
            line.clear();
        }
        Ok(())
    }
}
