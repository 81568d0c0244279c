use relane_storage::{Fault, MemoryStore, Store};

use crate::put;

#[tokio::test]
async fn each_fault_leaves_what_a_disk_would() {
    for (fault, survives_kill, survives_power_cut) in
        [(Fault::BeforeWrite, false, false), (Fault::BeforeSync, true, false), (Fault::AfterSync, true, true)]
    {
        let store = MemoryStore::new();
        store.fail_after(1, fault);
        put(&store, "first", "").await.unwrap();
        put(&store, "second", "").await.unwrap_err();

        assert!(store.get(b"first").await.is_err(), "a failed store serves nothing");
        assert_eq!(store.commits(), 2);
        assert!(store.after_power_cut().get(b"first").await.unwrap().is_some());
        assert_eq!(store.after_kill().get(b"second").await.unwrap().is_some(), survives_kill);
        assert_eq!(store.after_power_cut().get(b"second").await.unwrap().is_some(), survives_power_cut);
    }
}
