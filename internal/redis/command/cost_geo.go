package command

// A search costs by the members in its area, also if COUNT returns only the nearest of them. Redis
// cannot count those, so the probe is the same search with COUNT and ANY, which make it stop early.

var wordGeoSearch, wordsAny = []byte("GEOSEARCH"), [][]byte{[]byte("ANY")}

// geoSearch judges GEOSEARCH and GEOSEARCHSTORE, whose options describe the area.
func geoSearch(class Class, key int) Cost {
	return searchOfArea(class, func(d *Demand, args [][]byte) bool {
		d.setKey(key)
		d.setProbe(Stepped, wordGeoSearch, args[key])
		return d.setGeoOptions(args, key+1)
	})
}

// geoRadius judges the older commands, which describe the area in the words before their options.
func geoRadius(class Class, options int) Cost {
	return searchOfArea(class, func(d *Demand, args [][]byte) bool {
		d.setProbe(Stepped, args[:options]...)
		return d.setGeoOptions(args, options)
	})
}

func searchOfArea(class Class, parse func(d *Demand, args [][]byte) bool) Cost {
	return Cost{Class: class, Bound: "the members in the area, up to COUNT only with ANY", Instead: "a smaller area, or COUNT with ANY", parse: parse}
}

func (d *Demand) setGeoOptions(args [][]byte, from int) bool {
	count, stopsEarly := int64(Unbounded), false
	for i := from; i < len(args); i++ {
		switch word, values := args[i], areaValues(args[i]); {
		case values > 0 && i+values < len(args):
			d.Probe = append(d.Probe, args[i:i+values+1]...)
			i += values
		case IsOption(word, "COUNT"):
			i++
			count, _ = intAt(args, i)
		case IsOption(word, "ANY"):
			stopsEarly = true
		case isAnyOption(word, "STORE", "STOREDIST") && d.First == 1:
			i++
		case !isAnyOption(word, "ASC", "DESC", "WITHCOORD", "WITHDIST", "WITHHASH", "STOREDIST"):
			return false
		}
	}
	if stopsEarly {
		d.Cap = count
	}
	d.Probe, d.ProbeTail = append(d.Probe, wordCount), wordsAny
	d.Restarts, d.IgnoresBytes = true, true
	return count > 0
}

// areaValues returns how many values follow an option that describes the area, or 0 for any other word.
func areaValues(word []byte) int {
	switch {
	case IsOption(word, "FROMMEMBER"):
		return 1
	case isAnyOption(word, "FROMLONLAT", "BYRADIUS"):
		return 2
	case IsOption(word, "BYBOX"):
		return 3
	}
	return 0
}
