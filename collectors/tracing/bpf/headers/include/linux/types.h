#pragma once
typedef signed char s8, __s8;
typedef unsigned char u8, __u8, uint8_t;
typedef short s16, __s16;
typedef unsigned short u16, __u16, uint16_t, __be16, __le16, __sum16;
typedef int s32, __s32, pid_t;
typedef unsigned int u32, __u32, uint32_t, __be32, __le32, __wsum;
typedef long long s64, __s64, int64_t;
typedef unsigned long long u64, __u64, uint64_t, __be64, __le64;
typedef unsigned long size_t, uintptr_t;
typedef _Bool bool;
enum { false, true };
struct pt_regs;
struct bpf_perf_event_data;

#define NULL ((void *)0)
#define __aligned_u64 __u64 __attribute__((aligned(8)))
#define __user
#ifndef __always_inline
#define __always_inline inline __attribute__((always_inline))
#endif
