//! Several nodes on one database. `RELANE_TEST_POSTGRES_URL` names one in which schemas may be left behind.

mod wire;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use relane_storage::cluster::{Cluster, Silence};
use relane_storage::{Commit, Fence, MemoryStore, PostgresOptions, PostgresStore, Store, StoreError};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::task::JoinSet;

use self::wire::{DOOMED, Trouble, Wire};
use crate::put;

fn url() -> String {
    std::env::var("RELANE_TEST_POSTGRES_URL").expect("set RELANE_TEST_POSTGRES_URL")
}

fn new_name() -> String {
    format!("test_{:x}", RandomState::new().hash_one(0))
}

fn options(url: &str, schema: &str) -> PostgresOptions {
    PostgresOptions::from_url(url).unwrap().with_schema(schema).unwrap()
}

pub fn new_schema() -> PostgresOptions {
    options(&url(), &new_name())
}

async fn open(options: &PostgresOptions) -> PostgresStore {
    PostgresStore::open(options.clone()).await.unwrap()
}

async fn sql(statements: String) {
    let mut connection = PgConnection::connect(&url()).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
}

async fn eventually<T>(look: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        match look().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    panic!("it never happened");
}

async fn write(store: &dyn Store, fence: &Fence, value: &str) -> relane_storage::Result<()> {
    let mut commit = Commit::new(fence.clone());
    commit.put("key", value);
    store.commit(commit).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_nodes_that_start_at_once_one_gets_each_scope() {
    let options = new_schema();
    let nodes = JoinSet::from_iter((0..6).map(|node| {
        let options = options.clone();
        async move {
            let (store, mut fences) = (std::sync::Arc::new(open(&options).await), JoinSet::new());
            for scope in 0..40 {
                // In opposite orders, which could deadlock.
                let (store, scope) = (store.clone(), if node % 2 == 0 { scope } else { 39 - scope });
                fences.spawn(async move { store.acquire(&scope.to_string()).await });
            }
            (fences.join_all().await, store)
        }
    }));
    let nodes = nodes.join_all().await;
    let (won, lost): (Vec<_>, Vec<_>) =
        nodes.iter().flat_map(|(fences, _)| fences).partition(|fence| fence.is_ok());
    assert_eq!(won.len(), 40);
    assert!(lost.iter().all(|fence| matches!(fence, Err(StoreError::Owned(_)))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_schema_is_refused_by_name() {
    let schema = new_name();
    open(&options(&url(), &schema)).await.close().await;
    sql(format!("UPDATE {schema}.format SET version = 2")).await;
    let refusal = PostgresStore::open(options(&url(), &schema)).await.unwrap_err();
    assert_eq!(refusal, StoreError::NewerFormat("version 2 of the PostgreSQL schema".into()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_are_synchronous_and_grouped_whatever_the_url_says() {
    let (schema, url) = (new_name(), format!("{}?options=-c%20synchronous_commit%3Doff", url()));
    let store = std::sync::Arc::new(open(&options(&url, &schema)).await);
    sql(format!("ALTER TABLE {schema}.entries ADD CHECK (current_setting('synchronous_commit') = 'on')"))
        .await;
    let commits = (0..50).map(|lane| {
        let store = store.clone();
        async move {
            let mut commit = Commit::new(store.acquire(&lane.to_string()).await.unwrap());
            commit.put([lane], "");
            store.commit(commit).await.unwrap();
        }
    });
    JoinSet::from_iter(commits).join_all().await;
    sql(format!("DO $$ BEGIN ASSERT (SELECT count(DISTINCT xmin::text) FROM {schema}.entries) < 10; END $$"))
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_scope_that_is_dropped_or_closed_on_is_an_orphan_and_a_released_one_is_not() {
    let options = new_schema();
    let (one, other) = (open(&options).await, open(&options).await);
    let _kept = one.acquire("kept").await.unwrap();
    drop(one.acquire("dropped").await.unwrap());
    one.release(&one.acquire("released").await.unwrap()).await.unwrap();
    assert_eq!(other.orphans(None).await.unwrap(), ["dropped"]);
    assert_eq!(other.owner("kept").await, Ok(Some(one.lease().unwrap().node())));

    other.forget(&["dropped".into(), "kept".into()]).await.unwrap();
    one.close().await;
    assert_eq!(other.orphans(None).await.unwrap(), ["kept"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_request_or_answer_is_lost_lands_once() {
    for trouble in [Trouble::LoseRequest, Trouble::LoseAnswer] {
        let (schema, wire) = (new_name(), Wire::to(&url()).await);
        let store = open(&options(&wire.url, &schema)).await;
        sql(format!(
            "CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'twice'; END $$;
            CREATE TRIGGER once BEFORE UPDATE ON {schema}.entries FOR EACH ROW EXECUTE FUNCTION {schema}.refuse()"
        ))
        .await;
        wire.set(trouble);

        assert_eq!(put(&store, "key", DOOMED).await, Ok(()));
        assert!(wire.set(Trouble::None) == Trouble::None, "nothing was lost");
        assert_eq!(store.get(b"key").await, Ok(Some(DOOMED.into())));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_is_cut_off_stops_before_another_gets_its_scope_and_then_comes_back() {
    let (schema, wire) = (new_name(), Wire::to(&url()).await);
    let one = open(&options(&wire.url, &schema).with_lease(Duration::from_secs(2))).await;
    let (other, stale) = (open(&options(&url(), &schema)).await, one.acquire("lane").await.unwrap());

    wire.set(Trouble::Silence);
    let taken = eventually(async || other.acquire("lane").await.ok()).await;
    assert!(!stale.lease().unwrap().is_held());
    write(&other, &taken, "new").await.unwrap();

    wire.set(Trouble::None);
    eventually(async || one.lease().ok()).await;
    assert_eq!(write(&one, &stale, "stale").await, Err(StoreError::Fenced("lane".into())));
    assert_eq!(one.get(b"key").await, Ok(Some("new".into())));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_refuses_a_node_that_still_believes_in_its_lease() {
    let schema = new_name();
    let store = open(&options(&url(), &schema).with_lease(Duration::from_secs(600))).await;
    let fence = store.acquire("lane").await.unwrap();
    sql(format!("UPDATE {schema}.nodes SET expires = now()")).await;

    assert!(matches!(write(&store, &fence, "stale").await, Err(StoreError::Unavailable(_))));
    assert!(!fence.lease().unwrap().is_held());
    assert_eq!(store.get(b"key").await, Ok(None));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_question_is_answered_or_taken_back_and_a_commit_is_heard_of() {
    let options = new_schema();
    let (one, other) = (open(&options).await, open(&options).await);
    let node = other.lease().unwrap().node();
    let answering = async {
        let question = other.next_question().await.unwrap();
        question.reply.send([&question.body[..], b"!"].concat()).unwrap();
    };
    assert_eq!(tokio::join!(one.ask(node, b"hello".into()), answering).0, Ok(b"hello!".into()));

    let mut changes = one.watch("lane");
    put(&other, "key", "").await.unwrap();
    changes.changed().await.unwrap();
    other.close().await;
    assert_eq!(one.ask(node, Vec::new()).await, Err(Silence::Undelivered));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_froze_while_reading_its_messages_loses_its_scopes() {
    let schema = new_name();
    let other = open(&options(&url(), &schema)).await;
    sql(format!(
        "SET search_path = {schema}; INSERT INTO nodes OVERRIDING SYSTEM VALUE VALUES (99, 'infinity', false);
        INSERT INTO scopes VALUES ('lane', 99, 1); INSERT INTO messages VALUES (99, 1, 1, false, '')"
    ))
    .await;
    let mut frozen = PgConnection::connect(&url()).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; DELETE FROM {schema}.messages")))
        .execute(&mut frozen)
        .await
        .unwrap();

    sql(format!("UPDATE {schema}.nodes SET expires = now() WHERE id = 99")).await;
    eventually(async || other.acquire("lane").await.ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_is_of_one_moment() {
    let (store, copy) = (open(&new_schema()).await, MemoryStore::new());
    let fence = store.acquire("lane").await.unwrap();
    let write_all = async |round: u8| {
        let mut commit = Commit::new(fence.clone());
        (0..8u8).for_each(|key| commit.put([key], vec![round; 1 << 20]));
        store.commit(commit).await.unwrap();
    };
    write_all(0).await;
    tokio::select! {
        copied = store.copy_to(&copy) => copied.unwrap(),
        () = async { for round in (1..=u8::MAX).cycle() { write_all(round).await } } => {}
    }
    assert!(copy.get(&[0]).await.unwrap().unwrap() == copy.get(&[7]).await.unwrap().unwrap());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_the_nodes_that_race_for_a_key_one_gets_it() {
    let options = new_schema();
    let left = PostgresStore::open(options.clone()).await.unwrap();

    crate::conformance::race_for_keys(&left, &PostgresStore::open(options).await.unwrap()).await;
}
