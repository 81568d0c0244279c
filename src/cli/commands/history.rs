//! `replay`, `export`, `import`, `fork` and `scenario`.

use std::path::Path;

use serde_json::{Value, json};

use super::{Ended, passively};
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::timeline::Timeline;
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::host::client::Session;
use crate::inspect::Recorder;
use crate::journal::{Line, parse_export};
use crate::socket::{Inspection, Item, Request};
use crate::text_file;
use crate::{LaneStatus, limits};

pub(super) async fn replay(
    global: &Global,
    out: &Out,
    lane: String,
    at: Option<u64>,
    request: bool,
) -> Ended {
    let inspection = match at {
        _ if request => Inspection::Request { lane, at },
        Some(at) => Inspection::Moment { lane, at },
        None => Inspection::Commits { lane },
    };
    passively(global, async |session| {
        let (mut replies, mut timeline) =
            (session.request(Request::Inspect(inspection)), Timeline::default());
        while !out.is_closed()
            && let Some(item) = replies.next().await?
        {
            match item {
                Item::Commit(events) => {
                    let commit = timeline.explain(events);
                    out.print(&commit, || commit.to_string())?;
                }
                Item::Moment(moment) => out.print(&moment, || view::timeline::moment(&moment))?,
                Item::Sampled(sampled) => {
                    // Only the settings know the provider. Without them there is still the request itself.
                    let config = (global.url.is_none() || global.config.is_some()).then(|| {
                        let config = Config::load(global.config.as_deref());
                        config.inspect_err(|why| view::note(format_args!("The settings are left out: {why}")))
                    });
                    let config = config.and_then(Result::ok);
                    let mut line = json!(sampled);
                    line["body"] = config
                        .and_then(|config| config.model(&sampled.model)?.body(&sampled.request))
                        .unwrap_or(Value::Null);
                    out.print(&line, || {
                        format!("{:#}", line[if line["body"].is_null() { "request" } else { "body" }])
                    })?;
                }
                _ => {}
            }
        }
        Ok(())
    })
    .await
}

pub(super) async fn export(session: &Session, out: &Out, lane: String) -> Result<(), Failure> {
    let mut replies = session.request(Request::Inspect(Inspection::Export { lane }));
    while !out.is_closed()
        && let Some(Item::Exported(line)) = replies.next().await?
    {
        out.print_json(&line)?;
    }
    Ok(())
}

pub(super) async fn scenario(session: &Session, out: &Out, lane: String) -> Result<(), Failure> {
    let (mut replies, mut recorder) =
        (session.request(Request::Inspect(Inspection::Export { lane })), Recorder::default());
    while let Some(Item::Exported(line)) = replies.next().await? {
        if let Line::Commit(events) = line {
            events.into_iter().for_each(|event| recorder.apply(event));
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
    let session = Session::new(global, None)?;
    let imported = create(&session, out, Request::Import { text, to }).await;
    session.close(std::time::Duration::MAX).await;
    imported.map(|()| Exit::Ok)
}

/// Sends a request that makes a lane.
pub(super) async fn create(session: &Session, out: &Out, request: Request) -> Result<(), Failure> {
    for lane in session.collect(request).await?.into_iter().filter_map(Item::lane) {
        out.print(&lane, || format!("Made lane {}.", lane.lane))?;
        if lane.status == LaneStatus::Held {
            view::note(format_args!(
                "It has unfinished work, and is held. To let it go on:\n  {} release {}",
                out.relane,
                view::shell_word(&lane.lane)
            ));
        }
    }
    Ok(())
}
