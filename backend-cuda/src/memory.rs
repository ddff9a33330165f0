//! Allocations, and frees that follow the queued work without waiting for it.
//!
//! `cuMemFree` may wait for the whole device. So memory comes from a pool of our own, and goes back
//! on a stream that is made to follow all the others. A card that has no pools keeps freed memory
//! until a caller has waited anyway, or memory runs short. A caller's allocator gets memory back at
//! the first allocation, free or wait after its work is done.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute, CUmemPoolHandle_st, CUmemPoolProps, CUresult,
};
use hashaccel_core::foreign::Allocator;
use hashaccel_core::{Address, ErrorKind, Result, ensure, error};
use parking_lot::Mutex;

use crate::context::{Context, Raw};
use crate::driver::{
    cuMemAlloc_v2, cuMemAllocFromPoolAsync, cuMemFree_v2, cuMemFreeAsync, cuMemPoolCreate,
    cuMemPoolDestroy, cuMemPoolSetAttribute, cuMemPoolTrimTo,
};
use crate::stream::{Event, Stream};

/// The pool keeps up to one part in this many of the card's memory idle, for the next allocations.
const IDLE_SHARE: u64 = 32;

/// The device's memory.
pub struct Memory {
    context: Arc<Context>,
    pool: Option<Pool>,
    /// The caller's, in place of a pool.
    allocator: Option<Allocator>,
    /// Carries nothing but allocations, so waiting for it waits for no kernel.
    allocations: Stream,
    /// Follows every user up to the last free.
    frees: Stream,
    state: Mutex<State>,
}

struct State {
    /// The streams whose work may use memory.
    users: Vec<Arc<Stream>>,
    /// For [`Memory::follow`].
    relay: Event,
    sizes: HashMap<Address, u64>,
    /// The sum of `sizes`.
    used: u64,
    /// What no pool has taken back. The older batch takes no more, or busy threads could put its
    /// event off for ever.
    retired: [Retired; 2],
}

/// Allocations and their bytes, to be freed once `last_free` is reached.
struct Retired {
    blocks: Vec<(Address, u64)>,
    last_free: Event,
}

struct Pool {
    raw: Raw<CUmemPoolHandle_st>,
    context: Arc<Context>,
}

impl Memory {
    /// Starts with nothing allocated.
    pub fn new(context: &Arc<Context>, allocator: Option<Allocator>) -> Result<Self> {
        let wants_pool = context.device.has_pools && allocator.is_none();
        let batch =
            || Event::new(context).map(|last_free| Retired { blocks: Vec::new(), last_free });
        Ok(Self {
            context: context.clone(),
            pool: wants_pool.then(|| Pool::new(context)).transpose()?,
            allocator,
            allocations: Stream::new(context)?,
            frees: Stream::new(context)?,
            state: Mutex::new(State {
                users: Vec::new(),
                relay: Event::new(context)?,
                sizes: HashMap::new(),
                used: 0,
                retired: [batch()?, batch()?],
            }),
        })
    }

    /// Makes frees follow the work of `stream`.
    pub fn add_user(&self, stream: Arc<Stream>) {
        self.state.lock().users.push(stream);
    }

    /// Forgets a stream that gets no more work. Frees still follow the work that it has.
    pub fn remove_user(&self, stream: &Stream) {
        let mut state = self.state.lock();
        if self.follow(&state, stream).is_ok() {
            state.users.retain(|user| !std::ptr::eq(&**user, stream));
        }
    }

    /// Allocates memory that any stream may use at once. When it runs short, waits for the frees.
    pub fn allocate(&self, bytes: u64) -> Result<Address> {
        let total = self.context.device.memory;
        ensure!(
            bytes <= total,
            OutOfMemory,
            "cannot allocate {bytes} bytes: this CUDA device's memory is limited to {total} bytes"
        );
        let address = match self.try_allocate(bytes)? {
            Some(address) => address,
            None => {
                self.frees.wait()?;
                self.collect();
                self.pool.iter().try_for_each(Pool::trim)?;
                self.try_allocate(bytes)?.ok_or_else(|| {
                    error!(
                        OutOfMemory,
                        "cannot allocate {bytes} bytes: too little is free of this CUDA device's \
                         memory, which is limited to {total} bytes"
                    )
                })?
            }
        };
        let ready = if self.allocator.is_some() { Ok(()) } else { self.allocations.wait() };
        let mut state = self.state.lock();
        state.sizes.insert(address, bytes);
        state.used += bytes;
        self.limit_idle_memory(&state);
        if ready.is_err() && self.follow(&state, &self.allocations).is_ok() {
            drop(state);
            self.free(address);
        }
        ready.map(|()| address)
    }

    /// Frees an allocation once the work queued so far, on any stream, is done.
    pub fn free(&self, address: Address) {
        let mut state = self.state.lock();
        // What a failed device holds is freed when it closes.
        if self.follow_all(&state).is_err() {
            return;
        }
        let Some(bytes) = state.sizes.remove(&address) else { return };
        state.used -= bytes;
        self.limit_idle_memory(&state);
        // SAFETY: the allocation is alive, and `frees` follows every use of it.
        let to_pool = |frees| unsafe { cuMemFreeAsync(address, frees) };
        if self.pool.is_none() || self.frees.queue("free memory", to_pool).is_err() {
            let [older, newer] = &mut state.retired;
            let batch = if older.blocks.is_empty() { older } else { newer };
            // If this fails, so has the device, and no event counts as reached.
            let _ = batch.last_free.record(&self.frees);
            batch.blocks.push((address, bytes));
        }
        drop(state);
        if self.allocator.is_some() {
            self.collect();
        }
    }

    /// Releases the freed memory that no pool has taken back, if no work uses it any more.
    pub fn collect(&self) {
        for _ in 0..2 {
            let mut state = self.state.lock();
            let [older, newer] = &mut state.retired;
            if older.blocks.is_empty() || !older.last_free.is_reached() {
                return;
            }
            let blocks = std::mem::take(&mut older.blocks);
            std::mem::swap(older, newer);
            drop(state);
            for (address, bytes) in blocks {
                // SAFETY: the allocation is alive, and every use of it is done.
                unsafe { self.give_back(address, bytes) };
            }
        }
    }

    /// # Safety
    /// The allocation is not in use, and is not used again.
    unsafe fn give_back(&self, address: Address, bytes: u64) {
        // SAFETY: the caller's promise, and an allocator outlives its device.
        self.context.release(|| unsafe {
            let Some(Allocator { context, free, .. }) = self.allocator else {
                return cuMemFree_v2(address);
            };
            free.into_iter().for_each(|free| free(context, address, bytes));
            CUresult::CUDA_SUCCESS
        });
    }

    fn ask_caller(&self, allocator: Allocator, bytes: u64) -> Result<Option<Address>> {
        self.collect();
        let (Allocator { context, allocate, .. }, mut address) = (allocator, 0);
        self.context.call("allocate memory", || {
            // SAFETY: an allocator outlives its device.
            address = allocate.map_or(0, |allocate| unsafe { allocate(context, bytes) });
            CUresult::CUDA_SUCCESS
        })?;
        if !address.is_multiple_of(64) {
            // SAFETY: nothing has seen the address.
            unsafe { self.give_back(address, bytes) };
            return Err(error!(
                InvalidArgument,
                "the allocator gave {address:#x}; its addresses must be multiples of 64"
            ));
        }
        Ok((address != 0).then_some(address))
    }

    /// Waits until no stream has work, not even one that has been destroyed, and frees what is left.
    pub fn close(&mut self) {
        self.context.forget_failure();
        let followed = self.follow_all(&self.state.lock());
        let waited =
            followed.and_then(|()| self.allocations.wait()).and_then(|()| self.frees.wait());
        if waited.is_err() {
            self.context.lose_track();
        }
        if !self.context.may_be_busy() {
            let State { sizes, retired, .. } = &mut *self.state.lock();
            let retired = retired.iter_mut().flat_map(|batch| batch.blocks.drain(..));
            for (address, bytes) in sizes.drain().chain(retired) {
                // SAFETY: the allocation is alive, and no work is left.
                unsafe { self.give_back(address, bytes) };
            }
        }
    }

    /// `None` if memory is short.
    fn try_allocate(&self, bytes: u64) -> Result<Option<Address>> {
        if let Some(allocator) = self.allocator {
            return self.ask_caller(allocator, bytes);
        }
        let (bytes, stream) = (bytes as usize, self.allocations.raw.0);
        // SAFETY: the handles are alive, and both calls write the address.
        let address = unsafe {
            self.context.make("allocate memory", |out| match &self.pool {
                Some(pool) => cuMemAllocFromPoolAsync(out, bytes, pool.raw.0, stream),
                None => cuMemAlloc_v2(out, bytes),
            })
        };
        match address {
            Ok(address) => Ok(Some(address)),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn follow_all(&self, state: &State) -> Result<()> {
        state.users.iter().try_for_each(|user| self.follow(state, user))
    }

    fn follow(&self, state: &State, user: &Stream) -> Result<()> {
        self.frees.follow(user, &state.relay)
    }

    /// At each wait, a pool returns idle memory until all that it holds is under its threshold.
    fn limit_idle_memory(&self, state: &State) {
        if let Some(pool) = &self.pool {
            let threshold = state.used + self.context.device.memory / IDLE_SHARE;
            let _ = pool.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold);
        }
    }
}

impl Pool {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: CUmemLocation {
                type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.device.ordinal,
            },
            // SAFETY: zero is a value of every field, and the required one of those left.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the call writes the handle.
        let raw =
            unsafe { context.make("make a memory pool", |out| cuMemPoolCreate(out, &properties)) }?;
        let pool = Self { raw: Raw(raw), context: context.clone() };
        // Or else the driver could reuse memory that is still busy, and make the allocation wait.
        pool.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0i32)?;
        Ok(pool)
    }

    fn set<T>(&self, attribute: CUmemPool_attribute, mut value: T) -> Result<()> {
        // SAFETY: the pool is alive, and both callers pass their attribute's type.
        self.context.call("set up a memory pool", || unsafe {
            cuMemPoolSetAttribute(self.raw.0, attribute, (&raw mut value).cast())
        })
    }

    fn trim(&self) -> Result<()> {
        // SAFETY: the pool is alive.
        self.context.call("trim a memory pool", || unsafe { cuMemPoolTrimTo(self.raw.0, 0) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and not used again.
        self.context.release(|| unsafe { cuMemPoolDestroy(self.raw.0) });
    }
}
