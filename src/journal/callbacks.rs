//! The store's secret, from which its tag and the callback tokens of deferred calls are derived.

use ulid::Ulid;

use super::{Journal, keys};
use crate::error::Result;
use crate::record::codec;

/// Tells a store's supervisors from those of its copies, which have the same calls and may use the same folder.
pub(crate) fn store_tag(secret: &str) -> String {
    blake3::Hash::from(blake3::derive_key("relane store tag 1", secret.as_bytes())).to_hex()[..16].into()
}

impl Journal {
    /// None until a deferred or detached call has needed it.
    pub(crate) async fn callback_secret(&self) -> Result<Option<String>> {
        self.get(keys::CALLBACK_SECRET, "the secret for callbacks").await
    }

    pub(crate) async fn ensure_callback_secret(&self) -> Result<String> {
        // Each ULID has 80 bits from a cryptographic generator.
        let mut secret = format!("{}{}", Ulid::generate(), Ulid::generate());
        self.commit_in_scope("store", async |commit| {
            match self.callback_secret().await? {
                Some(stored) => secret = stored,
                None => commit.put(keys::CALLBACK_SECRET, codec::encode(&secret)),
            }
            Ok(())
        })
        .await?;
        Ok(secret)
    }

    /// For a copy of the store, which must neither accept nor reveal the original's tokens.
    pub(crate) async fn forget_callback_secret(&self) -> Result<()> {
        self.put_global(keys::CALLBACK_SECRET, None::<&String>).await
    }
}
