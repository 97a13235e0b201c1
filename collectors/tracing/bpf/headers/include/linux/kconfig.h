// Just enough for bcc's own prelude, so that no kernel headers are needed.
#define CONFIG_BPF_SYSCALL 1
