/*
 * Preloaded into the lab's real servers. It stands in for the disk, and tells the lab when a standby flushes.
 *
 * The servers flush WAL with fdatasync and all else with fsync. The first takes time here, and so does the
 * fsync with which a WAL receiver makes a new segment durable under its name. All others are free.
 *
 *   WALSIM_FSYNC_NS   time that a flush of WAL takes; if unset, every sync is real
 *   WALSIM_DISK_RATE  bytes a second; a standby's flush also takes its bytes divided by this
 *   WALSIM_FLUSHES    a FIFO that gets one `struct flush` for each flush of received WAL
 *   WALSIM_STALLS     the start and the end of each time in which no sync ends, in order, on CLOCK_MONOTONIC
 *   WALSIM_READ_NS    time that a read of a table or an index takes, less the time since it was prefetched
 *
 * It is preloaded into pgbench too, for one purpose:
 *
 *   WALSIM_TRANSACTIONS  a FIFO that gets pgbench's log of transactions, a line at a time
 */
#define _GNU_SOURCE
/* Either would rename some of the functions that are defined here. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SECOND UINT64_C(1000000000)
#define WAL_MESSAGE_HEADER 25
#define PAGE_BYTES 8192

/* Keep in step with `Flush` in mod.rs. Times are on CLOCK_MONOTONIC. */
struct flush {
    uint64_t started, ended;
    /* 0 reports that streaming has begun. */
    uint64_t position;
    /* The end of the last message. */
    uint64_t received;
    /* Since the last flush. */
    uint64_t messages, largest_message;
    uint64_t process;
};

static int simulated;
static uint64_t fsync_time, disk_rate, read_time;
static const char *fifo_path;
static char *stalls;

/* These stay zero in every process but a WAL receiver. */
static uint64_t received, flushed, creating;
static struct flush next;

static uint64_t number(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

__attribute__((constructor)) static void configure(void) {
    simulated = getenv("WALSIM_FSYNC_NS") != NULL;
    fsync_time = number("WALSIM_FSYNC_NS");
    disk_rate = number("WALSIM_DISK_RATE");
    read_time = number("WALSIM_READ_NS");
    /* A copy, because the server overwrites its environment with its process title. */
    fifo_path = getenv("WALSIM_FLUSHES") ? strdup(getenv("WALSIM_FLUSHES")) : NULL;
    stalls = getenv("WALSIM_STALLS") ? strdup(getenv("WALSIM_STALLS")) : NULL;
    /* The default lets every sleep run 50 microseconds over. */
    prctl(PR_SET_TIMERSLACK, 1);
    /* Should the lab be killed, this signal lets the server free its shared memory. */
    prctl(PR_SET_PDEATHSIG, SIGQUIT);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* No signal cuts a sync short. */
static void sleep_until(uint64_t moment) {
    struct timespec time = {moment / SECOND, moment % SECOND};
    while (now() < moment)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

/* Sleeps to the end of any stall that has begun, and forgets those that are over. */
static void wait_for_disk(void) {
    while (stalls) {
        char *rest;
        uint64_t start = strtoull(stalls, &rest, 10);
        if (rest == stalls || start > now())
            return;
        sleep_until(strtoull(rest, &stalls, 10));
    }
}

/* The result is valid until the next call. */
static const char *path_of(int fd) {
    static char path[4096];
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[length < 0 ? 0 : length] = '\0';
    return path;
}

/* Where the WAL segment open as `fd` ends; 0 for any other file. */
static uint64_t segment_end(int fd) {
    unsigned timeline, high, low;
    const char *name = strrchr(path_of(fd), '/');
    if (!name || sscanf(name, "/%8X%8X%8X", &timeline, &high, &low) != 3)
        return 0;
    /* A segment has its full size before it gets its name. */
    struct stat file;
    if (fstat(fd, &file) != 0)
        return 0;
    return ((uint64_t)high << 32) + (low + 1) * (uint64_t)file.st_size;
}

static void report(void) {
    static int fifo = -1;
    /* Opened for reading too, so that it neither waits for a reader nor raises SIGPIPE. */
    if (fifo < 0 && fifo_path)
        fifo = open(fifo_path, O_RDWR | O_CLOEXEC);
    next.ended = now();
    next.received = received;
    next.process = getpid();
    while (fifo >= 0 && write(fifo, &next, sizeof next) < 0 && errno == EINTR) {
    }
    memset(&next, 0, sizeof next);
}

int fsync(int fd) {
    wait_for_disk();
    if (!simulated)
        return syscall(SYS_fsync, fd);
    if (received && segment_end(fd)) {
        sleep_until(now() + fsync_time);
        creating += fsync_time;
    }
    return 0;
}

int fdatasync(int fd) {
    uint64_t started = now();
    /* A receiver writes each message whole before it flushes, except where a segment ends. */
    uint64_t end = received ? segment_end(fd) : 0;
    uint64_t position = end < received ? end : received;
    uint64_t bytes = position > flushed ? position - flushed : 0;
    if (simulated)
        sleep_until(started + fsync_time + (disk_rate ? bytes * SECOND / disk_rate : 0));
    else if (syscall(SYS_fdatasync, fd) != 0)
        return -1;
    wait_for_disk();
    if (bytes) {
        next.started = started - creating;
        creating = 0;
        next.position = flushed = position;
        report();
    }
    return 0;
}

/* The WAL receiver takes every message through this function of libpq, already decrypted. */
int PQgetCopyData(void *connection, char **buffer, int async) {
    static int (*real)(void *, char **, int);
    if (!real) {
        real = dlsym(RTLD_NEXT, "PQgetCopyData");
        next.started = now();
        report();
    }
    int length = real(connection, buffer, async);
    if (length > WAL_MESSAGE_HEADER && **buffer == 'w') {
        uint64_t start = 0, size = length - WAL_MESSAGE_HEADER;
        for (int at = 1; at <= 8; at++)
            start = start << 8 | (unsigned char)(*buffer)[at];
        if (!received)
            flushed = start;
        received = start + size;
        next.messages++;
        if (size > next.largest_message)
            next.largest_message = size;
    }
    return length;
}

/* When recent prefetches will have ended. One that loses its place to another is read anew. */
static struct prefetch {
    int fd;
    off64_t offset;
    uint64_t ends;
} prefetches[65521];

static struct prefetch *prefetch_of(int fd, off64_t offset) {
    return &prefetches[(offset / PAGE_BYTES + fd * UINT64_C(7919)) % (sizeof prefetches / sizeof *prefetches)];
}

static void wait_for_page(int fd, off64_t offset) {
    if (!read_time || !strstr(path_of(fd), "/base/"))
        return;
    struct prefetch *earlier = prefetch_of(fd, offset);
    int is_under_way = earlier->ends && earlier->fd == fd && earlier->offset == offset;
    sleep_until(is_under_way ? earlier->ends : now() + read_time);
    if (is_under_way)
        earlier->ends = 0;
}

/* Defines `real` as the C library's own version of the function that it stands in. */
#define FIND_REAL(function)            \
    static __typeof__(function) *real; \
    if (!real)                         \
    real = dlsym(RTLD_NEXT, #function)

int posix_fadvise64(int fd, off64_t offset, off64_t length, int advice) {
    FIND_REAL(posix_fadvise64);
    if (read_time && advice == POSIX_FADV_WILLNEED)
        *prefetch_of(fd, offset) = (struct prefetch){fd, offset, now() + read_time};
    return real(fd, offset, length, advice);
}

ssize_t pread64(int fd, void *buffer, size_t size, off64_t offset) {
    FIND_REAL(pread64);
    wait_for_page(fd, offset);
    return real(fd, buffer, size, offset);
}

ssize_t preadv64(int fd, const struct iovec *buffers, int count, off64_t offset) {
    FIND_REAL(preadv64);
    wait_for_page(fd, offset);
    return real(fd, buffers, count, offset);
}

FILE *fopen64(const char *path, const char *mode) {
    FIND_REAL(fopen64);
    const char *fifo = strncmp(path, "pgbench_log.", 12) == 0 ? getenv("WALSIM_TRANSACTIONS") : NULL;
    if (!fifo) {
        return real(path, mode);
    }
    /* If walsim has been killed, the FIFO has no reader, and a blocking open would keep pgbench alive for ever. */
    int fd = open(fifo, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    FILE *file = fd >= 0 && fcntl(fd, F_SETFL, 0) == 0 ? fdopen(fd, mode) : NULL;
    if (file) {
        setvbuf(file, NULL, _IOLBF, 0);
        /* Room for the transactions between two of the lab's samples, on a large machine too. */
        fcntl(fileno(file), F_SETPIPE_SZ, 1 << 20);
    }
    return file;
}

/* Which of the two names a program calls depends on how it was built. */
int posix_fadvise(int fd, off_t offset, off_t length, int advice) {
    return posix_fadvise64(fd, offset, length, advice);
}

ssize_t pread(int fd, void *buffer, size_t size, off_t offset) {
    return pread64(fd, buffer, size, offset);
}

ssize_t preadv(int fd, const struct iovec *buffers, int count, off_t offset) {
    return preadv64(fd, buffers, count, offset);
}

FILE *fopen(const char *path, const char *mode) {
    return fopen64(path, mode);
}
