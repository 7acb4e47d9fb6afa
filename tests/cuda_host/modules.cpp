// Modules and launches. The real CUBIN or PTX says which kernels exist and what they take;
// the code that runs is the host build of the same source.
#include <dlfcn.h>
#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "driver.h"

using namespace cuda_host;

struct CUfunc_st {
    std::string name;
    CUcontext context;
    size_t argument_bytes = 0;
    unsigned most_threads = 1024;
    Kernel code = nullptr;
    bool launched = false;
};

struct CUmod_st {
    std::map<std::string, CUfunc_st> kernels;

    CUfunc_st &add(const std::string &name) { return kernels[name] = {name, current_context()}; }
};

namespace {

// A .nv.info.KERNEL section is a list of these. With format SIZED, `value` more bytes follow.
struct Attribute {
    uint8_t format, name;
    uint16_t value;
};
constexpr uint8_t SIZED = 4, MAX_THREADS = 0x05, PARAMETER_BYTES = 0x19;
constexpr unsigned MOST_SHARED_BYTES = 48 << 10;

CUresult read_cubin(const char *image, CUmod_st &module) {
    const auto &header = *reinterpret_cast<const Elf64_Ehdr *>(image);
    if (header.e_machine != EM_CUDA)
        return fail(CUDA_ERROR_INVALID_IMAGE, "not a CUBIN");
    const int built_for = header.e_flags >> 8 & 0xff;
    if (built_for / 10 != capability() / 10 || built_for > capability())
        return fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device");
    const auto *sections = reinterpret_cast<const Elf64_Shdr *>(image + header.e_shoff);
    const std::string prefix = ".nv.info.";
    for (const Elf64_Shdr *section = sections; section < sections + header.e_shnum; ++section) {
        const std::string name = image + sections[header.e_shstrndx].sh_offset + section->sh_name;
        if (name.rfind(prefix, 0) != 0)
            continue;
        CUfunc_st &kernel = module.add(name.substr(prefix.size()));
        for (const char *at = image + section->sh_offset, *end = at + section->sh_size; at < end;) {
            const auto &attribute = *reinterpret_cast<const Attribute *>(at);
            at += sizeof attribute;
            if (attribute.name == PARAMETER_BYTES)
                kernel.argument_bytes = attribute.value;
            if (attribute.name == MAX_THREADS)
                memcpy(&kernel.most_threads, at, sizeof kernel.most_threads);
            if (attribute.format == SIZED)
                at += attribute.value;
        }
    }
    return CUDA_SUCCESS;
}

// A kernel reads ".entry NAME(.param .align 8 .b8 NAME_param_0[BYTES])".
CUresult read_ptx(const char *text, CUmod_st &module) {
    const char *target = strstr(text, ".target sm_");
    if (!target)
        return fail(CUDA_ERROR_INVALID_IMAGE, "neither a CUBIN nor PTX");
    if (atoi(strchr(target, '_') + 1) > capability())
        return fail(CUDA_ERROR_INVALID_PTX, "PTX for a later device");
    while ((text = strstr(text, ".entry "))) {
        text = strchr(text, ' ') + 1;
        module.add({text, strchr(text, '(')}).argument_bytes = atoi(strchr(text, '[') + 1);
    }
    return CUDA_SUCCESS;
}

void log_first_launch(CUfunc_st &kernel) {
    const char *path = getenv("CUDA_HOST_LAUNCH_LOG");
    if (path && !kernel.launched)
        std::ofstream(path, std::ios::app) << kernel.name + "\n";
    kernel.launched = true;
}

} // namespace

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    for (unsigned i = 0; i < count; ++i)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
            options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[i] = nullptr;
    return in_context([&] {
        CUmod_st loaded;
        const char *bytes = static_cast<const char *>(image);
        const CUresult error =
            strncmp(bytes, ELFMAG, SELFMAG) ? read_ptx(bytes, loaded) : read_cubin(bytes, loaded);
        if (!error)
            *module = new CUmod_st(std::move(loaded));
        return error;
    });
}

CUresult cuModuleUnload(CUmodule module) {
    return in_context([&] {
        drain_streams();
        delete module;
        return CUDA_SUCCESS;
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return in_context([&] {
        const auto found = module->kernels.find(name);
        if (found == module->kernels.end())
            return fail(CUDA_ERROR_NOT_FOUND, name + std::string(" is not in the module"));
        *function = &found->second;
        static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
        (*function)->code = reinterpret_cast<Kernel>(dlsym(self, name));
        return (*function)->code ? CUDA_SUCCESS
                                 : fail(CUDA_ERROR_NOT_FOUND, name + std::string(" has no host build"));
    });
}

// PyCUDA calls this before a prepared launch, which gives the shape again.
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **, void **extra) {
    return in_context([&] {
        const auto refuse = [&](const std::string &why) {
            return fail(CUDA_ERROR_INVALID_VALUE, kernel->name + ": " + why);
        };
        if (kernel->context != current_context())
            return refuse("the kernel was loaded in another context");
        if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1)
            return refuse("only x may exceed 1 here");
        if (blocks == 0 || blocks > INT32_MAX)
            return refuse("the grid is outside the launch limits");
        if (threads == 0 || threads > kernel->most_threads)
            return refuse("the block is outside the launch limits");
        if (shared_bytes > MOST_SHARED_BYTES)
            return refuse("shared memory is outside the launch limits");
        if (!extra || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER)
            return refuse("expected one packed argument buffer");
        const size_t size = *static_cast<size_t *>(extra[3]);
        if (size != kernel->argument_bytes)
            return refuse("takes " + std::to_string(kernel->argument_bytes) + " bytes of arguments, got " +
                          std::to_string(size));
        std::vector<uint64_t> arguments((size + 7) / 8);
        memcpy(arguments.data(), extra[1], size);
        log_first_launch(*kernel);
        return enqueue(stream, [=] {
            const auto run = [&] { return run_grid(kernel->code, arguments.data(), blocks, threads); };
            const std::string fault = with_memory(arguments, kernel->context, run);
            return fault.empty() ? fault : kernel->name + ": " + fault;
        });
    });
}
