//! Opening a folder: creating or upgrading its store, bringing sled up to the log, and mending either.

use std::fs;
use std::path::Path;

use super::database::Database;
use super::draft::{self, Draft};
use super::folder::{self, Folder, LOG, MARK};
use super::log::{Header, Log, Place, Reader};
use super::mark::{Mark, Marked};
use super::mend::{Mends, both_damaged, or_damage};
use super::tree::Tree;
use super::{numbers, random_id, segments, unreadable};
use crate::{Result, StoreError};

/// A log up to this size is read whole at each open. Of a longer one only the end is.
const QUICK_TO_CHECK: u64 = 4 << 20;

pub(super) fn open(folder: Folder, mends: Mends) -> Result<Database> {
    if !folder.has_store() {
        Draft::of_both(&folder)?.finish_as_new_store(&folder)?;
    }
    let mut header = or_damage(Header::read(&folder.path(LOG)))?;
    let format = or_damage(folder.format(header.is_ok()))?;
    if format == Ok(1) {
        header = Ok(upgrade(&folder)?);
    }
    let marked = or_damage(Marked::read(&folder.path(MARK)))?;
    // Without the mark nothing shows whether the sound copy has the last commits.
    let needed =
        |why: &str| marked.as_ref().map(|it| it.acknowledged).map_err(|other| both_damaged(why, other));

    let flushed = marked.as_ref().map_or(0, |marked| marked.flushed);
    let opened =
        format.map_err(StoreError::Damaged).and_then(|_| open_tree(&folder, header.as_ref().ok(), flushed));
    let mut tree = match or_damage(opened)? {
        Ok(tree) => tree,
        Err(why) => mends.mend_tree(&folder, &why, needed(&why)?)?,
    };
    let (held, acknowledged) = (tree.position.place.number, marked.as_ref().map_or(0, |it| it.acknowledged));
    if held < acknowledged || tree.position.is_partial {
        return Err(StoreError::Damaged(format!(
            "{} and sled both end at write {held}, but {} were acknowledged. It may have forgotten calls that ran",
            folder.path(LOG).display(),
            acknowledged.max(held + 1)
        )));
    }
    let opened =
        header.map_err(StoreError::Damaged).and_then(|it| open_log(&folder, it, tree.position.place));
    let log = match or_damage(opened)? {
        Ok(log) => log,
        Err(why) => needed(&why).and_then(|_| mends.mend_log(&folder, &why, &mut tree))?,
    };
    if let Err(why) = &marked {
        mends.mend_mark(&folder, why)?;
    }
    Database::new(folder, log, tree, mends)
}

/// Opens sled, and applies the frames that it lacks.
fn open_tree(folder: &Folder, header: Option<&Header>, flushed: u64) -> Result<Tree> {
    let path = folder.sled()?;
    let mut tree = Tree::open(&path)?;
    let place = tree.position.place;
    if header.is_some_and(|header| header.store != tree.position.store) {
        return Err(of_different_stores(folder));
    }
    let newer_base = header.map(|it| it.base).filter(|it| it.log != place.log && it.number >= place.number);
    let due = newer_base.map_or(flushed, |base| base.number.max(flushed));
    let caught_up = if place.number < due {
        Err(StoreError::Damaged(format!(
            "{} ends at write {}, and not at {due}",
            path.display(),
            place.number
        )))
    } else {
        catch_up(&mut tree, &folder.path(LOG), newer_base)
    };
    match caught_up {
        Ok(()) => Ok(tree),
        Err(error) => {
            tree.abandon();
            Err(error)
        }
    }
}

/// `newer_base` is that of a log which took the place of the one that sled knows.
fn catch_up(tree: &mut Tree, log: &Path, newer_base: Option<Place>) -> Result<()> {
    newer_base.map(|base| tree.move_to(base)).transpose()?;
    if let Ok(mut reader) = or_damage(Reader::after(log, tree.position.place))? {
        while let Some(writes) = reader.next()? {
            tree.apply(&writes, reader.place)?;
        }
    }
    Ok(())
}

fn open_log(folder: &Folder, header: Header, end: Place) -> Result<Log> {
    let path = folder.path(LOG);
    if header.base.log != end.log {
        return Err(StoreError::Damaged(format!("{} is older than sled", path.display())));
    }
    if end.offset <= QUICK_TO_CHECK {
        let mut reader = Reader::from_start(&path)?;
        while reader.next_before(end)?.is_some() {}
    }
    Log::open(&path, end)
}

/// Format 1 had sled alone, with a mark in its folder. The store stays in that format until its log is whole.
fn upgrade(folder: &Folder) -> Result<Header> {
    if folder.path(LOG).exists() {
        return Err(of_different_stores(folder));
    }
    let path = folder.sled()?;
    let old_mark = path.join("mark");
    let marked = numbers::decode(&fs::read(&old_mark).map_err(unreadable(&old_mark))?);
    segments::check(&path)?;
    let mut tree = Tree::open_unchecked(&path)?;
    // It marked a write that was stored in part with the highest number.
    let held = tree.number_in_format_1()?;
    if marked.is_none_or(|[acknowledged]| held < acknowledged) {
        return Err(StoreError::Damaged(format!(
            "{} ends at write {held}, and {} does not say that this is the last. It may have forgotten calls that ran",
            path.display(),
            old_mark.display()
        )));
    }
    (tree.position.store, tree.position.place) = (random_id(), Place::default());
    let base = draft::log_from_tree(folder, &tree).inspect_err(|_| _ = folder.remove_spare())?;
    tree.position.live_bytes = base.offset;
    tree.move_to(base).and_then(|()| tree.flush())?;
    Mark::set(&folder.path(MARK), 0)?;
    folder.sync()?;
    folder::seal(&path)?;
    folder.install(LOG)?;
    let _ = fs::remove_file(old_mark);
    folder.remove_spare().map(|()| Header { store: tree.position.store, base })
}

fn of_different_stores(folder: &Folder) -> StoreError {
    StoreError::Failed(format!(
        "{} and the folder `sled` beside it belong to different stores. Move the one that is not wanted away",
        folder.path(LOG).display()
    ))
}

/// Opens, under `scratch`, whichever copy of a damaged store reaches further, with the log's sound frames after that.
pub(super) fn open_remains(original: &Folder, scratch: &Path) -> Result<Database> {
    let folder = Folder::lock(scratch)?;
    let of_sled = |name: &str, with_snapshot| {
        original.copy_sled(&folder.path(name), with_snapshot)?;
        let mut tree = Tree::open_unchecked(&folder.path(name))?;
        // The log may be sound from where sled ends.
        or_damage(catch_up(&mut tree, &original.path(LOG), None)).map(|_| tree)
    };
    // With the snapshot sled finds the pages after a bad record. If the snapshot is damaged, it does without.
    let of_sled = or_damage(of_sled("whole", true).or_else(|_| of_sled("unindexed", false)))?;
    let of_log = or_damage(draft::replay(&original.path(LOG), &folder.path("replayed")))?;
    let (mut tree, rest) = match (of_sled, of_log) {
        (Ok(tree), Ok((of_log, read)))
            if read.has_read(tree.position.place.number) || tree.position.store == 0 =>
        {
            (of_log, Ok(read))
        }
        (Err(_), Ok((tree, read))) => (tree, Ok(read)),
        (Ok(tree), _) => {
            let rest = or_damage(Reader::after(&original.path(LOG), tree.position.place))?;
            (tree, rest)
        }
        (Err(one), Err(other)) => return Err(both_damaged(&one, &other)),
    };
    if let Ok(mut rest) = rest {
        // A bad page of sled's ends this early.
        let _ = or_damage(write_past_damage(&mut tree, &mut rest))?;
    }
    let log = Log::create(&folder.path(LOG))?;
    Database::new(folder, log, tree, Mends::default()).map(Database::without_mending)
}

fn write_past_damage(tree: &mut Tree, rest: &mut Reader) -> Result<()> {
    while rest.skip_damage()? {
        while let Some(writes) = rest.next()? {
            tree.write(&writes)?;
        }
    }
    Ok(())
}
