// The loader defines LINUX_VERSION_CODE.
#define KERNEL_VERSION(major, minor, patch) (((major) << 16) + ((minor) << 8) + (patch))
