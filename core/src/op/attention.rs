//! Attention.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Bias, Handle, Tensor, Text};

/// Attention forward, over the pairs that the plan keeps.
///
/// ```text
/// product = scale * q_i . k_j
/// score   = (softcap * tanh(product / softcap), or product with no softcap) + dense + alibi
/// largest = the maximum of the row's kept scores and its sink
/// sum     = exp(sink - largest) + the sum over kept j of exp(score - largest)
/// out_i   = the sum over kept j of exp(score - largest) / sum * v_j
/// ```
///
/// `q`, `k` and `v` are all `F32`, all `F16` or all `BF16`, and all else is computed in `f32`. The
/// result repeats bit for bit. Every size is under 2³¹, and only `keys` and `pages` may be zero.
///
/// **Masking** is a selection: what is masked has no effect, even NaN or infinity in `k`, `v` or the
/// bias. A pair whose [bias](Bias) is minus infinity is masked too. A row that keeps no pair, such as
/// one past its entry's length, has an output of zero, whatever `q` holds. Its statistics are
/// `(sink, 1)`, or `(-inf, 0)` if its sink is absent or minus infinity.
///
/// **Packed sequences** belong to the plan, which has checked them. Where its queries are packed, `q`
/// and every output have stride 0 on the batch axis, and query `i` of an entry lies at position
/// `start + i`. Positions from the entry's length on are another's, and are *neither read nor
/// written*. Packed keys do the same to `k` and `v`. The bias is always indexed by entry, `i` and `j`.
///
/// **Outputs** overlap neither themselves, each other nor an input, and the bytes between their
/// elements are left alone.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Attend {
    /// The size of this struct.
    pub size: u64,
    /// A plan last built for these queries and keys, whose batch is 1 or this one, and whose heads are
    /// 1, `kv_heads` or `heads`. It is not changed.
    pub plan: Handle,
    /// The word for faults. Only a call with a page table has one.
    pub faults: Address,
    /// The batch entries.
    pub batch: u64,
    /// The query heads, a multiple of `kv_heads`.
    pub heads: u64,
    /// The heads of `k` and `v`. Query head `h` uses `h / (heads / kv_heads)`.
    pub kv_heads: u64,
    /// The queries of each entry: the most, if they are packed.
    pub queries: u64,
    /// The keys of each entry: the most, if they are packed or paged.
    pub keys: u64,
    /// The features of `q` and `k`, up to 256.
    pub head_size: u64,
    /// The features of `v` and `out`, up to 256.
    pub value_size: u64,
    /// The factor on each product, finite and of any sign.
    pub scale: f32,
    /// The bound on each product, a positive normal number, or zero for none. It may be far larger
    /// than the products, so `tanh` must keep its relative accuracy near zero.
    pub softcap: f32,
    /// A sum of [`Self::PACKED_QUERIES`] and [`Self::PACKED_KEYS`], as the plan was built.
    pub flags: u64,
    /// `[batch, heads, queries, head_size]`.
    pub q: Tensor,
    /// `[batch, kv_heads, keys, head_size]`, or `[pages, kv_heads, page_size, head_size]`.
    pub k: Tensor,
    /// `[batch, kv_heads, keys, value_size]`, or `[pages, kv_heads, page_size, value_size]`.
    pub v: Tensor,
    /// Output: `[batch, heads, queries, value_size]`, in `F32` or the type of `q`.
    pub out: Tensor,
    /// Output: `[batch, heads, queries, 2]` of `F32`, or absent: each row's `largest`, then its `sum`.
    pub stats: Tensor,
    /// Output: `[batch, heads, queries]` of `F32`, or absent: `largest + ln(sum)`, which is minus
    /// infinity where `sum` is zero.
    pub lse: Tensor,
    /// `[heads]` of `F32`, or absent: a logit, neither scaled nor capped, that has no value. It is
    /// finite or minus infinity.
    pub sinks: Tensor,
    /// `[batch, keys / page_size rounded up]` of `I32` or `I64`, or absent. Key `j` of an entry is
    /// position `j % page_size` of page `page_table[entry, j / page_size]`. Keys are not packed too.
    ///
    /// The keys of a page that is not in `0..pages` are masked. That raises
    /// [`fault::PAGE`](super::fault::PAGE) exactly if the *plan* keeps a pair with one of them, so the
    /// numbers past an entry's length or behind its window may be anything.
    pub page_table: Tensor,
    /// The pages of `k` and `v`, if there is a page table.
    pub pages: u64,
    /// The keys of a page, if there is a page table: any positive number.
    pub page_size: u64,
    /// What is added to the scores.
    pub bias: Bias,
}

impl Attend {
    /// The queries of all entries lie end to end.
    pub const PACKED_QUERIES: u64 = 1;
    /// The keys of all entries lie end to end.
    pub const PACKED_KEYS: u64 = 2;
}

/// The gradients of an [`Attend`], over the pairs that it keeps. With the names given there:
///
/// ```text
/// p      = exp(min(score - largest, 0)) / sum, or 0 if the pair is masked or sum is 0
/// delta  = dout_i . out_i
/// dscore = p * (dout_i . v_j - delta)
/// dprod  = dscore * (1 - tanh(product / softcap)², or 1 with no softcap)
///
/// dq_i = sum of scale * dprod * k_j      dv_j  = sum of p * dout_i
/// dk_j = sum of scale * dprod * q_i      dbias = sum of dscore
/// dsinks = sum of -exp(sink - largest) / sum * delta, over the rows within the lengths whose sum is not 0
/// ```
///
/// `out` and `stats` are taken as given. They may be those of a [`Merge`] over more keys, and the
/// gradients are then these keys' share.
///
/// Each gradient is optional, and at least one is present; with no keys, only `dsinks` is. Each is
/// overwritten, never added to: every element is written, with zero where no kept pair reaches it.
/// The exception is that of [`Attend`]: packed positions outside every entry's length are left alone.
/// Gradients are in `F32` or the type of `q`, each for itself, are summed in `f32`, and overlap
/// nothing.
///
/// Nothing past an entry's lengths has an effect, even NaN in any input; nor has the bias of a masked
/// pair. Within the lengths, `q`, `k`, `v`, `out` and `dout` may be taken to be finite.
///
/// Scratch is linear in the lengths, but for one `f32` copy of each gradient.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AttendBackward {
    /// The size of this struct.
    pub size: u64,
    /// The host address of the forward operation, which [`Self::forward`] reads. Here its `out` and
    /// `stats` are inputs, with any strides. It has no `lse` and no page table.
    pub forward: u64,
    /// [`Self::DETERMINISTIC`], or zero.
    pub flags: u64,
    /// The gradient of `out`, in its shape: `F32` or the type of `q`.
    pub dout: Tensor,
    /// Output: `[batch, heads, queries, head_size]`, packed as `q` is.
    pub dq: Tensor,
    /// Output: `[batch, kv_heads, keys, head_size]`, packed as `k` is. It is summed over the query
    /// heads of each KV head, and never over entries, even if they share `k`.
    pub dk: Tensor,
    /// Output: `[batch, kv_heads, keys, value_size]`, like `dk`.
    pub dv: Tensor,
    /// Output: `[heads]` of `F32`. Present only with sinks.
    pub dsinks: Tensor,
    /// Output: `[dbias_batch, dbias_heads, dbias_queries, keys]`, summed over what those sizes
    /// broadcast to. Present only with a dense bias, which may repeat along more axes than this does.
    pub dbias: Tensor,
    /// `batch` or 1.
    pub dbias_batch: u64,
    /// `heads`, `kv_heads` or 1. Query head `h` adds to `h / (heads / dbias_heads)`.
    pub dbias_heads: u64,
    /// `queries` or 1.
    pub dbias_queries: u64,
}

impl AttendBackward {
    /// The gradients must repeat bit for bit on one device, whatever its threads.
    pub const DETERMINISTIC: u64 = 1;

    /// The forward operation. It is held by address so that both structs can grow.
    ///
    /// # Safety
    /// This operation is being submitted.
    pub unsafe fn forward(&self) -> crate::Result<Attend> {
        // SAFETY: the address is valid for as long as `submit` runs.
        unsafe { crate::sized::read(self.forward as *const Attend, "AttendBackward.forward") }
    }
}

/// Says which kernels an [`Attend`] or an [`AttendBackward`] would run on, and why. It queues nothing.
///
/// The path depends on neither the outputs nor what any array holds. A backend may lack this operation.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ChoosePath {
    /// The size of this struct.
    pub size: u64,
    /// The host address of the forward operation, which [`Self::forward`] reads. It has no outputs and
    /// no word for faults.
    pub forward: u64,
    /// To ask about backward, its [`dout`](AttendBackward::dout). Otherwise absent.
    pub dout: Tensor,
    /// *Out*: the path's name: one word in lower case, other than `none` and `unknown`.
    pub name: Text<32>,
    /// *Out*: why the call takes it and no faster one, for people.
    pub reason: Text<256>,
}

impl ChoosePath {
    /// The forward operation.
    ///
    /// # Safety
    /// This operation is being submitted.
    pub unsafe fn forward(&self) -> crate::Result<Attend> {
        // SAFETY: the address is valid for as long as `submit` runs.
        unsafe { crate::sized::read(self.forward as *const Attend, "ChoosePath.forward") }
    }
}

/// Joins two results of [`Attend`] over disjoint sets of keys, row by row.
///
/// ```text
/// largest = the maximum of the parts' largest
/// weight  = a part's sum * exp(its largest - largest)
/// sum     = weight_a + weight_b
/// out     = weight_a / sum * a + weight_b / sum * b
/// ```
///
/// A part whose sum is zero is left out, whatever its `largest` and its values are. If both are, the
/// row is zero and its statistics are `(-inf, 0)`. Every size is positive and under 2³¹. The result
/// repeats bit for bit.
///
/// `out` may be exactly `a`, and `stats` exactly `a_stats`, so a row's statistics are all read before
/// any is written. Outputs overlap nothing else.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Merge {
    /// The size of this struct.
    pub size: u64,
    /// The batch entries.
    pub batch: u64,
    /// The heads.
    pub heads: u64,
    /// The queries of each entry.
    pub queries: u64,
    /// The features of a row, up to 256.
    pub value_size: u64,
    /// `[batch, heads, queries, value_size]` of `F32`, `F16` or `BF16`.
    pub a: Tensor,
    /// `[batch, heads, queries, 2]` of `F32`.
    pub a_stats: Tensor,
    /// Like `a`, in a type of its own.
    pub b: Tensor,
    /// Like `a_stats`.
    pub b_stats: Tensor,
    /// Output: like `a`, in a type of its own.
    pub out: Tensor,
    /// Output: as [`Attend::stats`], or absent.
    pub stats: Tensor,
    /// Output: as [`Attend::lse`], or absent.
    pub lse: Tensor,
}
