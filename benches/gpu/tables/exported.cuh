// What the libraries here share: a C interface whose calls return NULL, or what went wrong.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#define EXPORTED extern "C" __attribute__((visibility("default"))) const char*

inline void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class Work>
const char* guarded(Work work) {
  static std::string message;
  try {
    work();
    require(cudaGetLastError());
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}
