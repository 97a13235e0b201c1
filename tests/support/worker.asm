; A boot sector that works in rounds, flat out or HZ times a second. HZ is 2, or at least 19.
;   READ or WRITE   one request of SECTORS sectors to the boot disk, which must hold 64 MiB
;   MAC=a,b,c,d,e,f one broadcast frame of FRAME_BYTES from an NE2000
;   SECOND_DISK     use the second disk, not the boot disk
; It writes to port 0xe9 once it runs.

FIRST_SECTOR equ 2048
LAST_SECTOR equ 120000
FRAME_BYTES equ 1000
NE2000 equ 0x300
FRAME_PAGE equ 0x40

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
%ifdef SECOND_DISK
    inc dl
%endif
    mov [drive], dl
%ifdef HZ
  %if HZ == 2                   ; The PIT cannot tick so slowly. Use the RTC, and mask the rest.
    put 0x70, 0x0a
    put 0x71, 0x2f
    put 0x70, 0x0b
    put 0x71, 0x42
    put 0x21, 0xfb
    put 0xa1, 0xfe
  %else
    put 0x43, 0x34
    put 0x40, (1193182 / HZ) & 0xff
    put 0x40, (1193182 / HZ) >> 8
  %endif
%endif
%ifdef MAC
    put NE2000, 0x22            ; Start.
    put NE2000 + 8, 0           ; Copy the header to the card's memory.
    put NE2000 + 9, FRAME_PAGE
    put NE2000 + 10, header_end - header
    put NE2000 + 11, 0
    mov si, header
    mov cx, header_end - header
    mov dx, NE2000 + 0x10
    rep outsb
    put NE2000 + 4, FRAME_PAGE
    put NE2000 + 5, FRAME_BYTES & 0xff
    put NE2000 + 6, FRAME_BYTES >> 8
%endif
    put 0xe9, 'B'
    sti

round:
%ifdef HZ
    hlt
%endif
%ifdef MAC
    put NE2000, 0x26            ; Send.
%endif
%ifdef SECTORS
    mov word [request + 2], SECTORS
    mov si, request
    mov dl, [drive]
  %ifdef WRITE
    mov ax, 0x4300
  %else
    mov ax, 0x4200
  %endif
    int 0x13
    add dword [sector], SECTORS
    cmp dword [sector], LAST_SECTOR
    jb round
    mov dword [sector], FIRST_SECTOR
%endif
    jmp round

%ifdef MAC
header:  db 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, MAC, 0x08, 0x06
header_end:
%endif
drive:   db 0
align 4
request: dw 16, 0, 0, 0x1000
sector:  dq FIRST_SECTOR

times 510 - ($ - $$) db 0
dw 0xaa55
