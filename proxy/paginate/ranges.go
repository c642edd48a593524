package paginate

import "github.com/respguard/respguard/proxy/task"

// readRange reads a range of ranks, scores, names, IDs or bytes.
func (s *snapshot) readRange() error {
	read, ok := s.request.Spec.RangeRead(s.request.Args)
	if !ok {
		return errIndivisible
	}
	replies, err := s.watchKey(read.Key(), read.Probes()...)
	if err != nil {
		return err
	}
	if !read.Begin(replies) {
		return errIndivisible
	}
	if request := read.Undivided(); request != nil {
		replies, err = s.step(request)
		if err == nil {
			s.header = replies[0].Raw
		}
		return err
	}

	items := 0
	for count := firstPace; !read.Done(); {
		if read.LeastBytesLeft() > int64(s.room()) {
			return task.ErrTooLarge
		}
		replies, err = s.step(read.Step(int(count)))
		if err != nil {
			return err
		}
		s.write(read.Advance(replies[0]))
		items, count = items+len(replies[0].Items), count.after(len(replies[0].Raw))
		if err := s.endStep(); err != nil {
			return err
		}
	}
	var trailer []byte
	s.header, trailer = read.Frame(items, s.body.Len())
	s.write(trailer)
	return nil
}
