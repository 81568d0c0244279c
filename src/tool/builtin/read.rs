//! The `read` tool, which reads a text file or a picture.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::paths::{Root, refusal};
use super::{on_disk, text};
use crate::record::{Content, Output};
use crate::tool::{FnTool, Invocation, starts_a_character, tool};

const READ_BYTES: usize = 256 << 10;
/// The largest picture. In Base64 this size stays under the 5 MB that Anthropic accepts.
const PICTURE_BYTES: usize = 3 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The file, relative to the workspace.
    path: String,
    /// The first line to read, from 1.
    #[schemars(range(min = 1))]
    offset: Option<u64>,
    /// The most lines to read.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// For a very long line: the byte of the first line to start at, from 1.
    #[schemars(range(min = 1))]
    column: Option<u64>,
}

pub(super) fn read(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let read = move |args: Args, _: Invocation| {
        let root = root.clone();
        async move { on_disk(&args.path.clone(), move || read_file(&root, &args)).await }
    };
    tool("read", "Read a text file or a picture in the workspace.", read).read_only()
}

fn read_file(root: &Root, args: &Args) -> io::Result<Output> {
    let mut file = BufReader::new(root.open_for_reading(&args.path)?);
    // The type is detected from the content, since a provider refuses a picture whose stated type is wrong. Valid text
    // is never taken for another type, even if it starts with that type's signature.
    let start = file.fill_buf()?;
    let kind = infer::get(start).filter(|_| first_flaw(whole_characters(start)).is_some());
    match kind.filter(|kind| kind.matcher_type() != infer::MatcherType::Text).map(|kind| kind.mime_type()) {
        Some(picture) if Content::PICTURE_TYPES.contains(&picture) => read_picture(file, picture),
        Some(other) => Err(refusal(format!("it is not text, but a binary file ({other})"))),
        None => read_lines(text::decoded(file), args),
    }
}

fn read_lines(mut file: impl BufRead, args: &Args) -> io::Result<Output> {
    let first = args.offset.unwrap_or(1);
    for line in 1..first {
        let lines = if file.skip_until(b'\n')? == 0 { line - 1 } else { line };
        if file.fill_buf()?.is_empty() {
            let plural = if lines == 1 { "" } else { "s" };
            return Ok(Output::error(format!("{} has only {lines} line{plural}", args.path)));
        }
    }
    let skipped = skip_in_line(&mut file, args.column.unwrap_or(1).saturating_sub(1))?;
    let (mut bytes, mut lines) = (Vec::new(), 0);
    let mut window = file.by_ref().take(READ_BYTES as u64);
    while lines < args.limit.unwrap_or(u64::MAX) && window.read_until(b'\n', &mut bytes)? > 0 {
        lines += 1;
    }
    let rest = match bytes.iter().rposition(|&byte| byte == b'\n') {
        _ if file.fill_buf()?.is_empty() => None,
        Some(end) => {
            bytes.truncate(end + 1);
            Some(format!(
                "[The file goes on; read it with offset {}.]",
                first - 1 + text::line_at(&bytes, end + 1)
            ))
        }
        None => {
            bytes.truncate(whole_characters(&bytes).len());
            let column = skipped + bytes.len() as u64 + 1;
            Some(format!("[This line was cut. Read on with offset {first} and column {column}.]"))
        }
    };
    if let Some(flaw) = first_flaw(&bytes) {
        let line = first - 1 + text::line_at(&bytes, flaw);
        return Err(refusal(format!(
            "line {line} is not UTF-8 text; the file is binary, or in another encoding. Other lines can be read with \
             offset and limit"
        )));
    }
    let mut output = Output::text(String::from_utf8_lossy(&bytes));
    rest.into_iter().for_each(|rest| output.push_text(rest));
    Ok(output)
}

/// Skips that many bytes of a line, and on to the next character. Gives how many it skipped.
fn skip_in_line(file: &mut impl BufRead, bytes: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while let (true, Some(&next)) = (bytes > 0, file.fill_buf()?.first()) {
        if skipped >= bytes && starts_a_character(next) {
            return Ok(skipped);
        } else if next == b'\n' {
            break;
        }
        file.consume(1);
        skipped += 1;
    }
    if bytes == 0 { Ok(0) } else { Err(refusal(format!("that line has only {skipped} bytes"))) }
}

/// `bytes` without an incomplete UTF-8 character at the end.
fn whole_characters(bytes: &[u8]) -> &[u8] {
    match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    }
}

fn first_flaw(bytes: &[u8]) -> Option<usize> {
    let malformed = str::from_utf8(bytes).err().map(|error| error.valid_up_to());
    malformed.into_iter().chain(bytes.iter().position(|&byte| byte == 0)).min()
}

fn read_picture(file: impl Read, media_type: &str) -> io::Result<Output> {
    let mut bytes = Vec::new();
    if file.take(PICTURE_BYTES as u64 + 1).read_to_end(&mut bytes)? > PICTURE_BYTES {
        return Ok(Output::error(format!("the picture is over the limit of {} MiB", PICTURE_BYTES >> 20)));
    }
    let mut output = Output::text(format!("A picture ({media_type}, {} bytes).", bytes.len()));
    output.content.push(Content::image(media_type, BASE64_STANDARD.encode(bytes)));
    Ok(output)
}
