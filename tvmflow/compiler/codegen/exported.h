/* Declares a function that TVM finds in a library by its name. */
#include <tvm/ffi/c_api.h>

#define EXPORTED(name) \
  TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result)
