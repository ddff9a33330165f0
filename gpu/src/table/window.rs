//! Where a chunk's keys and values are. With a window, they are packed there first, over the last chunk's.

use hashaccel_core::op::{Insert, Window};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::table::Chunk;

use super::Table;
use super::chunk::Rows;
use crate::rows::pack;
use crate::stream::Passes;

impl Table {
    /// These rows of an insert, and their values.
    pub(super) unsafe fn load(
        &self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
    ) -> Result<(Chunk, Address)> {
        let values = (op.values, self.spec.payload_bytes.into());
        // SAFETY: the caller's promise.
        unsafe {
            let keys = self.load_keys(passes, &op.window, op.keys, rows)?;
            let values = op.window.values(values, rows.range(), |op| pack(passes, op))?;
            Ok((Chunk { keys, ..self.chunk(rows, 0, op.ids, op.id_type) }, values))
        }
    }

    pub(super) unsafe fn load_keys(
        &self,
        passes: &mut Passes<'_>,
        window: &Window,
        keys: Address,
        rows: Rows,
    ) -> Result<Address> {
        // SAFETY: the caller's promise.
        unsafe {
            window.keys((keys, self.spec.key_bytes.into()), rows.range(), |op| pack(passes, op))
        }
    }
}
