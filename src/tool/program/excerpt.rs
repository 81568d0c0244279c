//! The head and the tail of a stream of any length.

use std::collections::VecDeque;

use crate::record::LEFT_OUT;
use crate::tool::starts_a_character;

const HEAD_BYTES: usize = 32 << 10;
pub(in crate::tool) const TAIL_BYTES: usize = 32 << 10;
/// A stream up to this long is kept whole.
pub(super) const BYTES: usize = HEAD_BYTES + TAIL_BYTES;

#[derive(Clone, Default)]
pub(super) struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub(super) total: usize,
}

impl Excerpt {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len();
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// Counts bytes that are missing from the stream here.
    pub(super) fn skip(&mut self, bytes: usize) {
        if self.head.len() < HEAD_BYTES {
            self.push(format!("\n[{bytes}{LEFT_OUT}]\n").as_bytes());
        } else {
            self.tail.clear();
            self.total = self.total.saturating_add(bytes);
        }
    }

    /// The head and the tail, with nothing between them.
    pub(super) fn bytes(&self) -> Vec<u8> {
        self.head.iter().chain(&self.tail).copied().collect()
    }

    /// Splits off up to `bytes` bytes at the end, at a character boundary. Returns the remainder and those bytes.
    pub(super) fn split_off_last(&self, bytes: usize) -> (Self, Vec<u8>) {
        let mut all = self.bytes();
        let from = (all.len().saturating_sub(bytes)..all.len()).find(|&at| starts_a_character(all[at]));
        let (last, mut rest) = (all.split_off(from.unwrap_or(all.len())), Self::default());
        rest.push(&all);
        rest.total = self.total - last.len();
        (rest, last)
    }

    /// The excerpt as text. If the middle was left out, a note that ends with `whereabouts` takes its place.
    pub(super) fn text(&self, whereabouts: &str) -> String {
        let mut bytes = self.bytes();
        if self.total > bytes.len() {
            let is_boundary = |&at: &usize| bytes.get(at).is_none_or(|&byte| starts_a_character(byte));
            let last = (HEAD_BYTES - 3..HEAD_BYTES).rfind(is_boundary);
            let from =
                last.filter(|&at| str::from_utf8(&bytes[at..HEAD_BYTES]).is_err()).unwrap_or(HEAD_BYTES);
            let to = (HEAD_BYTES..HEAD_BYTES + 4).find(is_boundary).unwrap_or(HEAD_BYTES);
            let omitted = self.total - bytes.len() + to - from;
            bytes.splice(from..to, format!("\n[{omitted}{LEFT_OUT}{whereabouts}]\n").bytes());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_falls_between_characters_and_counts_what_it_leaves_out() {
        for (character, padding) in
            ["é", "€", "😀"].into_iter().flat_map(|it| (0..4).map(move |n| (it, "x".repeat(n))))
        {
            let (mut excerpt, whole) =
                (Excerpt::default(), format!("{padding}{}{padding}", character.repeat(40_000)));
            excerpt.push(whole.as_bytes());
            let text = excerpt.text("");
            let [head, mark, tail] = Vec::from_iter(text.lines())[..] else { panic!() };
            assert!(whole.starts_with(head) && whole.ends_with(tail));
            assert_eq!(mark, format!("[{} bytes left out]", whole.len() - head.len() - tail.len()));
        }
    }
}
