//! A bounded table whose entries are each made once, outside its lock.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::runtime::sync::Mutex;

/// How often a shortcut is taken between two lookups.
const SHORTCUTS: u8 = 15;

/// Aligned, so that taking its lock does not slow threads that read its neighbours.
#[repr(align(128))]
pub(in crate::runtime) struct Lru<K, V, const CAPACITY: usize>(Mutex<LruTable<K, V>>);

struct LruTable<K, V> {
    /// By hash, so that a lookup needs no owned key. A collision replaces the older entry.
    entries: FxHashMap<u64, LruEntry<K, V>>,
    clock: u64,
}

struct LruEntry<K, V> {
    key: K,
    value: Arc<OnceCell<V>>,
    used: u64,
}

/// The way back to a cell without its table's lock. The table alone decides how long a cell lives.
pub(in crate::runtime) struct Shortcut<V> {
    cell: Weak<OnceCell<V>>,
    /// How many more times it may be taken.
    left: u8,
}

impl<V> Default for Shortcut<V> {
    fn default() -> Self {
        Self { cell: Weak::new(), left: 0 }
    }
}

impl<V> Shortcut<V> {
    /// The cell that `look_up` gives. That is still called now and then, so that the table sees
    /// that the cell is in use.
    #[inline]
    pub fn or(&mut self, look_up: impl FnOnce() -> Arc<OnceCell<V>>) -> Arc<OnceCell<V>> {
        if self.left > 0
            && let Some(cell) = self.cell.upgrade()
        {
            self.left -= 1;
            return cell;
        }
        let cell = look_up();
        *self = Self { cell: Arc::downgrade(&cell), left: SHORTCUTS };
        cell
    }
}

impl<K, V, const CAPACITY: usize> Default for Lru<K, V, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::new(LruTable { entries: FxHashMap::default(), clock: 0 }))
    }
}

impl<K, V, const CAPACITY: usize> Lru<K, V, CAPACITY> {
    /// The cell for a key, which `probe` hashes, `is_key` recognises and `key` makes.
    pub fn cell(
        &self,
        probe: impl Hash,
        is_key: impl FnOnce(&K) -> bool,
        key: impl FnOnce() -> K,
    ) -> Arc<OnceCell<V>> {
        let hash = FxBuildHasher.hash_one(probe);
        let mut table = self.0.lock();
        table.clock += 1;
        let used = table.clock;
        if let Some(entry) = table.entries.get_mut(&hash)
            && is_key(&entry.key)
        {
            entry.used = used;
            return entry.value.clone();
        }
        if table.entries.len() >= CAPACITY
            && let Some((&oldest, _)) = table.entries.iter().min_by_key(|(_, entry)| entry.used)
        {
            table.entries.remove(&oldest);
        }
        let value = Arc::new(OnceCell::new());
        table.entries.insert(hash, LruEntry { key: key(), value: value.clone(), used });
        value
    }

    pub fn len(&self) -> usize {
        self.0.lock().entries.values().filter(|entry| entry.value.get().is_some()).count()
    }

    pub fn clear(&self) {
        self.0.lock().entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::{Lru, Shortcut};

    #[test]
    fn a_cell_in_use_through_a_shortcut_stays_until_the_table_is_cleared() {
        let (table, mut shortcut) = (Lru::<u32, u32, 32>::default(), Shortcut::default());
        let cell = |key: u32| table.cell(key, |known| *known == key, || key);
        for other in 1..200 {
            assert_eq!(*shortcut.or(|| cell(0)).get_or_init(|| other), 1);
            cell(other);
        }
        table.clear();
        assert_eq!(shortcut.or(|| cell(0)).get(), None);
    }
}
