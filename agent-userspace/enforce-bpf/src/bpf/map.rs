//! Maps, with typed keys and values.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use aya_obj::generated::{bpf_cmd, bpf_map_type};
use bytemuck::Pod;

use super::call::{call, number, open, open_pin};

/// `K` and `V` must be the map's own types: the kernel reads and writes that many bytes.
pub(crate) struct Map<K, V> {
    descriptor: OwnedFd,
    types: PhantomData<fn(K, V)>,
}

impl<K, V> AsFd for Map<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl<K: Pod, V: Pod> Map<K, V> {
    fn new(descriptor: OwnedFd) -> Self {
        Self { descriptor, types: PhantomData }
    }

    pub(crate) fn pinned(path: &Path) -> io::Result<Self> {
        open_pin(path).map(Self::new)
    }

    pub(crate) fn with_id(id: u32) -> io::Result<Self> {
        open(bpf_cmd::BPF_MAP_GET_FD_BY_ID, |attributes| {
            attributes.__bindgen_anon_6.__bindgen_anon_1.map_id = id
        })
        .map(Self::new)
    }

    pub(crate) fn create(kind: bpf_map_type, entries: u32, flags: u32) -> io::Result<Self> {
        open(bpf_cmd::BPF_MAP_CREATE, |attributes| {
            // SAFETY: the union holds only integers.
            let map = unsafe { &mut attributes.__bindgen_anon_1 };
            (map.map_type, map.max_entries, map.map_flags) = (kind as u32, entries, flags);
            (map.key_size, map.value_size) = (size_of::<K>() as u32, size_of::<V>() as u32);
        })
        .map(Self::new)
    }

    /// False if the key is absent.
    fn element(&self, command: bpf_cmd, key: Option<&K>, other: u64) -> io::Result<bool> {
        let result = call(command, |attributes| {
            attributes.__bindgen_anon_2.map_fd = number(self);
            attributes.__bindgen_anon_2.key = key.map_or(0, |key| std::ptr::from_ref(key) as u64);
            attributes.__bindgen_anon_2.__bindgen_anon_1.value = other;
        });
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub(crate) fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        let found = self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, Some(key), &raw mut value as u64)?;
        Ok(found.then_some(value))
    }

    pub(crate) fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, Some(key), std::ptr::from_ref(value) as u64)
            .map(drop)
    }

    pub(crate) fn remove(&self, key: &K) -> io::Result<bool> {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(key), 0)
    }

    /// May repeat keys if others are removed meanwhile.
    pub(crate) fn keys(&self) -> io::Result<Vec<K>> {
        let (mut keys, mut next) = (Vec::new(), K::zeroed());
        while self.element(bpf_cmd::BPF_MAP_GET_NEXT_KEY, keys.last(), &raw mut next as u64)? {
            keys.push(next);
        }
        Ok(keys)
    }

    pub(crate) fn remove_where(&self, unwanted: impl Fn(&K) -> bool) -> io::Result<()> {
        self.keys()?
            .iter()
            .filter(|key| unwanted(key))
            .try_for_each(|key| self.remove(key).map(drop))
    }
}
