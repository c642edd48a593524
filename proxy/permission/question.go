// Package permission asks Redis whether a user may run a command, without running it.
//
// A guard needs to know before it acts. A client that Redis would turn away must
// not learn about a key from a refusal, and must not get round its ACL by a
// rewrite or by pagination.
package permission

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

const (
	// refusalAnswerLife is how old an answer may be that only chooses between two errors.
	refusalAnswerLife = time.Second
	// routineAnswerLife is how old one may be that lets DEL be renamed when no key is known to be big.
	routineAnswerLife = 250 * time.Millisecond

	// A question leaves out what lies past these, so that it stays cheap.
	maxQuestionWords      = 1025
	maxQuestionValueBytes = 256
)

var hashSeed = maphash.MakeSeed()

// Answer is what Redis has said. The zero value is no answer.
type Answer struct {
	known bool
	// Denial is the error that Redis would give, if it would.
	Denial []byte
}

var granted = Answer{known: true}

func denied(errorReply []byte) Answer { return Answer{known: true, Denial: errorReply} }

// Granted reports whether Redis has said yes.
func (a Answer) Granted() bool { return a.known && a.Denial == nil }

// deniesCommand tells a denial of the command itself from one of its keys.
func (a Answer) deniesCommand() bool { return resp.KindOfError(a.Denial).Unavailable() }

// Question asks whether a user may run a request, and also its renamed form if it has one.
type Question struct {
	Answer
	forms []*request.Request
	// maxAge is how old an answer may be. With 0, Redis is asked after the request has arrived.
	maxAge time.Duration
}

// IsNeeded reports whether carrying out a verdict depends on a Question.
func IsNeeded(v *rules.Verdict) bool {
	return v.Action == rules.Refuse || v.Action == rules.Paginate || v.Action == rules.Gradual || v.Action == rules.Rewrite && v.Renamed
}

// NewQuestion returns the question for the verdict on r. It copies what it needs of r.
func NewQuestion(v *rules.Verdict, r *request.Request) *Question {
	args := slices.Clone(r.Args[:min(len(r.Args), maxQuestionWords)])
	for _, payload := range r.Spec.AppendPayloads(nil, args, len(args)) {
		for i := payload.First; i <= payload.Last; i++ {
			args[i] = args[i][:min(len(args[i]), maxQuestionValueBytes)]
		}
	}
	q := &Question{forms: []*request.Request{request.Of(args...)}}
	if v.Renamed {
		q.forms = append(q.forms, request.Of(v.Edit.Apply(args)...))
	}
	switch {
	case v.Observe || v.Action == rules.Refuse:
		q.maxAge = refusalAnswerLife
	case len(v.Findings) == 0:
		q.maxAge = routineAnswerLife
	}
	return q
}

func (q *Question) renames() bool { return len(q.forms) > 1 }

// exact is what an answer about these very keys is remembered under.
func (q *Question) exact(who upstream.Identity) subject {
	last := q.forms[len(q.forms)-1]
	return subject{who, aboutRequest, maphash.Bytes(hashSeed, last.Raw) + uint64(len(q.forms))}
}

// anyKey is what an answer that holds for every key is remembered under.
func (q *Question) anyKey(who upstream.Identity) subject {
	about := subject{who, aboutCommand, uint64(q.forms[0].Spec.ID)}
	if q.renames() {
		about.topic = aboutRename
	}
	return about
}

// withKeys returns the same question about other keys.
func (q *Question) withKeys(change func(key []byte) []byte) *Question {
	other := &Question{}
	for _, r := range q.forms {
		args := slices.Clone(r.Args)
		for _, i := range r.Spec.AppendKeys(nil, args) {
			args[i] = change(args[i])
		}
		other.forms = append(other.forms, request.Of(args...))
	}
	return other
}

func unanswered(questions []*Question) []*Question {
	return slices.DeleteFunc(slices.Clone(questions), func(q *Question) bool { return q.known })
}
