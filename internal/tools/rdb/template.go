package rdb

// Hashes with the same fields can share one list of names, a template, which
// the file declares ahead of its keys.

// maxTemplates bounds the one table that grows with the file.
const maxTemplates = 1 << 18

type template struct{ fields, bytes int64 }

func (d *decoder) declareTemplate() {
	if len(d.templates) == maxTemplates {
		fail(ErrUnsupported, "more than %d hash templates", maxTemplates)
	}
	id, fields := d.number(), d.length()
	d.templates[id] = template{fields: fields, bytes: d.skipStrings(fields)}
}

// useTemplate gives e the fields of a template; their values follow.
func (d *decoder) useTemplate(e *Entry, id uint64) {
	t, ok := d.templates[id]
	if !ok {
		fail(ErrCorrupt, "hash template %d was never declared", id)
	}
	e.Elements, e.Bytes = t.fields, t.bytes
}

func (d *decoder) templateListpack(e *Entry) {
	p := d.listpack()
	d.useTemplate(e, uint64(p.nextCount()))
	for range e.Elements {
		e.Bytes += p.next().size
	}
	if p.more() {
		fail(ErrCorrupt, "a hash has more values than its template has fields")
	}
}

func (d *decoder) templateArray(e *Entry) {
	d.useTemplate(e, d.number())
	e.Bytes += d.skipStrings(e.Elements)
}
