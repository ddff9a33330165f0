//! Gives the library its soname. The ABI only ever grows, so the number never changes.

fn main() {
    let is = |variable, value| std::env::var(variable).is_ok_and(|given| given == value);
    if is("CARGO_CFG_TARGET_FAMILY", "unix") && !is("CARGO_CFG_TARGET_VENDOR", "apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhashaccel.so.1");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
