//! Wall-clock timestamps.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The end of the year 9999, past which RFC 3339 has no spelling.
const LAST_MILLISECOND: u64 = 253_402_300_799_999;

#[cfg(test)]
thread_local!(static SKIPPED: std::cell::Cell<Duration> = const { std::cell::Cell::new(Duration::ZERO) });

/// A moment, to the millisecond. It prints, and appears in JSON, in RFC 3339 form.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    #[cfg(not(test))]
    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }

    /// Follows tokio's clock, which tests pause.
    #[cfg(test)]
    pub(crate) fn now() -> Self {
        static START: std::sync::LazyLock<(SystemTime, std::time::Instant)> =
            std::sync::LazyLock::new(|| (SystemTime::now(), std::time::Instant::now()));
        let (wall, steady) = *START;
        let now = tokio::time::Instant::now().into_std();
        let wall = wall + SKIPPED.get();
        (wall + now.saturating_duration_since(steady) - steady.saturating_duration_since(now)).into()
    }

    /// Moves this thread's wall clock on, and no timer with it, as a suspend does.
    #[cfg(test)]
    pub(crate) fn skip(time: Duration) {
        SKIPPED.set(SKIPPED.get() + time);
    }

    pub(crate) fn from_millis(millis: u64) -> Self {
        Self(millis.min(LAST_MILLISECOND))
    }

    /// Milliseconds since the Unix epoch.
    pub fn as_millis(self) -> u64 {
        self.0
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// The time since `earlier`, or zero if that is in the future.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl schemars::JsonSchema for Timestamp {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TimestampVisitor)
    }
}

struct TimestampVisitor;

impl de::Visitor<'_> for TimestampVisitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time")
    }

    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Timestamp, E> {
        Ok(Timestamp::from_millis(millis))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        humantime::parse_rfc3339(text).map(Timestamp::from).map_err(E::custom)
    }
}
