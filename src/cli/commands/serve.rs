//! `serve`, and `host`.

use std::time::Duration;

use serde_json::json;

use super::{Ended, new_client};
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::Out;
use crate::config::Config;
use crate::host::{HostError, Signals, StoreLocation, daemon};

pub(super) async fn serve(global: &Global, out: &Out, listen: Option<&str>) -> Ended {
    if global.url.is_some() {
        return Err(Failure::bad_input("--url", "it names a daemon to use; `serve` takes --listen"));
    }
    let config = Config::load(global.config.as_deref())?;
    let announce = |address| {
        let url = format!("http://{address}");
        let printed = out.print(&json!({"listen": address, "url": url}), || format!("Listening on {url}"));
        printed.map_err(|failure| HostError::Os(failure.message))
    };
    daemon::serve(StoreLocation::parse("--store", &global.store)?, config, listen, announce).await?;
    Ok(Exit::Ok)
}

pub(super) async fn host(global: &Global) -> Ended {
    let (client, mut signals) =
        (new_client(global, Some(Config::load(global.config.as_deref())?))?, Signals::listen()?);
    let hosting = async {
        client.host_for_programs().await?;
        client.wait_for_idle().await;
        Ok::<_, HostError>(())
    };
    let hosted = tokio::select! {
        hosted = hosting => hosted,
        _ = signals.next() => Ok(()),
    };
    client.close(Duration::MAX).await;
    Ok(hosted.map(|()| Exit::Ok)?)
}
