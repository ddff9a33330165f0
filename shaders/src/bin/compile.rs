//! Regenerates `spirv/` from the kernels. With `--check`, it changes nothing, and fails if a file there
//! is stale or belongs to no kernel.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use hashaccel_shaders::{KERNELS, Kernel, matrices};
use shaderc::{CompileOptions, Compiler, EnvVersion, OptimizationLevel, ShaderKind, TargetEnv};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [] => update(false),
        [flag] if flag == "--check" => update(true),
        _ => Err("the only option is --check".into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn update(only_check: bool) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("spirv");
    let path_of = |kernel: &Kernel| folder.join(kernel.name).with_extension("spv");
    let compiler = Compiler::new()?;
    let mut changes = Vec::new();
    let kernels = [KERNELS, &matrices::COOPERATIVE_F16, &matrices::COOPERATIVE_BF16].concat();
    for &kernel in &kernels {
        let (path, spirv) = (path_of(kernel), compile(&compiler, kernel)?);
        if fs::read(&path)? != spirv {
            changes.push((path, Some(spirv)));
        }
    }
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        if kernels.iter().all(|kernel| path_of(kernel) != path) {
            changes.push((path, None));
        }
    }
    for (path, spirv) in &changes {
        println!("{}: {}", if spirv.is_some() { "stale" } else { "orphaned" }, path.display());
        match spirv {
            _ if only_check => {}
            Some(spirv) => fs::write(path, spirv)?,
            None => fs::remove_file(path)?,
        }
    }
    if only_check && !changes.is_empty() {
        return Err("run `cargo run -p hashaccel-shaders --features compile`, and commit".into());
    }
    Ok(())
}

fn compile(compiler: &Compiler, kernel: &'static Kernel) -> Result<Vec<u8>> {
    let mut options = CompileOptions::new()?;
    options.set_target_env(TargetEnv::Vulkan, EnvVersion::Vulkan1_2 as u32);
    options.set_optimization_level(OptimizationLevel::Performance);
    options.set_warnings_as_errors();
    let (text, kind) = (kernel.glsl(), ShaderKind::Compute);
    let spirv = compiler.compile_into_spirv(&text, kind, kernel.name, "main", Some(&options))?;
    Ok(spirv.as_binary().iter().flat_map(|word| word.to_le_bytes()).collect())
}
