//! Bulk hash tables, and attention with any mask and bias, on CUDA, Vulkan and the CPU.
