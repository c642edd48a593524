package rdb

// The tag in front of each piece that a module saves.
const (
	moduleEnd = iota
	moduleSigned
	moduleUnsigned
	moduleFloat
	moduleDouble
	moduleString
)

// moduleName returns the name that TYPE gives: nine characters of six bits
// each, above a version of ten bits.
func moduleName(id uint64) string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	var name [9]byte
	for i := range name {
		name[i] = alphabet[id>>(58-6*i)&63]
	}
	return string(name[:])
}

// skipModuleData returns the size of what a module saved, which only the
// module itself could interpret.
func (d *decoder) skipModuleData() (size int64) {
	for {
		switch tag := d.number(); tag {
		case moduleEnd:
			return size
		case moduleSigned, moduleUnsigned:
			d.number()
			size += numberSize
		case moduleFloat:
			d.in.skip(4)
			size += 4
		case moduleDouble:
			d.in.skip(numberSize)
			size += numberSize
		case moduleString:
			size += d.skipString()
		default:
			fail(ErrCorrupt, "module data holds the unknown tag %d", tag)
		}
	}
}

func (d *decoder) moduleUnsigned() int64 {
	if tag := d.number(); tag != moduleUnsigned {
		fail(ErrCorrupt, "module data holds the tag %d where a number should be", tag)
	}
	return d.length()
}
