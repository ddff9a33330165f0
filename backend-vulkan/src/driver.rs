//! Loading Vulkan: the loader, and the instance.

use std::ffi::CStr;
use std::mem::transmute;
use std::sync::{Arc, OnceLock};

use ash::{ext, khr, vk};
use hashaccel_core::{Error, Result, ensure, error, foreign};

use crate::error::During;
use crate::validation::{self, Messages};

/// What to do about a missing or old driver.
pub const INSTALL: &str = "install the GPU's current Vulkan driver (for AMD, Intel or software \
    Vulkan on Debian and Ubuntu: `apt install mesa-vulkan-drivers`; on macOS: MoltenVK)";

/// A Vulkan instance.
pub struct Driver {
    /// The instance's functions.
    pub instance: ash::Instance,
    /// What the validation layer has said, if it is on. The layer holds its address.
    pub messages: Box<Messages>,
    messenger: Option<(ext::debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    is_borrowed: bool,
    _loader: ash::Entry,
}

impl Driver {
    /// The process's instance. It is kept for good, since some drivers do not survive being
    /// unloaded and loaded again many times.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: OnceLock<Result<Arc<Driver>>> = OnceLock::new();
        SHARED.get_or_init(|| Self::load(validation::requested()).map(Arc::new)).clone()
    }

    /// The caller's instance.
    ///
    /// # Safety
    /// The instance came from that loader, and both outlive the result.
    pub unsafe fn borrow(vulkan: &foreign::Vulkan) -> Result<Self> {
        let (lookup, raw) = (vulkan.get_instance_proc_addr as usize, vulkan.instance);
        // SAFETY: the caller's promise.
        let (instance, _loader) = unsafe {
            let loader = match transmute::<usize, Option<vk::PFN_vkGetInstanceProcAddr>>(lookup) {
                Some(get_instance_proc_addr) => {
                    ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr })
                }
                None => system_loader()?,
            };
            (ash::Instance::load(loader.static_fn(), vk::Handle::from_raw(raw)), loader)
        };
        Ok(Self { instance, messages: Box::default(), messenger: None, is_borrowed: true, _loader })
    }

    /// The loader that it came from.
    pub fn loader(&self) -> &ash::Entry {
        &self._loader
    }

    /// Makes an instance, with or without the validation layer.
    pub fn load(validate: bool) -> Result<Self> {
        let loader = system_loader()?;
        // SAFETY: the call takes no arguments.
        let version = unsafe { loader.try_enumerate_instance_version() };
        ensure!(
            version.during("report its version")?.is_some_and(|v| v >= vk::API_VERSION_1_2),
            Unavailable,
            "the Vulkan loader is older than 1.2; {INSTALL}"
        );

        let messages = Box::<Messages>::default();
        let instance = create_instance(&loader, validate.then_some(&messages))?;
        let mut driver =
            Self { instance, messages, messenger: None, is_borrowed: false, _loader: loader };
        if validate {
            let debug = ext::debug_utils::Instance::new(&driver._loader, &driver.instance);
            let info = driver.messages.messenger();
            // SAFETY: the extension is enabled, and `messages` outlives the messenger.
            let messenger = unsafe { debug.create_debug_utils_messenger(&info, None) };
            driver.messenger = Some((debug, messenger.during("listen to the validation layer")?));
        }
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: every device keeps its driver alive, so none is left.
        unsafe {
            if let Some((debug, messenger)) = &self.messenger {
                debug.destroy_debug_utils_messenger(*messenger, None);
            }
            if !self.is_borrowed {
                self.instance.destroy_instance(None);
            }
        }
    }
}

/// Whether `name` is among `extensions`.
pub fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

fn system_loader() -> Result<ash::Entry> {
    // SAFETY: the system's loader is trusted, and the result keeps it loaded.
    unsafe { ash::Entry::load() }.map_err(|cause| {
        error!(
            Unavailable,
            "the Vulkan loader did not load ({cause}); install it (on Debian and Ubuntu: \
             `apt install libvulkan1`), and {INSTALL}"
        )
    })
}

fn create_instance(loader: &ash::Entry, validation: Option<&Messages>) -> Result<ash::Instance> {
    let application =
        vk::ApplicationInfo::default().engine_name(c"hashaccel").api_version(vk::API_VERSION_1_3);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    let mut extensions = Vec::new();

    // SAFETY: no layer is named.
    let offered = unsafe { loader.enumerate_instance_extension_properties(None) };
    if lists(&offered.during("list its extensions")?, khr::portability_enumeration::NAME) {
        extensions.push(khr::portability_enumeration::NAME.as_ptr());
        info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
    }

    let layers = [validation::LAYER.as_ptr()];
    let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
    let mut checks = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
    let mut messenger = validation.map(Messages::messenger);
    if let Some(messenger) = &mut messenger {
        extensions
            .extend([ext::debug_utils::NAME, ext::validation_features::NAME].map(CStr::as_ptr));
        info = info.enabled_layer_names(&layers).push_next(&mut checks).push_next(messenger);
    }

    // SAFETY: all that `info` points to is alive.
    unsafe { loader.create_instance(&info.enabled_extension_names(&extensions), None) }
        .map_err(no_instance)
}

fn no_instance(code: vk::Result) -> Error {
    if code == vk::Result::ERROR_LAYER_NOT_PRESENT {
        return error!(
            Unavailable,
            "HASHACCEL_VULKAN_VALIDATE is set, but the Khronos validation layer is missing; \
             install it (on Debian and Ubuntu: `apt install vulkan-validationlayers`)"
        );
    }
    error!(Unavailable, "no Vulkan driver started (VK_{code:?}); {INSTALL}")
}
