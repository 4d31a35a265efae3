/* Stands in for an NVIDIA driver from the time of CUDA 11.4, with one GPU. */
int cuDriverGetVersion(int *version);
int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);

int cuDriverGetVersion(int *version)
{
    *version = 11040;
    return 0;
}

int cuInit(unsigned flags)
{
    return flags != 0;
}

int cuDeviceGetCount(int *count)
{
    *count = 1;
    return 0;
}
