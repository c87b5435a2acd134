// The device itself: its memory, its one stream, its generators, and how torch finds them.
#include "device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <cstring>

namespace standin {
namespace {

std::optional<c10::DeviceType> installed_type;

// As `torch.cuda.set_sync_debug_mode` numbers them.
enum class SyncDebugMode { Default, Warn, Error };
std::atomic<SyncDebugMode> sync_debug_mode = SyncDebugMode::Default;

// The host's memory, labelled as the device's.
class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    auto* block = new Block{c10::alloc_cpu(size), static_cast<int64_t>(size)};
    report(block->data, block->size);
    return {block->data, block, &release, device()};
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    std::memcpy(target, source, size);
  }

 private:
  struct Block {
    void* data;
    int64_t size;
  };

  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    report(block->data, -block->size);
    c10::free_cpu(block->data);
    delete block;
  }

  // CUDA's allocator tells the profiler of each block. That of MPS tells it nothing.
  static void report(void* data, int64_t change) {
    if (device().is_cuda() && change != 0) {
      c10::reportMemoryUsageToProfiler(data, change, 0, 0, device());
    }
  }
};

// One device with one stream, whose work is always done.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override {
    return device().type();
  }

  c10::DeviceIndex deviceCount() const noexcept override {
    return 1;
  }

  c10::Device getDevice() const override {
    return device();
  }

  c10::Device exchangeDevice(c10::Device) const override {
    return device();
  }

  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device());
  }

  c10::Stream getDefaultStream(c10::Device) const override {
    return getStream(device());
  }

  c10::Stream exchangeStream(c10::Stream) const noexcept override {
    return getStream(device());
  }

  bool queryStream(const c10::Stream&) const override {
    return true;
  }

  bool queryEvent(void*) const override {
    return true;
  }

  void synchronizeStream(const c10::Stream&) const override {
    wait_for_device();
  }

  void synchronizeDevice(c10::DeviceIndex) const override {
    wait_for_device();
  }

  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  void destroyEvent(void*, c10::DeviceIndex) const noexcept override {}
};

// A CPU's generator, labelled as the device's. Drawing on the device leaves the host's alone.
class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(at::Generator host = at::detail::createCPUGenerator())
      : c10::GeneratorImpl(standin::device(), c10::DispatchKeySet()), host(std::move(host)) {}

  void set_current_seed(uint64_t seed) override {
    host.set_current_seed(seed);
  }

  uint64_t current_seed() const override {
    return host.current_seed();
  }

  uint64_t seed() override {
    return host.unsafeGetGeneratorImpl()->seed();
  }

  void set_offset(uint64_t offset) override {
    host.unsafeGetGeneratorImpl()->set_offset(offset);
  }

  uint64_t get_offset() const override {
    return host.unsafeGetGeneratorImpl()->get_offset();
  }

  void set_state(const c10::TensorImpl& state) override {
    host.unsafeGetGeneratorImpl()->set_state(state);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host.unsafeGetGeneratorImpl()->get_state();
  }

  at::Generator host;

 private:
  Generator* clone_impl() const override {
    return new Generator(host.clone());
  }
};

const at::Generator& default_generator() {
  static auto* generator = new at::Generator(at::make_generator<Generator>());
  return *generator;
}

// What ATen asks of a device's own library. Torch's versions say that there is no such library.
template <class Interface>
class Hooks final : public Interface {
 public:
  void init() const override {}

  bool hasPrimaryContext(c10::DeviceIndex) const override {
    return true;
  }

  bool isPinnedPtr(const void*) const override {
    return false;
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return default_generator();
  }

  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::make_generator<Generator>();
  }
};

}  // namespace

c10::Device device() {
  return c10::Device(installed_type.value(), 0);
}

c10::Allocator* allocator() {
  static auto* allocator = new Allocator;  // never freed, since tensors outlive static objects
  return allocator;
}

at::Generator host_generator(const std::optional<at::Generator>& generator) {
  const at::Generator& given = generator.has_value() ? *generator : default_generator();
  TORCH_CHECK(
      given.device().type() == device().type(),
      "Expected a '", device().type(), "' device type for generator but found '",
      given.device().type(), "'");
  return given.get<Generator>()->host;
}

void wait_for_device() {
  const char* message = "called a synchronizing CUDA operation";
  TORCH_CHECK(sync_debug_mode != SyncDebugMode::Error, message);
  if (sync_debug_mode == SyncDebugMode::Warn) {
    TORCH_WARN(message);
  }
}

}  // namespace standin

// These three are torch's own functions, which have no registry that is still open after import.
// This library is loaded first, so the dynamic linker sends torch's calls here.

namespace at::accelerator {

std::optional<c10::DeviceType> getAccelerator(bool) {
  return standin::installed_type;
}

}  // namespace at::accelerator

namespace at::detail {

const CUDAHooksInterface& getCUDAHooks() {
  static auto* hooks = new standin::Hooks<CUDAHooksInterface>;
  return *hooks;
}

const MPSHooksInterface& getMPSHooks() {
  static auto* hooks = new standin::Hooks<MPSHooksInterface>;
  return *hooks;
}

}  // namespace at::detail

// What sitecustomize.py calls.
extern "C" {

void standin_install(const char* name) {
  c10::DeviceType type = c10::Device(name).type();
  standin::installed_type = type;
  c10::SetAllocator(type, standin::allocator());
  c10::impl::DeviceGuardImplRegistrar registrar(type, new standin::Guard);
  standin::register_kernels();
}

void standin_set_sync_debug_mode(int mode) {
  standin::sync_debug_mode = standin::SyncDebugMode(mode);
}

}  // extern "C"
