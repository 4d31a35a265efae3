/* Stands in for both cuSPARSE and cuBLAS. With STAND_IN=refuses it will not make a handle, as a
 * library that is older than the GPU; otherwise it makes one and then fails to multiply. Handles
 * are logged to standard error. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 10, MAJOR = 7, MINOR = 3 };

#define EXPORT(declaration)                                                                        \
    declaration;                                                                                   \
    declaration

#define RETURNS(name, status)                                                                      \
    EXPORT(int name(void))                                                                         \
    {                                                                                              \
        return status;                                                                             \
    }

#define LIBRARY(create, destroy, describe, get_property)                                           \
    EXPORT(int create(void **handle))                                                              \
    {                                                                                              \
        const char *mode = getenv("STAND_IN");                                                     \
        if (mode && strcmp(mode, "refuses") == 0)                                                  \
            return NOT_SUPPORTED;                                                                  \
        *handle = stderr;                                                                          \
        return fputs(#create "()\n", stderr) < 0;                                                  \
    }                                                                                              \
    RETURNS(destroy, fputs(#destroy "()\n", stderr) < 0)                                           \
    EXPORT(const char *describe(void))                                                             \
    {                                                                                              \
        return "the vendor's own words";                                                           \
    }                                                                                              \
    EXPORT(int get_property(int which, int *value))                                                \
    {                                                                                              \
        *value = which == 0 ? MAJOR : MINOR;                                                       \
        return 0;                                                                                  \
    }

LIBRARY(cusparseCreate, cusparseDestroy, cusparseGetErrorString, cusparseGetProperty)
RETURNS(cusparseSetStream, 0)
RETURNS(cusparseCreateCsr, 0)
RETURNS(cusparseDestroySpMat, 0)
RETURNS(cusparseCreateDnMat, 0)
RETURNS(cusparseDestroyDnMat, 0)
RETURNS(cusparseSpMM_bufferSize, NOT_SUPPORTED)
RETURNS(cusparseSpMM, NOT_SUPPORTED)

LIBRARY(cublasCreate_v2, cublasDestroy_v2, cublasGetStatusString, cublasGetProperty)
RETURNS(cublasSetStream_v2, 0)
RETURNS(cublasSetWorkspace_v2, 0)
RETURNS(cublasSetMathMode, 0)
RETURNS(cublasGemmEx_64, NOT_SUPPORTED)
