//! A model server for all three protocols that plays canned replies, and refuses what the real ones refuse.

mod reply;
mod responses;
mod rules;
mod tests;
mod wire;

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use serde_json::Value;
use tokio::sync::oneshot;

pub use self::reply::Reply;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    OpenAi,
    Responses,
    Anthropic,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::OpenAi, Self::Responses, Self::Anthropic];

    /// The lines of a model's table that choose it.
    pub fn settings(self) -> &'static str {
        match self {
            Self::OpenAi => "provider = 'openai'",
            Self::Responses => "provider = 'openai'\napi = 'responses'",
            Self::Anthropic => "provider = 'anthropic'",
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::OpenAi => "/chat/completions",
            Self::Responses => "/responses",
            Self::Anthropic => "/messages",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Received {
    pub headers: HeaderMap,
    pub body: Value,
    /// The body of the reply.
    pub reply: String,
}

type Rule = Box<dyn Fn(&Value) -> Option<Reply> + Send>;

#[derive(Default)]
struct Log {
    replies: VecDeque<Reply>,
    rule: Option<Rule>,
    requests: Vec<Received>,
    refusals: Vec<String>,
}

type Shared = Arc<(Mutex<Log>, Condvar)>;

/// It stops when it is dropped.
pub struct MockModel {
    url: String,
    shared: Shared,
    _alive: oneshot::Sender<()>,
}

impl MockModel {
    /// Each valid request takes the next reply. With none left, it is refused.
    pub fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (shared, (alive, dropped)) = (Shared::default(), oneshot::channel());
        let app =
            Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                tokio::spawn(
                    axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).into_future(),
                );
                _ = dropped.await;
            });
        });
        let mock = Self { url, shared, _alive: alive };
        replies.into_iter().for_each(|reply| mock.push(reply));
        mock
    }

    /// The `base_url` for any protocol.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn push(&self, reply: Reply) {
        self.shared.0.lock().unwrap().replies.push_back(reply);
    }

    /// A valid request for which `rule` gives a reply gets that one, and takes none of the others.
    pub fn with_rule(self, rule: impl Fn(&Value) -> Option<Reply> + Send + 'static) -> Self {
        self.shared.0.lock().unwrap().rule = Some(Box::new(rule));
        self
    }

    /// Every request so far, refused or not.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.0.lock().unwrap().requests.clone()
    }

    /// Blocks until so many requests have come.
    pub fn wait_for_requests(&self, count: usize) -> Vec<Received> {
        let (log, limit) = (self.shared.0.lock().unwrap(), Duration::from_secs(30));
        let (log, wait) =
            self.shared.1.wait_timeout_while(log, limit, |log| log.requests.len() < count).unwrap();
        assert!(!wait.timed_out(), "{} of {count} requests came", log.requests.len());
        log.requests.clone()
    }

    /// Why each refused request was refused.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.0.lock().unwrap().refusals.clone()
    }
}

async fn answer(State(shared): State<Shared>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let protocol = Protocol::ALL.into_iter().find(|it| uri.path().strip_prefix("/v1") == Some(it.path()));
    let verdict =
        protocol.ok_or(format!("no such path: {uri}")).and_then(|it| rules::check(it, &headers, &body));

    let mut log = shared.0.lock().unwrap();
    let reply = verdict.and_then(|()| {
        let ruled = log.rule.as_ref().and_then(|rule| rule(&body));
        ruled.or_else(|| log.replies.pop_front()).ok_or("the mock has no reply left".into())
    });
    let reply = reply.unwrap_or_else(|why| {
        log.refusals.push(why.clone());
        Reply::error(400, "invalid_request_error", &why)
    });
    let (response, reply) = reply.render(protocol.unwrap_or(Protocol::OpenAi), &body, log.requests.len());
    log.requests.push(Received { headers, body, reply });
    shared.1.notify_all();
    response
}
