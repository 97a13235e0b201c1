; A 64 KiB BIOS image that works in rounds: it reads a byte from each of 64 random pages, writes a
; byte to port 0xe9, and sleeps for THINK_US.
;   SIZE_MIB   its working set, which begins at 4 MiB
;   COLD_MIB   the memory above that, which it uses only once
;   WRITE      it writes what each page already holds, instead of reading
;   SPINS      the iterations of a computation in each round
;   GROWS      each round also uses a new huge page

%ifndef COLD_MIB
  %define COLD_MIB 0
%endif

org 0xf0000
bits 16
entry:
    cli
    xor ax, ax
    mov ds, ax
    mov ss, ax
    mov sp, 0x7000
    mov es, ax
    mov eax, 0xf000 << 16 | (on_interrupt - entry)
    xor di, di
    mov cx, 256
    rep stosd
    o32 lgdt [cs:gdt_pointer - entry]
    mov eax, cr0                ; Give fs a limit of 4 GiB, which it keeps in real mode.
    inc ax
    mov cr0, eax
    mov bx, 8
    mov fs, bx
    dec ax
    mov cr0, eax
    mov ebx, 0xfee00000         ; Let the APIC pass the PIC's interrupts on.
    mov dword [fs:ebx + 0xf0], 0x1ff
    mov dword [fs:ebx + 0x350], 0x700
    mov si, pic_setup - entry
    mov al, 0x11
    out 0x20, al
    mov cx, 4
set_pic:
    cs lodsb
    out 0x21, al
    loop set_pic
    mov ecx, SIZE_MIB << 20
    mov edx, (SIZE_MIB + COLD_MIB) << 20
    lea ebp, [edx + 0x600000]
warm_up:                        ; Linux frees a page of zeros without writing it to swap.
    mov byte [fs:edx + 0x400000], 1
    sub edx, 0x1000
    jnc warm_up
    sti                         ; KVM makes a fault asynchronous only while interrupts are on.

round:
    mov si, 64
touch:
    imul edi, edi, 1664525
    add edi, 1013904223
    mov eax, edi
    mul ecx
%ifdef WRITE
    and dx, 0xf000
    mov byte [fs:edx + 0x400000], 1
%else
    mov al, [fs:edx + 0x400000]
%endif
    dec si
    jnz touch
%ifdef SPINS
    mov eax, SPINS
compute:
    dec eax
    jnz compute
%endif
%ifdef GROWS
    mov byte [fs:ebp], 1
    add ebp, 0x200000
%endif
    out 0xe9, al
%if THINK_US
    cli
    mov al, 0x34                ; The timer repeats, because an emulated host can lose an interrupt.
    out 0x43, al
    mov ax, 1193 * THINK_US / 1000
    out 0x40, al
    mov al, ah
    out 0x40, al
    xor bx, bx
doze:
    sti
    hlt
    test bx, bx
    jz doze
%endif
    jmp round

on_interrupt:
    inc bx
    iret

pic_setup:   db 0x20, 4, 3, 0xfe ; Its vectors, the cascade, automatic EOI, and only the timer.
align 8
gdt:         dq 0, 0x00cf93000000ffff
gdt_pointer: dw $ - gdt - 1
             dd gdt

times 0xfff0 - ($ - $$) db 0
    jmp 0xf000:0                ; The reset vector.
times 0x10000 - ($ - $$) db 0
