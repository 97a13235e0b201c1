; A guest that pings a peer through a legacy virtio-net NIC in PCI slot 9. At each of HZ ticks a second
; it takes at most BUFFERS packets, and sends a request unless it still waits for a reply. It waits
; 200 ms for one, as TCP does. Each request is a new connection. It halts between ticks.
;   FRAMES   a file of five frames, each in a slot of SLOT bytes with its virtio header: a request and
;            an ARP request from its own address, the same from another one, and a frame to flood with
;   WORKS    whether it sends requests at all
;   ARPS     its ARP requests in a second
;   LOAD     its load until it gets one
; A byte on the serial port sets its load: the flood frames of each tick, from 0 to 127. With bit 7 set, it uses
; the other address. It writes a byte to port 0xe9 for each reply, which is how its work is measured.

PCI equ 0x80000000 | 9 << 11
; QEMU's queues have 256 descriptors, and in some versions 1,024. Those end where the available ring
; begins, so that ring has a fixed address, and the descriptors are in both places.
RX equ 0xc000
TX equ 0x14000                  ; At fs:0.
USED equ 0x1000
SLOTS equ 0x8400
SLOT equ 0x400
END equ TX + 0x200
BUFFER equ 0x1000
BUFFER_BYTES equ 0x600
BUFFERS equ 16
HEADER equ 10
IP equ HEADER + 14
ICMP equ IP + 20
FLOOD equ 4

%macro virtio 2
    lea dx, [bp + %1]
    out dx, %2
%endmacro

%macro place_queue 1            ; The selected one.
    lea dx, [bp + 12]
    in ax, dx
    mov [queue_size], ax
    neg ah
    add ah, %1 >> 12
    shr ax, 8
    virtio 8, eax
%endmacro

%macro pad_to 1
    times (%1) - 0x7c00 - ($ - $$) db 0
%endmacro

org 0x7c00
bits 16
    xor ax, ax
    mov ds, ax
    mov ss, ax
    mov sp, 0x7c00
    mov si, the_rest
    mov ah, 0x42
    int 0x13
    cli
    mov eax, PCI | 0x10
    mov dx, 0xcf8
    out dx, eax
    mov dl, 0xfc
    in eax, dx
    and al, 0xfc
    mov bp, ax
    mov al, 0xfe                ; Only the timer interrupts.
    out 0x21, al
    mov al, 0x34
    out 0x43, al
    mov al, (1193182 / HZ) & 0xff
    out 0x40, al
    mov al, (1193182 / HZ) >> 8
    out 0x40, al
    xor eax, eax
    virtio 18, al               ; Reset.
    virtio 4, eax
    virtio 14, ax
    place_queue RX
    mov al, 1
    virtio 14, ax
    place_queue TX
    push TX >> 4
    pop fs
    mov al, 7
    virtio 18, al
    out 0xe9, al
    sti

tick:
    hlt
    mov dx, 0x3fd
    in al, dx
    test al, 1
    jz receive
    mov dl, 0xf8
    in al, dx
    mov [load], al
receive:
    mov ax, [taken]
    cmp ax, [RX + USED + 2]
    je refill
    inc word [taken]
    and ax, BUFFERS - 1
    imul si, ax, BUFFER_BYTES
    cmp word [BUFFER + si + IP - 2], 0x0008
    jne receive
    cmp byte [BUFFER + si + IP + 9], 1
    jne receive
    cmp byte [BUFFER + si + ICMP], 0
    jne receive
    out 0xe9, al
    mov byte [patience], 1
    jmp receive
refill:
    add ax, BUFFERS
    mov [RX + 2], ax
    xor ax, ax
    virtio 16, ax

    mov ax, [fs:2]
    sub ax, [fs:USED + 2]
    cmp ax, 120
    ja tick
    movzx ax, byte [load]
    shr ax, 7
    add ax, ax
%ifdef WORKS
    dec byte [patience]
    jnz announce
    mov byte [patience], HZ / 5
    imul si, ax, SLOT
    sub dword [SLOTS + si + ICMP + 4], 0xffff   ; The id rises as the sequence number falls, so the
    call send                                   ; checksum holds.
%endif
announce:
    dec byte [until_arp]
    jnz flood
    mov byte [until_arp], HZ / ARPS
    inc ax
    call send
flood:
    movzx cx, byte [load]
    and cl, 0x7f
    jcxz notify
    mov ax, FLOOD
again:
    call send
    loop again
notify:
    mov ax, 1
    virtio 16, ax
    jmp tick

send:                           ; The frame whose number is in ax.
    mov bx, [queue_size]
    dec bx
    and bx, [fs:2]
    add bx, bx
    mov [fs:4 + bx], ax
    inc word [fs:2]
    ret

load:      db LOAD
until_arp: db 1
patience:  db 1
taken:     dw 0
queue_size: dw 0
align 4
the_rest:  dw 16, (END - 0x7e00) / 512, 0, 0x7e0
           dq 1

pad_to 0x7dfe
dw 0xaa55

%macro rx_descriptors 1
  pad_to RX - 16 * %1
  %assign n 0
  %rep BUFFERS
    dq BUFFER + n * BUFFER_BYTES
    dd BUFFER_BYTES, 2          ; The device writes it.
    %assign n n + 1
  %endrep
%endmacro

%macro tx_descriptors 1
  pad_to TX - 16 * %1
  %assign n 0
  %rep FLOOD
    dq SLOTS + n * SLOT
    dd HEADER + 60, 0
    %assign n n + 1
  %endrep
    dq SLOTS + FLOOD * SLOT
    dd SLOT, 0
%endmacro

rx_descriptors 1024
pad_to SLOTS
incbin FRAMES
rx_descriptors 256
pad_to RX
    dw 1, 0                     ; No interrupts.
%assign n 0
%rep 1024
    dw n % BUFFERS
  %assign n n + 1
%endrep

tx_descriptors 1024
tx_descriptors 256
pad_to TX
    dw 1, 0
pad_to 0x7c00 + 0x100000
