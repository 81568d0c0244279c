//! A shared store whose other nodes are hidden, or never answer.

use std::sync::Arc;

use relane_storage::cluster::{Cluster, Lease, Node, NodeId, Question, Silence};
use relane_storage::{Commit, Fence, Page, PostgresOptions, PostgresStore, Result, Scan, Store};
use tokio::sync::{mpsc, watch};

use super::rig::*;
use crate::*;

struct Wrapper(PostgresStore, Option<SilentOwner>);

/// Another node has every lane, and takes each question without an answer.
struct SilentOwner {
    our_lease: Lease,
    asked: mpsc::UnboundedSender<()>,
}

#[async_trait]
impl Store for Wrapper {
    async fn acquire(&self, scope: &str) -> Result<Fence> {
        self.0.acquire(scope).await
    }
    async fn release(&self, fence: &Fence) -> Result<()> {
        self.0.release(fence).await
    }
    async fn commit(&self, commit: Commit) -> Result<()> {
        self.0.commit(commit).await
    }
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key).await
    }
    async fn scan(&self, scan: Scan) -> Result<Page> {
        self.0.scan(scan).await
    }
    async fn close(&self) {
        self.0.close().await
    }
    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self.1.as_ref()?)
    }
}

#[async_trait]
impl Cluster for SilentOwner {
    fn lease(&self) -> Result<Lease> {
        Ok(self.our_lease.clone())
    }
    fn nodes(&self) -> Arc<[Node]> {
        Arc::default()
    }
    async fn is_alone(&self) -> Result<bool> {
        Ok(false)
    }
    fn set_serving(&self, _: bool) {}
    async fn owner(&self, _: &str) -> Result<Option<NodeId>> {
        Ok(Some(self.our_lease.node() + 1))
    }
    async fn orphans(&self, _: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    async fn forget(&self, _: &[String]) -> Result<()> {
        Ok(())
    }
    async fn ask(&self, _: NodeId, _: Vec<u8>) -> Result<Vec<u8>, Silence> {
        self.asked.send(()).unwrap();
        Err(Silence::Unanswered)
    }
    async fn next_question(&self) -> Option<Question> {
        None
    }
    fn watch(&self, _: &str) -> watch::Receiver<()> {
        watch::channel(()).1
    }
}

async fn database() -> PostgresStore {
    let options = PostgresOptions::from_url(&std::env::var("RELANE_TEST_POSTGRES_URL").unwrap()).unwrap();
    PostgresStore::open(options.with_schema(&format!("test_{:x}", fastrand::u64(..))).unwrap()).await.unwrap()
}

async fn lane_on(store: Wrapper) -> Lane {
    Relane::builder().open_store(store).await.unwrap().lane("main").unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrapper_that_hides_a_shared_stores_other_nodes_is_refused() {
    let lane = lane_on(Wrapper(database().await, None)).await;
    assert!(lane.submit(parallel(&["a"])).await.unwrap_err().to_string().contains("wraps one"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_retry_is_not_sent_again_to_a_node_that_fell_silent_but_another_verdict_is() {
    let (store, (asked, mut questions)) = (database().await, mpsc::unbounded_channel());
    let our_lease = store.cluster().unwrap().lease().unwrap();
    let lane = lane_on(Wrapper(store, Some(SilentOwner { our_lease, asked }))).await;
    let decide =
        |verdict| lane.decide("01ARZ3NDEKTSV4RRFFQ69G5FAV".parse().unwrap(), Decision::new(verdict, "ops"));

    assert!(decide(Verdict::Retry).await.unwrap_err().to_string().contains("may have been stored"));
    assert_eq!(questions.recv_many(&mut Vec::new(), usize::MAX).await, 1);
    tokio::select! {
        ended = decide(Verdict::Failed) => panic!("it gave up: {ended:?}"),
        _ = async { [questions.recv().await, questions.recv().await] } => {}
    }
}
