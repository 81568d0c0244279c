//! Serving HTTP connections, and closing the ones that only take up a slot.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::slots::{IDLE_TIMEOUT, Slot, Slots};

/// What a connection may hold of a request's head, or of an answer that its client does not read.
const BUFFER_BYTES: usize = 64 << 10;
/// A connection that has had a request this recently is kept, even if others wait.
const IN_USE: Duration = Duration::from_secs(1);

/// Returns once `closing` is set, and the answers that were under way are complete.
pub(crate) async fn serve(listener: TcpListener, router: Router, closing: CancellationToken) {
    let (slots, connections) = (Slots::new(), TaskTracker::new());
    while let Some(((stream, _), slot)) =
        closing.run_until_cancelled(slots.accept(|| listener.accept())).await
    {
        connections.spawn(serve_one(stream, Arc::new(slot), router.clone(), closing.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_one(stream: TcpStream, slot: Arc<Slot>, router: Router, closing: CancellationToken) {
    // Send small writes at once. If this fails, answers are only slower.
    let _ = stream.set_nodelay(true);
    let (router, (requested, mut requests)) = (TowerToHyperService::new(router), watch::channel(()));
    let service = service_fn(|mut request: Request<_>| {
        requested.send_replace(());
        // A connection that is upgraded outlives this task, and takes the slot along.
        request.extensions_mut().insert(slot.clone());
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = requests.changed() => {}
        () = slot.silent_too_long() => return,
        () = closing.cancelled() => return,
    }
    let idle_in_a_crowd = async {
        slot.wanted().await;
        requests.mark_unchanged();
        while timeout(IN_USE, requests.changed()).await.is_ok() {}
    };
    tokio::select! {
        _ = &mut connection => return,
        () = idle_in_a_crowd => {}
        () = closing.cancelled() => {}
    }
    // An answer that is under way is finished first.
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
