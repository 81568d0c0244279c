//! The index of lanes that are held or whose last run went badly, so that a list can put them first without reading all.

use relane_storage::Scan;
use serde::{Deserialize, Serialize};

use super::{Journal, keys};
use crate::error::Result;
use crate::record::{LaneName, Timestamp, codec};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Trouble {
    pub(crate) at: Timestamp,
    pub(crate) is_held: bool,
}

impl Journal {
    /// Those whose names start with `prefix`. It is only a hint, since 0.1.0 does not keep this index.
    pub(crate) async fn troubled_lanes(&self, prefix: &str) -> Result<Vec<(LaneName, Trouble)>> {
        let stored = self.scan_all(Scan::prefix([keys::TROUBLES, prefix.as_bytes()].concat())).await?;
        let decoded = |(key, value): &(Vec<u8>, Vec<u8>)| {
            Ok((keys::lane_in(key)?, codec::decode(value, "the mark of a troubled lane")?))
        };
        stored.iter().map(decoded).collect()
    }
}
