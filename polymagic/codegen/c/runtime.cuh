#include <cuda_runtime.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <vector>

// Each array has a twin on the GPU, and is copied whole when the side that needs it is stale.
namespace pm {

inline void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

[[noreturn]] inline void fail() {
  throw std::runtime_error("a check failed: a subscript, a divisor, an overflow, a size or an assertion");
}

enum Side { host, device };

class Memory {
  // The caller's arrays are `lent`. Those on the `heap` last while something points into them.
  enum Kind { lent, local, heap };
  struct Buffer {
    Kind kind;
    size_t size;
    char *twin;
    bool stale[2];
  };
  using Buffers = std::map<char *, Buffer>;
  Buffers buffers;
  cudaEvent_t first = nullptr, last = nullptr;
  bool launched = false;

  Buffers::iterator find(const void *address) {
    auto after = buffers.upper_bound((char *)address);
    if (after == buffers.begin()) return buffers.end();
    --after;
    return (char *)address <= after->first + after->second.size ? after : buffers.end();
  }

  char *twin(Buffer &buffer) {
    if (!buffer.twin) must(cudaMalloc((void **)&buffer.twin, buffer.size + 1));
    return buffer.twin;
  }

  void drop(Buffers::iterator at) {
    cudaFree(at->second.twin);
    if (at->second.kind != lent) free(at->first);
    buffers.erase(at);
  }

  void *make(Kind kind, size_t size) {
    char *start = (char *)calloc(size + 1, 1);
    if (!start) throw std::bad_alloc();
    buffers[start] = {kind, size, nullptr, {false, true}};
    return start;
  }

 public:
  int *failed = nullptr;

  Memory() {
    must(cudaMalloc((void **)&failed, sizeof(int)));
    must(cudaMemset(failed, 0, sizeof(int)));
    must(cudaEventCreate(&first));
    must(cudaEventCreate(&last));
  }

  Memory(const Memory &) = delete;

  ~Memory() {
    while (!buffers.empty()) drop(buffers.begin());
    cudaFree(failed);
    cudaEventDestroy(first);
    cudaEventDestroy(last);
  }

  // The elements from `low` up to `high` are the caller's. Arrays that overlap share one buffer.
  template <class T> void lend(T *array, long low, long high) {
    char *start = (char *)(array + low), *stop = (char *)(array + high);
    if (start >= stop) return;
    for (auto at = buffers.begin(); at != buffers.end();) {
      char *end = at->first + at->second.size;
      if (at->first >= stop || end <= start) {
        ++at;
        continue;
      }
      start = std::min(start, at->first), stop = std::max(stop, end);
      at = buffers.erase(at);
    }
    buffers[start] = {lent, size_t(stop - start), nullptr, {false, true}};
  }

  // `own` is the memory that this declaration made the last time round, if any.
  template <class T> T *declare(void *&own, long count) {
    if (own) drop(buffers.find((char *)own));
    return (T *)(own = make(local, count * sizeof(T)));
  }

  template <class T> T *allocate(long count, std::vector<const void *> holders) {
    for (auto at = buffers.begin(); at != buffers.end();) {
      auto here = at++;
      auto holds = [&](const void *holder) { return find(holder) == here; };
      if (here->second.kind == heap && std::none_of(holders.begin(), holders.end(), holds)) drop(here);
    }
    return (T *)make(heap, count * sizeof(T));
  }

  void need(Side side, const void *address, bool writes) {
    auto at = find(address);
    if (at == buffers.end()) return;
    Buffer &buffer = at->second;
    if (buffer.stale[side] && side == device)
      must(cudaMemcpy(twin(buffer), at->first, buffer.size, cudaMemcpyHostToDevice));
    if (buffer.stale[side] && side == host) {
      check();
      must(cudaMemcpy(at->first, twin(buffer), buffer.size, cudaMemcpyDeviceToHost));
    }
    buffer.stale[side] = false;
    buffer.stale[!side] |= writes;
  }

  template <class T> T *on_device(T *address) {
    auto at = find(address);
    return at == buffers.end() ? nullptr : (T *)(twin(at->second) + ((char *)address - at->first));
  }

  // An empty grid launches nothing.
  bool grid(dim3 &blocks, long x, long y, long z) {
    if (x <= 0 || y <= 0 || z <= 0) return false;
    if (!launched) must(cudaEventRecord(first));
    blocks = dim3(x, y, z);
    return launched = true;
  }

  void check() {
    int flag = 0;
    must(cudaMemcpy(&flag, failed, sizeof flag, cudaMemcpyDeviceToHost));
    if (flag) fail();
  }

  // Bring everything home. The answer is the milliseconds from the first launch to the last one's end.
  float finish() {
    float milliseconds = 0;
    if (launched) {
      must(cudaEventRecord(last));
      must(cudaEventSynchronize(last));
      must(cudaEventElapsedTime(&milliseconds, first, last));
    }
    check();
    for (auto &each : buffers)
      if (each.second.kind != local) need(host, each.first, false);
    return milliseconds;
  }
};

// The data file: the arguments, and then what the sequential source makes of them.
class Data {
  FILE *file;

 public:
  double tolerance;
  long wrong = 0;

  Data(const char *path, const char *stamp, double tolerance) : file(fopen(path, "rb")), tolerance(tolerance) {
    if (!file) throw std::runtime_error("the data file cannot be opened; give its path as the argument");
    if (memcmp(read<char>(strlen(stamp)).data(), stamp, strlen(stamp)))
      throw std::runtime_error("the data file belongs to another export");
  }

  ~Data() { fclose(file); }

  // As bytes, since a vector of bool is not an array.
  template <class T> std::vector<char> read(size_t count) {
    std::vector<char> bytes(count * sizeof(T) + 1);
    if (fread(bytes.data(), sizeof(T), count, file) != count) throw std::runtime_error("the data file is cut short");
    return bytes;
  }

  // Floats may differ by a share of the largest finite one. Extents and strides count elements.
  template <class T> void compare(const char *name, const T *got, std::vector<long> shape, std::vector<long> strides) {
    long count = 1, differing = 0;
    for (long extent : shape) count *= extent;
    std::vector<char> bytes = read<T>(count);
    const T *want = (const T *)bytes.data();
    double largest = 0;
    for (long k = 0; k < count && T(0.5) == 0.5; k++)
      if (isfinite((double)want[k])) largest = fmax(largest, fabs((double)want[k]));
    for (long k = 0; k < count; k++) {
      long at = 0, rest = k;
      for (size_t d = shape.size(); d--; rest /= shape[d]) at += rest % shape[d] * strides[d];
      T a = got[at], b = want[k];
      bool close = tolerance * largest > 0 && fabs((double)a - (double)b) <= tolerance * largest;
      differing += memcmp(&a, &b, sizeof a) && !(a != a && b != b) && !close;
    }
    if (differing) printf("%s: %ld of %ld elements differ\n", name, differing, count);
    wrong += differing;
  }
};

}  // namespace pm
