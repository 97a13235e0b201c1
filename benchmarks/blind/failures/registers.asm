; A 64 KiB BIOS image that does one round of work at each tick of the timer, and halts in between.
; A round reads the device register at ADDRESS, LOAD * STEPS times, and then writes a byte to port
; 0xe9. LOAD is the last byte that arrived on the serial port, and at first 0. With BAR_SLOT, the
; PCI device in that slot is first mapped around ADDRESS. At a LOAD of 255 it reads the register
; with an x87 instruction, which KVM cannot emulate.

TIMER equ 8                     ; Its interrupt vector.
SERIAL equ 0x3f8
HZ equ 50

%macro send 2
    mov al, %2
    out %1, al
%endmacro

%macro configure 2              ; A register of the device in BAR_SLOT, and its value.
    mov dx, 0xcf8
    mov eax, 1 << 31 | BAR_SLOT << 11 | %1
    out dx, eax
    mov dx, 0xcfc
    mov eax, %2
    out dx, eax
%endmacro

bits 16
entry:
    cli
    xor ax, ax
    mov ds, ax
    mov ss, ax
    mov sp, 0x7000
    mov dword [TIMER * 4], 0xf000 << 16 | (tick - entry)

    o32 lgdt [cs:gdt_pointer]   ; FS keeps its limit of 4 GiB after the return to real mode.
    mov eax, cr0
    inc ax
    mov cr0, eax
    mov bx, flat - gdt
    mov fs, bx
    dec ax
    mov cr0, eax
%ifdef BAR_SLOT
    configure 0x10, ADDRESS & ~0xfffff
    configure 0x04, 2           ; It answers to memory accesses.
%endif
    mov ecx, 0x1b               ; Without its APIC, the CPU takes the PIC's interrupts.
    mov eax, 0xfee00100
    xor edx, edx
    wrmsr
    send 0x20, 0x11             ; The PIC passes only the timer's interrupt, and needs no EOI.
    send 0x21, TIMER
    send 0x21, 4
    send 0x21, 3
    send 0x21, 0xfe
    send 0x43, 0x34
    send 0x40, (1193182 / HZ) & 0xff
    send 0x40, (1193182 / HZ) >> 8
    xor ebx, ebx
    mov esi, ADDRESS

round:
    out 0xe9, al
    sti
    hlt
    cli
    mov dx, SERIAL + 5
    in al, dx
    test al, 1
    jz work
    mov dx, SERIAL
    in al, dx
    mov bl, al
work:
    cmp bl, 255
    je fail
    imul ecx, ebx, STEPS
    jecxz round
access:
    mov eax, [fs:esi]
    loop access, ecx
    jmp round

fail:
    fld dword [fs:esi]
    jmp fail

tick:
    iret

align 8
gdt:         dq 0
flat:        dq 0x00cf93000000ffff
gdt_pointer: dw $ - gdt - 1
             dd 0xf0000 + gdt

times 0xfff0 - ($ - $$) db 0
    jmp 0xf000:0                ; The reset vector.
times 0x10000 - ($ - $$) db 0
