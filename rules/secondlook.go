package rules

import "time"

const (
	// carefulLooks is how many second looks in a row are made before any read goes without.
	carefulLooks = 2
	// lookGrowth multiplies the reads between two looks, each time that one passes.
	lookGrowth    = 16
	maxUnchecked  = 4096
	minDependents = 4
	// A review of fewer commands than longReview, or a pause of pipelinePause, ends a pipeline.
	longReview    = 8
	pipelinePause = tick(time.Second)
)

// Pipeline is what one connection keeps between its Evaluations. The zero value is ready.
//
// When the writes before a read leave its verdict open, they are sent first and
// the read is probed again. Such a second look costs a round trip, so while
// looks keep passing, ever more reads in between go by the earlier probe.
type Pipeline struct {
	lastUsed  tick
	looks     int // in a row, with no read found too big
	unchecked int // how many more reads may go without one
	// maxDependents is how many reads that follow a write to their keys an Evaluation
	// takes, or 0 for any number. A look throws away the probes for the rest.
	maxDependents int
}

func (r *Evaluation) pipeline() *Pipeline {
	p := r.client.Pipeline
	if p == nil {
		p = &r.judge.pipeline
	}
	if p.maxDependents != 0 && r.at-p.lastUsed > pipelinePause {
		*p = Pipeline{}
	}
	return p
}

// hasRoomForDependent counts a read that follows a write to its keys, and reports whether the review takes it.
func (r *Evaluation) hasRoomForDependent() bool {
	r.dependents++
	limit := r.pipeline().maxDependents
	return limit == 0 || r.dependents <= limit || r.inMulti
}

// startGuessing lets an item go by probes made before the writes, if it may.
func (r *Evaluation) startGuessing(it *item) bool {
	p := r.pipeline()
	if p.unchecked == 0 {
		return false
	}
	p.unchecked--
	it.guessing = true
	for i := it.first; i < it.end; i++ {
		if k := &r.refs[i]; k.drift != nil && k.subject != exempt && k.drift.likely.source.isSet() {
			if k.subject = r.subjectFor(k.drift.likely.source); it.hasRange() {
				it.ranged.state = rangeFailed // it has counted in the wrong key
			}
		}
	}
	return true
}

// lookAgain puts an item off until the writes before it have been sent.
// expectsExcess says that it is probably over its limit.
func (r *Evaluation) lookAgain(it *item, expectsExcess bool) {
	it.verdict = reviewAgain
	if r.putOff {
		return
	}
	p := r.pipeline()
	if p.looks++; expectsExcess {
		p.looks = 0
	}
	r.putOff = true
}

// earned returns how many reads may go without a look after the one that is due.
func (p *Pipeline) earned() int {
	if p.looks <= carefulLooks {
		return 0
	}
	reads := lookGrowth
	for looks := carefulLooks + 1; looks < p.looks && reads < maxUnchecked; looks++ {
		reads *= lookGrowth
	}
	return reads
}

// endPipelineReview prepares the pipeline for the connection's next review.
func (r *Evaluation) endPipelineReview() {
	p := r.pipeline()
	if r.writes.queued || p.maxDependents == 0 && !r.putOff {
		return
	}
	// What a look was made for comes first in the next review.
	if len(r.items) > 0 && r.items[0].verdict != nil && len(r.items[0].verdict.Findings) > 0 {
		p.looks, p.unchecked = 0, 0
	}
	p.lastUsed = r.at
	switch {
	case r.putOff:
		p.unchecked, p.maxDependents = p.earned(), p.earned()+minDependents
	case r.dependents >= p.maxDependents:
		p.maxDependents = min(lookGrowth*p.maxDependents, maxUnchecked)
	case r.added < longReview:
		*p = Pipeline{}
	}
}
