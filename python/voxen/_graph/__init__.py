"""The tracer behind voxen.compile and voxen.export. docs/architecture.md says how it works."""
