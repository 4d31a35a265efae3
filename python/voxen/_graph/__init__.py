"""Turning models into networks of the engine: tracing, running, and model files."""
