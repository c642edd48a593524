// Package rules decides what happens to a command that could stall Redis. It
// does no I/O and reads no clock: the caller supplies the time, sends the
// probes that an Evaluation asks for, and carries out each Verdict.
//
// A Guard holds the Policy and what all event loops share. Each loop has a Judge,
// which passes most commands at once with Clears. The rest go into an Evaluation,
// which works in rounds:
//
//  1. Each watched command is an item. The command table gives its cost as a
//     function of the sizes of its keys.
//  2. What is known of a key is its facts. They give a size: a lower and an upper
//     bound, in elements and in bytes. Earlier writes in the same run, which no
//     probe can see yet, widen the bounds (writes.go, effects.go).
//  3. An item passes once its upper bounds are within its limits, and is over a
//     limit once a lower bound is. Until then it asks for more probes, the cheapest
//     first: memory, length, the count of a range, then content (evaluate.go).
//
// A method named want... queues the probes that it needs, each at most once, and
// reports whether an answer is still to come. It is called again in each round.
package rules
