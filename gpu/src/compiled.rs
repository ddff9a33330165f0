//! What a driver has compiled so far.

use std::collections::HashMap;
use std::sync::Arc;

use hashaccel_core::Result;
use hashaccel_shaders::Variant;
use parking_lot::Mutex;

/// A `T` for each kernel variant, made on first use.
///
/// Each has a lock of its own, so that compiling one holds up no launch of another.
pub struct Compiled<T>(Mutex<HashMap<Variant, Arc<Mutex<Option<T>>>>>);

impl<T> Default for Compiled<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Compiled<T> {
    /// What `read` takes from the variant's `T`. A failure to `compile` is not kept.
    pub fn get<R>(
        &self,
        variant: Variant,
        compile: impl FnOnce() -> Result<T>,
        read: impl FnOnce(&T) -> R,
    ) -> Result<R> {
        let slot = self.0.lock().entry(variant).or_default().clone();
        let mut slot = slot.lock();
        Ok(read(match &mut *slot {
            Some(made) => made,
            empty => empty.insert(compile()?),
        }))
    }

    /// Takes out all that was made.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.0.get_mut().drain().filter_map(|(_, slot)| slot.lock().take())
    }
}
