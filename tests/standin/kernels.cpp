// The device's operators, which are the CPU's own.
//
// NOTE [Twins]
// A kernel is given a twin of each of the device's tensors: a CPU tensor over the same bytes.
// Torch's `cpu_fallback` hands over copies, which hides what these tests are about. An overlap of
// input and output would go unrefused, and a write that no schema declares, such as BatchNorm's
// to its statistics, would be lost.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/rand_like.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <set>

#include "device.h"

namespace standin {
namespace {

using at::Tensor;
using Names = std::set<std::string>;

// The host needs their result, or its size, before it can go on.
const Names WAITING_OPS = {
    "aten::_local_scalar_dense", "aten::_unique", "aten::_unique2",
    "aten::bincount", "aten::equal", "aten::masked_select",
    "aten::nonzero", "aten::repeat_interleave", "aten::unique_consecutive",
    "aten::unique_dim",
};
// They have no CPU kernel, but choose one by the device, and would look for a GPU's library.
const Names CHOOSING_OPS = {"aten::convolution", "aten::convolution_backward"};

c10::DispatchKey dispatch_key() {
  return device().is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::MPS;
}

// Memory

c10::ScalarType supported(std::optional<c10::ScalarType> dtype) {
  c10::ScalarType type = c10::dtype_or_default(dtype);
  bool is_wide = type == at::kDouble || type == at::kComplexDouble;
  TORCH_CHECK_TYPE(
      !(is_wide && device().is_mps()),
      "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.");
  return type;
}

Tensor empty(
    c10::IntArrayRef sizes,
    std::optional<c10::ScalarType> dtype,
    std::optional<c10::Layout>,
    std::optional<c10::Device>,
    std::optional<bool> /*pin_memory*/,
    std::optional<c10::MemoryFormat> format) {
  c10::DispatchKeySet keys(dispatch_key());
  return at::detail::empty_generic(sizes, allocator(), keys, supported(dtype), format);
}

Tensor empty_strided(
    c10::IntArrayRef sizes,
    c10::IntArrayRef strides,
    std::optional<c10::ScalarType> dtype,
    std::optional<c10::Layout>,
    std::optional<c10::Device>,
    std::optional<bool> /*pin_memory*/) {
  c10::DispatchKeySet keys(dispatch_key());
  return at::detail::empty_strided_generic(sizes, strides, allocator(), keys, supported(dtype));
}

// Gives a storage a new block that starts with the bytes of `source`.
void reallocate(const c10::Storage& storage, size_t size, const c10::Storage& source) {
  c10::DataPtr block = allocator()->allocate(size);
  if (source.nbytes() > 0) {
    std::memcpy(block.get(), source.data(), std::min(size, source.nbytes()));
  }
  storage.set_data_ptr_noswap(std::move(block));
  storage.set_nbytes(size);
}

void grow_storage_to_fit(const Tensor& tensor) {
  size_t size = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  if (tensor.numel() > 0 && size > tensor.storage().nbytes()) {
    reallocate(tensor.storage(), size, tensor.storage());
  }
}

Tensor& set_storage(
    Tensor& tensor,
    c10::Storage storage,
    int64_t offset,
    c10::IntArrayRef sizes,
    c10::IntArrayRef strides) {
  TORCH_CHECK(
      storage.device() == device(),
      "Attempted to set the storage of a tensor on device \"", device(),
      "\" to a storage on different device \"", storage.device(), "\".");
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(std::move(storage));
  impl->set_storage_offset(offset);
  if (strides.data() == nullptr) {
    impl->set_sizes_contiguous(sizes);
  } else {
    impl->set_sizes_and_strides(sizes, strides);
  }
  grow_storage_to_fit(tensor);
  return tensor;
}

Tensor& set_whole_storage(Tensor& tensor, c10::Storage storage) {
  return at::native::set_(tensor, std::move(storage));
}

Tensor& set_no_storage(Tensor& tensor) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), 0, allocator(), /*resizable=*/true);
  return set_storage(tensor, std::move(storage), 0, {0}, {});
}

// Running on the host

// While one exists, the CPU's work shows neither to the profiler nor to the CPU's autocast.
class Unseen {
  c10::DebugInfoGuard no_memory_events_{std::make_shared<c10::ThreadLocalDebugInfo>()};
  at::DisableRecordFunctionGuard no_op_events_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

// The twins of one call's tensors. See NOTE [Twins].
class Twins {
 public:
  // Tensors that are one, or that share a storage, have twins that do too.
  Tensor of(const Tensor& tensor) {
    if (!tensor.defined() || tensor.is_cpu()) {
      return tensor;
    }
    auto [entry, is_new] = tensors_.try_emplace(tensor.unsafeGetTensorImpl());
    if (is_new) {
      entry->second = {tensor, make_twin(tensor)};
    }
    return entry->second.twin;
  }

  // A kernel's result on the device: the argument whose twin it is, or else a copy.
  Tensor to_device(const Tensor& result) {
    if (!result.defined()) {
      return result;
    }
    for (auto& [impl, pair] : tensors_) {
      if (pair.twin.is_same(result)) {
        return pair.original;
      }
    }
    Tensor copy = empty_strided(result.sizes(), result.strides(), result.scalar_type(), {}, {}, {});
    if (copy.numel() > 0) {
      std::memcpy(copy.mutable_data_ptr(), result.const_data_ptr(), copy.storage().nbytes());
    }
    copy._set_conj(result.is_conj());
    return copy;
  }

  // A kernel may resize the twin of an `out` argument, and so move it to memory of its own.
  void follow_resizes() {
    for (auto& [impl, pair] : tensors_) {
      const c10::Storage& storage = pair.original.storage();
      const c10::Storage& twins_storage = pair.twin.storage();
      if (twins_storage.nbytes() != storage.nbytes()) {
        reallocate(storage, twins_storage.nbytes(), twins_storage);
      }
      if (pair.twin.sizes() != impl->sizes() || pair.twin.strides() != impl->strides()) {
        impl->set_sizes_and_strides(pair.twin.sizes(), pair.twin.strides());
      }
    }
  }

 private:
  struct Pair {
    Tensor original;
    Tensor twin;
  };

  Tensor make_twin(const Tensor& tensor) {
    Tensor twin = at::detail::make_tensor<c10::TensorImpl>(
        twin_of(tensor.storage()), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    twin.unsafeGetTensorImpl()->set_sizes_and_strides(
        tensor.sizes(), tensor.strides(), tensor.storage_offset());
    twin._set_conj(tensor.is_conj());
    twin._set_neg(tensor.is_neg());
    return twin;
  }

  c10::Storage twin_of(const c10::Storage& storage) {
    auto [entry, is_new] = storages_.try_emplace(storage.unsafeGetStorageImpl());
    if (is_new) {
      c10::DataPtr borrowed(storage.mutable_data(), at::kCPU);
      entry->second = c10::Storage(
          c10::Storage::use_byte_size_t(),
          storage.nbytes(),
          std::move(borrowed),
          c10::GetAllocator(at::kCPU),
          /*resizable=*/true);
    }
    return entry->second;
  }

  std::map<c10::TensorImpl*, Pair> tensors_;
  std::map<c10::StorageImpl*, c10::Storage> storages_;
};

// A value with `change` applied to it, if it is a tensor, or to each tensor in it, if it is a list.
c10::IValue map_tensors(const c10::IValue& value, const std::function<Tensor(Tensor)>& change) {
  if (value.isTensor()) {
    return change(value.toTensor());
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) {
    return value;
  }
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) {
    changed.push_back(map_tensors(item, change));
  }
  return changed;
}

// A GPU's kernel can be handed only a scalar that it reads, or an index, from the host's memory.
void check_device(const Tensor& tensor, const c10::Argument& argument) {
  if (!tensor.defined() || !tensor.is_cpu()) {
    return;
  }
  bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  TORCH_CHECK(
      (tensor.dim() == 0 && !is_written) || argument.name() == "indices",
      "Expected all tensors to be on the same device, but found at least two devices, ",
      device(), " and cpu!");
}

// A mask is first turned into positions, and positions on the host are first copied over.
bool is_index_that_waits(const Tensor& tensor, const c10::Argument& argument) {
  if (argument.name() != "indices" || !tensor.defined()) {
    return false;
  }
  return tensor.scalar_type() == at::kBool || (tensor.is_cpu() && tensor.dim() > 0);
}

bool is_generator(const c10::Argument& argument) {
  return argument.name() == "generator";
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (WAITING_OPS.contains(schema.name())) {
    wait_for_device();
  }

  Twins twins;
  torch::jit::Stack on_host = torch::jit::pop(*stack, schema.arguments().size());
  for (size_t position = 0; position < on_host.size(); position++) {
    const c10::Argument& argument = schema.arguments()[position];
    c10::IValue& value = on_host[position];
    if (value.isDevice()) {
      value = c10::Device(at::kCPU);
    } else if (is_generator(argument)) {
      value = host_generator(value.toOptional<at::Generator>());
    } else {
      value = map_tensors(value, [&](Tensor tensor) {
        check_device(tensor, argument);
        if (is_index_that_waits(tensor, argument)) {
          wait_for_device();
        }
        return twins.of(tensor);
      });
    }
  }

  {
    Unseen unseen;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &on_host);
  }

  twins.follow_resizes();
  for (const c10::IValue& result : on_host) {
    stack->push_back(map_tensors(result, [&](Tensor tensor) { return twins.to_device(tensor); }));
  }
  Unseen unseen;  // while the host's results are freed
  on_host.clear();
  twins = Twins();
}

Tensor& copy(Tensor& target, const Tensor& source, bool non_blocking) {
  if (target.is_cpu() != source.is_cpu() && !non_blocking && target.numel() > 0) {
    wait_for_device();
  }
  Unseen unseen;
  Twins twins;
  twins.of(target).copy_(twins.of(source));
  return target;
}

// Kernels that only a GPU has

// CUDA's fused kernel, which draws another mask than `dropout_` does from the same seed.
std::tuple<Tensor, Tensor> fused_dropout(const Tensor& input, double p, std::optional<bool>) {
  Tensor mask = at::rand_like(input).ge(p);
  return {input.mul(mask).div_(1 - p), mask};
}

Tensor with_bias(const Tensor& gates, const std::optional<Tensor>& bias) {
  return bias.has_value() && bias->defined() ? gates.add(*bias) : gates;
}

// One step of CUDA's LSTM. Its third result is a workspace for a backward that is not used here.
std::tuple<Tensor, Tensor, Tensor> fused_lstm_cell(
    const Tensor& input_gates,
    const Tensor& hidden_gates,
    const Tensor& cell,
    const std::optional<Tensor>& input_bias,
    const std::optional<Tensor>& hidden_bias) {
  Tensor sum = with_bias(input_gates, input_bias).add(with_bias(hidden_gates, hidden_bias));
  std::vector<Tensor> gates = sum.chunk(4, 1);  // input, forget, cell and output
  Tensor next_cell = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next_cell.tanh()), next_cell, sum};
}

// One step of CUDA's GRU, whose second result is such a workspace.
std::tuple<Tensor, Tensor> fused_gru_cell(
    const Tensor& input_gates,
    const Tensor& hidden_gates,
    const Tensor& hidden,
    const std::optional<Tensor>& input_bias,
    const std::optional<Tensor>& hidden_bias) {
  std::vector<Tensor> of_input = with_bias(input_gates, input_bias).chunk(3, 1);
  std::vector<Tensor> of_hidden = with_bias(hidden_gates, hidden_bias).chunk(3, 1);
  Tensor reset = of_input[0].add(of_hidden[0]).sigmoid();
  Tensor update = of_input[1].add(of_hidden[1]).sigmoid();
  Tensor candidate = of_input[2].add(reset.mul(of_hidden[2])).tanh();
  return {hidden.sub(candidate).mul(update).add(candidate), candidate};
}

// Attention from plain operators. Torch's own first asks a table that has no row for MPS.
Tensor attention(
    const Tensor& query,
    const Tensor& key,
    const Tensor& value,
    const std::optional<Tensor>& mask,
    double dropout,
    bool is_causal,
    std::optional<double> scale,
    bool enable_gqa) {
  std::optional<Tensor> bias = mask;
  if (mask.has_value() && mask->scalar_type() == at::kBool) {
    bias = mask->to(query.scalar_type()).log();  // 0 where it is true, and -inf elsewhere
  }
  auto [output, weights] = at::_scaled_dot_product_attention_math(
      query, key, value, bias, dropout, is_causal, std::nullopt, scale, enable_gqa);
  return output;
}

// Autograd records the operators that these call, and so they need no backward of their own.
void register_composite_kernels(torch::Library& library) {
  if (device().is_cuda()) {
    library.impl("_thnn_fused_lstm_cell", fused_lstm_cell);
    library.impl("_thnn_fused_gru_cell", fused_gru_cell);
  } else {
    library.impl("scaled_dot_product_attention", attention);
  }
}

// Never freed, since that would take its kernels out again.
torch::Library& new_library(c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

void register_own_kernels(torch::Library& library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("set_", set_no_storage);
  library.impl("set_.source_Storage", set_whole_storage);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  // These read no values, and so are the same code on every device.
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("unfold", at::native::unfold);
  library.impl("view", at::native::view);
  library.impl("view_as_complex", at::native::view_as_complex);
  library.impl("view_as_real", at::native::view_as_real);
  if (device().is_cuda()) {
    library.impl("native_dropout", fused_dropout);
  }
}

bool should_run_on_host(const c10::OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::") || op.hasKernelForDispatchKey(dispatch_key())) {
    return false;
  }
  return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || CHOOSING_OPS.contains(name);
}

}  // namespace

void register_kernels() {
  auto autograd = c10::getAutogradKeyFromBackend(c10::toBackendComponent(dispatch_key()));
  register_composite_kernels(new_library(autograd));
  torch::Library& library = new_library(dispatch_key());
  register_composite_kernels(library);  // for inference mode, which skips autograd's key
  register_own_kernels(library);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (should_run_on_host(dispatcher.findOp(name).value())) {
      auto kernel = torch::CppFunction::makeFromBoxedFunction<&run_on_host>();
      library.impl(c10::toString(name).c_str(), std::move(kernel));
    }
  }
}

}  // namespace standin
