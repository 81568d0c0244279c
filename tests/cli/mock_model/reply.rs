//! A canned reply, in no protocol until it is asked for.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Protocol, wire};

#[derive(Clone)]
pub(super) enum Piece {
    Thinking(String),
    Text(String),
    Call { id: Option<String>, name: String, args: Value },
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Ending {
    #[default]
    Whole,
    Stops,
    Hangs,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) pieces: Vec<Piece>,
    pub(super) truncated: bool,
    pub(super) reason: Option<&'static str>,
    pub(super) input_tokens: Option<u64>,
    /// The status, content type and body, if they are given outright.
    raw: Option<(u16, &'static str, String)>,
    headers: Vec<(String, String)>,
    ending: Ending,
}

impl Reply {
    /// What every reply claims to have cost.
    pub const INPUT_TOKENS: u64 = 10;
    pub const OUTPUT_TOKENS: u64 = 5;

    pub fn text(text: &str) -> Self {
        Self::default().and_text(text)
    }

    /// `name` is as on the wire. The call gets an id that no other has.
    pub fn call(name: &str, args: Value) -> Self {
        Self::default().and_call(name, args)
    }

    /// Anthropic's is signed, over all that came before it. That of Responses is encrypted.
    pub fn thinking(text: &str) -> Self {
        Self::default().and(Piece::Thinking(text.into()))
    }

    pub fn error(status: u16, kind: &str, message: &str) -> Self {
        let body = json!({"type": "error", "error": {"type": kind, "message": message}});
        Self::raw(status, "application/json", &body.to_string())
    }

    pub fn sse(events: &str) -> Self {
        Self::raw(200, "text/event-stream", events)
    }

    pub fn raw(status: u16, content_type: &'static str, body: &str) -> Self {
        Self { raw: Some((status, content_type, body.into())), ..Self::default() }
    }

    pub fn and_text(self, text: &str) -> Self {
        self.and(Piece::Text(text.into()))
    }

    /// If `args` is a string, that is sent as the text of the arguments.
    pub fn and_call(self, name: &str, args: Value) -> Self {
        self.and(Piece::Call { id: None, name: name.into(), args })
    }

    /// Sets the id of the last call.
    pub fn with_id(mut self, new: &str) -> Self {
        let Some(Piece::Call { id, .. }) = self.pieces.last_mut() else { panic!("there is no call") };
        *id = Some(new.into());
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// It ends at the token limit.
    pub fn truncated(self) -> Self {
        Self { truncated: true, ..self }
    }

    /// With this word for its end.
    pub fn ending_with(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub fn counting(self, input_tokens: u64) -> Self {
        Self { input_tokens: Some(input_tokens), ..self }
    }

    /// The body ends after the content, before the reason for stopping.
    pub fn stops(self) -> Self {
        Self { ending: Ending::Stops, ..self }
    }

    /// As [`stops`](Self::stops), but the connection stays open.
    pub fn hangs(self) -> Self {
        Self { ending: Ending::Hangs, ..self }
    }

    fn and(mut self, piece: Piece) -> Self {
        self.pieces.push(piece);
        self
    }

    pub(super) fn render(mut self, protocol: Protocol, request: &Value, serial: usize) -> (Response, String) {
        for (place, piece) in self.pieces.iter_mut().enumerate() {
            if let Piece::Call { id, .. } = piece {
                id.get_or_insert(format!("mock_{serial}_{place}"));
            }
        }
        let (status, content_type, mut chunks, closing) = match self.raw.take() {
            Some((status, content_type, body)) => (status, content_type, vec![body], String::new()),
            None if request["stream"] == true => {
                let (content, closing) = wire::events(protocol, &self, request);
                (200, "text/event-stream", content, closing)
            }
            None => {
                let mut body = wire::whole(protocol, &self, request).to_string();
                let closing = body.split_off(body.len() - 1);
                (200, "application/json", vec![body], closing)
            }
        };
        chunks.extend((self.ending == Ending::Whole).then_some(closing));
        let text = chunks.concat();
        let silence = stream::pending().take(usize::from(self.ending == Ending::Hangs));
        let body = Body::from_stream(stream::iter(chunks).chain(silence).map(Ok::<_, Infallible>));
        let head = Response::builder().status(status).header("content-type", content_type);
        let head = self.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        (head.body(body).unwrap(), text)
    }
}
