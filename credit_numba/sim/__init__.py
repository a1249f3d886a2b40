"""The CPU simulator: runs kernels one greenlet per thread, and checks them for races and deadlocks."""

from credit_numba.sim.simulation import Simulation, Stream, active, simulate, typed_form

__all__ = ["Simulation", "Stream", "active", "simulate", "typed_form"]
