//! `tools`, `check`, `reload`, `init` and `completions`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use serde_json::json;

use super::{Ended, new_client};
use crate::Capability;
use crate::cli::args::{Cli, Global};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::config::{Config, DEFAULT_FILE, STARTER};
use crate::host::{Client, list_tools};
use crate::service::operations::reload::Reload;
use crate::service::operations::tools::ListTools;

const STARTER_BATCH: &str = include_str!("../../../fixtures/init/batch.json");

pub(super) async fn tools(global: &Global, out: &Out, capability: Capability) -> Ended {
    let client = new_client(global, None)?;
    let config = Config::load(global.config.as_deref());
    let tools = if client.finds_daemon().await {
        match config {
            Err(mistake) if global.config.is_some() => return Err(mistake.into()),
            _ if global.url.is_some() && global.config.is_none() => {}
            Err(mistake) => view::note(format_args!("The daemon would not start again: {mistake}")),
            Ok(config) => client.expect_settings(config),
        }
        client.call(ListTools { capability }).await?
    } else {
        list_tools(client.location(), &config?, ListTools { capability }).await?
    };
    out.print_all(tools, view::tables::tools)?;
    Ok(Exit::Ok)
}

pub(super) async fn check(global: &Global, out: &Out) -> Ended {
    let location = new_client(global, None)?.location().clone();
    let (mut tools, mut warnings) = (0, Vec::new());
    let mistakes = match Config::load_or_list_mistakes(global.config.as_deref(), false) {
        Err(mistakes) => mistakes.iter().map(ToString::to_string).collect(),
        Ok(config) => {
            // Only a daemon reads the tokens, and it may have another environment.
            warnings.extend(
                config.warnings().into_iter().chain(config.tokens().err().map(|why| why.to_string())),
            );
            if config.file().is_none() {
                warnings.push(format!("there is no {DEFAULT_FILE} here, so the defaults apply"));
            }
            let listed = list_tools(&location, &config, ListTools { capability: Capability::Full }).await;
            tools = listed.as_ref().map_or(0, Vec::len);
            let about_tools = match listed {
                Ok(listed) => config
                    .unknown_names(&listed.into_iter().map(|tool| (tool.name, tool.parameters)).collect()),
                Err(error) => vec![error.to_string()],
            };
            let sandbox = config.sandbox(location.folder()).and_then(|sandbox| sandbox.unusable);
            Vec::from_iter(about_tools.into_iter().chain(sandbox).chain(config.serving().mistake()))
        }
    };
    if !out.json {
        mistakes.iter().for_each(view::note);
        warnings.iter().for_each(|warning| view::note(format_args!("warning: {warning}")));
    }
    out.print(&json!({"mistakes": mistakes, "warnings": warnings}), || match mistakes.len() {
        0 => format!("The settings have no mistake, and give {}.", view::count(tools, "tool")),
        count => format!("The settings have {}.", view::count(count, "mistake")),
    })?;
    Ok(if mistakes.is_empty() { Exit::Ok } else { Exit::BadInput })
}

pub(super) async fn reload(client: &Client, out: &Out) -> Result<(), Failure> {
    let reloaded = client.call(Reload).await?;
    reloaded.warnings.iter().for_each(|warning| view::note(format_args!("warning: {warning}")));
    out.print(&reloaded, || {
        let taken =
            format!("The daemon has taken {}.", reloaded.file.as_deref().unwrap_or("the default settings"));
        match reloaded.needs_restart.join(", ") {
            none if none.is_empty() => taken,
            keys => format!("{taken} These change only at a restart: {keys}."),
        }
    })
}

pub(super) fn init(global: &Global, out: &Out) -> Ended {
    let config = global.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let batch = config.with_file_name("batch.json");
    let files = [(config, STARTER), (&batch, STARTER_BATCH)];
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Failure::bad_input(path.display(), "it exists already, so nothing was written"));
    }
    for (path, text) in files {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Failure::bad_input(path.display(), error))?;
    }
    let [config, batch] = [config, &batch].map(Path::to_string_lossy);
    let next = format!("{} run {}", out.relane, view::shell_word(&batch));
    out.print(&json!({"created": [config, batch]}), || {
        format!("Wrote {config} and {batch}. Try:\n  {next}")
    })?;
    Ok(Exit::Ok)
}

pub(super) fn completions(out: &Out, shell: clap_complete::Shell) -> Ended {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "relane", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.print(&json!({"shell": shell.to_string(), "script": script}), || script.trim_end().into())?;
    Ok(Exit::Ok)
}
