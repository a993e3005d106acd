package scheduler

import "sync"

// maxWrites is enough to fill several fsyncs. Beyond it, pods wait in the queue, where priority counts.
const maxWrites = 256

// writers run writes in the background, and hand what follows each back to the scheduler's goroutine.
// They are kept between writes because a new goroutine would have to grow its stack again.
type writers struct {
	idle    chan write
	done    chan func()
	busy    int
	running sync.WaitGroup
}

type write func() (then func())

func newWriters() *writers {
	return &writers{idle: make(chan write), done: make(chan func(), maxWrites)}
}

func (w *writers) full() bool { return w.busy >= maxWrites }

// start must not be called while w is full.
func (w *writers) start(job write) {
	w.busy++
	select {
	case w.idle <- job:
	default:
		w.running.Go(func() {
			w.done <- job()
			for job := range w.idle {
				w.done <- job()
			}
		})
	}
}

// finish runs then, which came from done, and all that has come after it.
func (w *writers) finish(then func()) {
	for {
		w.busy--
		then()
		select {
		case then = <-w.done:
		default:
			return
		}
	}
}

// stop waits for the writes under way.
func (w *writers) stop() {
	close(w.idle)
	w.running.Wait()
}
