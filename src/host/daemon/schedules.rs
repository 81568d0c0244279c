//! Making the schedules' runs.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::config::{Config, Schedule, Work};
use crate::machine::ticks::{Progress, Step};
use crate::record::LaneName;
use crate::{Error, Rejection, Relane, Result, Timestamp, clock};

/// After a failure, and while the schedule is another node's.
const PAUSE: Duration = Duration::from_millis(500);
const LOOK_AGAIN_EVERY: Duration = Duration::from_secs(60);

/// Never returns.
pub(super) async fn keep(relane: &Relane, config: &Config) {
    let keep_one = async |(name, schedule): (&String, &Schedule)| {
        let mut last_error = None;
        loop {
            while !relane.is_chosen_for(&format!("schedule {name}")) {
                sleep(PAUSE).await;
            }
            let stepped = step(relane, name, schedule).await;
            if let Err(error) = &stepped {
                if last_error.as_ref() != Some(error) {
                    tracing::warn!(schedule = name, %error, "a schedule cannot go on for now");
                }
                sleep(PAUSE).await;
            }
            last_error = stepped.err();
        }
    };
    join_all(config.schedules().iter().map(keep_one)).await;
    std::future::pending().await
}

async fn step(relane: &Relane, name: &str, schedule: &Schedule) -> Result<()> {
    let Schedule { timing, work, lane, overlap, .. } = schedule;
    let stored = relane.journal().schedule(name).await?;
    let is_busy = match stored.as_ref().and_then(|stored| stored.last_run.as_ref()) {
        Some((lane, run)) => relane.lane_named(LaneName::new(lane)?).state().await?.run(*run).is_some(),
        None => false,
    };
    let next = match Progress::step(stored.as_ref(), timing, *overlap, is_busy, Timestamp::now()) {
        Step::Store(next) => next,
        Step::Wait(None) => std::future::pending().await,
        Step::Wait(Some(tick)) => {
            let _ = timeout(LOOK_AGAIN_EVERY, clock::sleep_until(tick)).await;
            return Ok(());
        }
        Step::Submit(tick) => {
            let (key, lane) = (format!("schedule {name} {tick}"), relane.lane_named(lane.clone()));
            let submitted = match work {
                Work::Prompt(prompt) => lane.send(prompt.clone().with_key(key)).await,
                Work::Batch(batch) => lane.submit(batch.clone().with_key(key)).await,
            };
            let run = match submitted {
                // The settings have changed since this tick's run was made.
                Ok(run) | Err(Error::Rejected(Rejection::KeyReused(run))) => Ok((lane.name().into(), run)),
                Err(Error::Rejected(why)) => Err(why.to_string()),
                Err(error) => return Err(error),
            };
            stored.clone().unwrap_or_default().after(timing, run, Timestamp::now())
        }
    };
    if let Some(why) =
        next.skipped.as_ref().filter(|&why| stored.as_ref().and_then(|it| it.skipped.as_ref()) != Some(why))
    {
        tracing::warn!(schedule = name, why, "a tick made no run");
    }
    relane.journal().move_schedule(name, stored.as_ref(), &next).await
}

#[cfg(test)]
mod tests {
    use relane_storage::{Fault, MemoryStore, Store};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Gives the store that is left after this time.
    async fn serve(store: MemoryStore, settings: &str, time: Duration) -> MemoryStore {
        let folder = tempfile::tempdir().unwrap();
        let settings = format!("[schedules.job]\nbatch = \"batch.json\"\n{settings}");
        std::fs::write(folder.path().join("relane.toml"), settings).unwrap();
        std::fs::write(folder.path().join("batch.json"), r#"[{"tool": "job"}]"#).unwrap();
        let config = Config::load(Some(&folder.path().join("relane.toml"))).unwrap();
        let job = crate::tool("job", "", |_: serde_json::Value, _| async { Ok(crate::Output::text("")) });
        if let Ok(relane) = Relane::builder().tool(job).open_store(store.clone()).await {
            tokio::select! {
                () = keep(&relane, &config) => {}
                _ = async { _ = relane.resume().await; sleep(time).await } => {}
                // A daemon ends when its store fails.
                () = async { while store.get(b"any").await.is_ok() { sleep(PAUSE).await } } => {}
            }
        }
        store.after_power_cut()
    }

    async fn runs_in(store: &MemoryStore) -> u64 {
        let relane = Relane::builder().open_store(store.after_kill()).await.unwrap();
        relane
            .lane("job")
            .unwrap()
            .state()
            .await
            .map(|state| state.ended_runs + state.runs.len() as u64)
            .unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn each_tick_makes_one_run_with_a_crash_at_each_commit() {
        // After an unknown the next run waits as a repeat, and `skip` would then make no third.
        let settings = "every = \"10m\"\nyes = true\noverlap = \"queue\"";
        for (commit, fault) in
            (2..9).flat_map(|commit| [(commit, Fault::BeforeSync), (commit, Fault::AfterSync)])
        {
            let (store, began) = (MemoryStore::new(), tokio::time::Instant::now());
            store.fail_after(commit, fault);
            let store = serve(store, settings, 35 * MINUTE).await;
            assert!(began.elapsed() < 35 * MINUTE);
            let store = serve(store, settings, 35 * MINUTE - began.elapsed()).await;
            assert_eq!(runs_in(&store).await, 3, "{fault:?} at commit {commit}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn restarts_put_no_tick_off_and_missed_ticks_make_one_run() {
        let (mut store, settings) = (MemoryStore::new(), "every = \"10m\"\nyes = true");
        for _ in 0..3 {
            store = serve(store, settings, 4 * MINUTE).await;
        }
        assert_eq!(runs_in(&store).await, 1);
        sleep(63 * MINUTE).await;
        store = serve(store, settings, 4 * MINUTE).await;
        assert_eq!(runs_in(&store).await, 2);
        assert_eq!(runs_in(&serve(store, settings, 2 * MINUTE).await).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn overlap_says_whether_ticks_queue_behind_a_run_that_waits() {
        for (overlap, runs) in [("skip", 1), ("queue", 3)] {
            let store =
                serve(MemoryStore::new(), &format!("every = \"10m\"\noverlap = {overlap:?}"), 35 * MINUTE)
                    .await;
            assert_eq!(runs_in(&store).await, runs);
        }
    }
}
