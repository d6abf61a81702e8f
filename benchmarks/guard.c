/* A checker of writes outside aligned blocks, for LD_PRELOAD on Linux. TensorFlow and oneDNN get their tensors and
   scratch memory from posix_memalign, and oneDNN's kernels are generated at run time, so no sanitizer sees into them.

   Each block gets pages of its own between read-only ones, and what it leaves of them holds a pattern. A write to a
   read-only page, or to a freed block, ends the process. `damaged` counts the patterns that were overwritten. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096
#define GAP (256 * PAGE)
#define SPAN (1ULL << 45)
/* A signalling NaN, which any arithmetic changes. Another number would survive a kernel that adds zero to it. */
#define PATTERN 0x7FA5A5A5u
#define FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef struct Block {
    struct Block *previous, *next;
    size_t size, mapped;
    unsigned char *data;
} Block;

extern void __libc_free(void *);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block live = {&live, &live};
static unsigned char *region;
static size_t used = GAP, faults;

static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static uint32_t *word_at(void *address) { return (uint32_t *)round_up((size_t)address, 4); }

static void fill(void *from, void *to) {
    for (uint32_t *word = word_at(from); word < (uint32_t *)to; word++) *word = PATTERN;
}

static void check(void *from, void *to) {
    uint32_t *first = word_at(from);
    if (*first != PATTERN || memcmp(first, first + 1, (char *)to - (char *)(first + 1))) {
        faults++;
        fill(from, to);
    }
}

static void check_block(Block *block) {
    check((unsigned char *)(block + 1), block->data);
    check(block->data + block->size, (unsigned char *)block + block->mapped);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    /* The block starts on the second page, as badly aligned as it may be: oneDNN rounds addresses up inside its
       scratch memory, and what that leaves over would hide a fault. More than a page is only asked for speed. */
    size_t mapped = round_up(size, PAGE) + 4 * PAGE;
    pthread_mutex_lock(&lock);
    if (!region) region = mmap(NULL, SPAN, PROT_READ, FLAGS, -1, 0);
    Block *block = (Block *)(region + used);
    used += mapped + GAP;
    int failed = mprotect(block, mapped, PROT_READ | PROT_WRITE);
    if (!failed) {
        *block = (Block){&live, live.next, size, mapped, (unsigned char *)block + PAGE + alignment % PAGE};
        block->next->previous = block;
        live.next = block;
        fill(block + 1, block->data);
        fill(block->data + size, (char *)block + mapped);
        *result = block->data;
    }
    pthread_mutex_unlock(&lock);
    return failed ? 12 : 0;
}

void free(void *pointer) {
    if (!region || (uintptr_t)pointer - (uintptr_t)region >= SPAN) return __libc_free(pointer);
    Block *block = (Block *)((uintptr_t)pointer / PAGE * PAGE - PAGE);
    pthread_mutex_lock(&lock);
    check_block(block);
    block->previous->next = block->next;
    block->next->previous = block->previous;
    mmap(block, block->mapped, PROT_READ, FLAGS | MAP_FIXED, -1, 0);
    pthread_mutex_unlock(&lock);
}

/* The number of overwritten patterns since the last call. */
size_t damaged(void) {
    pthread_mutex_lock(&lock);
    for (Block *block = live.next; block != &live; block = block->next) check_block(block);
    size_t count = faults;
    faults = 0;
    pthread_mutex_unlock(&lock);
    return count;
}
