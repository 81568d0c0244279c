//! The body of the fuzz target for the log's frames. It may not panic, whatever its input.

use std::fs;
use std::path::Path;

use super::log::{FRAME_HEADER_BYTES, HEADER_BYTES, Log, Reader};
use super::writes::{self, Writes};

const SEPARATOR: u8 = 0xff;
const DISK_WORKS: &str = "no failure of the disk";

/// Writes a log of the bodies in `data`, damages it, and reads it.
///
/// The first five bytes say where the damage is, how much of the end to cut off, and whether the headers get checksums
/// that fit again. The bytes to put there come next, and then each body after a `SEPARATOR`.
pub fn frames(data: &[u8]) {
    let Some((&[high, low, cut, in_base, forges], rest)) = data.split_first_chunk() else { return };
    let mut parts = rest.split(|&byte| byte == SEPARATOR);
    let (damage, bodies) =
        (parts.next().unwrap_or_default(), Vec::from_iter(parts.filter(|it| !it.is_empty())));
    let path = std::env::temp_dir().join(format!("relane-frames-{}", super::random_id()));
    let whole = write_log(&path, &bodies, in_base.into());

    let mut bytes = whole.clone();
    let damaged = bytes.iter_mut().skip(u16::from_be_bytes([high, low]).into());
    damaged.zip(damage).for_each(|(byte, &other)| *byte = other);
    let is_forged = forges % 2 == 1;
    if is_forged {
        forge_checksums(&mut bytes, &bodies);
    }
    bytes.truncate(bytes.len().saturating_sub(cut.into()));
    fs::write(&path, &bytes).expect("a scratch file");
    let read = Reader::from_start(&path).map(|mut reader| {
        let mut frames = Vec::from_iter(std::iter::from_fn(|| reader.next().expect(DISK_WORKS)));
        let before_damage = frames.len();
        while reader.skip_damage().expect(DISK_WORKS) {
            frames.extend(std::iter::from_fn(|| reader.next().expect(DISK_WORKS)));
        }
        (frames, before_damage)
    });
    fs::remove_file(&path).expect("a scratch file");

    let (frames, before_damage) = read.unwrap_or_default();
    for (key, packed) in frames.iter().flat_map(Writes::iter) {
        let _ = (writes::is_sound(key, packed), writes::unpack(packed));
    }
    let read = Vec::from_iter(frames.iter().map(|frame| &frame.0[..]));
    assert!(is_forged || bodies.starts_with(&read[..before_damage]), "it has read a frame out of turn");
    let mut written = bodies.iter();
    let were_written = read.iter().all(|frame| written.any(|body| body == frame));
    assert!(is_forged || were_written, "it has read a frame that was not written");
    assert!(bytes != whole || read[..before_damage] == bodies, "it has missed a frame of a sound log");
}

fn write_log(path: &Path, bodies: &[&[u8]], in_base: usize) -> Vec<u8> {
    let (base, groups) = bodies.split_at(in_base.min(bodies.len()));
    let written = Log::create(path).and_then(|mut log| {
        base.iter().try_for_each(|&body| log.add_to_base(&Writes(body.into())))?;
        let mut log = Log::open(path, log.end_base(1, 7)?)?;
        groups.iter().try_for_each(|&body| log.append(&Writes(body.into())))?;
        log.trim()
    });
    written.expect("a scratch file");
    fs::read(path).expect("a scratch file")
}

/// So that any number in a header reaches the code behind its checksum.
fn forge_checksums(mut bytes: &mut [u8], bodies: &[&[u8]]) {
    let frames = bodies.iter().map(|body| (FRAME_HEADER_BYTES, body.len()));
    for (header_bytes, body_bytes) in [(HEADER_BYTES as usize, 0)].into_iter().chain(frames) {
        let (header, rest) = bytes.split_at_mut(header_bytes);
        let (numbers, checksum) = header.split_at_mut(header_bytes - size_of::<u32>());
        checksum.copy_from_slice(&crc32fast::hash(numbers).to_be_bytes());
        bytes = &mut rest[body_bytes..];
    }
}

#[test]
fn no_damage_gives_a_frame_that_was_not_written() {
    let mut body = Writes::default();
    body.push(b"key", Some(&[7; 300]));
    body.push(b"gone", None);
    for (at, forges) in (0..200).flat_map(|at| [(at, 0), (at, 1)]) {
        let head = [0, at, at % 3 / 2, at % 4, forges, 0x80, SEPARATOR];
        frames(&[&head[..], &body.0, &[SEPARATOR], &body.0].concat());
    }
}
