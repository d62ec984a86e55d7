/* Calls kernels for a test that can't load them itself.
 * Each request on stdin is: the kernel's number, the count of arguments, and each argument's size and bytes.
 * The answer is the result code, and the bytes of each argument. All numbers are int64. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h" /* their headers, and KERNELS */

static int32_t (*const kernels[])(const gk_arg *, gk_run *) = {KERNELS};

static int64_t number(void) {
    int64_t value;
    if (!fread(&value, sizeof value, 1, stdin)) exit(0);
    return value;
}

int main(void) {
    for (;;) {
        int64_t kernel = number(), count = number();
        gk_arg args[count + 1];
        for (int i = 0; i < count; i++) {
            args[i].bytes = number();
            args[i].data = malloc(args[i].bytes);
            if (fread(args[i].data, 1, args[i].bytes, stdin) != (size_t)args[i].bytes) return 1;
        }
        gk_run run = GK_RUN_INIT;
        run.threads = 3;
        int64_t code = kernels[kernel](args, &run);
        fwrite(&code, sizeof code, 1, stdout);
        for (int i = 0; i < count; i++) fwrite(args[i].data, 1, args[i].bytes, stdout), free(args[i].data);
        fflush(stdout);
    }
}
