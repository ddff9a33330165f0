//! The CPU backend of hashaccel, as a loadable plugin.

hashaccel_core::export_plugin!(backend::PLUGIN);
