// What backward notes down for each query before it starts. See `RowNotes` in Rust.

// The places in a query's quad.
#define NOTE_PEAK 0u
#define NOTE_NORMALIZER 1u
#define NOTE_DELTA 2u

FN u64 note_index(RowNotes notes, Bounds bounds, u32 entry, u32 head, u32 query) {
  return head * notes.head_step + entry * notes.entry_step + bounds.q_start + query;
}
