// What the two halves of the stand-in GPU share. See sitecustomize.py for the whole.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

namespace standin {

// cuda:0 or mps:0.
c10::Device device();

c10::Allocator* allocator();

// The CPU's generator that draws for one of the device's, or for its default one.
at::Generator host_generator(const std::optional<at::Generator>& generator);

// To be called wherever the host would wait for a real device to finish its queue.
void wait_for_device();

void register_kernels();

}  // namespace standin
