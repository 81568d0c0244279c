//! The bodies of the targets in `fuzz/`. None may panic, whatever its input. The tests run them on their seeds and
//! on what they have found, in `fixtures/fuzz/`.

use std::time::Duration;

use relane_storage::{Commit, MemoryStore, Store};
use serde_json::Value;

use crate::inspect::{self, TranscriptReader};
use crate::journal::parse_export;
use crate::model::Scripted;
use crate::record::{LaneName, Timestamp};
use crate::strict_json;
use crate::{Batch, Invocation, Output, Relane, Result, tool};

/// A model's response.
pub fn stream(data: &[u8]) {
    crate::model::http::fuzzing::assemble(&String::from_utf8_lossy(data));
}

/// A batch, as a user gives it.
pub fn batch(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(strict) = strict_json::parse(&text) {
        assert_eq!(
            serde_json::from_str::<Value>(&text).ok(),
            Some(strict),
            "the strict parser reads other JSON"
        );
    }
    let _ = Batch::from_json(&text).map(|batch| batch.into_submission(Timestamp::now()));
}

/// What a client of the function protocol sends.
pub fn protocol(data: &[u8]) {
    crate::service::functions::fuzzing::converse(&String::from_utf8_lossy(data));
}

/// Stored records. A line that holds only `--` parts a lane's state from its commits, and those from one another.
pub fn records(data: &[u8]) {
    run(async {
        let (store, mut rest) = (MemoryStore::new(), data);
        let mut commit = Commit::new(store.acquire("main").await?);
        for number in 0u64.. {
            let end = rest.windows(4).position(|window| window == b"\n--\n");
            let key = if number == 0 {
                b"Lmain\0".to_vec()
            } else {
                [&b"Jmain\0"[..], &(number << 32).to_be_bytes()].concat()
            };
            commit.put(key, &rest[..end.unwrap_or(rest.len())]);
            let Some(end) = end else { break };
            rest = &rest[end + 4..];
        }
        store.commit(commit).await?;
        let (relane, lane) = (open(store).await?, LaneName::new("main")?);
        relane.journal().verify(&lane).await?;
        read_transcript(&relane, &lane).await?;
        relane.lane_named(lane).summary().await.map(drop)
    });
}

/// An export. What is accepted must be sound, and stay so when it goes on.
pub fn import(data: &[u8]) {
    import_and_resume(data);
}

/// Gives whether it got to the end.
fn import_and_resume(data: &[u8]) -> bool {
    let Some((_, copy)) = parse_export(&String::from_utf8_lossy(data)).into_iter().flatten().next() else {
        return false;
    };
    run(async {
        let (relane, lane) = (open(MemoryStore::new()).await?, LaneName::new("main")?);
        relane.journal().import(vec![(lane.clone(), copy)]).await?;
        let used = async { read(&relane, &lane).await.and(resume(&relane, &lane).await) }.await;
        assert!(!used.as_ref().is_err_and(crate::Error::is_damage), "{used:?}");
        let faults = relane.journal().verify(&lane).await.expect("it can be verified").faults;
        assert!(faults.is_empty(), "{faults:?}");
        used
    })
}

/// An error is a fine way to end. Gives whether there was none.
fn run(work: impl Future<Output = Result<()>>) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(work).is_ok()
}

async fn open(store: MemoryStore) -> Result<Relane> {
    let echo = |name| tool(name, "", |args: Value, _: Invocation| async { Ok(Output::json(args)) });
    Relane::builder()
        .tool(echo("charge"))
        .tool(echo("fetch").read_only())
        .model("default", Scripted::default())
        .open_store(store)
        .await
}

async fn read_transcript(relane: &Relane, lane: &LaneName) -> Result<()> {
    let mut transcript = TranscriptReader::of(relane.journal(), lane).await?;
    while transcript.next().await?.is_some() {}
    Ok(())
}

async fn read(relane: &Relane, lane: &LaneName) -> Result<()> {
    read_transcript(relane, lane).await?;
    let handle = relane.lane_named(lane.clone());
    handle.pending().await?;
    handle.forecast().await?;
    let last = handle.summary().await?.seq;
    inspect::lane_at(relane.journal(), lane, last).await?;
    let _ = inspect::request_at(relane.journal(), lane, last).await;
    Ok(())
}

async fn resume(relane: &Relane, lane: &LaneName) -> Result<()> {
    let lane = relane.lane_named(lane.clone());
    let going_on = async {
        lane.release("fuzzer").await?;
        for run in lane.resume().await? {
            lane.wait(run).await?;
        }
        Ok(())
    };
    let ended = tokio::time::timeout(Duration::from_millis(200), going_on).await.unwrap_or(Ok(()));
    // An actor turns its panic into this error.
    assert!(!ended.as_ref().is_err_and(|error: &crate::Error| error.to_string().contains("a bug in relane")));
    ended
}

#[test]
fn no_seed_or_finding_panics() {
    let targets = [
        ("stream", stream as fn(&[u8])),
        ("batch", batch),
        ("records", records),
        ("import", import),
        ("protocol", protocol),
    ];
    for (name, target) in targets {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/fuzz").join(name);
        for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", file.display());
            target(&std::fs::read(file).unwrap());
        }
    }
}

#[test]
fn the_seeds_get_past_their_parsers() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/fuzz");
    for name in ["agent", "crashed", "held", "nested", "pruned"] {
        assert!(
            import_and_resume(&std::fs::read(seeds.join(format!("import/{name}.jsonl"))).unwrap()),
            "{name}"
        );
    }
    for name in ["late", "memos", "probed"] {
        let seed = std::fs::read_to_string(seeds.join("protocol").join(name)).unwrap();
        assert!(crate::service::functions::fuzzing::converse(&seed) > 0, "{name}");
    }
    for name in ["anthropic", "openai", "openai_responses", "plain"] {
        Batch::from_json(&std::fs::read_to_string(seeds.join("batch").join(name)).unwrap()).unwrap();
    }
}
