// Ties go to `a`, so that no two elements land in one place.
__device__ int count_before(const int* sorted, int n, int v, bool ties) {
  int low = 0;
  while (low < n) {
    int mid = (low + n) / 2;
    if (sorted[mid] < v || (ties && sorted[mid] == v)) low = mid + 1;
    else n = mid;
  }
  return low;
}

__global__ void merge_search(const int* a, int m, const int* b, int n, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < m) out[i + count_before(b, n, a[i], false)] = a[i];
  if (i < n) out[i + count_before(a, m, b[i], true)] = b[i];
}
