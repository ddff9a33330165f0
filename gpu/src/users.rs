//! The order of the work on one table or plan, between streams.

use std::sync::{Arc, Weak};

use hashaccel_core::{Handle, Result};

use crate::stream::{Passes, Stream};

/// Keeps the work on one table or plan in the order of its submission. Reads may overlap.
///
/// Recorded work takes no part: whoever runs it orders it.
#[derive(Default)]
pub struct Users {
    /// The stream of the last write. It is kept alive, so that readers wait for nothing else.
    writer: Option<Arc<Stream>>,
    /// The other streams that have read since.
    readers: Vec<Weak<Stream>>,
    /// Whether any was destroyed, and has left `readers`.
    has_retired_readers: bool,
}

impl Users {
    pub fn before_read(&mut self, passes: &Passes<'_>) -> Result<()> {
        let stream: &Arc<Stream> = passes;
        let writer = self.writer.iter().map(Arc::as_ptr);
        let mut users = writer.chain(self.readers.iter().map(Weak::as_ptr));
        if passes.is_recording || users.any(|user| user == Arc::as_ptr(stream)) {
            return Ok(());
        }
        self.writer.iter().try_for_each(|writer| follow(stream, writer.handle))?;
        let count = self.readers.len();
        self.readers.retain(|reader| reader.strong_count() > 0);
        self.has_retired_readers |= self.readers.len() < count;
        self.readers.push(Arc::downgrade(stream));
        Ok(())
    }

    pub fn before_write(&mut self, passes: &Passes<'_>) -> Result<()> {
        if passes.is_recording {
            return Ok(());
        }
        let stream: &Arc<Stream> = passes;
        self.writer.iter().try_for_each(|writer| follow(stream, writer.handle))?;
        for reader in &self.readers {
            match reader.upgrade() {
                Some(reader) => follow(stream, reader.handle)?,
                None => self.has_retired_readers = true,
            }
        }
        if self.has_retired_readers {
            follow(stream, stream.device.retired)?;
        }
        *self = Self { writer: Some(stream.clone()), ..Self::default() };
        Ok(())
    }
}

fn follow(stream: &Stream, earlier: Handle) -> Result<()> {
    if stream.handle == earlier {
        return Ok(());
    }
    // SAFETY: the callers hold the owner of `earlier`.
    unsafe { stream.device.launcher.order(stream.handle, earlier) }
}
