//! Posting one notice, with the headers of Standard Webhooks.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use ring::hmac;

use super::{Message, Undelivered};
use crate::Timestamp;
use crate::config::WebhookTarget;
use crate::model::http::{connector, root_cause};

const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Webhook {
    client: Client,
    url: Url,
    key: Option<hmac::Key>,
}

impl Webhook {
    pub(super) fn new(WebhookTarget { url, secret }: WebhookTarget) -> Result<Self, String> {
        let client = connector(&url, |client| client.timeout(TIMEOUT))?;
        Ok(Self { client, url, key: secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &secret)) })
    }

    /// No error quotes the URL or the answer, since a chat's URL is its secret.
    pub(super) async fn post(&self, message: &Message<'_>) -> Result<(), Undelivered> {
        let (body, seconds) = (message.to_json(), Timestamp::now().as_millis() / 1000);
        let mut request = (self.client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", seconds);
        if let Some(key) = &self.key {
            request = request.header("webhook-signature", signature(key, &message.id, seconds, &body));
        }
        match request.body(body).send().await.map(|answer| answer.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) if matches!(status.as_u16(), 429 | 502..=504) => {
                Err(Undelivered::Unreachable(format!("HTTP {status}")))
            }
            Ok(status) => Err(Undelivered::Refused(format!("HTTP {status}"))),
            Err(error) => Err(Undelivered::Unreachable(root_cause(&error.without_url()).to_string())),
        }
    }
}

fn signature(key: &hmac::Key, id: &str, seconds: u64, body: &str) -> String {
    format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes())))
}
