//! Sending a request and reading its answer, with an idle timeout, a progress timeout and a size limit.

use std::error::Error;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use reqwest::{ClientBuilder, RequestBuilder, Url};
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout};

use super::assembly::{Assembly, Context, EventProgress};
use super::failure::{Advice, Failure};
use super::{Endpoint, target};

/// The limit on a response as sent, where each streamed token takes a few hundred bytes.
const RESPONSE_BYTES: usize = 64 << 20;
const ERROR_BYTES: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn connector(
    url: &Url,
    adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<reqwest::Client, String> {
    install_crypto();
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("relane/", env!("CARGO_PKG_VERSION")))
        // A redirect would take the key and the conversation elsewhere.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if target::is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Plain HTTP must work on a machine without certificates.
    if url.scheme() == "http" && (target::is_loopback(url) || !proxy_has_tls()) {
        builder = builder.tls_certs_only([]);
    }
    adjust(builder).build().map_err(|error| format!("HTTP cannot be set up: {}", causes(&error)))
}

/// reqwest panics without a default crypto provider. Installing fails only if there already is one.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
pub(crate) fn install_crypto() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

fn proxy_has_tls() -> bool {
    let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].map(std::env::var_os);
    proxies.iter().flatten().any(|proxy| proxy.as_encoded_bytes().starts_with(b"https:"))
}

/// A timeout, with the text for its error message.
#[derive(Clone, Copy)]
struct Timer {
    limit: Duration,
    lacking: &'static str,
    setting: &'static str,
}

impl Timer {
    fn idle(endpoint: &Endpoint) -> Self {
        Self { limit: endpoint.idle_timeout, lacking: "nothing arrived", setting: "idle_timeout" }
    }

    fn progress(endpoint: &Endpoint) -> Self {
        let lacking = "the response made no progress";
        Self { limit: endpoint.progress_timeout, lacking, setting: "progress_timeout" }
    }

    async fn run<T>(self, since: Instant, work: impl Future<Output = T>) -> Result<T, Failure> {
        timeout(self.limit.saturating_sub(since.elapsed()), work).await.map_err(|_| {
            let limit = humantime::format_duration(self.limit);
            Failure::retryable(format!("{} for {limit} ({})", self.lacking, self.setting))
        })
    }
}

pub(super) async fn exchange<A: Assembly>(
    request: RequestBuilder,
    endpoint: &Endpoint,
    context: &Context<'_>,
) -> Result<A, Failure> {
    let (started, progress) = (Instant::now(), Timer::progress(endpoint));
    // A server that does not stream is rightly silent until it has the whole answer.
    let idle = if endpoint.stream { Timer::idle(endpoint) } else { progress };
    let sent = progress.run(started, idle.run(started, request.send()));
    let response = sent.await??.map_err(broken)?;

    let (status, advice) = (response.status(), Advice::read(response.headers(), SystemTime::now()));
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    // Some servers stream, or do not, whatever they were asked.
    let streamed =
        kind.contains("event-stream") || endpoint.stream && !kind.contains("json") && !kind.contains("html");
    let chunks = stream::try_unfold(response, |mut response| async {
        Ok(response.chunk().await.map_err(broken)?.map(|chunk| (chunk, response)))
    });

    let mut body = Vec::new();
    if !status.is_success() {
        // If the body cannot be read to its end, the status is enough to classify the failure.
        _ = progress.run(started, gather(guarded(chunks, idle, ERROR_BYTES), &mut body)).await;
        return Err(Failure::of_status(
            status.as_u16(),
            advice,
            &String::from_utf8_lossy(&body),
            &context.names,
        ));
    }
    let (chunks, mut assembly) = (guarded(chunks, idle, RESPONSE_BYTES), A::default());
    if streamed {
        follow(chunks, progress, &mut assembly, context).await?;
    } else {
        progress.run(started, gather(chunks, &mut body)).await??;
        let body = str::from_utf8(&body).map_err(|_| Failure::retryable("the response is not UTF-8"))?;
        assembly.whole(body, context)?;
    }
    Ok(assembly)
}

/// Applies the idle and size limits before the event parser, which hides comments and would buffer an endless line.
fn guarded<B: AsRef<[u8]>>(
    chunks: impl Stream<Item = Result<B, Failure>>,
    idle: Timer,
    limit: usize,
) -> impl Stream<Item = Result<B, Failure>> {
    stream::try_unfold((Box::pin(chunks), limit), move |(mut chunks, room)| async move {
        let Some(chunk) = idle.run(Instant::now(), chunks.try_next()).await?? else { return Ok(None) };
        match room.checked_sub(chunk.as_ref().len()) {
            Some(room) => Ok(Some((chunk, (chunks, room)))),
            None => Err(Failure::terminal(format!("the response is over {} MiB", limit >> 20))),
        }
    })
}

async fn gather<B: AsRef<[u8]>>(
    chunks: impl Stream<Item = Result<B, Failure>>,
    body: &mut Vec<u8>,
) -> Result<(), Failure> {
    let mut chunks = pin!(chunks);
    while let Some(chunk) = chunks.try_next().await? {
        body.extend_from_slice(chunk.as_ref());
    }
    Ok(())
}

async fn follow<B: AsRef<[u8]>>(
    chunks: impl Stream<Item = Result<B, Failure>>,
    progress: Timer,
    assembly: &mut impl Assembly,
    context: &Context<'_>,
) -> Result<(), Failure> {
    let mut events = pin!(SseByteStream::new(chunks.map_ok(std::io::Cursor::new)));
    let mut grew = Instant::now();
    loop {
        let next = progress.run(grew, events.next()).await;
        let event = match next.and_then(|event| event.transpose().map_err(undecodable)) {
            Ok(Some(event)) => event,
            Ok(None) => return Ok(()),
            // The model has finished, so keep the answer, which is paid for. Missing usage can be estimated.
            Err(_) if assembly.has_stopped() => return Ok(()),
            Err(failure) => return Err(failure),
        };
        let data = event.data.as_deref().unwrap_or_default().trim();
        match event.event.as_deref() {
            Some("error") => {
                let payload = serde_json::from_str(data).unwrap_or_else(|_| data.into());
                return Err(Failure::of_payload(&payload, &context.names));
            }
            Some("ping") => {}
            _ if data.is_empty() => {}
            _ => match assembly.event(data, context)? {
                EventProgress::Idle => {}
                EventProgress::Grew => grew = Instant::now(),
                EventProgress::Ended => return Ok(()),
            },
        }
    }
}

fn undecodable(error: sse_stream::Error) -> Failure {
    match error {
        sse_stream::Error::Body(cause) => {
            cause.downcast().map_or_else(|cause| Failure::retryable(cause.to_string()), |failure| *failure)
        }
        other => Failure::retryable(format!("the stream cannot be read: {other}")),
    }
}

fn broken(error: reqwest::Error) -> Failure {
    let what = if error.is_connect() { "cannot connect" } else { "the connection failed" };
    let error = error.without_url();
    let message = format!("{what}: {}", causes(error.source().unwrap_or(&error)));
    // rustls's error is wrapped too deeply to match by type.
    if message.contains("invalid peer certificate") {
        Failure::terminal(message)
    } else {
        Failure::retryable(message)
    }
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::super::openai::Completion;
    use super::*;
    use crate::model::{Fault, Response};

    const WORD: &str = "data: {\"choices\": [{\"delta\": {\"content\": \"a\"}}]}\n\n";
    const STOP: &str = "data: {\"choices\": [{\"finish_reason\": \"stop\"}]}\n\n";

    /// Reads chunks that come a minute apart, and then silence. Gives the minutes that it took.
    async fn read(chunks: Vec<&'static str>, limit: usize) -> (Result<Response, Failure>, u64) {
        let (endpoint, context, started) = (endpoint(), context(&[]), Instant::now());
        let chunks = stream::iter(chunks).then(|chunk| async move {
            tokio::time::sleep(Duration::from_secs(60)).await;
            Ok(chunk)
        });
        let chunks = guarded(chunks.chain(stream::pending()), Timer::idle(&endpoint), limit);
        let mut assembly = Completion::default();
        let followed = follow(chunks, Timer::progress(&endpoint), &mut assembly, &context).await;
        (followed.and_then(|()| assembly.finish(&context)), started.elapsed().as_secs() / 60)
    }

    #[tokio::test(start_paused = true)]
    async fn silence_ends_a_stream_at_the_idle_timeout() {
        let failure = Failure::retryable("nothing arrived for 2m (idle_timeout)");
        assert_eq!(read(vec![WORD], usize::MAX).await, (Err(failure), 3));
    }

    #[tokio::test(start_paused = true)]
    async fn keep_alives_hold_off_only_the_idle_timeout() {
        for filler in
            [": alive\n\n", "event: ping\ndata: hi\n\n", "data: {\"choices\": [{\"delta\": {}}]}\n\n"]
        {
            let failure = Failure::retryable("the response made no progress for 10m (progress_timeout)");
            assert_eq!(read(vec![filler; 30], usize::MAX).await, (Err(failure), 10));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_response_may_outlast_both_timeouts_and_lose_its_last_event() {
        let (response, _) = read([vec![WORD; 30], vec![STOP]].concat(), usize::MAX).await;
        assert_eq!(response.unwrap().text().len(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_line_is_given_up_at_the_size_limit() {
        let (response, minutes) = read(vec!["data: aaaa"; 9], 25).await;
        assert_eq!((response.unwrap_err().fault, minutes), (Fault::Terminal, 3));
    }
}
