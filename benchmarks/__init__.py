"""Simulations and timings. The tests run small versions of the simulations."""
