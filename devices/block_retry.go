package devices

// RetryWith lets a request outlast an error of the disk. If retry returns a function, the request
// stays in its queue and is served again once that has returned. It must be called before the device first runs.
func (b *Block) RetryWith(retry func(error) (wait func())) *Block {
	b.retry = retry
	return b
}

// noteError reports whether an access to the disk has succeeded.
func (b *Block) noteError(err error) (ok bool) {
	b.diskErr = err
	return err == nil
}

// startRetry returns errPending if the request that has just failed is to be served again.
func (b *Block) startRetry() error {
	if b.retry == nil || b.diskErr == nil {
		return nil
	}
	wait := b.retry(b.diskErr)
	if wait == nil {
		return nil
	}
	return b.startWait(func() error {
		wait()
		return errPending
	})
}
