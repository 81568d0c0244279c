//! `tools`, `init` and `completions`, which touch no store.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use relane_storage::MemoryStore;
use serde_json::json;

use super::Ended;
use crate::cli::args::{Cli, Global};
use crate::cli::config::{Config, DEFAULT_FILE};
use crate::cli::exit::{Exit, Failure};
use crate::cli::owner::Credentials;
use crate::cli::view::{self, Out};
use crate::{Capability, ToolSpec};

const STARTER_CONFIG: &str = include_str!("../../../fixtures/init/relane.toml");
const STARTER_BATCH: &str = include_str!("../../../fixtures/init/batch.json");

pub(super) async fn tools(global: &Global, out: &Out, capability: Capability) -> Ended {
    let builder = Config::load(global.config.as_deref())?.builder(&global.store, &Credentials::default())?;
    let tools = builder.open_store(MemoryStore::new()).await?.lane("main")?.tools(capability).await?;
    let as_json = |tool: &ToolSpec| {
        let ToolSpec {
            name, description, parameters, replay, access, destructive, exclusive, has_probe, ..
        } = tool;
        json!({
            "name": name, "description": description, "parameters": parameters, "replay": replay, "probe": has_probe,
            "access": access, "destructive": destructive, "exclusive": exclusive,
            "timeout_s": tool.timeout.map(|timeout| timeout.as_secs_f64()),
        })
    };
    out.print_all(Vec::from_iter(tools.iter().map(as_json)), |_| view::tables::tools(&tools))?;
    Ok(Exit::Ok)
}

pub(super) fn init(global: &Global, out: &Out) -> Ended {
    let config = global.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let batch = config.with_file_name("batch.json");
    let files = [(config, STARTER_CONFIG), (&batch, STARTER_BATCH)];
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
