//! Converting between Lua values and JSON. A table can contain itself, or another table many times, so the conversion
//! to JSON has a budget.

use mlua::{IntoLua, Lua, Table};
use serde_json::{Map, Number, Value};

use crate::limits;
use crate::record::weight;

/// The bytes that each value counts against the size limit, on top of the length of its text.
const VALUE_BYTES: usize = 16;
const PARSED_BYTES: usize = 2 << 20;
const DEPTH: usize = 100;

/// What is left of the limits on one value.
struct Budget {
    bytes: usize,
    weight: usize,
}

impl Budget {
    fn take(&mut self, bytes: usize, weight: usize) -> mlua::Result<()> {
        let left = self.bytes.checked_sub(bytes).zip(self.weight.checked_sub(weight));
        (self.bytes, self.weight) =
            left.ok_or_else(|| mlua::Error::runtime("a value this large cannot be JSON"))?;
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Json {
    /// The metatable of a list, which tells an empty one from an empty object.
    array_mark: Table,
}

impl Json {
    pub(super) fn new(lua: &Lua) -> mlua::Result<Self> {
        Ok(Self { array_mark: lua.create_table()? })
    }

    pub(super) fn array_mark(&self) -> &Table {
        &self.array_mark
    }

    pub(super) fn parse(&self, lua: &Lua, text: &[u8]) -> mlua::Result<mlua::Value> {
        // The intermediate JSON tree is outside Lua's memory limit, and can be many times the size of its text.
        if text.len() > PARSED_BYTES {
            return Err(mlua::Error::runtime(format!(
                "json.decode takes {} MiB at most",
                PARSED_BYTES >> 20
            )));
        }
        if weight::text_is_over(text, limits::MESSAGE_WEIGHT) {
            return Err(mlua::Error::runtime(format!(
                "this JSON {}",
                weight::too_heavy(limits::MESSAGE_WEIGHT)
            )));
        }
        self.to_lua(
            lua,
            &serde_json::from_slice(text)
                .map_err(|error| mlua::Error::runtime(format!("not JSON: {error}")))?,
        )
    }

    /// Converts JSON to Lua. A null becomes `nil`, except in a list, where `nil` would leave a hole.
    pub(super) fn to_lua(&self, lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
        match value {
            Value::Null => Ok(mlua::Nil),
            Value::Bool(flag) => flag.into_lua(lua),
            Value::Number(number) => {
                number.as_i64().map_or_else(|| number.as_f64().into_lua(lua), |whole| whole.into_lua(lua))
            }
            Value::String(text) => text.as_str().into_lua(lua),
            Value::Array(items) => {
                let list = lua.create_table()?;
                for item in items {
                    list.raw_push(if item.is_null() { mlua::Value::NULL } else { self.to_lua(lua, item)? })?;
                }
                list.set_metatable(Some(self.array_mark.clone()))?;
                list.into_lua(lua)
            }
            Value::Object(fields) => {
                let table = lua.create_table()?;
                fields
                    .iter()
                    .try_for_each(|(key, value)| table.raw_set(key.as_str(), self.to_lua(lua, value)?))?;
                table.into_lua(lua)
            }
        }
    }

    pub(super) fn of_lua(&self, value: &mlua::Value) -> mlua::Result<Value> {
        self.within(
            value,
            DEPTH,
            &mut Budget { bytes: limits::REQUEST_BYTES, weight: limits::MESSAGE_WEIGHT },
        )
    }

    fn within(&self, value: &mlua::Value, depth: usize, room: &mut Budget) -> mlua::Result<Value> {
        let refuse = |what: &str| mlua::Error::runtime(format!("{what} cannot be JSON"));
        let text = value.as_string().map(|text| text.as_bytes().len());
        room.take(
            VALUE_BYTES + text.unwrap_or(0),
            weight::VALUE + text.map_or(0, |text| weight::STRING + text),
        )?;
        let table = match value {
            mlua::Value::Nil => return Ok(Value::Null),
            _ if value.is_null() => return Ok(Value::Null),
            mlua::Value::Boolean(flag) => return Ok((*flag).into()),
            mlua::Value::Integer(whole) => return Ok((*whole).into()),
            mlua::Value::Number(number) => {
                return Number::from_f64(*number).map(Value::Number).ok_or_else(|| refuse("infinity or NaN"));
            }
            mlua::Value::String(text) => {
                return Ok((*text.to_str().map_err(|_| refuse("a string that is not UTF-8"))?).into());
            }
            mlua::Value::Table(table) if depth > 0 => table,
            mlua::Value::Table(_) => return Err(refuse("a table that holds itself, or nests this deeply,")),
            other => return Err(refuse(&format!("a {}", other.type_name()))),
        };
        let mut entries = Vec::new();
        table.for_each(|key: mlua::Value, value: mlua::Value| {
            entries.push((self.within(&key, 0, room)?, self.within(&value, depth - 1, room)?));
            Ok(())
        })?;
        let count = entries.len() as u64;
        let is_list =
            entries.iter().all(|(key, _)| key.as_u64().is_some_and(|index| (1..=count).contains(&index)));
        room.take(0, if is_list { weight::LIST } else { weight::OBJECT })?;
        if is_list && (count > 0 || table.metatable().as_ref() == Some(&self.array_mark)) {
            entries.sort_by_key(|(key, _)| key.as_u64());
            return Ok(entries.into_iter().map(|(_, value)| value).collect());
        }
        let named = |(key, value): (Value, Value)| {
            (key.as_str().map_or_else(|| key.to_string(), String::from), value)
        };
        let mut fields: Vec<_> = entries.into_iter().map(named).collect();
        // Lua's own order differs from one process to the next.
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        let fields = Map::from_iter(fields);
        if fields.len() as u64 == count {
            Ok(fields.into())
        } else {
            Err(refuse("a table with a key as both a number and a string"))
        }
    }
}
