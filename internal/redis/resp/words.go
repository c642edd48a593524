package resp

import "bytes"

// Words reads the words of a multibulk request that a framer has accepted, one
// at a time. It takes no memory, however many there are.
type Words struct {
	// Left is the number of words not yet read, and Rest is where they are.
	Left int
	Rest []byte
}

// WordsOf starts at the first word of request.
func WordsOf(request []byte) Words {
	count, rest := cutLength(request)
	return Words{Left: count, Rest: rest}
}

// Next returns the next word, and the same with its framing.
func (w *Words) Next() (word, encoded []byte) {
	length, rest := cutLength(w.Rest)
	size := len(w.Rest) - len(rest) + length + len("\r\n")
	encoded, w.Rest, w.Left = w.Rest[:size], w.Rest[size:], w.Left-1
	return rest[:length:length], encoded
}

// First returns the next n words, or all that are left if those are fewer.
func (w Words) First(n int) [][]byte {
	words := make([][]byte, min(n, w.Left))
	for i := range words {
		words[i], _ = w.Next()
	}
	return words
}

func cutLength(p []byte) (length int, rest []byte) {
	if length, next := shortLength(p, 0); next > 0 {
		return length, p[next:]
	}
	end := bytes.IndexByte(p, '\r')
	n, _ := ParseInt(p[1:end])
	return int(n), p[end+2:]
}
