package topology

// item returns element i of an array reply from go-redis, or the zero value if
// there is no such element of that type.
func item[T any](array any, i int) T {
	var value T
	if items, _ := array.([]any); i < len(items) {
		value, _ = items[i].(T)
	}
	return value
}

// field is item for a RESP2 map: an array of names and values in turn.
func field[T any](pairs any, name string) (value T) {
	items, _ := pairs.([]any)
	for i := 0; i+1 < len(items); i += 2 {
		if item[string](pairs, i) == name {
			return item[T](pairs, i+1)
		}
	}
	return value
}
