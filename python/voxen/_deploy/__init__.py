"""Model files: voxen.export and voxen.load."""
