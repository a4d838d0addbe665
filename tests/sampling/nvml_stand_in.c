/* Stands in for libnvidia-ml, under the real pynvml: two GPUs, and a job on the second. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
#define GIB (1ULL << 30)

typedef struct {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
    unsigned long long protected_memory;
} Process;

static unsigned long long setting(const char *name) { return strtoull(getenv(name), NULL, 0); }

int nvmlInitWithFlags(unsigned flags) { return setting("INIT_ERROR"); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) { *device = index + 1; return SUCCESS; }
int nvmlDeviceGetUUID(intptr_t device, char *text, unsigned size) { snprintf(text, size, "GPU-%d", (int)device); return SUCCESS; }
int nvmlDeviceGetName(intptr_t device, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return SUCCESS; }
int nvmlDeviceGetUtilizationRates(intptr_t device, void *rates) { return NOT_SUPPORTED; }

int nvmlDeviceGetMemoryInfo(intptr_t device, unsigned long long total_free_used[3]) {
    total_free_used[0] = 16 * GIB, total_free_used[1] = 11 * GIB, total_free_used[2] = 5 * GIB;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned *count, Process *list) {
    unsigned room = *count;
    *count = device == 2;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count) list[0] = (Process){.pid = setting("JOB_PID"), .memory = setting("JOB_MEMORY")};
    return SUCCESS;
}
