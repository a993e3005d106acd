//go:build linux

package stdio

import (
	"bytes"
	"fmt"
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
}

func (l *logFile) append(records []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil && len(records) > 0 {
		_, _ = l.file.Write(records) // a full disk costs a container its log, not its life
	}
}

// A logStream turns one stream's bytes into records.
type logStream struct {
	name string
	log  *logFile

	mu      sync.Mutex
	pending []byte // the start of a line, shorter than maxRecord
	timer   *time.Timer
}

func (s *logStream) write(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) > 0 {
		data = append(s.pending, data...)
	}
	prefix := s.prefix()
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
	s.log.append(records)
	s.pending = bytes.Clone(data)
	if len(records) > 0 && s.timer != nil { // the line that it was timing is out
		s.timer.Stop()
		s.timer = nil
	}
	if len(s.pending) > 0 && s.timer == nil {
		s.timer = time.AfterFunc(linger, s.flush)
	}
}

// flush writes an unfinished line, such as a prompt or a program's last words.
func (s *logStream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) > 0 {
		s.log.append(appendRecord(nil, s.prefix(), 'P', s.pending))
	}
	s.pending, s.timer = nil, nil
}

func (s *logStream) prefix() string {
	return time.Now().UTC().Format(time.RFC3339Nano) + " " + s.name + " "
}

func appendRecord(records []byte, prefix string, tag byte, text []byte) []byte {
	records = append(append(records, prefix...), tag, ' ')
	return append(append(records, text...), '\n')
}
