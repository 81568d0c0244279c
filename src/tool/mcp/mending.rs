//! Broken Unicode in a program's output. `rmcp` would drop the line, and its call would wait for the timeout.
//! A JavaScript server has only to cut a string in the middle of an emoji.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::process::ChildStdout;

use crate::limits;

const ESCAPE_BYTES: usize = r"\u0000".len();

pub(super) fn mended(output: ChildStdout) -> DuplexStream {
    let (mut ours, theirs) = duplex(64 << 10);
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        loop {
            // A longer line goes on in pieces, and is refused as a whole.
            let (mut piece, mut line) = ((&mut output).take(limits::RESULT_BYTES as u64), Vec::new());
            let Ok(1..) = piece.read_until(b'\n', &mut line).await else { return };
            if ours.write_all(&mend(&line)).await.is_err() {
                return;
            }
        }
    });
    theirs
}

fn mend(line: &[u8]) -> Vec<u8> {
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
