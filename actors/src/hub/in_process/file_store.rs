//! An [`IntentStore`] in a local folder.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;

use super::{IntentStore, StoreError, error::check_name};

const EXTENSION: &str = ".json";
const LOCK_FILE: &str = ".lock";
const PENDING_FILE: &str = ".pending";

/// A store in a folder of its own, with one file for each Work. A crash at any instant leaves each file whole.
///
/// The folder is created on first use, and is locked until the store is dropped. Saves run one at a time, and each
/// waits for the disk. A host with thousands of busy Works should use its own database instead.
#[derive(Debug)]
pub struct FileStore(Arc<Mutex<Folder>>);

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    lock: Option<File>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the folder {}", .0.display())]
struct FolderError(PathBuf, #[source] io::Error);

impl FileStore {
    /// The store in this folder.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Mutex::new(Folder { path: folder.into(), lock: None })))
    }

    async fn with_folder<T: Send + 'static>(
        &self,
        action: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        // The blocking task owns the lock. So if the caller gives up, the next action still waits for this action.
        let mut folder = self.0.clone().lock_owned().await;
        let act = move || {
            let outcome = folder.lock().and_then(|()| action(&folder.path));
            outcome.map_err(|error| FolderError(folder.path.clone(), error))
        };
        Ok(tokio::task::spawn_blocking(act).await??)
    }
}

impl Folder {
    fn lock(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            if !self.path.is_dir() {
                fs::create_dir_all(&self.path)?;
                sync_folder(&self.path.join(".."))?;
            }
            let file = File::create(self.path.join(LOCK_FILE))?;
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another hub has it open; stop that one first"),
                TryLockError::Error(error) => error,
            })?;
            self.lock = Some(file);
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing the file does not unlock it while a child process that is starting has a copy of the descriptor.
        if let Some(file) = &self.lock {
            file.unlock().ok();
        }
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn file_name(work: &str) -> Result<String, StoreError> {
    check_name(work)?;
    Ok(format!("{work}{EXTENSION}"))
}

impl IntentStore for FileStore {
    async fn load(&self) -> Result<BTreeMap<String, String>, StoreError> {
        let read_all = |folder: &Path| {
            let mut records = BTreeMap::new();
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let name = entry.file_name();
                let work = name.to_str().and_then(|name| name.strip_suffix(EXTENSION));
                if let Some(work) = work.filter(|work| check_name(work).is_ok()) {
                    records.insert(work.to_owned(), String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
                }
            }
            Ok(records)
        };
        self.with_folder(read_all).await
    }

    async fn save(&self, work: &str, record: &str) -> Result<(), StoreError> {
        let (name, record) = (file_name(work)?, record.to_owned());
        let replace = move |folder: &Path| {
            let pending = folder.join(PENDING_FILE);
            let mut file = File::create(&pending)?;
            file.write_all(record.as_bytes())?;
            file.sync_all()?;
            fs::rename(pending, folder.join(name))?;
            sync_folder(folder)
        };
        self.with_folder(replace).await
    }

    async fn remove(&self, work: &str) -> Result<(), StoreError> {
        let name = file_name(work)?;
        let remove = move |folder: &Path| match fs::remove_file(folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => sync_folder(folder),
        };
        self.with_folder(remove).await
    }
}
