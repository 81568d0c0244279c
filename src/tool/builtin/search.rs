//! The `search` tool, which finds the lines that match a regular expression.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::paths::{Root, open_regular};
use super::selection::{Found, Selection};
use super::{on_disk, text};
use crate::record::Output;
use crate::shortage::{Shortage, explained};
use crate::tool::{FnTool, Invocation, starts_a_character, tool};

const MATCHES: usize = 500;
/// Of a longer line, this much is shown, starting a little before its first match.
const SHOWN_BYTES: usize = 300;
const BYTES_BEFORE: usize = 100;
/// Only this much of a longer line is searched.
const LINE_BYTES: u64 = 8 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// A regular expression, for one line. Start it with (?i) to ignore case.
    pattern: String,
    /// The file or folder to search. By default, the workspace.
    path: Option<String>,
    /// Only files that match this, such as "*.rs" or "*.{js,ts}".
    glob: Option<String>,
}

pub(super) fn search(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let search = move |args: Args, call: Invocation| {
        let (root, path) = (root.clone(), args.path.unwrap_or_else(|| ".".into()));
        async move {
            let (selection, pattern) =
                (Selection::new(args.glob.as_deref(), &root)?, Regex::new(&args.pattern)?);
            let search = Search { pattern, call, found: Vec::new(), searched: 0, gaps: BTreeMap::new() };
            on_disk(&path.clone(), move || search.run(&root, &path, &selection)).await
        }
    };
    let description = "Find lines in the workspace's files, as path:line:text. Skips binary, hidden and git-ignored \
                       files that path or glob does not name.";
    tool("search", description, search).read_only()
}

/// A way in which a result may be incomplete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    Unreadable,
    LongLine,
    CutLine,
    Binary,
    Link,
    OtherEncoding,
}

impl Gap {
    /// The note that reports this gap. The common kinds are reported only if nothing matched.
    fn note(self, count: usize, has_matches: bool) -> Option<String> {
        let what = match self {
            Self::Unreadable => "Files or folders that could not be read, and were not searched",
            Self::LongLine => "Lines of which only the first 8 MiB were searched",
            Self::CutLine => "Long lines that are shown in part, and that `read` has whole",
            _ if has_matches => return None,
            Self::Binary => "Binary files that were not searched",
            Self::Link => "Symbolic links that were not followed",
            Self::OtherEncoding => "Lines that are not UTF-8, and so may spell the pattern otherwise",
        };
        Some(format!("[{what}: {count}.]"))
    }
}

struct Search {
    pattern: Regex,
    call: Invocation,
    found: Vec<String>,
    searched: usize,
    gaps: BTreeMap<Gap, usize>,
}

impl Search {
    fn run(mut self, root: &Root, path: &str, selection: &Selection) -> io::Result<Output> {
        if root.is_long_output(path) {
            self.search_file(root.open_for_reading(path)?, Path::new(path), true)?;
            return Ok(self.output());
        }
        let start = root.resolve(path)?;
        let is_named = root.dir.metadata(&start)?.is_file();
        let walked = selection.walk(root, &start, |found| {
            let searched = match found {
                Found::File(file) => {
                    let opened = open_regular(&root.dir, file);
                    let searched = opened.and_then(|opened| self.search_file(opened, file, is_named));
                    searched.or_else(|error| if is_named { Err(error) } else { self.skip(Some(&error)) })
                }
                Found::Unreadable(error) => self.skip(error),
                Found::Link => {
                    self.count(Gap::Link);
                    Ok(())
                }
            };
            if searched.is_err() || self.is_over() {
                ControlFlow::Break(searched)
            } else {
                ControlFlow::Continue(())
            }
        });
        walked.break_value().transpose()?;
        Ok(self.output())
    }

    /// Counts an unreadable file, so that the result says it is incomplete. Only a resource shortage fails the search.
    fn skip(&mut self, error: Option<&io::Error>) -> io::Result<()> {
        self.count(Gap::Unreadable);
        let shortage = error.filter(|error| error.is_shortage());
        shortage.map_or(Ok(()), |shortage| Err(explained(shortage, "it cannot be searched")))
    }

    fn count(&mut self, gap: Gap) {
        *self.gaps.entry(gap).or_default() += 1;
    }

    fn output(mut self) -> Output {
        if self.found.len() > MATCHES {
            self.found[MATCHES] = format!("[There are more than {MATCHES} matches; narrow the search.]");
        }
        let has_matches = !self.found.is_empty();
        let mut output = Output::text(if has_matches { self.found.concat() } else { "[No matches.]".into() });
        self.gaps
            .iter()
            .filter_map(|(gap, &count)| gap.note(count, has_matches))
            .for_each(|it| output.push_text(it));
        if self.searched == 0 && !self.gaps.contains_key(&Gap::Unreadable) {
            output
                .push_text("[No file was searched. A hidden or ignored one must be named in path or glob.]");
        } else if !has_matches && ["\n", r"\n"].iter().any(|feed| self.pattern.as_str().contains(feed)) {
            output.push_text("[A pattern is tried on one line at a time.]");
        }
        output
    }

    fn is_over(&self) -> bool {
        self.found.len() > MATCHES || self.call.has_ended()
    }

    fn search_file(&mut self, file: impl Read, path: &Path, is_named: bool) -> io::Result<()> {
        let (mut file, mut line, mut number) = (text::decoded(file), Vec::new(), 0u64);
        // Read a whole block for the binary check: the decoder's first read returns only the first few bytes.
        let mut start = Vec::new();
        file.by_ref().take(8 << 10).read_to_end(&mut start)?;
        self.searched += 1;
        if start.contains(&0) && !is_named {
            self.count(Gap::Binary);
            return Ok(());
        }
        let (mut file, is_ascii) = (io::Cursor::new(start).chain(file), self.pattern.as_str().is_ascii());
        while !self.is_over() && file.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") && file.skip_until(b'\n')? > 0 {
                self.count(Gap::LongLine);
            }
            number += 1;
            let bare = line.strip_suffix(b"\n").unwrap_or(&line);
            let bare = bare.strip_suffix(b"\r").unwrap_or(bare);
            if let Some(found) = self.pattern.find(bare) {
                let (path, shown) =
                    (text::escaped(path.as_os_str().as_bytes()), self.excerpt(bare, found.start()));
                self.found.push(format!("{path}:{number}:{shown}\n"));
            } else if !is_ascii && str::from_utf8(bare).is_err() {
                self.count(Gap::OtherEncoding);
            }
            line.clear();
        }
        Ok(())
    }

    fn excerpt(&mut self, line: &[u8], found_at: usize) -> String {
        let boundary =
            |at: usize| (at..line.len()).take(4).find(|&at| starts_a_character(line[at])).unwrap_or(at);
        let from =
            if line.len() <= SHOWN_BYTES { 0 } else { boundary(found_at.saturating_sub(BYTES_BEFORE)) };
        let to = boundary(from + SHOWN_BYTES).min(line.len());
        if to - from < line.len() {
            self.count(Gap::CutLine);
        }
        let before = if from > 0 { format!("[from column {}] …", from + 1) } else { String::new() };
        format!("{before}{}{}", text::escaped(&line[from..to]), if to < line.len() { "…" } else { "" })
    }
}
