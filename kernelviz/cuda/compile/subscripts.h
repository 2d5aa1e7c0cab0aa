// These mark subscripts in the unoptimised build. The simulator checks the index at each call of kernelviz_index.
// The user's macros come before this, so every name here has a prefix.

template <class kv_Type> struct kernelviz_is_array { enum { kv_value = false }; };
template <class kv_Type, size_t kv_N> struct kernelviz_is_array<kv_Type (&)[kv_N]> { enum { kv_value = true }; };

// The extent to check an index against, or 0 for none. A last subscript that yields a row only makes a pointer.
template <class kv_Array, class kv_Element, int kv_Least> struct kernelviz_extent { enum { kv_value = 0 }; };
template <class kv_Type, size_t kv_N, class kv_Element, int kv_Least>
struct kernelviz_extent<kv_Type (&)[kv_N], kv_Element, kv_Least> {
  enum : long long { kv_value = kv_N >= kv_Least && !kernelviz_is_array<kv_Element>::kv_value ? kv_N : 0 };
};

template <bool kv_Condition> struct kernelviz_if {};
template <> struct kernelviz_if<true> { typedef int kv_type; };

// It is not constexpr, so the compiler can fold a constant index away only if that is in range.
__device__ inline long long kernelviz_outside(long long kv_index) { return kv_index; }

template <int kv_Axis, bool kv_IsInside, long long kv_N, typename kernelviz_if<kv_N != 0>::kv_type = 0>
__device__ constexpr long long kernelviz_index(long long kv_index, long long kv_extent = kv_N) {
  return 0 <= kv_index && kv_index < kv_extent ? kv_index : kernelviz_outside(kv_index);
}

template <int kv_Axis, bool kv_IsInside, long long kv_N, class kv_Index, typename kernelviz_if<kv_N == 0>::kv_type = 0>
__device__ constexpr kv_Index kernelviz_index(kv_Index kv_index) {
  return kv_index;
}
