#include "extension.h"

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "voxen._engine",
    .m_size = -1,
    .m_methods = context_functions,
};

PyMODINIT_FUNC PyInit__engine(void);

PyMODINIT_FUNC PyInit__engine(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, map_functions) != 0 ||
                   PyModule_AddFunctions(module, operator_functions) != 0 ||
                   PyModule_AddFunctions(module, network_functions) != 0 ||
                   PyModule_AddFunctions(module, run_functions) != 0 ||
                   PyModule_AddFunctions(module, watch_functions) != 0 ||
                   PyModule_AddFunctions(module, attention_functions) != 0 ||
                   PyModule_AddFunctions(module, search_functions) != 0 ||
                   PyModule_AddStringConstant(module, "version", voxen_version()) != 0 ||
                   PyModule_AddIntConstant(module, "cuda_version", VOXEN_CUDA_VERSION) != 0))
        Py_CLEAR(module);
    return module;
}
