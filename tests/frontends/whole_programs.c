// Each part is a file whose `main` must print what gcc's build prints. The usual headers come first.

// test: structs parallel
typedef struct { double x, y; } vec;
typedef struct { vec at, speed; int tag; char name[4]; float weights[2][3]; } body;
struct { int n; double scale; struct { short a, b; }; } settings = {5, 0.25, {.b = 7}};
static const vec corners[] = {{0, 1}, [2].y = 3, 4, 5};
static vec add(vec a, vec b) { a.x += b.x; a.y += b.y; return a; }
static void push(body *b, double dt) { b->at = add(b->at, (vec){dt * b->speed.x, dt * b->speed.y}); }
int main(void) {
  body all[40] = {{.tag = 3, "abc", {1, 2, 3, 4}}, [1].at = {1, 2}}, *last = all + 39;
  for (int i = 2; i < 40; i++) {
    all[i].speed = corners[i % 4];
    all[i].weights[1][2] = i;
  }
  for (int i = 0; i < 40; i++) push(&all[i], settings.scale);
  body copy = all[0];
  all[0] = *last;
  *last = copy;
  int count = 0;
  for (body *b = all; b != last; b++) count += b->at.y > 0;
  vec *either = count > 3 ? &all[2].at : &all[3].speed;
  either->x = -1;
  printf("%s %d %g %g %g %d %ld\n", last->name, last->tag, last->weights[1][0], all[0].at.y, all[2].at.x, count, last - all);
  printf("%d %d %zu %zu\n", settings.a, settings.b, sizeof(body), offsetof(body, tag));
}

// test: unions_and_casts
typedef union { double real; uint64_t bits; uint8_t bytes[8]; struct { uint32_t low; int32_t high; }; } pun;
typedef struct { char kind; union { int whole; float real; } as; } tagged;
typedef struct { float x, y, z; } point;
int main(void) {
  pun p = {1.5}, q = {.bytes = {1, 2, 3}};
  p.high += 1 << 20;
  p.bytes[0] = 9;
  q = p;
  tagged values[3] = {{'i', {7}}, {'f', {.real = 2.5f}}};
  values[2] = values[1];
  values[2].as.whole++;
  float f = 3, flat[6] = {1, 2, 3, 4, 5, 6};
  unsigned u;
  memcpy(&u, &f, sizeof u);
  *(int *)&f -= 1;
  point *points = (point *)flat, one = points[1];
  unsigned char *raw = (unsigned char *)flat;
  unsigned sum = 0;
  for (size_t k = 0; k < sizeof flat; k++) sum = 31 * sum + raw[k];
  raw[2] ^= 0x40;
  printf("%a %lx %u %a %x %a %u %g %g\n", q.real, q.bits, q.low, values[2].as.real, u, f, sum, flat[0], ((float *)&one)[2]);
}

// test: heap parallel
typedef struct { int rows, columns; double *data; } matrix;
static void *checked(size_t size) {
  void *memory = NULL;
  if (posix_memalign(&memory, 64, size) || !memory) { fprintf(stderr, "no memory\n"); exit(1); }
  return memory;
}
static matrix *make(int rows, int columns) {
  matrix *m = checked(sizeof *m);
  if (m == NULL) return NULL;
  *m = (matrix){rows, columns, calloc(rows * columns, sizeof(double))};
  return m;
}
static void release(matrix *m) { if (m) { free(m->data); free(m); } }
double *total;
int main(int argc, char **argv) {
  int n = argc > 1 ? atoi(argv[1]) : 24;
  matrix *a = make(n, n + 1);
  total = malloc(n * sizeof *total);
  for (int i = 0; i < a->rows; i++) {
    double *scratch = malloc(sizeof(double) * n);
    for (int j = 0; j < n; j++) scratch[j] = i + 0.5 * j;
    for (int j = 0; j < n; j++) a->data[i * a->columns + j] = scratch[n - 1 - j];
    free(scratch);
  }
  double (*grid)[n] = malloc(sizeof(double[2][n]));
  memset(grid, 0x3f, 2 * sizeof *grid);
  memcpy(grid[1], a->data + n + 1, sizeof grid[1]);
  memmove(grid[1] + 1, grid[1], (n - 1) * sizeof(double));
  memcpy(total, grid[1], 21);
  printf("%g %g %g %g\n", grid[0][3], grid[1][n - 1], total[1], a->data[5]);
  release(a);
  release(NULL);
  free(grid), free(total);
  exit(0);
}

// test: buffers_that_move
static void swap(int **a, int **b) { int *kept = *a; *a = *b; *b = kept; }
int main(void) {
  int *row = NULL, *list = NULL, size = 0;
  for (int n = 1; n < 9; n++) {
    int *next = malloc(n * sizeof(int));
    for (int k = 0; k < n; k++) next[k] = !row || !k || k == n - 1 ? 1 : row[k - 1] + row[k];
    free(row);
    row = next;
    list = realloc(list, ++size * sizeof *list);
    list[size - 1] = row[n / 2];
  }
  int *first = row;
  swap(&row, &list);
  printf("%d %d %d %d %ld\n", row[7], list[3], first == list, first == row, (list + 2) - first);
  free(row), free(list);
}

// test: rows parallel
static double **table(int n, int m) {
  double **rows = malloc(n * sizeof(double *));
  for (int i = 0; i < n; i++) rows[i] = (double *)calloc(m, sizeof(double));
  return rows;
}
int main(void) {
  double **A = table(20, 30), **B = table(4, 3), flat[6] = {1, 2, 3, 4, 5, 6}, *into[3];
  for (int i = 0; i < 20; i++)
    for (int j = 0; j < 30; j++) A[i][j] += i * j;
  B[1][2] = 5;
  double *kept = B[1];
  B[1] = B[3], B[3] = kept;
  for (int i = 0; i < 3; i++) into[i] = flat + 4 - 2 * i;
  const char *names[] = {"zero", "one", NULL};
  for (int k = 0; names[k]; k++) printf("[%-6s|%5.2s]", names[k], names[k]);
  printf("%g %g %g %g\n", A[19][29], B[3][2], B[1][2], into[0][1]);
  for (int i = 0; i < 20; i++) free(A[i]);
  free(A);
}

// test: rows_that_change_places parallel
int main(void) {
  int n = 20;
  double **u = malloc(n * sizeof *u), **v = malloc(n * sizeof *v);
  for (int i = 0; i < n; i++) u[i] = calloc(n, sizeof(double)), v[i] = calloc(n, sizeof(double));
  u[7][7] = 1;
  for (int t = 0; t < 5; t++) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) v[i][j] = (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]) / 4;
    double **kept = u;
    u = v, v = kept;
  }
  printf("%g %g\n", u[8][7], v[7][7]);
  for (int i = 0; i < n; i++) free(u[i]), free(v[i]);
  free(u), free(v);
}

// test: ragged_and_evenly_spaced_rows parallel
int main(void) {
  int n = 20, i, j;
  double **L = malloc(n * sizeof *L), **A = malloc(n * sizeof *A), *B[20], *t, *last;
  A[0] = calloc(n * n, sizeof(double));
  for (i = 1; i < n; i++) A[i] = A[i - 1] + n;
  for (i = 0; i < n; i++) B[i] = A[0] + (n - 1 - i);
  for (i = 0; i < n; i++) {
    L[i] = malloc((i + 1) * sizeof(double));
    for (j = 0; j <= i; j++) L[i][j] = i - 0.5 * j;
  }
  for (i = 0; i < n; i++) {
    t = calloc(n, sizeof *t);
    for (j = 0; j <= i; j++) t[j] = L[i][j];
    for (j = 0; j < n; j++) A[i][j] = t[n - 1 - j];
    free(t);
  }
  for (i = 0; i < 3; i++)
    if (i < 2) last = calloc(i + 1, sizeof *last), last[i] = 5;
  printf("%g %g %g %g\n", L[1][1], A[19][3], B[0][n], last[1]);
}

// test: jumps
static int collatz(int n) {
  int steps = 0;
  if (n % 2) goto odd;
even:
  n /= 2, steps++;
test:
  if (n == 1) goto done;
  if (n % 2 == 0) goto even;
odd:
  n = 3 * n + 1, steps++;
  goto test;
done:
  return steps;
}
int main(void) {
  int i = 0, sum = 0;
again:
  sum += collatz(i + 2);
  if (++i < 30) goto again;
  for (int a = 0; a < 9; a++) {
    for (int b = 0; b < 9; b++) {
      if (a * b == 6) goto next;
      if (a * b == 35) goto out;
      sum++;
    }
  next:;
  }
out:
  if (sum) goto over;
  int skipped[3];
over:
  skipped[1] = sum;
  return printf("%d\n", skipped[1]);
}

// test: complex_numbers parallel
int main(void) {
  double parts[] = {0, -0.0, 1.5, -7, 1e-310, 1e308, 3e-200, INFINITY, NAN};
  static double complex out[81][81][2];
  static float complex small[81][81][2];
  for (int i = 0; i < 81; i++)
    for (int j = 0; j < 81; j++) {
      double complex z = CMPLX(parts[i / 9], parts[i % 9]), w = CMPLX(parts[j / 9], parts[j % 9]);
      out[i][j][0] = z * w, out[i][j][1] = z / w;
      small[i][j][0] = (float complex)z * (float complex)w, small[i][j][1] = (float complex)z / (float complex)w;
    }
  unsigned long hash = 0, bits;
  for (int k = 0; k < 81 * 81 * 4; k++) {
    double a = ((double *)out)[k], b = ((float *)small)[k];
    if (a == a) memcpy(&bits, &a, 8), hash = hash * 31 + bits;
    if (b == b) memcpy(&bits, &b, 8), hash = hash * 31 + bits;
  }
  double complex z = 1 + 2 * I;
  z *= conj(z) - 0.5, z /= 3, z = 2 - z, __imag__ z += 1;
  printf("%lx %a %a %d %.9f %.9f\n", hash, creal(z), cimag(z), z == 0, cabs(cexp(z)), cimag(csqrt(z)));
}

// test: functions_as_values
static double twice(double x) { return 2 * x; }
static double square(double x) { return x * x; }
typedef double (*rule)(double);
static const struct { const char *name; rule apply; } rules[] = {{"twice", twice}, {"square", &square}, {"root", sqrt}};
static double both(rule f, double g(double), double x) { return f ? (*f)(g(x)) : g(x); }
int main(void) {
  for (int k = 0; k < 3; k++) printf("%s %g %g\n", rules[k].name, both(rules[k].apply, twice, 8), both(NULL, k ? square : fabs, -3));
}

// test: output_and_random_numbers
static void note(FILE *to, const char *format, ...) { va_list rest; va_start(rest, format); vfprintf(to, format, rest); va_end(rest); }
static double weighted(int count, ...) {
  va_list rest;
  va_start(rest, count);
  double sum = 0;
  while (count--) { int weight = va_arg(rest, int); sum += weight * va_arg(rest, double); }
  return sum;
}
int calls = 5, seen[3] = {1};
int main(void) {
  char text[16] = "né";
  printf("%d %d %.17g\n", rand(), calls++, drand48() + seen[0]++);
  srand(42), srand48(7);
  for (int k = 0; k < 40; k++) printf("%d ", rand() % 100);
  int count = printf("\n%5d|%-8.3f|%+e|%#x|%hhu|%lld|%c|%*d|%%|%s|%5s\n", -4, M_PI, 1e-9, 255u, 300, -1LL << 40, 'q', 4, 2, text, "1%");
  fprintf(stderr, "%d %ld\n", count, lrand48());
  strcpy(text, "other");
  puts(text), putchar('!'), fputs("\t\x01\\\"\n", stdout), fflush(stdout);
  char cut[8];
  count = snprintf(cut, sizeof cut, "%s=%.3f", text, 0.5), sprintf(text, "%d %s", count, cut), puts(text);
  int power;
  double whole, fraction = frexp(-40, &power) + modf(2.25, &whole);
  note(stdout, "%s %g %g %d %g\n", "sum", weighted(2, -3, 0.5, 4, 1.5f), fraction, power, whole);
  struct timeval now;
  gettimeofday(&now, NULL);
  printf("%zu %d %d %d\n", strlen(text), strcmp(text, "others") < 0, atoi(" -12x"), now.tv_sec > 1000 && clock() >= 0);
  return 3;
}
