//! Waiting calls of many lanes, in bounded memory.

use std::sync::Arc;

use super::Pending;
use crate::journal::{LEFT_OUT, LIGHT};
use crate::memory;
use crate::record::weight;

/// A list of waiting calls. Once it reaches its memory budget, further calls come without large arguments.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) calls: Vec<Pending>,
    pub(crate) weight: usize,
}

impl Extend<Pending> for Listing {
    fn extend<I: IntoIterator<Item = Pending>>(&mut self, calls: I) {
        for mut call in calls {
            let weight = weight::of(&call.args);
            if weight > LIGHT && self.weight + weight > memory::for_one() {
                call.args = Arc::new(LEFT_OUT.into());
            } else {
                self.weight += weight;
            }
            self.calls.push(call);
        }
    }
}
