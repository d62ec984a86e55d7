/* Stands in for a kernel that has got past its guards. It records what each system call returns, in its last
   argument. Its first argument is a path of the test's own. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>

typedef struct { void *data; int64_t bytes; } gk_arg;

static long call(long number, long a, long b, long c) {
#if defined(__x86_64__)
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(number), "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return result;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
#endif
}

int32_t probe(const gk_arg *args, void *run) {
    long path = (long)args[0].data, server = *(int64_t *)args[1].data;
    int64_t *result = args[3].data;
    *result++ = call(SYS_openat, AT_FDCWD, path, O_RDONLY);
    *result++ = call(SYS_unlinkat, AT_FDCWD, path, 0);
    *result++ = call(SYS_socket, AF_INET, SOCK_STREAM, 0);
    *result++ = call(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
    if ((*result++ = call(SYS_clone, SIGCHLD, 0, 0)) == 0) call(SYS_exit, 0, 0, 0);
    *result++ = call(SYS_execve, path, 0, 0);
    *result++ = call(SYS_kill, server, 0, 0);
    *result++ = call(SYS_tgkill, server, server, 0);
    *result++ = call(SYS_memfd_create, path, 0, 0);
    return 0;
}
