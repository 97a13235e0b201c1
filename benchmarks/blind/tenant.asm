; A boot sector that works in rounds: it computes, sends a batch of requests to a legacy virtio-blk
; disk in PCI slot 9, waits for them, and sleeps for THINK_US. It halts whenever it waits.
;   SECTORS, WRITE   the size and direction of a request
;   NUMBER           from 0 to 255, which keeps its sectors apart from those of other guests
;   SPINS            the iterations of its computation
;   QUEUE            the descriptors that QEMU gives the queue, by default 256
;   LOAD             its load until it gets one, by default 0
;   STRIDE           by how many sectors its first request moves on in each round, by default 0
; A byte on the serial port sets the batch size, from 0 to 32. With bit 7 set, it never sleeps.
; It writes a byte to port 0xe9 for each round, which is how its work is measured.

PCI equ 0x80000000 | 9 << 11
%ifndef QUEUE
  %define QUEUE 256
%endif
RING equ 0x8000
AVAIL equ RING + QUEUE * 16
USED equ AVAIL + 0x1000
HEADER equ 0x6000
STATUS equ 0x6010
BUFFER equ 0x20000
MAX_BATCH equ 32
IDLE_US equ 50000
%ifndef LOAD
  %define LOAD 0
%endif
%ifdef WRITE
  DIRECTION equ 1
  DATA_FLAGS equ 1
%else
  DIRECTION equ 0
  DATA_FLAGS equ 3
%endif

%macro pci 1
    mov eax, PCI | %1
    mov dx, 0xcf8
    out dx, eax
    mov dl, 0xfc
    in eax, dx
%endmacro

%macro virtio 2
    lea dx, [bp + %1]
    out dx, %2
%endmacro

org 0x7c00
bits 16
    cli
    xor ax, ax
    mov ds, ax
    mov es, ax
    mov ss, ax
    mov sp, 0x7c00
    mov di, HEADER
    mov cx, 0x1a00
    rep stosw
    mov di, RING
    mov cx, (USED + 6 + QUEUE * 8 - RING) / 2
    rep stosw
    pci 0x10
    and al, 0xfc
    mov bp, ax
    pci 0x3c                    ; Its interrupt is 10 or 11, on the second PIC.
    movzx bx, al
    shl bx, 2
    mov dword [bx + (0x70 - 8) * 4], on_disk
    mov dword [8 * 4], on_timer
    mov al, 0xfa
    out 0x21, al
    mov al, 0xf3
    out 0xa1, al
    xor eax, eax
    virtio 18, al               ; Reset.
    virtio 4, eax
    mov al, RING >> 12
    virtio 8, eax
    mov al, 7
    virtio 18, al
    mov di, RING
    xor bx, bx
describe:                       ; Request n has the descriptors 3n to 3n + 2, and a header of its own.
    imul ax, bx, 16
    add ax, HEADER + 0x100
    mov si, ax
    mov byte [si], DIRECTION
    mov [si + 10], bl           ; Far apart, so that QEMU does not merge them.
    mov byte [si + 9], NUMBER
    mov [di], ax
    mov byte [di + 8], 16
    mov byte [di + 12], 1
    mov dword [di + 16], BUFFER
    mov dword [di + 24], SECTORS * 512
    mov byte [di + 28], DATA_FLAGS
    mov word [di + 32], STATUS
    inc byte [di + 40]
    mov byte [di + 44], 2
    inc bx
    mov [di + 14], bx
    inc bx
    mov [di + 30], bx
    inc bx
    add di, 48
    cmp bx, 3 * MAX_BATCH
    jb describe

round:
    mov dx, 0x3fd
    in al, dx
    test al, 1
    jz compute
    mov dl, 0xf8
    in al, dx
    mov [load], al
compute:
    mov ecx, SPINS + 1
    a32 loop $
    mov cl, [load]
    and cl, 0x3f
    jz sleep
%ifdef STRIDE
    add dword [HEADER + 0x108], STRIDE
%endif
    xor ax, ax
submit:
    mov bx, [AVAIL + 2]
    and bx, QUEUE - 1
    add bx, bx
    mov [AVAIL + 4 + bx], ax
    inc word [AVAIL + 2]
    add ax, 3
    loop submit
    xor ax, ax
    virtio 16, ax
await:
    mov ax, [USED + 2]
    cmp ax, [AVAIL + 2]
    je sleep
    sti
    hlt
    cli
    jmp await
sleep:
    out 0xe9, al
    mov bx, 1193 * THINK_US / 1000
    cmp byte [load], 0
    js round
    jnz start_timer
%if SPINS == 0
    mov bx, 1193 * IDLE_US / 1000
%endif
start_timer:
    mov al, 0x30
    out 0x43, al
    mov al, bl
    out 0x40, al
    mov al, bh
    out 0x40, al
    mov byte [is_due], 0
doze:
    sti
    hlt
    cli
    cmp byte [is_due], 0
    je doze
    jmp round

on_disk:
    pusha
    lea dx, [bp + 19]
    in al, dx
    mov al, 0x20
    out 0xa0, al
    jmp acknowledge
on_timer:
    pusha
    inc byte [is_due]
acknowledge:
    mov al, 0x20
    out 0x20, al
    popa
    iret

load:   db LOAD
is_due: db 0

times 510 - ($ - $$) db 0
dw 0xaa55
