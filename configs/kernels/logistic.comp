#version 450
// Logistic regression on points of two features, by gradient descent. The model is two
// weights and a bias. Each function is the entry point of one step.

layout(local_size_x = 64) in;
layout(constant_id = 0) const float rate = 0.1;
layout(binding = 0) readonly buffer Points { vec2 points[]; };
layout(binding = 1) readonly buffer Labels { float labels[]; };
layout(binding = 2) buffer Errors { float errors[]; };
layout(binding = 3) buffer Model { float model[3]; };

// One thread for each point.
void predict() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= labels.length()) return;
    float score = dot(vec3(points[i], 1.0), vec3(model[0], model[1], model[2]));
    errors[i] = 1.0 / (1.0 + exp(-score)) - labels[i];
}

// One thread for each number of the model.
void descend() {
    uint j = gl_GlobalInvocationID.x;
    if (j >= 3) return;
    float slope = 0.0;
    for (uint i = 0; i < labels.length(); i++) slope += errors[i] * vec3(points[i], 1.0)[j];
    model[j] -= rate * slope / labels.length();
}
