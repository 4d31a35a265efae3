voxen_io_dep = declare_dependency(dependencies: voxen_dep)
