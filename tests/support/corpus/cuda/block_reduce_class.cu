// A block reduction in CUB's manner: a class template over storage that the caller declares, used twice.
template <typename T, int THREADS>
class BlockReduce {
 public:
  struct TempStorage { T partial[THREADS / 32]; };
  __device__ explicit BlockReduce(TempStorage& storage) : storage_(storage) {}

  // Only thread 0 gets the result.
  template <typename Op>
  __device__ T Reduce(T value, Op op) {
    for (int offset = 16; offset > 0; offset >>= 1) value = op(value, down(value, offset));
    if (threadIdx.x % 32 == 0) storage_.partial[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
      for (int warp = 1; warp < THREADS / 32; ++warp) value = op(value, storage_.partial[warp]);
    return value;
  }

 private:
  static __device__ T down(T value, int offset) {
    unsigned* words = reinterpret_cast<unsigned*>(&value);
    for (int w = 0; w < sizeof(T) / 4; ++w) words[w] = __shfl_down_sync(0xffffffff, words[w], offset);
    return value;
  }
  TempStorage& storage_;
};

struct Best { int index; double value; };  // the padding is shuffled too
struct ArgMax {
  __device__ Best operator()(const Best& a, const Best& b) const { return b.value > a.value ? b : a; }
};

__global__ void block_reduce_class(const double* x, int* out) {
  __shared__ union {
    BlockReduce<Best, 96>::TempStorage best;
    BlockReduce<int, 96>::TempStorage count;
  } storage;
  const double mine = x[blockIdx.x * 96 + threadIdx.x];
  const Best best = BlockReduce<Best, 96>(storage.best).Reduce({int(threadIdx.x), mine}, ArgMax());
  __syncthreads();
  const int count = BlockReduce<int, 96>(storage.count).Reduce(mine > 0, [](int a, int b) { return a + b; });
  if (threadIdx.x == 0) out[blockIdx.x] = best.index * 100 + count;
}
