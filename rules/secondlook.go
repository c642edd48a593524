package rules

import "time"

const (
	// carefulLooks is how many second looks in a row are made before any read skips one.
	carefulLooks = 2
	// lookGrowth multiplies the number of reads between two looks, each time that a look finds
	// nothing.
	lookGrowth    = 16
	maxUnchecked  = 4096
	minDependents = 4
	// An evaluation of fewer commands than longEvaluation, or a pause of pipelinePause, ends a pipeline.
	longEvaluation = 8
	pipelinePause  = tick(time.Second)
)

// Pipeline is what one connection keeps between its Evaluations. The zero value is ready.
//
// When the writes before a read leave its verdict open, they are sent first and the read is probed
// again. Such a second look costs a round trip. So the more looks in a row find nothing too big,
// the more reads between them skip theirs, and are judged by the probe made before the writes.
type Pipeline struct {
	lastUsed  tick
	looks     int // second looks in a row that found no read too big
	unchecked int // how many more reads may skip theirs
	// maxDependents limits the reads in one Evaluation that follow a write to their keys, or is 0
	// for no limit. A second look discards the probes of all later items, so the limit bounds that
	// waste.
	maxDependents int
}

func (ev *Evaluation) pipeline() *Pipeline {
	p := ev.client.Pipeline
	if p == nil {
		p = &ev.judge.pipeline
	}
	if p.maxDependents != 0 && ev.at-p.lastUsed > pipelinePause {
		*p = Pipeline{}
	}
	return p
}

// hasRoomForDependent counts a read that follows a write to its keys, and reports whether the evaluation takes it.
func (ev *Evaluation) hasRoomForDependent() bool {
	ev.dependents++
	limit := ev.pipeline().maxDependents
	return limit == 0 || ev.dependents <= limit || ev.inMulti
}

// skipSecondLook lets an item be judged by probes made before the writes, if the pipeline allows
// that now.
func (ev *Evaluation) skipSecondLook(it *item) bool {
	p := ev.pipeline()
	if p.unchecked == 0 {
		return false
	}
	p.unchecked--
	it.skipsSecondLook = true
	for i := it.first; i < it.end; i++ {
		if k := &ev.refs[i]; k.writeEffect != nil && k.keyPos != exempt && k.writeEffect.likely.source.isSet() {
			k.keyPos = ev.addKey(k.writeEffect.likely.source)
			if it.hasRange() {
				it.ranged.state = rangeFailed // it has counted in the wrong key
			}
		}
	}
	return true
}

// lookAgain puts an item off until the writes before it have been sent.
// expectsExcess says that it is probably over its limit.
func (ev *Evaluation) lookAgain(it *item, expectsExcess bool) {
	it.verdict = evaluateAgain
	if ev.needsSecondLook {
		return
	}
	p := ev.pipeline()
	p.looks++
	if expectsExcess {
		p.looks = 0
	}
	ev.needsSecondLook = true
}

// uncheckedReads returns how many reads may skip their second look after the one that is due.
func (p *Pipeline) uncheckedReads() int {
	if p.looks <= carefulLooks {
		return 0
	}
	reads := lookGrowth
	for looks := carefulLooks + 1; looks < p.looks && reads < maxUnchecked; looks++ {
		reads *= lookGrowth
	}
	return reads
}

// updatePipeline prepares the pipeline for the connection's next evaluation.
func (ev *Evaluation) updatePipeline() {
	p := ev.pipeline()
	if ev.writes.queued || p.maxDependents == 0 && !ev.needsSecondLook {
		return
	}
	// After a second look, the read that needed it is the first item. If it was too big, stop skipping looks.
	if len(ev.items) > 0 && ev.items[0].verdict != nil && len(ev.items[0].verdict.Findings) > 0 {
		p.looks, p.unchecked = 0, 0
	}
	p.lastUsed = ev.at
	switch {
	case ev.needsSecondLook:
		p.unchecked, p.maxDependents = p.uncheckedReads(), p.uncheckedReads()+minDependents
	case ev.dependents >= p.maxDependents:
		p.maxDependents = min(lookGrowth*p.maxDependents, maxUnchecked)
	case ev.added < longEvaluation:
		*p = Pipeline{}
	}
}
