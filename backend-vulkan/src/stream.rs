//! Submitting commands, and waiting for them.
//!
//! All streams share one queue, on which each command waits for all before it. So streams need no
//! ordering between them, and a point in the device's work is one number: a [`Serial`].

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use ash::prelude::VkResult;
use ash::vk;
use hashaccel_core::{Error, ErrorKind, Result};
use hashaccel_gpu::refused_work;
use parking_lot::{Mutex, MutexGuard};

use crate::context::Context;
use crate::error::{During, failure};
use crate::validation;

/// A submission's number, from 1. The queue's timeline semaphore reaches it when that is done.
pub type Serial = u64;

/// A caller that is this many submissions ahead of the device waits for it.
const MAX_IN_FLIGHT: usize = 1024;

/// How often a wait looks whether another thread has found the device lost.
const WAIT_SLICE_NANOSECONDS: u64 = 500_000_000;

/// How long a wait lasts while other threads may be waiting for their turn.
const TURN_NANOSECONDS: u64 = 1_000_000;

/// The device's queue.
pub struct Queue {
    context: Arc<Context>,
    timeline: vk::Semaphore,
    /// Under validation, threads take turns to read the timeline or wait for it. Layer 1.3.239 notes
    /// either under a lock that readers share, and can crash if two do so at once.
    turn: Option<Mutex<()>>,
    recorder: Mutex<Recorder>,
    submitted: AtomicU64,
    lost: OnceLock<Error>,
}

/// What Vulkan lets only one thread use at a time.
struct Recorder {
    queue: vk::Queue,
    pool: vk::CommandPool,
    /// Every command buffer with its last submission, oldest first.
    buffers: VecDeque<(Serial, vk::CommandBuffer)>,
}

impl Queue {
    /// Takes over the context's queue.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let family = context.device.queue_family;
        // SAFETY: the context was made with this queue.
        let queue = unsafe { context.get_device_queue(family, context.device.queue_index) };
        let recorder = Recorder { queue, pool: vk::CommandPool::null(), buffers: VecDeque::new() };
        let mut this = Self {
            context,
            timeline: vk::Semaphore::null(),
            turn: validation::requested().then(Mutex::default),
            recorder: Mutex::new(recorder),
            submitted: AtomicU64::new(0),
            lost: OnceLock::new(),
        };
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(family).flags(
            vk::CommandPoolCreateFlags::TRANSIENT
                | vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER,
        );
        // SAFETY: timeline semaphores are enabled. After a failure, `drop` destroys what was made.
        unsafe {
            this.timeline =
                this.context.create_semaphore(&semaphore, None).during("make a semaphore")?;
            this.recorder.get_mut().pool =
                this.context.create_command_pool(&pool, None).during("make a command pool")?;
        }
        Ok(this)
    }

    /// Submits what `record` records, to run after all that was submitted before.
    ///
    /// A submission holds one launch or copy, which keeps it short for the driver's watchdog.
    pub fn submit(&self, record: &dyn Fn(vk::CommandBuffer)) -> Result<Serial> {
        // A refusal has no effect, and the work in flight may hold the memory that the driver lacks.
        // On a lost device, the wait fails.
        self.submit_once(record)
            .or_else(|_| self.wait(self.submitted()).and_then(|()| self.submit_once(record)))
    }

    fn submit_once(&self, record: &dyn Fn(vk::CommandBuffer)) -> Result<Serial> {
        let mut recorder = self.recorder.lock();
        let commands = self.idle_buffer(&mut recorder)?;
        let serial = self.submitted() + 1;
        let (buffers, semaphores, serials) = ([commands], [self.timeline], [serial]);
        let mut signal =
            vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&serials);
        let submission = vk::SubmitInfo::default()
            .command_buffers(&buffers)
            .signal_semaphores(&semaphores)
            .push_next(&mut signal);
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the buffer is idle, and the lock gives this thread its pool and the queue.
        let result = unsafe {
            self.context.begin_command_buffer(commands, &begin).and_then(|()| {
                wait_for_earlier_commands(&self.context, commands);
                record(commands);
                self.context.end_command_buffer(commands)?;
                self.context.queue_submit(recorder.queue, &[submission], vk::Fence::null())
            })
        };
        if result.is_ok() {
            self.submitted.store(serial, Ordering::Release);
            recorder.buffers.push_back((serial, commands));
        } else {
            recorder.buffers.push_front((0, commands));
        }
        self.watch(result, "submit work").map(|()| serial)
    }

    /// The newest submission.
    pub fn submitted(&self) -> Serial {
        self.submitted.load(Ordering::Acquire)
    }

    /// The newest submission that is done.
    pub fn completed(&self) -> Result<Serial> {
        // SAFETY: the semaphore is a timeline.
        let reached =
            self.in_turn(|| unsafe { self.context.get_semaphore_counter_value(self.timeline) });
        // Some drivers release the waiters of a lost device by signalling the largest value.
        let reached = reached.and_then(|serial| match serial {
            Serial::MAX => Err(vk::Result::ERROR_DEVICE_LOST),
            _ => Ok(serial),
        });
        self.watch(reached, "finish the queued work")
    }

    /// Returns once a submission is done. It holds up no other thread meanwhile.
    pub fn wait(&self, serial: Serial) -> Result<()> {
        let (semaphores, serials) = ([self.timeline], [serial]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&serials);
        let slice = if self.turn.is_some() { TURN_NANOSECONDS } else { WAIT_SLICE_NANOSECONDS };
        while self.completed()? < serial {
            // SAFETY: the semaphore is a timeline.
            match self.in_turn(|| unsafe { self.context.wait_semaphores(&info, slice) }) {
                Err(vk::Result::TIMEOUT) => {}
                result => self.watch(result, "finish the queued work")?,
            }
        }
        Ok(())
    }

    fn in_turn<T>(&self, call: impl FnOnce() -> T) -> T {
        let _turn = self.turn.as_ref().map(Mutex::lock);
        call()
    }

    /// Recycles the oldest command buffer if it is done, or else makes one or waits for one.
    fn idle_buffer(&self, recorder: &mut MutexGuard<'_, Recorder>) -> Result<vk::CommandBuffer> {
        loop {
            let completed = self.completed()?;
            if let Some((_, idle)) = recorder.buffers.pop_front_if(|(used, _)| *used <= completed) {
                return Ok(idle);
            }
            if recorder.buffers.len() < MAX_IN_FLIGHT {
                let info = vk::CommandBufferAllocateInfo::default()
                    .command_pool(recorder.pool)
                    .command_buffer_count(1);
                // SAFETY: the lock gives this thread the pool.
                let buffers = unsafe { self.context.allocate_command_buffers(&info) };
                return Ok(self.watch(buffers, "make a command buffer")?[0]);
            }
            MutexGuard::unlocked(recorder, || self.wait(completed + 1))?;
        }
    }

    /// Once the device has failed, so does every call, with the first cause.
    pub fn watch<T>(&self, result: VkResult<T>, task: &str) -> Result<T> {
        match result.map_err(|code| failure(code, task)) {
            Err(error) if error.kind() == ErrorKind::DeviceFailed => {
                Err(self.lost.get_or_init(|| error).clone())
            }
            result => self.lost.get().cloned().map_or(result.map_err(refused_work), Err),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let recorder = self.recorder.get_mut();
        // SAFETY: after the wait the queue is idle or lost. Destroying a null handle does nothing.
        unsafe {
            let _ = self.context.queue_wait_idle(recorder.queue);
            self.context.destroy_command_pool(recorder.pool, None);
            self.context.destroy_semaphore(self.timeline, None);
        }
    }
}

/// Orders later kernels and copies after all earlier ones. Kernels reach memory by address, so
/// nothing narrower than all memory can be named.
///
/// # Safety
/// `commands` is being recorded by this thread.
pub unsafe fn wait_for_earlier_commands(device: &ash::Device, commands: vk::CommandBuffer) {
    use vk::AccessFlags as Access;
    let stages = vk::PipelineStageFlags::COMPUTE_SHADER | vk::PipelineStageFlags::TRANSFER;
    let writes = Access::SHADER_WRITE | Access::TRANSFER_WRITE;
    let barrier = vk::MemoryBarrier::default()
        .src_access_mask(writes)
        .dst_access_mask(writes | Access::SHADER_READ | Access::TRANSFER_READ);
    let flags = vk::DependencyFlags::empty();
    // SAFETY: the caller's promise.
    unsafe { device.cmd_pipeline_barrier(commands, stages, stages, flags, &[barrier], &[], &[]) };
}
