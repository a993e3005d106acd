//go:build linux

package oci

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"runtime"
)

// PauseProgram returns an executable that ignores SIGCHLD, so that the kernel reaps its children, and sleeps for ever.
//
// A shared PID namespace needs a first process, a user namespace one to be born with, and the keeper one to hold files.
// proa's own binary would cost megabytes each time, and be open to the pod's containers. This costs a few pages.
func PauseProgram() ([]byte, error) {
	switch runtime.GOARCH {
	case "amd64":
		return executable(elf.EM_X86_64, []byte{
			0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1, // push a sigaction whose handler is SIG_IGN
			0xbf, 17, 0, 0, 0, // edi = SIGCHLD
			0x48, 0x89, 0xe6, // rsi = rsp
			0x31, 0xd2, // edx = 0
			0x41, 0xba, 8, 0, 0, 0, // r10d = the size of a signal set
			0xb8, 13, 0, 0, 0, 0x0f, 0x05, // rt_sigaction
			0xb8, 34, 0, 0, 0, 0x0f, 0x05, // pause
			0xeb, 0xf7, // back to pause
		})
	case "arm64":
		return executable(elf.EM_AARCH64, []uint32{
			0xd2800020, 0xa9bf7fff, 0xa9bf7fe0, // push a sigaction whose handler is SIG_IGN
			0xd2800220, 0x910003e1, 0xd2800002, 0xd2800103, // x0, x1, x2, x3 = SIGCHLD, sp, 0, 8
			0xd28010c8, 0xd4000001, // rt_sigaction
			0xd2800000, 0xd2800001, 0xd2800003, // x0, x1, x3 = 0
			0xd2800928, 0xd4000001, // ppoll on nothing, with no time limit
			0x17fffffb, // back five instructions
		})
	}
	return nil, fmt.Errorf("shared process namespaces and user namespaces need amd64 or arm64, not %s", runtime.GOARCH)
}

// executable wraps machine code in the smallest ELF file that Linux loads.
func executable[Word byte | uint32](machine elf.Machine, code []Word) ([]byte, error) {
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + binary.Size(code))
	file, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
			Entry: base + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 1 << 16},
	})
	if err != nil {
		return nil, err
	}
	return binary.Append(file, binary.LittleEndian, code)
}
