package api

// WindowSize is the size of a terminal, in characters.
type WindowSize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// ExecControl is a text message that the caller may send at any time after its
// [ExecRequest]. It does not count against [StdinWindow], and never waits behind
// input that the command has not read.
type ExecControl struct {
	// Resize sets the size of the command's terminal. Without one it has no effect.
	Resize *WindowSize `json:"resize,omitempty"`
	// Signal, from 1 to [MaxSignal], is sent to the command's process group, or
	// to its terminal's foreground group. The numbers are those of Linux on x86-64.
	Signal int `json:"signal,omitempty"`
}

// MaxSignal is the highest number of a signal.
const MaxSignal = 64
