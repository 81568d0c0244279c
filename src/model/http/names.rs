//! Tools' names on the wire, where only 64 letters, digits, `_` and `-` are allowed.

use std::collections::HashMap;

use crate::model::{Message, Part, Request};

const LONGEST: usize = 64;
const HASH_CHARS: usize = 8;

/// Maps one request's tool names to and from the wire. Adding messages never changes an earlier name.
#[derive(Default)]
pub(super) struct Names {
    on_wire: HashMap<String, String>,
    ours: HashMap<String, String>,
    offered: Vec<String>,
}

impl Names {
    pub(super) fn of(request: &Request) -> Self {
        let offered: Vec<_> = request.tools.iter().map(|tool| tool.name.clone()).collect();
        // Legal names are assigned first, so that they keep their spelling. The order of the tools has no effect.
        let mut first = offered.clone();
        first.sort_by_cached_key(|name| (legal(name) != *name, name.clone()));
        let mut names = Self { offered, ..Self::default() };
        first.into_iter().chain(called(request).map(String::from)).for_each(|name| names.add(name));
        names
    }

    fn add(&mut self, name: String) {
        if self.on_wire.contains_key(&name) {
            return;
        }
        let mut wire = legal(&name);
        let stem: String = wire.chars().take(LONGEST - HASH_CHARS - 1).collect();
        let mut hash = blake3::hash(name.as_bytes());
        while wire.is_empty() || wire.len() > LONGEST || self.ours.contains_key(&wire) {
            wire = format!("{stem}_{}", &hash.to_hex()[..HASH_CHARS]);
            hash = blake3::hash(hash.as_bytes());
        }
        self.ours.insert(wire.clone(), name.clone());
        self.on_wire.insert(name, wire);
    }

    pub(super) fn on_wire<'a>(&'a self, name: &'a str) -> &'a str {
        self.on_wire.get(name).map_or(name, String::as_str)
    }

    /// Our name for a name on the wire. A name that the model made up stays as it is.
    pub(super) fn ours<'a>(&'a self, wire: &'a str) -> &'a str {
        self.ours.get(wire).map_or(wire, String::as_str)
    }

    /// Our names for the offered tools, in the request's order.
    pub(super) fn offered(&self) -> &[String] {
        &self.offered
    }
}

/// The tool of each call in the history.
pub(super) fn called(request: &Request) -> impl Iterator<Item = &str> {
    request.messages.iter().flat_map(Message::parts).filter_map(Part::as_call).map(|call| call.tool.as_str())
}

fn legal(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fixtures::*;
    use super::*;

    fn names(offered: &[&str], called: &[&str]) -> Names {
        let parts = called.iter().map(|name| call("c", name, json!({}))).collect();
        Names::of(&request(offered, vec![Message::Assistant { parts }]))
    }

    #[test]
    fn every_name_is_legal_on_the_wire_and_comes_back() {
        let (long, longer) = ("x".repeat(65), "x".repeat(66));
        let (offered, called) = (["a.b", "a_b", "a/b", "日本", &long, &longer], ["", "a b", "gone.now"]);
        let names = names(&offered, &called);
        for name in offered.into_iter().chain(called) {
            let wire = names.on_wire(name);
            assert!((1..=64).contains(&wire.len()) && legal(wire) == wire, "{wire}");
            assert_eq!(names.ours(wire), name);
        }
        assert_eq!((names.on_wire("a_b"), names.on_wire("gone.now")), ("a_b", "gone_now"));
    }

    #[test]
    fn a_name_depends_on_neither_the_order_of_the_offer_nor_later_calls() {
        assert_eq!(names(&["a.b", "a/b"], &[]).on_wire, names(&["a/b", "a.b"], &[]).on_wire);
        assert_eq!(names(&["clock.now"], &["clock_now"]).on_wire("clock.now"), "clock_now");
        assert_eq!(names(&[], &["a/b", "a_b"]).on_wire("a/b"), "a_b");
    }
}
