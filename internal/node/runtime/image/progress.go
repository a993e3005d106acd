//go:build linux

package image

import (
	"io"
	"sync"
)

// Progress is told how many bytes of an archive's layers have been read, of how many. Calls never overlap.
type Progress func(done, total int64)

// A meter adds up the layers of an import, which are read side by side.
type meter struct {
	report Progress

	mu          sync.Mutex
	done, total int64
}

// watch makes the sources' layers count as they are read.
func (m *meter) watch(sources []source) {
	for _, src := range sources {
		for i, open := range src.layers {
			m.total += sizeOf(open)
			src.layers[i] = func() (io.ReadCloser, error) {
				layer, err := open()
				return metered{layer, m}, err
			}
		}
	}
}

// sizeOf is 0 for a layer that the archive lacks. That is no fault if the store has it.
func sizeOf(open opener) (size int64) {
	layer, err := open()
	if err != nil {
		return 0
	}
	defer layer.Close()
	if seeker, ok := layer.(io.Seeker); ok {
		size, _ = seeker.Seek(0, io.SeekEnd)
	}
	return size
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done = min(m.done+n, m.total)
	m.report(m.done, m.total)
}

type metered struct {
	io.ReadCloser
	meter *meter
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	m.meter.add(int64(n))
	return n, err
}
