"""Ops made of several kernels that overlap. They join `ops` once they have been checked on a GPU."""
