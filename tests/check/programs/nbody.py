"""Steps of an n-body system whose bodies are records."""

import math

import numpy as np
from numba import cuda

body = np.dtype([("x", "f8"), ("v", "f8"), ("mass", "f8")])


@cuda.jit
def kick(bodies, dt):
    i = cuda.grid(1)
    if i < len(bodies):
        for j in range(len(bodies)):
            gap = bodies[j].x - bodies[i].x
            bodies[i].v += dt * bodies[j].mass * gap / math.pow(gap * gap + 0.1, 1.5)


@cuda.jit
def drift(bodies, dt):
    i = cuda.grid(1)
    if i < len(bodies):
        bodies[i].x += dt * bodies[i].v


def main():
    bodies = np.zeros(12, body)
    bodies["x"], bodies["mass"] = np.linspace(-1, 1, 12), np.linspace(1, 2, 12)
    on_device = cuda.to_device(bodies)
    for _ in range(2):
        kick[2, 8](on_device, 0.01)
        drift[2, 8](on_device, 0.01)
    on_device.copy_to_host(bodies)
    assert bodies["v"][0] > 0
    assert abs(bodies["v"] @ bodies["mass"]) < 1e-12


if __name__ == "__main__":
    main()
