//! Running the `notify` command for each stored notice, until it has succeeded.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::config::Config;
use crate::machine::Notice;
use crate::record::LaneName;
use crate::{CallId, Relane, Result, Timestamp, process};

const POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(60);
const NOTICES_PER_PAGE: usize = 100;

pub(crate) async fn deliver(relane: &Relane, config: &Config) {
    let Some(command) = &config.serving().notify else { return std::future::pending().await };
    let mut pause = POLL;
    loop {
        pause = match deliver_all(relane, config, &command.0).await {
            Ok(true) => POLL,
            Ok(false) => (pause * 2).min(LONGEST_PAUSE),
            Err(error) if error.is_outage() => POLL,
            Err(error) => {
                tracing::error!(%error, "notices cannot be delivered");
                LONGEST_PAUSE
            }
        };
        sleep(pause).await;
    }
}

/// Delivers every stored notice, going on past those that fail. Returns whether none failed.
async fn deliver_all(relane: &Relane, config: &Config, command: &[String]) -> Result<bool> {
    if !relane.is_chosen_for("notify") {
        return Ok(true);
    }
    let (mut last, mut all) = (None, true);
    loop {
        let mut notices = relane.journal().notices(last.as_ref(), NOTICES_PER_PAGE).await?;
        for (lane, notice) in &notices {
            match run(config, command, lane, notice).await {
                Ok(()) => relane.journal().forget_notice(lane, notice.seq).await?,
                Err(error) => {
                    tracing::warn!(%lane, seq = notice.seq, error, "the notify command failed, and will be run again");
                    all = false;
                }
            }
        }
        last = notices.pop();
        if last.is_none() {
            return Ok(all);
        }
    }
}

async fn run(config: &Config, words: &[String], lane: &LaneName, notice: &Notice) -> Result<(), String> {
    let (program, arguments) = words.split_first().ok_or("it is empty")?;
    // Marked like a call's processes, so that a timeout can end them all.
    let mark = CallId::mint(Timestamp::now());
    let mut command = process::command(program.as_ref(), mark, 1);
    config.secret_variables().for_each(|name| _ = command.env_remove(name));
    command.envs(config.serving().notify_env.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
        .args(arguments)
        .current_dir(config.folder())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| format!("{program}: {error}"))?;
    let mut line = json!(notice);
    line["lane"] = lane.as_str().into();
    if let Some(mut input) = child.stdin.take() {
        // An error is ignored, since the command need not read its input.
        let _ = input.write_all(format!("{line}\n").as_bytes()).await;
    }
    match timeout(TIMEOUT, child.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(ended) => Err(ended.map_or_else(|error| error.to_string(), |status| status.to_string())),
        Err(_) => {
            process::sweep(mark, 1).await;
            Err("it timed out".into())
        }
    }
}
