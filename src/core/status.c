/* Names for the values of the public enums, and the version. */
#include "build_facts.h"
#include "voxen/base.h"

const char *voxen_build_description(void)
{
    return VOXEN_BUILD;
}

const char *voxen_version(void)
{
    return VOXEN_VERSION;
}

const char *voxen_status_name(voxen_status status)
{
    switch (status) {
    case VOXEN_OK:
        return "ok";
    case VOXEN_ERR_ARGUMENT:
        return "invalid argument";
    case VOXEN_ERR_RANGE:
        return "out of range";
    case VOXEN_ERR_MEMORY:
        return "out of memory";
    case VOXEN_ERR_DEVICE:
        return "device failure";
    case VOXEN_ERR_UNSUPPORTED:
        return "unsupported";
    case VOXEN_ERR_NOT_FOUND:
        return "not found";
    case VOXEN_ERR_IO:
        return "input or output failure";
    case VOXEN_ERR_FORMAT:
        return "bad file format";
    }
    return "unknown status";
}
