//! The portable GPU kernels of hashaccel, as source and as SPIR-V.
