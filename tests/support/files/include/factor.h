#pragma once
#include "scale.cuh"
enum { kFactor = 2 };
