//! Turns the validation layer's messages into errors. Left alone, the layer only prints them.

use std::ffi::{CStr, c_void};
use std::io::Write;

use ash::vk;
use hashaccel_core::{Result, error};
use parking_lot::Mutex;

/// The Khronos validation layer.
pub const LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// Whether the environment asks for validation.
pub fn requested() -> bool {
    std::env::var_os("HASHACCEL_VULKAN_VALIDATE").is_some_and(|on| !on.is_empty() && on != "0")
}

/// The first message that no call has failed with yet.
#[derive(Default)]
pub struct Messages(Mutex<Option<String>>);

impl Messages {
    /// Fails if a message has come since the last check.
    pub fn check(&self) -> Result<()> {
        self.0.lock().take().map_or(Ok(()), |text| Err(error!(Internal, "{text}")))
    }

    /// A messenger that reports to `self`, which must outlive it.
    pub fn messenger(&self) -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
        use vk::{
            DebugUtilsMessageSeverityFlagsEXT as Level, DebugUtilsMessageTypeFlagsEXT as Type,
        };
        vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Level::WARNING | Level::ERROR)
            .message_type(Type::GENERAL | Type::VALIDATION | Type::PERFORMANCE)
            .pfn_user_callback(Some(receive))
            .user_data(std::ptr::from_ref(self).cast_mut().cast())
    }
}

unsafe extern "system" fn receive(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    kind: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    messages: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes a valid message, and the pointer that `messenger` gave it.
    let (source, text, messages) = unsafe {
        let data = &*data;
        (data.message_id_name_as_c_str(), data.message_as_c_str(), &*messages.cast::<Messages>())
    };
    // The loader remarks on every installed driver that finds no hardware, which is no misuse.
    if kind == vk::DebugUtilsMessageTypeFlagsEXT::GENERAL && source == Some(c"Loader Message") {
        return vk::FALSE;
    }
    let text = format!("Vulkan validation: {}", text.unwrap_or_default().to_string_lossy());
    let _ = writeln!(std::io::stderr(), "{text}");
    messages.0.lock().get_or_insert(text);
    vk::FALSE
}
