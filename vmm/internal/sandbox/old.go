package sandbox

import "context"

// Remove is [Manager.DeleteSandbox] with no request behind it.
func (m *Manager) Remove(ref string) error { return m.DeleteSandbox(m.life, ref) }

// RemoveSnapshot is [Manager.DeleteSnapshot] with no request behind it.
func (m *Manager) RemoveSnapshot(name string) error { return m.DeleteSnapshot(m.life, name) }

// RemoveImage is [Manager.DeleteImage] with no request behind it.
func (m *Manager) RemoveImage(name string) error { return m.DeleteImage(m.life, name) }

// Ping is [Manager.Pong] without the answer.
func (m *Manager) Ping(ctx context.Context, ref string) error {
	_, err := m.Pong(ctx, ref)
	return err
}
