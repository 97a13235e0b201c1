; A 64 KiB BIOS image that goes straight to long mode and repeats one instruction.
; Define one of IDLE, SPIN, PIO, CPUID, MMIO, DIRTY or ROAM. It writes to port 0xe9 once it runs.

PML4 equ 0x1000
PDPT equ 0x2000
PAGES equ 0x3000
STACK equ 0x9000
NOTHING equ 0x200000            ; Mapped to an address with no memory behind it.
USER_PAGE equ 0x07
HUGE equ 0x80

org 0xf0000
bits 16
entry:
    cli
    xor ax, ax
    mov ds, ax
    mov dword [PML4], PDPT | USER_PAGE
    mov dword [PDPT], PAGES | USER_PAGE
    mov dword [PAGES], HUGE | USER_PAGE
    mov dword [PAGES + 8], 0xd0000000 | HUGE | USER_PAGE
    mov bx, PAGES + 16          ; The rest of the first 256 MiB.
    mov eax, 0x400000 | HUGE | USER_PAGE
map:
    mov [bx], eax
    add eax, 0x200000
    add bx, 8
    cmp bx, PAGES + 1024
    jb map
    o32 lgdt [cs:gdt_pointer - entry]
    mov eax, PML4
    mov cr3, eax
    mov eax, 1 << 5             ; PAE
    mov cr4, eax
    mov ecx, 0xc0000080         ; EFER
    mov eax, 1 << 8             ; LME
    xor edx, edx
    wrmsr
    mov eax, 0x80000011         ; PG, ET, PE
    mov cr0, eax
    jmp dword kernel_code - gdt:long_mode

bits 64
long_mode:
    mov eax, kernel_data - gdt
    mov ss, eax
    mov esp, STACK
    mov al, 'B'
    out 0xe9, al
%ifndef IDLE
    ; Some KVM back ends run only ring 3 at full speed.
    push (user_data - gdt) | 3
    push STACK
    push 0x3002                 ; IOPL 3
    push (user_code - gdt) | 3
    push again
    iretq
%endif

again:
%ifdef IDLE
    hlt
%elifdef PIO
    out 0x80, al
%elifdef CPUID
    xor eax, eax
    cpuid
%elifdef DIRTY                  ; A byte in each page of a megabyte.
    add edi, 0x1000
    and edi, 0xff000
    mov byte [rdi + 0x100000], 1
%elifdef ROAM                   ; A byte of each page of 200 MiB, in no order.
    imul edi, edi, 1664525
    add edi, 1013904223
    mov eax, edi
    mov ecx, 200 << 20
    xor edx, edx
    div ecx
    mov al, [rdx + 0x400000]
%elifdef MMIO
    mov [abs NOTHING], eax
%endif
    jmp again

align 8
gdt:         dq 0
kernel_code: dq 0x00af9b000000ffff
kernel_data: dq 0x00cf93000000ffff
user_data:   dq 0x00cff3000000ffff
user_code:   dq 0x00affb000000ffff
gdt_pointer: dw $ - gdt - 1
             dd gdt

times 0xfff0 - ($ - $$) db 0
bits 16
    jmp 0xf000:0                ; The reset vector.
times 0x10000 - ($ - $$) db 0
