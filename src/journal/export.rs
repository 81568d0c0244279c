//! A lane as JSON Lines. `docs/history.md` describes the format.

use std::collections::{HashSet, VecDeque};

use relane_storage::Scan;
use serde::{Deserialize, Serialize};

use super::retention::Base;
use super::{EventReader, Journal, LaneCopy, ScratchRecord, keys};
use crate::error::{Rejection, Result};
use crate::limits;
use crate::machine::KeyUse;
use crate::record::json::{flaw, size_within};
use crate::record::{Event, LaneName, codec};

/// An export's version is the format of its lane.
const NEWEST: u32 = codec::Format::NEWEST as u32;
/// Arguments may nest to their limit, and a line wraps them a few times.
const DEPTH: usize = limits::NESTING + 16;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Lane {
        name: String,
        version: u32,
    },
    Base(Box<Base>),
    Commit(Vec<Event>),
    Memo(ScratchRecord),
    Key {
        key: String,
        used: KeyUse,
    },
    /// With the number of the last event and whether a lane follows, so that a file that was cut off is noticed.
    End {
        seq: u64,
        more: bool,
    },
}

#[derive(Clone, Copy)]
enum Section {
    Name,
    Head,
    Commits,
    Memos,
    /// The commits that were stored while the memos were read. Without them, a call that has ended since would seem to
    /// be running, with no memos.
    LateCommits,
    Keys,
    End,
    Done,
}

/// Reads a lane's lines in order. After an error it goes on with the next section.
pub(crate) struct Exporter {
    journal: Journal,
    lane: LaneName,
    section: Section,
    events: Option<EventReader>,
    seq: u64,
    ready: VecDeque<Line>,
    memos: Vec<Line>,
}

impl Journal {
    pub(crate) fn export(&self, lane: &LaneName) -> Exporter {
        Exporter {
            journal: self.clone(),
            lane: lane.clone(),
            section: Section::Name,
            events: None,
            seq: 0,
            ready: VecDeque::new(),
            memos: Vec::new(),
        }
    }
}

impl Exporter {
    pub(crate) async fn next(&mut self) -> Result<Option<Line>> {
        while self.ready.is_empty() && !matches!(self.section, Section::Done) {
            self.read().await?;
        }
        Ok(self.ready.pop_front())
    }

    async fn read(&mut self) -> Result<()> {
        let (journal, lane) = (&self.journal, &self.lane);
        match self.section {
            Section::Name => {
                self.section = Section::Head;
                // The sections that follow report what is wrong with a lane that cannot be loaded.
                let version = journal.load(lane).await.map_or(NEWEST, |stored| stored.state.format as u32);
                self.ready.push_back(Line::Lane { name: lane.to_string(), version });
            }
            Section::Head => {
                // Set first, so that a lane that was never pruned can be exported even if its base is unreadable.
                (self.section, self.events) = (Section::Commits, Some(journal.events(lane, 0)));
                let base = journal.base(lane).await?;
                (self.seq, self.events) = (base.state.seq, Some(journal.events(lane, base.state.seq)));
                self.ready.extend((self.seq > 0).then(|| Line::Base(base.into())));
            }
            reading @ (Section::Commits | Section::LateCommits) => {
                self.section =
                    if matches!(reading, Section::Commits) { Section::Memos } else { Section::Keys };
                if let Some(mut events) = self.events.take()
                    && let Some(commit) = events.next_commit().await?
                {
                    (self.section, self.events) = (reading, Some(events));
                    self.seq = commit.last().map_or(self.seq, |event| event.seq);
                    self.ready.push_back(Line::Commit(commit));
                }
            }
            Section::Memos => {
                (self.section, self.events) = (Section::LateCommits, Some(journal.events(lane, self.seq)));
                for (_, value) in journal.scan_all(Scan::prefix(keys::scratch_of(lane))).await? {
                    self.memos
                        .push(Line::Memo(codec::decode(&value, format_args!("a memo of lane {lane}"))?));
                }
            }
            Section::Keys => {
                self.section = Section::End;
                self.ready.extend(self.memos.drain(..));
                let prefix = keys::idempotency(lane, "");
                for (key, value) in journal.scan_all(Scan::prefix(prefix.clone())).await? {
                    let used = codec::decode(&value, format_args!("an idempotency key of lane {lane}"))?;
                    let key = String::from_utf8_lossy(&key[prefix.len()..]).into();
                    // A key is exported even if its run is not, since a retry must not repeat that run.
                    self.ready.push_back(Line::Key { key, used });
                }
            }
            Section::End | Section::Done => {
                self.section = Section::Done;
                self.ready.push_back(Line::End { seq: self.seq, more: false });
            }
        }
        Ok(())
    }
}

/// The lanes in an export, by the names that they had. An error names the line.
pub(crate) fn parse_export(text: &str) -> Result<Vec<(String, LaneCopy)>, Rejection> {
    let (mut lanes, mut open) = (Vec::new(), None::<(String, LaneCopy)>);
    let (mut names, mut has_ended) = (HashSet::new(), false);
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let mistake = |why: String| Rejection::Invalid(format!("line {number}: {why}"));
        open = match (parse_line(line).map_err(mistake)?, open) {
            (_, None) if has_ended => {
                return Err(mistake("the export has ended; import one at a time".into()));
            }
            (Line::Lane { name, .. }, None) if !names.insert(name.clone()) => {
                return Err(mistake(format!("lane {name:?} comes twice")));
            }
            (Line::Lane { name, version: 1..=NEWEST }, None) => Some((name, LaneCopy::default())),
            (Line::Lane { version, .. }, None) => {
                return Err(mistake(format!(
                    "this relane reads up to version {NEWEST} of the format, not {version}"
                )));
            }
            (_, None) => return Err(mistake("an export starts with a line that names its lane".into())),
            (Line::End { seq, more }, Some((name, copy)))
                if seq == copy.last_seq() && !copy.commits.is_empty() =>
            {
                copy.check_end().map_err(mistake)?;
                lanes.push((name, copy));
                has_ended = !more;
                None
            }
            (Line::End { seq, .. }, Some(_)) => {
                return Err(mistake(format!("the lane should end at event {seq}, so lines are missing")));
            }
            (line, Some((name, mut copy))) => {
                copy.take(line).map_err(mistake)?;
                copy.check_weight().map(|()| Some((name, copy)))?
            }
        };
    }
    if !has_ended {
        Err(Rejection::Invalid("it is cut off: its last line does not end its last lane".into()))
    } else {
        Ok(lanes)
    }
}

fn parse_line(line: &str) -> Result<Line, String> {
    let (mut depth, mut in_string, mut bytes) = (0usize, false, line.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'[' | b'{', false) if depth == DEPTH => return Err("it nests too deeply".into()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if crate::record::weight::text_is_over(line.as_bytes(), crate::memory::for_one()) {
        return Err(format!("it {}", crate::memory::lack()));
    }
    let mut json = serde_json::Deserializer::from_str(line);
    json.disable_recursion_limit();
    let line = Line::deserialize(&mut json).and_then(|line| json.end().map(|()| line)).map_err(|error| {
        format!("it is not a line of an export: {error}").replace(" at line 1 column ", " at column ")
    })?;
    let is_storable = serde_json::to_value(&line).is_ok_and(|line| size_within(&line, DEPTH).is_some());
    if is_storable { Ok(line) } else { Err(format!("it has {}", flaw())) }
}
