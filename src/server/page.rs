//! The inspector page. Its files hold nothing of any lane, so they need no token.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

use super::ServerState;

/// The page shows what models and tools wrote while it holds a token, so no string may become markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! embed {
    ($name:literal) => {
        embed!($name, "text/javascript")
    };
    ($name:literal, $type:literal) => {
        embed!($name, $type, concat!("/page/", $name))
    };
    ($name:literal, $type:literal, $path:expr) => {
        File {
            path: $path,
            media_type: concat!($type, "; charset=utf-8"),
            text: include_str!(concat!("page/", $name)),
        }
    };
}

static FILES: &[File] = &[
    embed!("index.html", "text/html", "/"),
    embed!("icon.svg", "image/svg+xml"),
    embed!("style.css", "text/css"),
    embed!("actions.js"),
    embed!("api.js"),
    embed!("cards.js"),
    embed!("details.js"),
    embed!("dom.js"),
    embed!("lane.js"),
    embed!("lane-head.js"),
    embed!("lanes.js"),
    embed!("main.js"),
    embed!("queue.js"),
    embed!("search.js"),
    embed!("status.js"),
    embed!("steady.js"),
    embed!("text.js"),
    embed!("transcript.js"),
    embed!("waterfall.js"),
    embed!("words.js"),
];

pub(super) fn has(path: &str) -> bool {
    FILES.iter().any(|file| file.path == path)
}

pub(super) fn routes() -> Router<ServerState> {
    FILES.iter().fold(Router::new(), |routes, file| {
        let headers = [
            (CONTENT_TYPE, file.media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
        ];
        routes.route(file.path, get((headers, file.text)))
    })
}
