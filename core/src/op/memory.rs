//! Streams, and moving bytes.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Handle};

/// Makes a stream.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CreateStream {
    /// The size of this struct.
    pub size: u64,
    /// *Out*: the new stream, never zero.
    pub stream: Handle,
}

/// Destroys a stream once its work is done. It is submitted to the default stream.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DestroyStream {
    /// The size of this struct.
    pub size: u64,
    /// The stream.
    pub stream: Handle,
}

/// Copies from the host to the device. The host's bytes have been read when `submit` returns.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Upload {
    /// The size of this struct.
    pub size: u64,
    /// A host pointer, of any alignment.
    pub host: u64,
    /// The first byte on the device, of any alignment.
    pub device: Address,
    /// The bytes to copy, at least one.
    pub bytes: u64,
}

/// Copies from the device to the host, and waits for that.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Download {
    /// The size of this struct.
    pub size: u64,
    /// A host pointer, of any alignment.
    pub host: u64,
    /// The first byte on the device, of any alignment.
    pub device: Address,
    /// The bytes to copy, at least one.
    pub bytes: u64,
}

/// Sets memory to zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Zero {
    /// The size of this struct.
    pub size: u64,
    /// The first byte, a multiple of 4.
    pub device: Address,
    /// The bytes to set, a positive multiple of 4.
    pub bytes: u64,
}
