//! The launch of attention forward on Hopper, whose text is in `kernels/hopper`.

use std::ptr::from_ref;

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use hashaccel_core::op::Attend;
use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, DType, Handle, Result, Tensor};
use hashaccel_gpu::OwnForward;
use hashaccel_shaders::attention::Call;
use hashaccel_shaders::plan::TILE;
use hashaccel_shaders::{Kernel, Variant, own};

use crate::driver::cuTensorMapEncodeTiled;
use crate::launcher::Cuda;

/// The kernel, for sm_90a only. `layout.cuh` explains its constants.
pub static HOPPER: Kernel = own::forward(
    "attention_forward_hopper",
    384,
    &[("TYPE", &[DType::F16.0, DType::BF16.0]), ("WIDTH", &[64, 128, 256]), ("IS_RICH", &[0, 1])],
    &[
        include_str!("../kernels/hopper/instructions.cuh"),
        include_str!("../kernels/hopper/layout.cuh"),
        include_str!("../kernels/hopper/walk.cuh"),
        include_str!("../kernels/hopper/load.cuh"),
        include_str!("../kernels/hopper/weigh.cuh"),
        include_str!("../kernels/hopper/compute.cuh"),
        include_str!("../kernels/hopper/forward.cuh"),
    ],
);

/// A block goes through all its keys alone. Up to this many queries over at least this many keys,
/// most of its rows and most of the card would be idle.
const FEW_QUERIES: u64 = 16;
const MANY_KEYS: u64 = 1024;

/// As in `layout.cuh`. Drivers of CUDA 13 want tensor maps aligned like this.
#[repr(C, align(128))]
struct Parameter {
    k_map: CUtensorMap,
    v_map: CUtensorMap,
    own: own::OwnForward,
    has_maps: u32,
    pairs_heads: u32,
}

impl OwnForward for Cuda {
    fn name(&self) -> &'static str {
        "hopper"
    }

    fn refusal(&self, plan: &Layout, op: &Attend) -> Option<&'static str> {
        if op.queries <= FEW_QUERIES && op.keys >= MANY_KEYS {
            Some("it cannot split many keys among blocks, as few queries need")
        } else if blocks(plan, op) > self.context.device.groups.into() {
            Some("the call has more tiles of queries than a grid has blocks")
        } else {
            None
        }
    }

    fn variant(&self, op: &Attend) -> Variant {
        let width = op.head_size.max(op.value_size).next_power_of_two().max(64) as u32;
        let has_pair_bias = op.bias.dense.is_present() && op.bias.dense.strides[2] != 0;
        let is_rich = op.softcap != 0.0 || op.bias.alibi_slopes.is_present() || has_pair_bias;
        HOPPER.variant(&[op.q.dtype.0, width, is_rich.into()])
    }

    unsafe fn attend(&self, stream: Handle, _: Address, call: &Call, op: &Attend) -> Result<()> {
        let unset = CUtensorMap { opaque: [0; 16] };
        let has_maps =
            !op.page_table.is_present() && op.keys >= TILE.into() && [op.k, op.v].iter().all(maps);
        let mut parameter = Parameter {
            k_map: unset,
            v_map: unset,
            own: own::OwnForward {
                call: *call,
                result: op.out,
                stats: op.stats,
                lse: op.lse,
                sinks: op.sinks,
                heads: op.heads as u32,
                queries: op.queries as u32,
                is_packed: (op.flags & Attend::PACKED_QUERIES != 0).into(),
                reserved: 0,
            },
            has_maps: has_maps.into(),
            pairs_heads: pairs_heads(&call.plan, op).into(),
        };
        if has_maps {
            self.encode(&mut parameter.k_map, &op.k, op.head_size, op)?;
            self.encode(&mut parameter.v_map, &op.v, op.value_size, op)?;
        }

        let variant = self.variant(op);
        let blocks = blocks(&call.plan, op) as u32;
        // SAFETY: the caller's promise, and the parameter is the kernel's.
        unsafe {
            self.kernels.launch(self.stream(stream), variant, blocks, from_ref(&parameter).cast())
        }
    }
}

impl Cuda {
    /// Describes K or V to TMA, in swizzled boxes of a tile's keys and 64 features.
    fn encode(
        &self,
        map: &mut CUtensorMap,
        tensor: &Tensor,
        features: u64,
        op: &Attend,
    ) -> Result<()> {
        // Only the plan knows where packed keys end. The kernel asks for no box past a length.
        let keys = if op.flags & Attend::PACKED_KEYS != 0 { 1 << 31 } else { op.keys };
        let [entry, head, key, _] = tensor.strides.map(|stride| 2 * stride as u64);
        let axis = |size: u64, stride: u64| if stride == 0 { (1, key) } else { (size, stride) };
        let ((heads, head), (entries, entry)) = (axis(op.kv_heads, head), axis(op.batch, entry));
        let (sizes, strides) = ([features, keys, heads, entries], [key, head, entry]);
        // SAFETY: each array has as many axes as the call reads, and no element is read.
        self.context.call("describe the keys", || unsafe {
            cuTensorMapEncodeTiled(
                map,
                CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                4,
                tensor.address as _,
                sizes.as_ptr(),
                strides.as_ptr(),
                [64, TILE, 1, 1].as_ptr(),
                [1; 4].as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })
    }
}

/// The dynamic shared memory of any kernel's block. Only [`HOPPER`] has some: for Q, two buffers each
/// of K and V, and the rest.
pub fn shared_bytes(variant: Variant) -> u32 {
    if !std::ptr::eq(variant.kernel(), &HOPPER) {
        return 0;
    }
    let width = variant.constants()[1];
    let step_keys = if width <= 128 { 2 * TILE } else { TILE };
    2 * width * (2 * TILE + 4 * step_keys) + (16 << 10)
}

/// Whether a tensor map can hold its strides. If not, the kernel gathers its rows.
fn maps(tensor: &Tensor) -> bool {
    let [entry, head, key, _] = tensor.strides;
    key != 0 && [entry, head, key].iter().all(|stride| (0..1 << 39).contains(stride))
}

/// Two heads that share keys and a mask waste nothing in one block, as two tiles may.
fn pairs_heads(plan: &Layout, op: &Attend) -> bool {
    (op.heads / op.kv_heads.max(plan.shape.heads)).is_multiple_of(2)
}

fn blocks(plan: &Layout, op: &Attend) -> u64 {
    let tiles = u64::from(plan.query_tiles);
    let (heads, tiles) =
        if pairs_heads(plan, op) { (op.heads / 2, tiles) } else { (op.heads, tiles.div_ceil(2)) };
    (op.batch * heads).saturating_mul(tiles)
}
