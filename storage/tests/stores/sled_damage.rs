//! Damage to a sled store's files. One copy mends the other, and what both have lost is named.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use relane_storage::admin::Admin;
use relane_storage::{Commit, Scan, SledStore, Store, StoreError};
use tempfile::TempDir;

use crate::sled_folder::{closed_store, refusal};
use crate::{pattern, put};

const SEGMENT_BYTES: usize = 4 << 20;

pub(crate) async fn everything(store: &SledStore) -> Vec<(Vec<u8>, Vec<u8>)> {
    let (mut all, mut scan) = (Vec::new(), Scan::prefix(""));
    loop {
        let page = store.scan(scan.clone()).await.unwrap();
        all.extend(page.entries);
        match all.last().filter(|_| page.more) {
            Some((last, _)) => scan = scan.after(last),
            None => return all,
        }
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

/// Changes each place that has `text`, in the file as an open store has it.
fn spoil(file: &Path, text: &str) {
    let (bytes, file) = (fs::read(file).unwrap(), fs::File::options().write(true).open(file).unwrap());
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(text.as_bytes())));
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| file.write_all_at(b"!", at as u64).unwrap());
}

#[tokio::test]
async fn any_damage_to_one_file_is_mended_and_told() {
    let (original, mut dice) = (closed_store().await, fastrand::Rng::with_seed(1));
    let store = SledStore::open(original.path()).unwrap();
    put(&store, "long", pattern(100_000)).await.unwrap();
    let whole = everything(&store).await;
    drop(store);
    let of_sled = fs::read_dir(original.path().join("sled")).unwrap().map(|entry| entry.unwrap().file_name());
    let of_sled = of_sled.filter(|name| name != "blobs").map(|name| Path::new("sled").join(name));

    for name in of_sled.chain(["commits".into(), "commits.mark".into(), "sled".into()]) {
        for kind in if name == Path::new("sled") { 3..4 } else { 0..4 } {
            let dir = tempfile::tempdir().unwrap();
            copy_folder(original.path(), dir.path());
            let file = dir.path().join(&name);
            let mut bytes = fs::read(&file).unwrap_or(vec![1]);
            let at = dice.choice(Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0))).unwrap();
            match kind {
                0 => bytes[at] ^= 1 << dice.u8(..8),
                1 => bytes.chunks_mut(4096).nth(at / 4096).unwrap().fill(0),
                _ => bytes.truncate(at),
            }
            match kind {
                3 => fs::remove_file(&file).or_else(|_| fs::remove_dir_all(&file)).unwrap(),
                _ => fs::write(&file, bytes).unwrap(),
            }

            let store = SledStore::open(dir.path()).unwrap();
            assert!(everything(&store).await == whole, "{name:?} {kind} {at}");
            store.compare_copies().await.unwrap();
            // sled does not need every byte of its own files.
            let (mends, is_ours) = (store.mends().len(), name.parent() == Some(Path::new("")));
            assert!(mends == 1 || (mends == 0 && !is_ours), "{name:?} {kind} {at}: {:?}", store.mends());
            assert!(kind == 3 || mends == usize::from(dir.path().join("damaged").exists()));
            put(&store, "later", "").await.unwrap();
            drop(store);
            let store = SledStore::open(dir.path()).unwrap();
            store.compare_copies().await.unwrap();
            assert_eq!((everything(&store).await.len(), store.mends().len()), (whole.len() + 1, 0));
        }
    }
}

#[tokio::test]
async fn a_flipped_version_is_damage_since_the_log_has_the_version_too() {
    let dir = closed_store().await;
    fs::write(dir.path().join("sled/FORMAT"), "relane sled store format 3\n").unwrap();
    assert_eq!(SledStore::open(dir.path()).unwrap().mends().len(), 1);
}

/// As a kill leaves a store whose last commit, "in the window", sled has not got. Also gives the mark from before that.
async fn killed_in_the_window() -> (TempDir, Vec<u8>) {
    let (dir, early) = (closed_store().await, tempfile::tempdir().unwrap());
    copy_folder(dir.path(), early.path());
    put(&SledStore::open(dir.path()).unwrap(), "last", "in the window").await.unwrap();
    let [old, new] = [&early, &dir].map(|dir| fs::read(dir.path().join("commits.mark")).unwrap());
    fs::write(early.path().join("commits.mark"), [&new[..12], &old[12..]].concat()).unwrap();
    fs::copy(dir.path().join("commits"), early.path().join("commits")).unwrap();
    (early, old)
}

#[tokio::test]
async fn the_commits_in_the_window_survive_a_kill_and_damage_to_the_rest_of_the_log() {
    for spoilt in [None, Some("value number 5"), Some("relane")] {
        let (dir, _) = killed_in_the_window().await;
        spoilt.inspect(|text| spoil(&dir.path().join("commits"), text));
        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!((everything(&store).await.len(), store.mends().len()), (11, spoilt.iter().count()));
    }
}

#[tokio::test]
async fn a_bad_last_frame_is_named_if_it_was_acknowledged_and_dropped_if_not() {
    let (dir, mark_before) = killed_in_the_window().await;
    spoil(&dir.path().join("commits"), "in the window");
    // The second time too: opening must not paper over the loss.
    for _ in 0..2 {
        let error = refusal(dir.path());
        assert!(
            matches!(&error, StoreError::Damaged(why) if why.contains("11 were acknowledged")),
            "{error}"
        );
    }

    fs::write(dir.path().join("commits.mark"), mark_before).unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    put(&store, "next", "").await.unwrap();
    store.compare_copies().await.unwrap();
    assert_eq!((store.get(b"last").await, store.mends().len()), (Ok(None), 0));
}

#[tokio::test]
async fn a_sound_frame_that_does_not_belong_at_the_end_is_cut_off() {
    let log_of = |dir: &TempDir| fs::read(dir.path().join("commits")).unwrap();
    let with_one_more = async |dir: &TempDir, value: &str| {
        let before = log_of(dir).len();
        put(&SledStore::open(dir.path()).unwrap(), "key", value).await.unwrap();
        log_of(dir).split_off(before)
    };
    let (dir, other) = (closed_store().await, closed_store().await);
    let (our_earlier, _) = (with_one_more(&dir, "earlier").await, with_one_more(&dir, "last").await);
    let mut their_next = Vec::new();
    for _ in 0..3 {
        their_next = with_one_more(&other, "theirs").await;
    }
    let whole = log_of(&dir);
    assert!(whole.ends_with(b"last"), "a closed log has no zeros ahead");

    for stray in [our_earlier, their_next] {
        fs::write(dir.path().join("commits"), [&whole[..], &stray].concat()).unwrap();
        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!((store.get(b"key").await.unwrap().unwrap(), store.mends().len()), (b"last".into(), 0));
        assert!(log_of(&dir) == whole);
    }
}

#[tokio::test]
async fn a_file_that_is_merely_older_is_mended_only_if_it_lacks_what_it_should_have() {
    // Whether the store then gets a commit, and a new base; the file that is put back; how many mends that takes.
    for (commits, compacts, older, mends) in [
        (false, true, "sled", 0),
        (true, false, "commits.mark", 0),
        (true, false, "sled", 1),
        (true, true, "sled", 1),
        (true, true, "commits", 1),
    ] {
        let (dir, early) = (closed_store().await, tempfile::tempdir().unwrap());
        copy_folder(dir.path(), early.path());
        let store = SledStore::open(dir.path()).unwrap();
        if commits {
            put(&store, "later", "").await.unwrap();
        }
        if compacts {
            store.compact().await.unwrap();
        }
        let whole = everything(&store).await;
        drop(store);
        fs::rename(dir.path().join(older), early.path().join("newer")).unwrap();
        fs::rename(early.path().join(older), dir.path().join(older)).unwrap();

        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!(
            (everything(&store).await, store.mends().len()),
            (whole, mends),
            "{commits} {compacts} {older}"
        );
    }
}

#[tokio::test]
async fn damage_to_both_copies_is_refused_and_what_either_has_is_salvaged() {
    for (in_log, in_sled, saved) in [(3, 7, 10), (7, 7, 9), (7, 3, 9)] {
        let dir = closed_store().await;
        spoil(&dir.path().join("commits"), &format!("value number {in_log}"));
        spoil(&dir.path().join("sled/db"), &format!("value number {in_sled}"));
        for _ in 0..2 {
            assert!(matches!(refusal(dir.path()), StoreError::Damaged(why) if why.contains("forgotten")));
        }
        let remains = SledStore::open_remains(dir.path(), dir.path().join("remains")).unwrap();
        assert_eq!(everything(&remains).await.len(), saved);
    }
}

#[tokio::test]
async fn the_remains_of_a_log_have_every_sound_frame() {
    // These lengths put the header after the first bad frame on either side of where the search reads on.
    for bytes in (3990..4070).step_by(13) {
        let dir = tempfile::tempdir().unwrap();
        let store = SledStore::open(dir.path()).unwrap();
        let noise = std::iter::repeat_with(|| fastrand::u8(..)).take(bytes);
        put(&store, "lost in the base", Vec::from_iter(noise)).await.unwrap();
        store.compact().await.unwrap();
        for key in ["first", "lost later", "lost too", "second"] {
            put(&store, key, "").await.unwrap();
        }
        drop(store);
        spoil(&dir.path().join("commits"), "lost ");
        fs::remove_dir_all(dir.path().join("sled")).unwrap();

        let remains = SledStore::open_remains(dir.path(), dir.path().join("remains")).unwrap();
        assert_eq!(everything(&remains).await, [("first".into(), vec![]), ("second".into(), vec![])]);
    }
}

#[tokio::test]
async fn one_copy_is_not_trusted_without_the_mark_nor_is_the_mark_taken_for_no_store() {
    for lost in [["commits", "commits.mark"], ["sled", "commits.mark"], ["sled", "commits"]] {
        let dir = closed_store().await;
        lost.iter()
            .for_each(|name| fs::rename(dir.path().join(name), dir.path().join(format!("x{name}"))).unwrap());
        assert!(matches!(refusal(dir.path()), StoreError::Damaged(_)), "{lost:?}");
    }
}

#[tokio::test]
async fn damage_to_an_older_segment_is_mended_although_the_newest_writes_are_whole() {
    let original = tempfile::tempdir().unwrap();
    let store = SledStore::open(original.path()).unwrap();
    for key in 0..700 {
        put(&store, &format!("key {key:03}"), pattern(10_000)).await.unwrap();
    }
    drop(store);
    for (name, at) in [("sled/db", 7), ("sled/db", SEGMENT_BYTES / 2), ("commits", 100_000)] {
        let dir = tempfile::tempdir().unwrap();
        copy_folder(original.path(), dir.path());
        let mut bytes = fs::read(dir.path().join(name)).unwrap();
        bytes[at] ^= 1;
        fs::write(dir.path().join(name), bytes).unwrap();

        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!(everything(&store).await.len(), 700);
        store.compare_copies().await.unwrap();
        // sled's cleaner may have emptied the segment by then.
        assert!(store.mends().len() == 1 || at == SEGMENT_BYTES / 2, "{name} {at}");
    }
}

#[tokio::test]
async fn a_sled_that_is_readable_and_wrong_is_found_before_it_is_copied() {
    for key in ["hkey 0", "hkey 9"] {
        let dir = closed_store().await;
        // sled's own threads may hold its lock for a moment after it is dropped.
        fs::File::open(dir.path().join("sled/db")).unwrap().lock().unwrap();
        let sled =
            sled::Config::new().path(dir.path().join("sled")).segment_size(SEGMENT_BYTES).open().unwrap();
        sled.remove(key).unwrap().unwrap();
        drop(sled);

        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!(everything(&store).await.len(), 9);
        store.compact().await.unwrap();
        assert_eq!((everything(&store).await.len(), store.mends().len()), (10, 1));
        assert!(!dir.path().join("damaged").exists());
    }
}

/// It is the page of "key 50".
async fn open_with_a_bad_page() -> (SledStore, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for number in 0..100 {
        put(&store, &format!("key {number:02}"), format!("value {number:02}")).await.unwrap();
    }
    drop(store);
    // Damaged once it is open again, since sled would otherwise take that for the end of its log.
    let store = SledStore::open(dir.path()).unwrap();
    spoil(&dir.path().join("sled/db"), "value 50");
    (store, dir)
}

async fn overwrite_all(store: &SledStore) {
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    (0..100).for_each(|number| commit.put(format!("key {number:02}"), "new"));
    store.commit(commit).await.unwrap();
}

#[tokio::test]
async fn a_read_or_a_commit_that_meets_a_bad_page_has_it_mended() {
    let (store, _dir) = open_with_a_bad_page().await;
    assert_eq!(store.get(b"key 50").await, Ok(Some("value 50".into())));
    assert_eq!(store.mends().len(), 1);

    let (store, _dir) = open_with_a_bad_page().await;
    overwrite_all(&store).await;
    assert!(everything(&store).await.iter().map(|(_, value)| value).eq([b"new"; 100]));
    assert_eq!(store.mends().len(), 1);
}

#[tokio::test]
async fn with_a_bad_log_a_bad_page_costs_the_reads_that_need_it_and_half_a_commit_is_never_served() {
    let (store, dir) = open_with_a_bad_page().await;
    spoil(&dir.path().join("commits"), "value 50");
    for _ in 0..2 {
        assert!(
            matches!(store.get(b"key 50").await, Err(StoreError::Damaged(why)) if why.contains("commits"))
        );
    }
    assert!(store.get(b"key 90").await.unwrap().is_some());
    let page = store.scan(Scan::prefix("key")).await.unwrap();
    assert!(page.more && (30..=50).contains(&page.entries.len()));

    overwrite_all(&store).await;
    assert!(matches!(store.get(b"key 00").await, Err(StoreError::Damaged(_))));
    drop(store);
    assert!(matches!(refusal(dir.path()), StoreError::Damaged(_)));
}

#[tokio::test]
async fn a_file_that_is_lost_while_the_store_is_open_is_made_again() {
    for lost in ["commits", "commits.mark", "sled/db", "sled/conf", "sled/FORMAT"] {
        let dir = closed_store().await;
        let store = SledStore::open(dir.path()).unwrap();
        fs::remove_file(dir.path().join(lost)).unwrap();
        put(&store, "before", "").await.unwrap();
        store.compare_copies().await.unwrap();
        put(&store, "after", "").await.unwrap();
        assert_eq!(store.mends().len(), 1, "{lost}");
        drop(store);

        let store = SledStore::open(dir.path()).unwrap();
        assert_eq!((everything(&store).await.len(), store.mends().len()), (12, 0), "{lost}");
    }
}

#[tokio::test]
async fn comparing_the_copies_finds_damage_behind_the_cache() {
    // In a page that sled had when it was opened, in one written since, and in that with the log damaged too.
    for (text, also_the_log) in [("value number 5", false), ("written since", false), ("written since", true)]
    {
        let dir = closed_store().await;
        let store = SledStore::open(dir.path()).unwrap();
        put(&store, "a later key", "written since").await.unwrap();
        store.compare_copies().await.unwrap();
        let whole = everything(&store).await;
        assert_eq!(store.mends().len(), 0);

        spoil(&dir.path().join("sled/db"), text);
        also_the_log.then(|| spoil(&dir.path().join("commits"), text));
        assert!(everything(&store).await == whole && store.mends().is_empty(), "it is not in the cache");
        store.compare_copies().await.unwrap();
        assert_eq!(store.mends().len(), 1 + usize::from(also_the_log), "{text}");

        drop(store);
        fs::remove_file(dir.path().join("commits")).unwrap();
        assert!(everything(&SledStore::open(dir.path()).unwrap()).await == whole);
    }
}

#[tokio::test]
async fn a_missing_folder_is_named_as_such() {
    let dir = closed_store().await;
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    assert!(SledStore::open(dir.path()).unwrap().mends()[0].contains("/sled is missing"));
}
