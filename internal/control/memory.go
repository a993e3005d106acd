package control

// A Memory is what a task keeps from one plan to the next.
type Memory struct{ value any }

// Recall returns the task's memory, a zero T at first, which the plan and its Calls may change.
//
// It is for what no object records, such as when this server last heard from a node. A restart
// loses it, and so does a plan that neither reads nor waits, so forgetting must only ever put a
// write off. A task that outlives its object has the same memory for the next of that name.
func Recall[T any](v *View) *T {
	if v.memory == nil {
		v.memory = new(Memory)
	}
	if v.memory.value == nil {
		v.memory.value = new(T)
	}
	return v.memory.value.(*T)
}

// Remembering returns v, with the memory that earlier plans of its task had.
func (v *View) Remembering(memory *Memory) *View {
	v.memory = memory
	return v
}
