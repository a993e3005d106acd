//go:build linux

package stdio

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// maxRecord is where a long line is split, so that neither we nor a reader must hold all of it.
	maxRecord = 16 << 10
	// linger is how long an unfinished line waits for its end.
	linger = 100 * time.Millisecond
)

// A logFile takes records in CRI's format: time, stream, F for a line's end or P for a part of one, and text.
type logFile struct {
	path string // empty if output is not kept

	mu   sync.Mutex
	file *os.File
	size int64
}

// reopen switches to a new file at the same path, after the agent has moved the old one aside.
func (l *logFile) reopen() error {
	if l.path == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o640)
	if err != nil {
		return fmt.Errorf("open the container's log: %w", err)
	}
	l.swap(file)
	return nil
}

func (l *logFile) swap(file *os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.Close()
	}
	l.file = file
	if file != nil {
		l.size, _ = file.Seek(0, io.SeekEnd)
	}
}

// A logStream turns one stream's bytes into records.
type logStream struct {
	name string
	log  *logFile

	mu      sync.Mutex
	journal *journal
	unmap   func()
	held    int // bytes in the journal: between reads, the start of a line, no longer than maxRecord
	timer   *time.Timer
}

// take moves what a pipe or terminal holds to the log, and returns a copy.
func (s *logStream) take(fd int) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, err := takeInto(s.journal.buffer()[s.held:][:chunkSize])(fd)
	if len(data) == 0 {
		return nil, err
	}
	data = bytes.Clone(data)
	s.held += len(data)
	s.writeLines()
	return data, nil
}

// resume logs what the last daemon had read and not written.
func (s *logStream) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = s.journal.unlogged()
	s.writeLines()
}

func (s *logStream) writeLines() {
	data, prefix := s.journal.buffer()[:s.held], s.prefix()
	records := make([]byte, 0, len(data)+(bytes.Count(data, []byte("\n"))+1)*(len(prefix)+3))
	for {
		if end := bytes.IndexByte(data[:min(len(data), maxRecord+1)], '\n'); end >= 0 {
			records, data = appendRecord(records, prefix, 'F', data[:end]), data[end+1:]
		} else if len(data) > maxRecord {
			records, data = appendRecord(records, prefix, 'P', data[:maxRecord]), data[maxRecord:]
		} else {
			break
		}
	}
	if len(records) > 0 {
		s.write(records, data)
	}
	if s.held > 0 && s.timer == nil {
		s.timer = time.AfterFunc(linger, s.flush)
	}
}

// write logs records, which hold all of the journal but rest.
func (s *logStream) write(records, rest []byte) {
	l := s.log
	l.mu.Lock()
	defer l.mu.Unlock()
	s.journal.advance(s.held, rest, l.size, l.size+int64(len(records)), func() {
		if l.file != nil {
			n, _ := l.file.Write(records) // a full disk costs a container its log, not its life
			l.size += int64(n)
		}
	})
	s.held = len(rest)
	if s.timer != nil { // the line that it was timing is out
		s.timer.Stop()
		s.timer = nil
	}
}

// flush writes an unfinished line, such as a prompt or a program's last words.
func (s *logStream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held > 0 {
		s.write(appendRecord(nil, s.prefix(), 'P', s.journal.buffer()[:s.held]), nil)
	}
}

// close follows the last take. A late timer then finds nothing held.
func (s *logStream) close() {
	s.flush()
	s.unmap()
}

func (s *logStream) prefix() string {
	return time.Now().UTC().Format(time.RFC3339Nano) + " " + s.name + " "
}

func appendRecord(records []byte, prefix string, tag byte, text []byte) []byte {
	records = append(append(records, prefix...), tag, ' ')
	return append(append(records, text...), '\n')
}
