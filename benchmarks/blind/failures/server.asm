; A boot sector that serves in rounds, HZ times a second: it reads from its disk, and sends a frame
; from an NE2000. It writes a byte to port 0xe9 for each round, which is how its work is measured.
; A byte on the serial port sets its mode:
;   0  it halts between rounds
;   1  it computes between rounds
;   2  it computes, leaves its disk alone, and still sends
;   3  it locks up with interrupts off, until another byte comes
;   4  it tells the pvpanic device that it has panicked
;   5  it powers off

NE2000 equ 0x300
FRAME_PAGE equ 0x40
TICKS equ 0x46c                 ; The BIOS counts timer interrupts here.

%macro put 2
    mov dx, %1
    mov al, %2
    out dx, al
%endmacro

org 0x7c00
bits 16
    xor ax, ax
    mov ds, ax
    mov ss, ax
    mov sp, 0x7c00
    mov [drive], dl
    put 0x43, 0x34
    put 0x40, (1193182 / HZ) & 0xff
    put 0x40, (1193182 / HZ) >> 8
    put NE2000, 0x22            ; Start.
    put NE2000 + 4, FRAME_PAGE
    put NE2000 + 5, 100
    put NE2000 + 6, 0

round:
    sti
    mov dx, 0x3fd
    in al, dx
    test al, 1
    jz dispatch
    mov dl, 0xf8
    in al, dx
    mov [mode], al
dispatch:
    mov bl, [mode]
    cmp bl, 3
    je lock_up
    cmp bl, 4
    je panic
    ja power_off
    mov cx, [TICKS]
await:
    test bl, bl
    jnz compute
    hlt
compute:
    cmp cx, [TICKS]
    je await
    put NE2000, 0x26            ; Send.
    cmp bl, 2
    je done
    mov word [request + 2], SECTORS
    mov si, request
    mov dl, [drive]
    mov ah, 0x42
    int 0x13
done:
    out 0xe9, al
    jmp round

lock_up:
    cli
    mov ecx, 5000000
    a32 loop $
    mov dx, 0x3fd
    in al, dx
    test al, 1
    jz lock_up
    jmp round
panic:
    put 0x505, 1
    jmp stop
power_off:
    mov dx, 0x604
    mov ax, 0x2000
    out dx, ax
stop:
    cli
    hlt
    jmp stop

drive:   db 0
mode:    db 0
align 4
request: dw 16, 0, 0, 0x1000
         dq 2048

times 510 - ($ - $$) db 0
dw 0xaa55
