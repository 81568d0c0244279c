//! Running the `notify` command on one notice.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Message;
use crate::config::Config;
use crate::{CallId, Timestamp, process};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn run(config: &Config, words: &[String], message: &Message<'_>) -> Result<(), String> {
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
    if let Some(mut input) = child.stdin.take() {
        // An error is ignored, since the command need not read its input.
        let _ = input.write_all((message.to_json() + "\n").as_bytes()).await;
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
