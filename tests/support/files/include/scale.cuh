#ifndef SCALE_CUH
#define SCALE_CUH
#include <iostream>
#include "factor.h"

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif
#define INLINE HOST_DEVICE inline

inline void report(float value) { std::cout << value << std::endl; }

template <typename T>
INLINE T scale(T value) { return value * kFactor; }
#endif
