//! `replay`, `export`, `import`, `fork` and `scenario`.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Ended, new_client, without_settings};
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::timeline::Timeline;
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::host::Client;
use crate::inspect::{ModelRequest, Recorder};
use crate::journal::{Line, parse_export};
use crate::service::operations::copy::{Export, Import};
use crate::service::operations::events::ListCommits;
use crate::service::operations::history::{GetLaneAt, GetModelRequest};
use crate::socket::Remote;
use crate::{LaneStatus, LaneSummary, limits, text_file};

#[derive(Serialize)]
struct RequestLine {
    #[serde(flatten)]
    asked: ModelRequest,
    /// The request in the provider's own format, if the settings have its model.
    body: Option<Value>,
}

pub(super) async fn replay(
    global: &Global,
    out: &Out,
    lane: String,
    at: Option<u64>,
    request: bool,
) -> Ended {
    without_settings(global, async |client| match at {
        _ if request => print_request(global, out, client.call(GetModelRequest { lane, at }).await?),
        Some(at) => {
            let lane = client.call(GetLaneAt { lane, at }).await?;
            out.print(&lane, || view::timeline::lane_at(&lane))
        }
        None => print_timeline(client, out, lane).await,
    })
    .await
}

async fn print_timeline(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    let mut commits = client.request(ListCommits { lane });
    let mut timeline = Timeline::default();
    while !out.is_closed()
        && let Some(events) = commits.next_item().await?
    {
        let commit = timeline.explain(events);
        out.print(&commit, || commit.to_string())?;
    }
    Ok(())
}

fn print_request(global: &Global, out: &Out, asked: ModelRequest) -> Result<(), Failure> {
    // Building the provider's body needs the settings. Without them, relane's own form of the request is printed.
    let config = (global.url.is_none() || global.config.is_some()).then(|| {
        let config = Config::load(global.config.as_deref());
        config.inspect_err(|why| view::note(format_args!("The settings are left out: {why}")))
    });
    let body = config.and_then(|config| config.ok()?.model(&asked.model)?.body(&asked.request));
    let line = RequestLine { asked, body };
    out.print(&line, || match &line.body {
        Some(body) => format!("{body:#}"),
        None => format!("{:#}", json!(line.asked.request)),
    })
}

pub(super) async fn export(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    let mut lines = client.request(Export { lane });
    while !out.is_closed()
        && let Some(line) = lines.next_item().await?
    {
        out.print_json(&line)?;
    }
    Ok(())
}

pub(super) async fn scenario(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    let mut lines = client.request(Export { lane });
    let mut recorder = Recorder::default();
    while let Some(line) = lines.next_item().await? {
        if let Line::Commit(events) = line {
            events.into_iter().for_each(|event| recorder.apply(event.redacted()));
        }
    }
    let script = recorder.finish();
    let mut prompts = std::collections::HashSet::new();
    if !script.scenarios.iter().all(|scenario| prompts.insert(&scenario.marker)) {
        view::note(
            "Several runs had the same prompt. The script gives each of them the first one's responses.",
        );
    }
    let toml = toml::to_string(&script).map_err(|error| Failure::bad_input("the scenario", error))?;
    out.print(&json!({"script": toml}), || toml.trim_end().into())
}

pub(super) async fn import(global: &Global, out: &Out, file: &Path, to: Option<String>) -> Ended {
    let text = text_file::read_text(file, limits::COPY_BYTES.min(crate::memory::for_one() / 2) >> 20)?;
    parse_export(&text).map_err(|rejection| Failure::bad_input(text_file::name_of(file), rejection))?;
    let client = new_client(global, None)?;
    let imported = create(&client, out, Import { text: text.into(), to }).await;
    client.close(std::time::Duration::MAX).await;
    imported.map(|()| Exit::Ok)
}

/// Runs an operation that makes a lane.
pub(super) async fn create(
    client: &Client,
    out: &Out,
    operation: impl Remote<Item = (), Output = LaneSummary>,
) -> Result<(), Failure> {
    let lane = client.call(operation).await?;
    out.print(&lane, || format!("Made lane {}.", lane.lane))?;
    if lane.status == LaneStatus::Held {
        view::note(format_args!(
            "It has unfinished work, and is held. To let it go on:\n  {} release {}",
            out.relane,
            view::shell_word(&lane.lane)
        ));
    }
    Ok(())
}
