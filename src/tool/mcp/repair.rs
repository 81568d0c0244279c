//! Repairing messages before `rmcp` reads them: those that need too much memory to parse, and broken Unicode. `rmcp`
//! would drop a line with broken Unicode, and its call would wait for the timeout. A JavaScript server produces such a
//! line by cutting a string in the middle of an emoji.

use rmcp::model::{ErrorCode, RequestId};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::process::ChildStdout;

use crate::limits;
use crate::record::weight;

const ESCAPE_BYTES: usize = r"\u0000".len();

pub(super) fn repaired(output: ChildStdout) -> DuplexStream {
    let (mut ours, theirs) = duplex(64 << 10);
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        loop {
            // A line over the limit is passed on in pieces, and the transport then refuses the whole line.
            let (mut piece, mut line) = ((&mut output).take(limits::RESULT_BYTES as u64), Vec::new());
            let Ok(1..) = piece.read_until(b'\n', &mut line).await else { return };
            let line = repair(&line);
            let stand_in = line.ends_with(b"\n").then(|| stand_in_if_heavy(&line)).flatten();
            if ours.write_all(&stand_in.map_or(line, String::into_bytes)).await.is_err() {
                return;
            }
        }
    });
    theirs
}

/// If `message` needs too much memory to parse, returns an error response to the same request to use in its place. That
/// error leaves open how the call ended.
pub(super) fn stand_in_if_heavy(message: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct ResponseHead {
        id: RequestId,
    }
    weight::text_is_over(message, limits::MESSAGE_WEIGHT).then(|| {
        let id = serde_json::from_slice(message).ok().map(|answer: ResponseHead| answer.id);
        let why = format!("its answer {}", weight::too_heavy(limits::MESSAGE_WEIGHT));
        let error = json!({"code": ErrorCode::INTERNAL_ERROR, "message": why});
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": error}))
    })
}

fn repair(line: &[u8]) -> Vec<u8> {
    let (mut line, mut at) = (String::from_utf8_lossy(line).into_owned().into_bytes(), 0);
    while let Some(&byte) = line.get(at) {
        at += match (escaped_unit(&line, at), escaped_unit(&line, at + ESCAPE_BYTES)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 2 * ESCAPE_BYTES,
            (Some(0xd800..0xe000), _) => {
                line[at..at + ESCAPE_BYTES].copy_from_slice(br"\ufffd");
                ESCAPE_BYTES
            }
            _ if byte == b'\\' => 2,
            _ => line[at..].iter().position(|&byte| byte == b'\\').unwrap_or(line.len()),
        };
    }
    line
}

fn escaped_unit(line: &[u8], at: usize) -> Option<u16> {
    let digits = line.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
