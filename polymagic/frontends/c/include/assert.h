void __polymagic_assert(int);
#undef assert
#ifdef NDEBUG
#define assert(test) ((void)0)
#else
#define assert(test) __polymagic_assert(!!(test))
#endif
#define static_assert _Static_assert
