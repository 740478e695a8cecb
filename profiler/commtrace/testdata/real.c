// What NVIDIA's library does without a GPU.
#include <nccl.h>
#include <stdio.h>

int main(void) {
    int version, results[6];
    results[0] = ncclGetVersion(&version); // site: version
    results[1] = ncclGroupStart();
    results[2] = ncclGroupEnd();
    results[3] = ncclGroupEnd();
    results[4] = ncclBcast(NULL, 8, ncclFloat, 0, NULL, NULL);
    results[5] = version == NCCL_VERSION_CODE;
    for (int i = 0; i < 6; i++) printf("%d", results[i]);
}
