package proxy

func (l *loop) Go(work, done func()) {
	go func() {
		work()
		l.Post(done)
	}()
}
