// One tile of 64 rows and 64 keys: where its operands lie, which pairs it keeps, and their scores.
//
// A row is a query of one head. Where queries are few, a tile has those of several heads, query by
// query. A team holds 4 adjacent rows. For those, lane `l` holds keys `4l … 4l + 3` and the four
// that are 32 further on. Every function with a barrier is called by the whole workgroup.

#define EACH_ROW(r) UNROLLED(r, 4u)
#define EACH_HALF(i) UNROLLED(i, 2u)

// The address of each row and key in each operand, or zero if it is not to be read.
#define Q_ROWS 0u
#define DOUT_ROWS TILE
#define K_ROWS (2u * TILE)
#define V_ROWS (3u * TILE)
SHARED u64 operand_rows[4u * TILE];
// Each key's number in its sequence.
SHARED u32 key_numbers[TILE];
// The kept keys of each row, in two words.
SHARED u32 kept_words[THREADS];
// The keys whose row of V is not finite, likewise.
SHARED u32 tainted_words[2];

// A number for each of a thread's pairs. Half `i` of row `r` is at `4 * i + r`.
struct Pairs {
  f32x4 quads[8];
};

// A set of a thread's pairs is a word, with a byte for each row.
FN u32 pair_bit(u32 r, u32 i, u32 j) { return 1u << (8u * r + 4u * i + j); }
#define IN_EVERY_ROW 0x01010101u

// A thread's byte, out of the two words that have a bit for each key.
FN u32 own_keys(u32 low, u32 high) {
  return ((low >> (4u * lane)) & 15u) | (((high >> (4u * lane)) & 15u) << 4);
}

FN u32 key_of(u32 i, u32 j) { return 32u * i + 4u * lane + j; }

// What a tile holds. The rows and keys that exist come first.
struct Opened {
  u32 rows;
  u32 keys;
  u32 kept;
};

FN void locate_row(Call call, Tile tile, u32 row, bool exists) {
  u32 head = head_of(call.sweep, tile, row);
  u32 position = tile.bounds.q_start + query_of(call.sweep, tile, row);
  operand_rows[Q_ROWS + row] = exists ? row_of(call.q, tile.entry, head, position) : u64(0);
  operand_rows[DOUT_ROWS + row] = exists ? row_of(call.dout, tile.entry, head, position) : u64(0);
}

FN void locate_key(Call call, Tile tile, u32 place, bool is_paged) {
  u32 key = tile.piece.key_tile * TILE + place;
  if (tile.piece.state == GATHERED && place < tile.piece.keys)
    key = load_u32(tile.piece.list + 4u * place);
  bool exists = place < tile.piece.keys && key < tile.bounds.keys;
  u32 outer = tile.entry, head = tile.head / call.heads_per_kv;
  u32 position = tile.bounds.kv_start + key;
  if (exists && is_paged) {
    u64 page = u64(load_integer(call.page_table, tile.entry, key / call.page_size));
    exists = page < call.pages;
    outer = u32(page);
    position = key % call.page_size;
  }
  key_numbers[place] = key;
  operand_rows[K_ROWS + place] = exists ? row_of(call.k, outer, head, position) : u64(0);
  operand_rows[V_ROWS + place] = exists ? row_of(call.v, outer, head, position) : u64(0);
}

// Masks the keys whose page is out of range. That is a fault if any is kept.
FN void drop_lost_keys(Call call, INOUT(u32) kept) {
  u32 lost = 0u;
  EACH_HALF(i)
    EACH_OF_FOUR(j) {
      if (operand_rows[K_ROWS + key_of(i, j)] == u64(0)) lost |= IN_EVERY_ROW * pair_bit(0u, i, j);
    }
  if ((kept & lost) != 0u) atomic_or(call.faults, PAGE_FAULT);
  kept &= ~lost;
}

// Fills the tables above, for a tile that is not empty.
FN Opened open_tile(Call call, Tile tile, bool is_paged) {
  Opened opened;
  opened.rows = tile_length(tile.query_tile, tile.bounds.queries) * call.sweep.tile_heads;
  opened.keys = tile.piece.keys;

  barrier();
  u32 place = thread_index % TILE, row = thread_index / 2u, kept = 0u;
  if (thread_index < TILE) {
    locate_row(call, tile, place, place < opened.rows);
  } else {
    locate_key(call, tile, place, is_paged);
  }
  if (row < opened.rows) {
    kept = kept_keys(call.plan, tile.bounds, tile.plan_entry, tile.plan_head,
                     query_of(call.sweep, tile, row), tile.piece, thread_index % 2u);
  }
  kept_words[thread_index] = kept;
  if (thread_index < 2u) tainted_words[thread_index] = 0u;
  barrier();

  opened.kept = 0u;
  EACH_ROW(r) {
    u32 first = 2u * (4u * team + r);
    opened.kept |= own_keys(kept_words[first], kept_words[first + 1u]) << (8u * r);
  }
  if (is_paged) drop_lost_keys(call, opened.kept);
  return opened;
}

// A loop over a thread's rows that is not unrolled works on the first, and then turns them. That
// keeps the code short, and the pairs in registers.
FN void turn_rows(INOUT(Pairs) pairs) {
  EACH_HALF(i) {
    f32x4 first = pairs.quads[4u * i];
    UNROLLED(r, 3u) pairs.quads[4u * i + r] = pairs.quads[4u * i + r + 1u];
    pairs.quads[4u * i + 3u] = first;
  }
}

// Caps the first row's products.
FN void cap_row(Scoring scoring, INOUT(Pairs) scores) {
  if (is_zero(scoring.softcap)) return;
  EACH_HALF(i)
    EACH_OF_FOUR(j) scores.quads[4u * i][j] = soft_cap(scoring, scores.quads[4u * i][j]);
}

// Adds its bias to the first row, which is the thread's row `r`, and drops the pairs that it masks.
FN void bias_row(Call call, Tile tile, u32 r, INOUT(Pairs) scores, INOUT(u32) kept) {
  if (!has_bias(call.scoring)) return;
  u32 row = 4u * team + r;
  QueryBias bias = bias_of(call.scoring, tile.bounds, tile.entry, head_of(call.sweep, tile, row),
                           query_of(call.sweep, tile, row));
  EACH_HALF(i)
    EACH_OF_FOUR(j) {
      bool is_kept = (kept & pair_bit(r, i, j)) != 0u;
      u32 key = key_numbers[key_of(i, j)];
      scores.quads[4u * i][j] = add_bias(call.scoring, bias, key, scores.quads[4u * i][j], is_kept);
      if (!is_kept) kept &= ~pair_bit(r, i, j);
    }
}
