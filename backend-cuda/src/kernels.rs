//! Each kernel variant's module, compiled and loaded on first use.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunc_st, CUfunction_attribute, CUmod_st};
use hashaccel_core::Result;
use hashaccel_gpu::Compiled;
use hashaccel_shaders::{ENTRY, Variant};

use crate::compiler::Compiler;
use crate::context::{Context, Raw};
use crate::driver::{
    cuFuncSetAttribute, cuLaunchKernel, cuModuleGetFunction, cuModuleLoadData, cuModuleUnload,
};
use crate::hopper::shared_bytes;
use crate::stream::Stream;

/// The loaded kernels.
pub struct Kernels {
    context: Arc<Context>,
    pub(crate) compiler: Compiler,
    modules: Compiled<Module>,
}

struct Module {
    raw: Raw<CUmod_st>,
    function: Raw<CUfunc_st>,
    context: Arc<Context>,
}

impl Kernels {
    /// Starts with nothing compiled.
    pub fn new(context: Arc<Context>, compiler: Compiler) -> Self {
        Self { context, compiler, modules: Compiled::default() }
    }

    /// The variant's function, which lives as long as `self`.
    pub fn get(&self, variant: Variant) -> Result<Raw<CUfunc_st>> {
        self.modules.get(variant, || self.compile(variant), |module| module.function)
    }

    /// Queues a launch.
    ///
    /// # Safety
    /// It keeps the rules of `Launcher::launch`, and `parameter` points to all of the kernel's.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        variant: Variant,
        groups: u32,
        parameter: *const u8,
    ) -> Result<()> {
        let (function, threads) = (self.get(variant)?.0, variant.kernel().threads);
        let mut parameters = [parameter.cast_mut().cast()];
        let (parameters, shared) = (parameters.as_mut_ptr(), shared_bytes(variant));
        // SAFETY: the caller's promise. The driver copies the parameter's bytes before it returns.
        stream.queue("launch a kernel", |stream| unsafe {
            cuLaunchKernel(
                function,
                groups,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream,
                parameters,
                null_mut(),
            )
        })
    }

    fn compile(&self, variant: Variant) -> Result<Module> {
        let image = self.compiler.image(&variant.to_string(), &variant.cuda())?;
        let (context, task) = (&self.context, &format!("load the kernel {variant}"));
        // The driver reads a cubin's ELF headers in place.
        let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(&image);
        // SAFETY: the image is whole, the first two calls write their handle, and the last takes one.
        unsafe {
            let raw = context.make(task, |out| cuModuleLoadData(out, aligned.as_ptr().cast()))?;
            let mut module =
                Module { raw: Raw(raw), function: Raw(null_mut()), context: context.clone() };
            module.function.0 =
                context.make(task, |out| cuModuleGetFunction(out, raw, ENTRY.as_ptr()))?;
            if let bytes @ 1.. = shared_bytes(variant) as i32 {
                let most = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                context.call(task, || cuFuncSetAttribute(module.function.0, most, bytes))?;
            }
            Ok(module)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if !self.context.may_be_busy() {
            // SAFETY: no work uses the module: it never ran, or its device has waited for all work.
            self.context.release(|| unsafe { cuModuleUnload(self.raw.0) });
        }
    }
}
