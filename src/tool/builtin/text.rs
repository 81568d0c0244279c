//! Files as text: their encoding, their line endings, and changes that keep both.

use std::io::{self, BufReader, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::paths::refusal;

/// A file without its byte order mark, and in UTF-8 if that mark says UTF-16. Any other bytes pass unchanged.
pub(super) fn decoded(file: impl Read) -> BufReader<impl Read> {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

/// Bytes that are not UTF-8 are shown as `\xe9`.
pub(super) fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> u64 {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count() as u64
}

pub(super) struct TextFile {
    pub(super) text: String,
    /// What its byte order mark says, if it has one.
    mark: Option<&'static Encoding>,
}

impl TextFile {
    pub(super) fn decode(bytes: &[u8]) -> io::Result<Self> {
        let (text, encoding, is_malformed) = UTF_8.decode(bytes);
        if is_malformed {
            let line = line_at(text.as_bytes(), text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
            return Err(refusal(format!("line {line} is not {} text", encoding.name())));
        }
        Ok(Self { text: text.into_owned(), mark: Encoding::for_bom(bytes).map(|(encoding, _)| encoding) })
    }

    /// `text` in this file's encoding.
    fn encode(&self, text: &str) -> Vec<u8> {
        let units = || [0xfeff].into_iter().chain(text.encode_utf16());
        match self.mark {
            Some(encoding) if encoding == UTF_16LE => units().flat_map(u16::to_le_bytes).collect(),
            Some(encoding) if encoding == UTF_16BE => units().flat_map(u16::to_be_bytes).collect(),
            Some(_) => ["\u{feff}", text].concat().into_bytes(),
            None => text.into(),
        }
    }

    /// The line ending of most lines, or in a tie that of the first line. `None` if there is no line break.
    fn ending(&self) -> Option<&'static str> {
        let (pairs, feeds) = (self.text.matches("\r\n").count(), self.text.matches('\n').count());
        let first_is_pair = self.text.split_once('\n')?.0.ends_with('\r');
        Some(if (2 * pairs, first_is_pair) > (feeds, false) { "\r\n" } else { "\n" })
    }

    fn without_mark<'a>(&self, text: &'a str) -> &'a str {
        text.strip_prefix('\u{feff}').filter(|_| self.mark.is_some()).unwrap_or(text)
    }

    /// The file with all of its text replaced. Text that has a carriage return keeps its own endings.
    pub(super) fn overwritten(&self, text: &str) -> Vec<u8> {
        match (self.without_mark(text), self.ending()) {
            (text, Some("\r\n")) if !text.contains('\r') => self.encode(&text.replace('\n', "\r\n")),
            (text, _) => self.encode(text),
        }
    }

    /// The file with the one occurrence of `old` replaced. LF and CRLF match each other.
    pub(super) fn edited(&self, old: &str, new: &str) -> io::Result<Vec<u8>> {
        let (old, new) = (self.without_mark(old), self.without_mark(new));
        let [all, plain_old, plain_new] = [&self.text, old, new].map(|text| text.replace("\r\n", "\n"));
        let (range, new) = match only_place(&all, &plain_old) {
            Ok(start) if plain_old != plain_new || old == new => {
                // The common prefix and suffix of `old` and `new` keep their bytes, since those lines may have other
                // endings than most of the file.
                let head = common_bytes(plain_old.chars(), plain_new.chars());
                let tail = common_bytes(plain_old[head..].chars().rev(), plain_new[head..].chars().rev());
                let added = &plain_new[head..plain_new.len() - tail];
                let ending = self.ending().unwrap_or(if new.contains("\r\n") { "\r\n" } else { "\n" });
                let [from, to] =
                    [start + head, start + plain_old.len() - tail].map(|plain| self.offset_of(plain));
                (from..to, added.replace('\n', ending))
            }
            Err(error) if !old.contains('\r') => return Err(error),
            // The edit is about the line endings themselves, so match `old` exactly.
            _ => {
                let start = only_place(&self.text, old)?;
                let splits_an_ending = old.starts_with('\n') && self.text[..start].ends_with('\r');
                (start - usize::from(splits_an_ending)..start + old.len(), new.into())
            }
        };
        Ok(self.encode(&[&self.text[..range.start], &new, &self.text[range.end..]].concat()))
    }

    /// Converts an offset in the text with CRLF read as LF to an offset in the real text.
    fn offset_of(&self, plain: usize) -> usize {
        let pairs = self.text.match_indices("\r\n").enumerate();
        plain + pairs.take_while(|(earlier, (offset, _))| offset - earlier < plain).count()
    }
}

fn only_place(text: &str, old: &str) -> io::Result<usize> {
    match (text.find(old), text.rfind(old)) {
        (Some(first), Some(last)) if first == last => Ok(first),
        (Some(_), _) => Err(refusal("`old` occurs more than once; include more of the text around it")),
        (None, _) => Err(refusal("`old` does not occur in the file")),
    }
}

fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(file: &str, old: &str, new: &str) -> Result<String, String> {
        let bytes = TextFile::decode(file.as_bytes()).unwrap().edited(old, new);
        bytes.map(|bytes| String::from_utf8(bytes).unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn new_lines_take_the_files_ending_and_others_keep_theirs() {
        for (file, old, new, expected) in [
            ("one\r\ntwo\r\n", "one", "one\nextra", "one\r\nextra\r\ntwo\r\n"),
            ("one\r\ntwo\r\n", "\ntwo", "", "one\r\n"),
            ("one\r\ntwo\r\n", "one\n", "", "two\r\n"),
            ("one\r\ntwo\r\n", "one\r\ntwo", "1\n2", "1\r\n2\r\n"),
            ("one\r\ntwo\r\n", "one\r", "1\r", "1\r\ntwo\r\n"),
            ("a\r\nb\nc\r\n", "a\nb\nc", "a\nb\nC\nD", "a\r\nb\nC\r\nD\r\n"),
            ("a\nb\n", "a", "x\r\ny", "x\ny\nb\n"),
            ("a\r\nb\r\n", "\nb", "\r\nb", "a\r\nb\r\n"),
            ("a\r\nb\n", "a\r\n", "a\n", "a\nb\n"),
            ("é", "é", "è\nê", "è\nê"),
            ("\u{feff}one\n", "one", "1", "\u{feff}1\n"),
            ("\u{feff}one\n", "\u{feff}one", "\u{feff}1", "\u{feff}1\n"),
        ] {
            assert_eq!(edited(file, old, new).as_deref(), Ok(expected), "{file:?} {old:?}");
        }
    }

    #[test]
    fn text_that_differs_only_in_its_endings_occurs_twice() {
        assert!(edited("a\nb\na\r\nb\r\n", "a\nb", "X").unwrap_err().contains("more than once"));
        assert_eq!(edited("a\nb\na\r\nb\r\n", "a\r\nb", "X").unwrap(), "a\nb\nX\r\n");
    }

    #[test]
    fn a_change_keeps_the_encoding_or_names_the_line_that_is_not_text() {
        let utf16 = TextFile::decode(b"\xff\xfea\0\r\0\n\0").unwrap();
        assert_eq!(utf16.edited("a", "é").unwrap(), b"\xff\xfe\xe9\0\r\0\n\0");
        assert_eq!(utf16.overwritten("b\n"), b"\xff\xfeb\0\r\0\n\0");
        assert_eq!(TextFile::decode(b"a\ncaf\xe9\n").err().unwrap().to_string(), "line 2 is not UTF-8 text");
    }
}
