//! Reading a record that is too heavy for this process, by leaving its heaviest values out.
//!
//! The record may come from a version that had no limit on weight, or from a machine with more memory. Its lane must
//! still be shown and cancelled. What is stored does not change.

use std::ops::Range;

use rmp::decode::{read_array_len, read_map_len, read_str_from_slice};

use crate::record::weight;

/// Stands for a value that was left out.
pub(crate) const LEFT_OUT: &str = "[left out, since relane has too little memory to read it]";
/// The fields that can make a lane's state heavy, in events and in snapshots.
pub(super) const IN_STATE: &[&str] =
    &["args", "issued_args", "unedited_args", "rewritten_args", "details", "prompt", "text"];
/// The fields that can make a view of a lane's events heavy. `data` holds pictures.
pub(super) const IN_VIEW: &[&str] = &["args", "details", "prompt", "text", "data"];
/// A value of at most this weight is never left out.
pub(crate) const LIGHT: usize = 4 << 10;
/// No record is deeper, unless it is damaged.
const DEPTH: usize = 256;

/// Replaces the values of `fields` that do not fit in `room` with [`LEFT_OUT`]. `None` if all of them fit.
pub(super) fn lighten(record: &[u8], fields: &[&str], room: usize) -> Option<Vec<u8>> {
    if record.len().saturating_mul(weight::MOST_PER_BYTE) <= room {
        return None;
    }
    let mut walk = Walk { record, rest: record.get(1..)?, fields, room, heavy: Vec::new() };
    // A damaged record is left unchanged, so that decoding it reports the damage.
    walk.value(DEPTH).filter(|()| !walk.heavy.is_empty())?;
    let (mut light, mut from) = (Vec::new(), 0);
    for range in walk.heavy {
        light.extend_from_slice(&record[from..range.start]);
        rmp::encode::write_str(&mut light, LEFT_OUT).ok()?;
        from = range.end;
    }
    light.extend_from_slice(&record[from..]);
    Some(light)
}

struct Walk<'a> {
    record: &'a [u8],
    rest: &'a [u8],
    fields: &'a [&'a str],
    room: usize,
    heavy: Vec<Range<usize>>,
}

impl Walk<'_> {
    fn value(&mut self, depth: usize) -> Option<()> {
        let (depth, mut map, mut list) = (depth.checked_sub(1)?, self.rest, self.rest);
        if let Ok(length) = read_map_len(&mut map) {
            self.rest = map;
            (0..length).try_for_each(|_| self.field(depth))
        } else if let Ok(length) = read_array_len(&mut list) {
            self.rest = list;
            (0..length).try_for_each(|_| self.value(depth))
        } else {
            self.skip().map(drop)
        }
    }

    fn field(&mut self, depth: usize) -> Option<()> {
        let may_be_left_out =
            read_str_from_slice(self.rest).is_ok_and(|(name, _)| self.fields.contains(&name));
        self.skip()?;
        if !may_be_left_out {
            return self.value(depth);
        }
        let (start, weight) = (self.position(), self.skip()?);
        if weight > self.room.max(LIGHT) {
            self.heavy.push(start..self.position());
        } else {
            self.room = self.room.saturating_sub(weight);
        }
        Some(())
    }

    /// Gives the weight of the next value.
    fn skip(&mut self) -> Option<usize> {
        self.rest.first()?;
        let mut source = rmp_serde::Deserializer::new(&mut self.rest);
        source.set_max_depth(DEPTH);
        Some(weight::up_to_any_mistake(&mut source))
    }

    fn position(&self) -> usize {
        self.record.len() - self.rest.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::record::codec;

    #[test]
    fn only_the_named_values_beyond_the_room_are_left_out() {
        let rows = Value::from(vec![json!({"args": 1}); 100]);
        let calls = |second: &Value| json!([{"args": rows}, {"args": second, "other": rows}, {"args": [1]}]);
        let (record, each) = (codec::encode(&calls(&rows)), weight::of(&rows));

        let light = lighten(&record, IN_STATE, 2 * each - 1).unwrap();

        assert_eq!(codec::decode(&light, "it"), Ok(calls(&LEFT_OUT.into())));
        assert_eq!(lighten(&record, IN_STATE, 2 * each), None);
    }
}
