#include "os/handler_stack.h"

#include "os/pages.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
    STACKS = 64,
    STACK_BYTES = 256 << 10,
    GUARD_BYTES = 64 << 10, /* the largest size of a page */
};

typedef struct {
    _Atomic bool is_in_use;
    char *pages;
} spare_stack;

static spare_stack stacks[STACKS];

/* swapcontext() makes two system calls, and musl lacks it. The frame pointer holds the old stack,
 * so that a debugger can unwind through this. */
__attribute__((visibility("hidden"))) void call_on_stack(void *argument, void (*function)(void *),
                                                         void *top);

#if defined(__x86_64__)
#define CALL_ON_STACK                                                                              \
    "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"                                 \
    "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"                                                \
    "mov %rdx, %rsp\n call *%rsi\n"                                                                \
    "leave\n .cfi_def_cfa %rsp, 8\n ret\n"
#elif defined(__aarch64__)
#define CALL_ON_STACK                                                                              \
    "stp x29, x30, [sp, #-16]!\n .cfi_def_cfa_offset 16\n"                                         \
    ".cfi_offset x29, -16\n .cfi_offset x30, -8\n"                                                 \
    "mov x29, sp\n .cfi_def_cfa_register x29\n"                                                    \
    "mov sp, x2\n blr x1\n mov sp, x29\n"                                                          \
    "ldp x29, x30, [sp], #16\n .cfi_def_cfa sp, 0\n ret\n"
#else
#define CALL_ON_STACK ""
#endif

__asm__(".pushsection .text\n .balign 16\n .globl call_on_stack\n .hidden call_on_stack\n"
        ".type call_on_stack, %function\n call_on_stack:\n .cfi_startproc\n" CALL_ON_STACK
        ".cfi_endproc\n .size call_on_stack, . - call_on_stack\n .popsection");

static char *map_stack(void)
{
    char *pages = pages_map_sparse(GUARD_BYTES + STACK_BYTES);
    if (pages != NULL) {
        mprotect(pages, GUARD_BYTES, PROT_NONE);
    }
    return pages;
}

bool handler_stack_call(void (*function)(void *), void *argument)
{
    for (spare_stack *s = stacks; HAS_HANDLER_STACKS && s < stacks + STACKS; s++) {
        if (!s->is_in_use && !atomic_exchange(&s->is_in_use, true)) {
            char *pages = s->pages = s->pages != NULL ? s->pages : map_stack();
            if (pages != NULL) {
                call_on_stack(argument, function, pages + GUARD_BYTES + STACK_BYTES);
            }
            s->is_in_use = false;
            return pages != NULL;
        }
    }
    return false;
}
