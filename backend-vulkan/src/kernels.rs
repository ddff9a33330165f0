//! Each kernel variant's pipeline, made on first use.

use std::sync::Arc;

use ash::vk;
use hashaccel_core::Result;
use hashaccel_gpu::Compiled;
use hashaccel_shaders::{PUSH_BYTES, Variant};

use crate::context::Context;
use crate::error::During;

/// The id of the prelude's constant of this name.
const LOADS_PER_LANE: u32 = 100;

/// The pipelines. They take push constants only, so all have one layout.
pub struct Kernels {
    context: Arc<Context>,
    layout: vk::PipelineLayout,
    pipelines: Compiled<vk::Pipeline>,
}

impl Kernels {
    /// Starts with nothing compiled.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(PUSH_BYTES as u32)];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: every device has this many bytes of push constants.
        let layout = unsafe { context.create_pipeline_layout(&info, None) };
        Ok(Self {
            layout: layout.during("lay out kernels")?,
            context,
            pipelines: Compiled::default(),
        })
    }

    /// The variant's pipeline, which lives as long as `self`.
    pub fn get(&self, variant: Variant) -> Result<vk::Pipeline> {
        self.pipelines.get(variant, || self.compile(variant), |&pipeline| pipeline)
    }

    /// Records a launch.
    ///
    /// # Safety
    /// This thread is recording `commands`, and the launch keeps the rules of `Launcher::launch`.
    pub unsafe fn record(
        &self,
        commands: vk::CommandBuffer,
        pipeline: vk::Pipeline,
        groups: u32,
        parameter: &[u8],
    ) {
        let (device, stage) = (&self.context, vk::ShaderStageFlags::COMPUTE);
        // SAFETY: the caller's promise.
        unsafe {
            device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline);
            device.cmd_push_constants(commands, self.layout, stage, 0, parameter);
            device.cmd_dispatch(commands, groups, 1, 1);
        }
    }

    fn compile(&self, variant: Variant) -> Result<vk::Pipeline> {
        let task = format!("compile the kernel {variant}");
        let values =
            [variant.constants(), &[u32::from(self.context.device.loads_unguarded)]].concat();
        let ids = (0..variant.constants().len() as u32).chain([LOADS_PER_LANE]);
        let entries: Vec<_> = (ids.zip((0..).step_by(4)))
            .map(|(constant_id, offset)| vk::SpecializationMapEntry {
                constant_id,
                offset,
                size: 4,
            })
            .collect();
        let constants = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(&values));
        let spirv = variant.kernel().spirv();
        let code = vk::ShaderModuleCreateInfo::default().code(&spirv);
        let mut subgroups = variant.constant("SUBGROUP").map(|size| {
            vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
                .required_subgroup_size(size)
        });
        // SAFETY: the SPIR-V needs only the context's features. A pipeline outlives its module.
        unsafe {
            let module = self.context.create_shader_module(&code, None).during(&task)?;
            let mut stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main")
                .specialization_info(&constants);
            if let Some(subgroups) = &mut subgroups {
                let full = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
                stage = stage.flags(full).push_next(subgroups);
            }
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
            let made =
                self.context.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            self.context.destroy_shader_module(module, None);
            made.map(|pipelines| pipelines[0]).map_err(|(_, code)| code).during(&task)
        }
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: the queue has been dropped, so no work uses them.
        unsafe {
            for pipeline in self.pipelines.drain() {
                self.context.destroy_pipeline(pipeline, None);
            }
            self.context.destroy_pipeline_layout(self.layout, None);
        }
    }
}
