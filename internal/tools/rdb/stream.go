package rdb

const (
	streamIDSize = 16

	entryDeleted    = 1 << 0
	entrySameFields = 1 << 1 // it holds only values, for the fields of its node's header
)

// stream reads generation 1 to 5 of the stream format; each adds to the last.
func (d *decoder) stream(e *Entry, generation int) {
	for range d.length() {
		if size := d.skipString(); size != streamIDSize {
			fail(ErrCorrupt, "a stream node has an id of %d bytes", size)
		}
		e.Bytes += streamNodeBytes(d.listpack())
	}
	e.Elements = d.length()
	d.skipNumbers(2) // the last id
	if generation >= 2 {
		d.skipNumbers(5) // the first id, the highest deleted id, entries ever added
	}
	for range d.length() {
		d.skipConsumerGroup(generation)
	}
	if generation >= 4 {
		d.skipProducers()
	}
}

// streamNodeBytes sums the ids, fields and values of a node's live entries.
func streamNodeBytes(p pack) (total int64) {
	sizeOf := func(items int64) (size int64) {
		for range items {
			size += p.next().size
		}
		return size
	}
	sizeOf(2) // counts of live and deleted entries
	sharedFields := p.nextCount()
	sharedSize := sizeOf(sharedFields)
	p.next() // ends the header
	for p.more() {
		flags := p.nextCount()
		sizeOf(2) // the id, relative to the node's
		var size int64
		if flags&entrySameFields != 0 {
			size = sharedSize + sizeOf(sharedFields)
		} else {
			fields := p.nextCount()
			size = sizeOf(fields) + sizeOf(fields)
		}
		p.next() // for walking backwards
		if flags&entryDeleted == 0 {
			total += streamIDSize + size
		}
	}
	return total
}

func (d *decoder) skipConsumerGroup(generation int) {
	d.skipString()
	d.skipNumbers(2) // the last id delivered
	if generation >= 2 {
		d.skipNumbers(1) // entries read
	}
	for range d.length() { // pending entries
		d.in.skip(streamIDSize + timeSize)
		d.skipNumbers(1) // deliveries
	}
	for range d.length() { // consumers
		d.skipString()
		d.in.skip(timeSize) // last seen
		if generation >= 3 {
			d.in.skip(timeSize) // last active
		}
		d.in.skip(d.length() * streamIDSize)
	}
	if generation >= 5 {
		d.in.skip(d.length() * streamIDSize) // released by XNACK
	}
}

// skipProducers passes the state of XADD IDMP.
func (d *decoder) skipProducers() {
	d.skipNumbers(2) // how long, and how many, ids are remembered
	for range d.length() {
		d.skipString()
		for range d.length() {
			d.skipString()
			d.skipNumbers(2) // the entry's id
		}
	}
	d.skipNumbers(2) // ids ever added, and duplicates seen
}
