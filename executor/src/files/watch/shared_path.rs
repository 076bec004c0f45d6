//! A watched directory's path, held once however many callers watch it.

use std::collections::HashSet;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

static ALL: LazyLock<Mutex<HashSet<Arc<Path>>>> = LazyLock::new(Mutex::default);

/// `None` only while it is dropped.
pub(super) struct SharedPath(Option<Arc<Path>>);

impl SharedPath {
    pub(super) fn new(path: &Path) -> Self {
        let mut all = ALL.lock();
        let path = all.get(path).cloned().unwrap_or_else(|| path.into());
        all.insert(path.clone());
        Self(Some(path))
    }
}

impl Deref for SharedPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.as_deref().unwrap_or("".as_ref())
    }
}

impl Drop for SharedPath {
    fn drop(&mut self) {
        // Under the lock, so that of two last holders one sees that it is the last.
        let mut all = ALL.lock();
        if let Some(path) = self.0.take().filter(|path| Arc::strong_count(path) == 2) {
            all.remove(&path);
            if all.is_empty() {
                all.shrink_to_fit();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_held_once_and_only_while_someone_has_it() {
        let path = Path::new("/held/once");
        let [first, second] = [path; 2].map(SharedPath::new);
        assert!(std::ptr::eq(&*first, &*second));
        drop(first);
        assert!(ALL.lock().contains(path));
        drop(second);
        assert!(!ALL.lock().contains(path));
    }
}
