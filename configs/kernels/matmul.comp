#version 450
// C = A B, for row-major A (m by k) and B (k by n). A group computes one square tile of C,
// and walks along k with one tile each of A and B in shared memory.

// Constants 0 and 1 are both the tile's edge.
layout(local_size_x_id = 0, local_size_y_id = 1) in;
const uint edge = gl_WorkGroupSize.x;

layout(push_constant) uniform Sizes { uint m, n, k; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };

shared float tileA[edge * edge], tileB[edge * edge];

void main() {
    uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;
    uint y = gl_LocalInvocationID.y, x = gl_LocalInvocationID.x;
    float sum = 0.0;
    for (uint start = 0; start < k; start += edge) {
        tileA[y * edge + x] = row < m && start + x < k ? a[row * k + start + x] : 0.0;
        tileB[y * edge + x] = start + y < k && column < n ? b[(start + y) * n + column] : 0.0;
        barrier();
        for (uint i = 0; i < edge; i++) sum += tileA[y * edge + i] * tileB[i * edge + x];
        barrier();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}
