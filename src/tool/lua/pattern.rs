//! Lua's pattern matching, with a step budget. Lua's own matcher backtracks in C, where no limit can stop it.

use std::ops::Range;

const CAPTURES: usize = 32;
const DEPTH: usize = 200;
/// Comparing this many bytes costs as much as one step.
const BYTES_PER_STEP: usize = 64;

type Matched<T> = Result<Option<T>, &'static str>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Capture {
    Text(Range<usize>),
    Position(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchMode {
    /// Finds the first match. A leading `^` anchors the pattern at the starting position.
    Search,
    /// Like `Search`, but `^` is an ordinary character, as in `gmatch`.
    Unanchored,
    Plain,
}

impl From<u8> for MatchMode {
    fn from(code: u8) -> Self {
        [Self::Search, Self::Unanchored].get(usize::from(code)).copied().unwrap_or(Self::Plain)
    }
}

/// Finds `pattern` in `subject`, starting at `from`. Each step takes one from `fuel`; running out is an error.
pub(super) fn scan(
    subject: &[u8],
    pattern: &[u8],
    from: usize,
    how: MatchMode,
    fuel: &mut u64,
) -> Matched<(Range<usize>, Vec<Capture>)> {
    let anchored = how == MatchMode::Search && pattern.starts_with(b"^");
    let mut matcher = Matcher { subject, pattern, fuel, captures: Vec::new() };
    for start in (from..=subject.len()).take(if anchored { 1 } else { usize::MAX }) {
        let end = match how {
            // A position whose first byte does not match costs no fuel.
            MatchMode::Plain if !pattern.is_empty() && subject.get(start) != pattern.first() => None,
            MatchMode::Plain => matcher.literal(start, pattern)?,
            _ => matcher.rest(start, usize::from(anchored), DEPTH)?,
        };
        if let Some(end) = end {
            let captures = matcher.captures.into_iter().map(|(capture, closed)| closed.then_some(capture));
            return Ok(Some((start..end, captures.collect::<Option<_>>().ok_or("unfinished capture")?)));
        }
    }
    Ok(None)
}

struct Matcher<'a> {
    subject: &'a [u8],
    pattern: &'a [u8],
    fuel: &'a mut u64,
    /// Each capture, and whether it has been closed.
    captures: Vec<(Capture, bool)>,
}

impl Matcher<'_> {
    fn spend_steps(&mut self, bytes: usize) -> Result<(), &'static str> {
        *self.fuel = self.fuel.saturating_sub(1 + (bytes / BYTES_PER_STEP) as u64);
        if *self.fuel == 0 { Err("the pattern takes too long") } else { Ok(()) }
    }

    fn literal(&mut self, at: usize, text: &[u8]) -> Matched<usize> {
        self.spend_steps(text.len())?;
        Ok(self.subject[at..].starts_with(text).then_some(at + text.len()))
    }

    /// Where the subject's match ends, if the pattern from `next` on matches at `at`.
    fn rest(&mut self, mut at: usize, mut next: usize, depth: usize) -> Matched<usize> {
        let (subject, depth) = (self.subject, depth.checked_sub(1).ok_or("pattern too complex")?);
        loop {
            self.spend_steps(0)?;
            let step = match self.pattern[next..] {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == subject.len()).then_some(at)),
                [b'(', b')', ..] => return self.open((Capture::Position(at), true), at, next + 2, depth),
                [b'(', ..] => return self.open((Capture::Text(at..at), false), at, next + 1, depth),
                [b')', ..] => return self.close(at, next + 1, depth),
                [b'%', b'b', open, close, ..] => self.balanced(at, open, close)?.map(|end| (end, next + 4)),
                [b'%', b'b', ..] => return Err("malformed pattern (missing arguments to '%b')"),
                [b'%', b'f', b'[', ..] => {
                    let set = next + 2..self.end_of_class(next + 2)?;
                    let byte = |at: Option<usize>| at.and_then(|at| subject.get(at).copied()).unwrap_or(0);
                    (!self.holds(&set, byte(at.checked_sub(1)))? && self.holds(&set, byte(Some(at)))?)
                        .then_some((at, set.end))
                }
                [b'%', b'f', ..] => return Err("missing '[' after '%f' in pattern"),
                [b'%', digit @ b'0'..=b'9', ..] => {
                    match self.captures.get(usize::from(digit).wrapping_sub(usize::from(b'1'))).cloned() {
                        Some((Capture::Text(span), true)) => {
                            self.literal(at, &subject[span])?.map(|end| (end, next + 2))
                        }
                        Some((Capture::Position(_), _)) => None,
                        _ => return Err("invalid capture index in pattern"),
                    }
                }
                _ => {
                    let class = next..self.end_of_class(next)?;
                    match self.pattern.get(class.end) {
                        Some(&suffix @ (b'*' | b'+' | b'-' | b'?')) => {
                            match self.repeated(at, &class, suffix, depth)? {
                                Repeated::Done(end) => return Ok(end),
                                Repeated::Skipped => Some((at, class.end + 1)),
                            }
                        }
                        _ => self.takes(&class, at)?.then_some((at + 1, class.end)),
                    }
                }
            };
            let Some(further) = step else { return Ok(None) };
            (at, next) = further;
        }
    }

    fn repeated(
        &mut self,
        at: usize,
        class: &Range<usize>,
        suffix: u8,
        depth: usize,
    ) -> Result<Repeated, &'static str> {
        let (least, mut end) = (at + usize::from(suffix == b'+'), at);
        if !self.takes(class, at)? {
            return Ok(if suffix == b'+' { Repeated::Done(None) } else { Repeated::Skipped });
        }
        if suffix == b'-' {
            loop {
                match self.rest(end, class.end + 1, depth)? {
                    None if self.takes(class, end)? => end += 1,
                    found => return Ok(Repeated::Done(found)),
                }
            }
        }
        while (suffix != b'?' || end == at) && self.takes(class, end)? {
            end += 1;
        }
        let found = (least..=end).rev().find_map(|end| self.rest(end, class.end + 1, depth).transpose());
        found.transpose().map(Repeated::Done)
    }

    fn open(&mut self, capture: (Capture, bool), at: usize, next: usize, depth: usize) -> Matched<usize> {
        if self.captures.len() == CAPTURES {
            return Err("too many captures");
        }
        self.captures.push(capture);
        let found = self.rest(at, next, depth)?;
        self.captures.truncate(self.captures.len() - usize::from(found.is_none()));
        Ok(found)
    }

    fn close(&mut self, at: usize, next: usize, depth: usize) -> Matched<usize> {
        let index = self.captures.iter().rposition(|(_, closed)| !closed).ok_or("invalid pattern capture")?;
        if let (Capture::Text(span), closed) = &mut self.captures[index] {
            (span.end, *closed) = (at, true);
        }
        let found = self.rest(at, next, depth)?;
        self.captures[index].1 = found.is_some();
        Ok(found)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Matched<usize> {
        let mut unclosed = usize::from(self.subject.get(at) == Some(&open));
        for end in (at + 1..self.subject.len()).take(unclosed * self.subject.len()) {
            self.spend_steps(0)?;
            match self.subject[end] {
                byte if byte == close && unclosed == 1 => return Ok(Some(end + 1)),
                byte if byte == close => unclosed -= 1,
                byte => unclosed += usize::from(byte == open),
            }
        }
        Ok(None)
    }

    fn end_of_class(&mut self, start: usize) -> Result<usize, &'static str> {
        let mut end = match self.pattern[start..] {
            [b'%'] => return Err("malformed pattern (ends with '%')"),
            [b'%', ..] => return Ok(start + 2),
            [b'[', b'^', ..] => start + 2,
            [b'[', ..] => start + 1,
            _ => return Ok(start + 1),
        };
        // A `]` as the first character of a set is a literal, and does not close the set.
        loop {
            self.spend_steps(0)?;
            end += 1 + usize::from(self.pattern.get(end) == Some(&b'%'));
            match self.pattern.get(end) {
                Some(b']') => return Ok(end + 1),
                Some(_) => {}
                None => return Err("malformed pattern (missing ']')"),
            }
        }
    }

    fn takes(&mut self, class: &Range<usize>, at: usize) -> Result<bool, &'static str> {
        self.subject.get(at).map_or(Ok(false), |&byte| self.holds(class, byte))
    }

    fn holds(&mut self, class: &Range<usize>, byte: u8) -> Result<bool, &'static str> {
        self.spend_steps(class.len())?;
        Ok(match &self.pattern[class.clone()] {
            [b'.'] => true,
            [b'%', name] => is_of_class(byte, *name),
            [b'[', b'^', set @ .., _] => !is_in_set(byte, set),
            [b'[', set @ .., _] => is_in_set(byte, set),
            single => single == [byte],
        })
    }
}

enum Repeated {
    Done(Option<usize>),
    /// The item does not match here, and its suffix allows zero matches.
    Skipped,
}

fn is_in_set(byte: u8, mut set: &[u8]) -> bool {
    loop {
        let found;
        (found, set) = match set {
            [] => return false,
            [b'%', name, rest @ ..] => (is_of_class(byte, *name), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [single, rest @ ..] => (*single == byte, rest),
        };
        if found {
            return true;
        }
    }
}

fn is_of_class(byte: u8, name: u8) -> bool {
    let found = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        _ => return byte == name,
    };
    found != name.is_ascii_uppercase()
}
