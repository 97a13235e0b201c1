// The lightest real VM: one vCPU that halts inside KVM, and a tap. Usage: light_vm TAP -name NAME
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static int must(int result, const char *what) {
    if (result < 0) err(1, "%s", what);
    return result;
}

static void *run(void *vm) {
    pthread_setname_np(pthread_self(), "CPU 0/KVM");
    int vcpu = must(ioctl(*(int *)vm, KVM_CREATE_VCPU, 0), "vCPU");
    write(1, "B", 1);
    for (;;) ioctl(vcpu, KVM_RUN, 0);
}

int main(int argc, char **argv) {
    if (argc < 2) errx(2, "no tap");
    struct ifreq tap = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    strncpy(tap.ifr_name, argv[1], IFNAMSIZ - 1);
    must(ioctl(must(open("/dev/net/tun", O_RDWR), "tun"), TUNSETIFF, &tap), "tap");

    int vm = must(ioctl(must(open("/dev/kvm", O_RDWR), "kvm"), KVM_CREATE_VM, 0), "VM");
    must(ioctl(vm, KVM_SET_TSS_ADDR, 0xfffbd000), "TSS");
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(page, 0xf4, 4096);  // HLT, at the reset vector too.
    struct kvm_userspace_memory_region rom = {0, 0, 0xfffff000, 4096, (unsigned long)page};
    must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &rom), "memory");
    must(ioctl(vm, KVM_CREATE_IRQCHIP, 0), "irqchip");

    pthread_t thread;
    pthread_create(&thread, 0, run, &vm);
    pause();
}
