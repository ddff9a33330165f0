// The stand-in NVRTC. It compiles a kernel's text with the host's compiler, into a shared library.

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "simulator.hpp"

namespace {

constexpr int ARCHITECTURES[] = {75, 80, 90};
constexpr int COMPILATION_FAILED = 6;

struct Program {
  std::string source, log = {}, cubin = {}, ptx = {};
};

std::string read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Image target_in(const char* const* options, int count) {
  Image image = {};
  for (int i = 0; i < count; ++i) {
    if (std::sscanf(options[i], "--gpu-architecture=compute_%d", &image.architecture) == 1) {
      image.is_ptx = true;
    } else if (std::sscanf(options[i], "--gpu-architecture=sm_%d", &image.architecture) != 1) {
      require(options[i] == std::string("--std=c++17"), "every option is known");
    }
  }
  require(std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), image.architecture),
          "the architecture is one that NVRTC lists");
  return image;
}

}  // namespace

// No real release has this number, so no real driver is ever given these images from a cache.
API nvrtcVersion(int* major, int* minor) {
  *major = 13, *minor = 99;
  return SUCCESS;
}

API nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(ARCHITECTURES);
  return SUCCESS;
}

API nvrtcGetSupportedArchs(int* architectures) {
  std::copy(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architectures);
  return SUCCESS;
}

API nvrtcCreateProgram(Program** program, const char* source, const char*, int headers,
                       const char* const*, const char* const*) {
  require(headers == 0, "kernels include no headers");
  *program = new Program{source};
  return SUCCESS;
}

API nvrtcDestroyProgram(Program** program) {
  delete *program;
  *program = nullptr;
  return SUCCESS;
}

API nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  require(dlopen("libnvrtc-builtins.so.13.99", RTLD_LAZY), "the loader can find NVRTC's builtins");
  Image image = target_in(options, count);

  std::string folder = std::filesystem::temp_directory_path() / "simulated-nvrtc-XXXXXX";
  require(mkdtemp(folder.data()), "a temporary folder can be made");
  std::ofstream(folder + "/kernel.cpp") << program->source << "\nEXPORT_KERNEL\n";
  std::string command = "cd '" + folder + "' && " COMPILE_KERNEL " kernel.cpp -o kernel.so 2>log";
  bool compiled = std::system(command.c_str()) == 0;
  std::string library = read(folder + "/kernel.so");
  program->log = read(folder + "/log");
  std::filesystem::remove_all(folder);
  if (!compiled) return COMPILATION_FAILED;

  image.library_bytes = library.size();
  (image.is_ptx ? program->ptx : program->cubin) =
      std::string(reinterpret_cast<char*>(&image), sizeof image) + library;
  return SUCCESS;
}

#define PRODUCT(Name, field)                                 \
  API nvrtcGet##Name##Size(Program* program, size_t* size) { \
    *size = program->field.size();                           \
    return SUCCESS;                                          \
  }                                                          \
  API nvrtcGet##Name(Program* program, char* bytes) {        \
    program->field.copy(bytes, program->field.size());       \
    return SUCCESS;                                          \
  }
PRODUCT(ProgramLog, log)
PRODUCT(CUBIN, cubin)
PRODUCT(PTX, ptx)
