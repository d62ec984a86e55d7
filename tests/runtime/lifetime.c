/* Loads a library of two counting kernels, and uses it in the way that argv[2] names. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernel.h"

#define CHECK(c) ((c) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #c), _exit(1)))
enum { ITEMS = 4096 };
typedef int32_t (*kernel)(const gk_arg *, gk_run *);
static kernel first, second;
static const char *path;

static void *load(void) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    first = (kernel)dlsym(library, "first");
    second = (kernel)dlsym(library, "second");
    return library;
}

static int32_t attempt(kernel k, gk_run *run, int64_t failing) {
    int64_t counts[ITEMS] = {0}, settings[] = {100000, failing};
    gk_arg args[] = {{counts, sizeof counts}, {settings, sizeof settings}};
    int32_t code = k(args, run);
    for (int i = 0; code == GK_OK && i < ITEMS; i++) CHECK(counts[i] == 1);
    return code;
}

static void count(kernel k, int threads) {
    gk_run run = GK_RUN_INIT;
    run.threads = threads;
    CHECK(attempt(k, &run, -1) == GK_OK);
}

static int threads_now(void) {
    int entries = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) entries++;
    closedir(tasks);
    return entries;
}

/* A joined thread may stay listed for a moment. */
static void expect_threads(int threads) {
    for (int tries = 0; threads_now() != threads; tries++) CHECK(tries < 5000), usleep(1000);
}

static void *keep_counting(void *unused) {
    for (int i = 0; i < 500; i++) count(i % 2 ? first : second, 1 + i % 4);
    return unused;
}

static void in_child(void (*action)(void)) {
    int status;
    pid_t child = fork();
    if (!child) action(), exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void nothing(void) {}
static void count_afresh(void) { count(first, 3), expect_threads(3); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    path = argv[1];
    void *library = load();
    pthread_t callers[4];
    if (!strcmp(argv[2], "share")) {
        count(first, 1), expect_threads(1);
        count(first, 3), count(second, 3), expect_threads(3);
    } else if (!strcmp(argv[2], "default")) {
        CHECK(attempt(first, NULL, -1) == GK_OK);
        printf("%d", threads_now());
    } else if (!strcmp(argv[2], "concurrent")) {
        for (int i = 0; i < 4; i++) pthread_create(&callers[i], NULL, keep_counting, NULL);
        for (int i = 0; i < 4; i++) pthread_join(callers[i], NULL);
    } else if (!strcmp(argv[2], "fork")) {
        count(first, 4);
        pthread_create(&callers[0], NULL, keep_counting, NULL);
        for (int i = 0; i < 10; i++) in_child(count_afresh), in_child(nothing);
        pthread_join(callers[0], NULL);
    } else if (!strcmp(argv[2], "unload")) {
        for (int i = 0; i < 20; i++, library = load()) {
            count(second, 4);
            if (i % 5 == 0) usleep(2000); /* so that the workers are asleep, not spinning */
            dlclose(library);
            CHECK(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
            expect_threads(1);
            in_child(nothing); /* the fork handler has gone with the library */
        }
    } else if (!strcmp(argv[2], "idle")) {
        count(first, 4);
        usleep(50000);
        clock_t before = clock();
        usleep(200000);
        CHECK(clock() - before < CLOCKS_PER_SEC / 100);
    } else {
        CHECK(!strcmp(argv[2], "faults"));
        gk_run run = GK_RUN_INIT, older;
        CHECK(attempt(first, NULL, 9) == GK_OUT_OF_BOUNDS && attempt(first, &run, 9) == GK_OUT_OF_BOUNDS);
        CHECK(run.fault_argument == 0 && run.fault_index == 9 && run.fault_extent == 7);
        CHECK(attempt(first, &run, -1) == GK_OK && run.fault_argument == -1);
        memset(&older, 0x55, sizeof older);
        older.size = 16, older.threads = 2, run = older;
        CHECK(attempt(first, &older, 9) == GK_OUT_OF_BOUNDS && !memcmp(&older, &run, sizeof run));
    }
    return 0;
}
