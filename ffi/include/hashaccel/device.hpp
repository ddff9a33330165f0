// Errors, devices and streams. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_DEVICE_HPP
#define HASHACCEL_DEVICE_HPP

#include <hashaccel.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace hashaccel {

class Error : public std::runtime_error {
 public:
  Error(hashaccel_status status, const std::string& text) : runtime_error(text), status_(status) {}
  // Such as HASHACCEL_TABLE_FULL.
  hashaccel_status status() const noexcept { return status_; }

 private:
  hashaccel_status status_;
};

// Throws unless a C call succeeded.
inline void check(hashaccel_status status) {
  if (status != HASHACCEL_OK) throw Error(status, hashaccel_last_error());
}

namespace detail {

// A C struct with its size set, and the defaults for the rest.
template <class T>
T sized() {
  T value{};
  value.size = sizeof value;
  return value;
}

template <auto destroy>
struct Deleter {
  template <class T>
  void operator()(T* handle) const noexcept {
    destroy(handle);
  }
};

template <class T, auto destroy>
using Owner = std::unique_ptr<T, Deleter<destroy>>;

// Calls a C function whose last argument takes a new handle.
template <class T, class Function, class... Arguments>
T* make(Function function, Arguments... arguments) {
  T* handle = nullptr;
  check(function(arguments..., &handle));
  return handle;
}

}  // namespace detail

// The calls that scratch is for, by their shapes alone: see hashaccel_work.
class Work {
 public:
  static Work group(uint64_t rows, uint64_t key_bytes) {
    return {HASHACCEL_WORK_GROUP, rows, key_bytes};
  }
  static Work partition(uint64_t rows, uint64_t key_bytes, uint64_t shards) {
    Work work(HASHACCEL_WORK_PARTITION, rows, key_bytes);
    return work.raw.shards = shards, work;
  }
  static Work join(uint64_t left_rows, uint64_t right_rows, uint64_t key_bytes) {
    Work work(HASHACCEL_WORK_JOIN, left_rows, key_bytes);
    return work.raw.right_rows = right_rows, work;
  }
  static Work slots(uint64_t rows, uint64_t buckets, uint32_t bucket_size) {
    Work work(HASHACCEL_WORK_SLOTS, rows, 0);
    return work.raw.buckets = buckets, work.raw.bucket_size = bucket_size, work;
  }
  Work& columns() { return raw.flags |= HASHACCEL_WORK_COLUMNS, *this; }
  Work& nulls() { return raw.flags |= HASHACCEL_WORK_NULLS, *this; }
  Work& ids() { return raw.flags |= HASHACCEL_WORK_IDS, *this; }
  hashaccel_work raw = detail::sized<hashaccel_work>();

 private:
  Work(uint32_t kind, uint64_t rows, uint64_t key_bytes) {
    raw.kind = kind, raw.rows = rows, raw.key_bytes = key_bytes;
  }
};

// Where a call runs. A Device or a Stream converts into one, which shares it.
class StreamRef {
 public:
  // Waits for the work queued so far, and throws any fault that it raised.
  void wait() const { check(hashaccel_stream_wait(stream())); }
  // Limits the memory that calls work in, or with HASHACCEL_NO_SCRATCH_CAP lifts the limit.
  void set_scratch_cap(uint64_t bytes) const {
    check(hashaccel_stream_set_scratch_cap(stream(), bytes));
  }
  // Gives the bytes. `flags` is HASHACCEL_SCRATCH_SIZE_ONLY, or 0.
  uint64_t reserve_scratch(const Work& work, uint32_t flags = 0) const {
    uint64_t bytes = 0;
    check(hashaccel_stream_reserve_scratch(stream(), &work.raw, flags, &bytes));
    return bytes;
  }
  hashaccel_scratch_usage scratch_usage() const {
    auto usage = detail::sized<hashaccel_scratch_usage>();
    check(hashaccel_stream_get_scratch_usage(stream(), &usage));
    return usage;
  }
  const hashaccel_stream* stream() const noexcept { return stream_.get(); }

 protected:
  StreamRef() = default;
  std::shared_ptr<const hashaccel_stream> stream_;
};

struct DeviceInfo {
  std::string name, label, plugin;
  // Why it is absent, or empty if it opened.
  std::string reason;
  uint64_t memory;
  uint32_t kind;

  explicit DeviceInfo(const hashaccel_device_info& info)
      : name(text(info.name)),
        label(text(info.label)),
        plugin(text(info.plugin)),
        reason(text(info.reason)),
        memory(info.memory),
        kind(info.kind) {}

 private:
  static const char* text(const char* text) { return text ? text : ""; }
};

inline std::vector<DeviceInfo> devices() {
  detail::Owner<hashaccel_device_list, hashaccel_device_list_destroy> list(
      detail::make<hashaccel_device_list>(hashaccel_device_list_create));
  std::vector<DeviceInfo> all;
  for (uint64_t at = 0; at < hashaccel_device_list_length(list.get()); ++at) {
    auto info = detail::sized<hashaccel_device_info>();
    check(hashaccel_device_list_get(list.get(), at, &info));
    all.emplace_back(info);
  }
  return all;
}

// What to make a VkDevice with. It turns those features on in a VkPhysicalDeviceFeatures2, if
// given.
inline hashaccel_vulkan_requirements vulkan_requirements(const hashaccel_vulkan_device& vulkan,
                                                         void* features = nullptr) {
  auto requirements = detail::sized<hashaccel_vulkan_requirements>();
  check(hashaccel_vulkan_get_requirements(&vulkan, features, &requirements));
  return requirements;
}

// An open device, and its default stream.
class Device : public StreamRef {
 public:
  explicit Device(const std::string& name = "auto")
      : Device(detail::make<hashaccel_device>(hashaccel_device_open, name.c_str())) {}
  // Takes a C handle over.
  explicit Device(hashaccel_device* device) : device_(device) {
    stream_ = {std::shared_ptr<hashaccel_device>(device, hashaccel_device_destroy),
               hashaccel_device_stream(device)};
  }
  // A CUDA device whose memory all comes from `allocator`.
  Device(const std::string& name, const hashaccel_allocator& allocator)
      : Device(detail::make<hashaccel_device>(hashaccel_device_open_with_allocator, name.c_str(),
                                              &allocator)) {}
  // Works on the caller's VkDevice.
  static Device wrap_vulkan(const hashaccel_vulkan_device& vulkan) {
    return Device(detail::make<hashaccel_device>(hashaccel_device_wrap_vulkan, &vulkan));
  }
  Device(Device&&) = default;
  Device& operator=(Device&&) = default;

  DeviceInfo info() const {
    auto info = detail::sized<hashaccel_device_info>();
    check(hashaccel_device_get_info(get(), &info));
    return DeviceInfo(info);
  }
  const hashaccel_device* get() const noexcept { return stream_ ? device_ : nullptr; }

 private:
  const hashaccel_device* device_;
};

class Stream : public StreamRef {
 public:
  explicit Stream(const Device& device)
      : Stream(detail::make<hashaccel_stream>(hashaccel_stream_create, device.get())) {}
  // Takes a C handle over.
  explicit Stream(hashaccel_stream* stream) {
    stream_ = std::shared_ptr<hashaccel_stream>(stream, hashaccel_stream_destroy);
  }
  // Borrows a cudaStream_t or CUstream.
  static Stream wrap_cuda(const Device& device, void* cu_stream) {
    return Stream(
        detail::make<hashaccel_stream>(hashaccel_stream_wrap_cuda, device.get(), cu_stream));
  }
  // Records calls in a VkCommandBuffer.
  static Stream wrap_vulkan(const Device& device, void* command_buffer) {
    return Stream(
        detail::make<hashaccel_stream>(hashaccel_stream_wrap_vulkan, device.get(), command_buffer));
  }
  Stream(Stream&&) = default;
  Stream& operator=(Stream&&) = default;

  const hashaccel_stream* get() const noexcept { return stream(); }
};

}  // namespace hashaccel

#endif  // HASHACCEL_DEVICE_HPP
