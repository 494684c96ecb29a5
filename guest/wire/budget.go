package wire

import "context"

type budgetKey struct{}

// WithBudget returns a context whose calls ask draw before they read an answer that may take
// megabytes: that of [Client.ListDir], [Client.Jobs] or [Client.Eval]. An error from draw ends the call.
func WithBudget(ctx context.Context, draw func(bytes int) error) context.Context {
	return context.WithValue(ctx, budgetKey{}, draw)
}

// bulky tells the requests whose answer may fill a whole frame.
func (k kind) bulky() bool { return k == kindListDir || k == kindJobs || k == kindEval }

// admit keeps a guest from making the host hold more than the call needs.
func (cl call) admit(ctx context.Context, k kind, length int) error {
	limit := maxChunk
	switch {
	case k == kindReply && cl.kind.bulky():
		if draw, ok := ctx.Value(budgetKey{}).(func(int) error); ok {
			return draw(length)
		}
		return nil
	case k == kindReply, k == kindFailure:
		limit = maxAnswer
	}
	if length > limit {
		return overlong(length, limit)
	}
	return nil
}
