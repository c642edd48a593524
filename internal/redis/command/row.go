package command

import (
	"strconv"
	"strings"
)

// rows is some rows of the table under construction. Each method sets one
// property on all of them.
type rows []*Spec

// named makes rows from a list such as "GET 2, CLIENT SETNAME 3": a name, then its arity.
func named(list string) rows {
	var r rows
	for entry := range strings.SplitSeq(list, ",") {
		words := strings.Fields(entry)
		arity, err := strconv.Atoi(words[len(words)-1])
		if err != nil {
			panic("command table: no arity in " + entry)
		}
		r = append(r, &Spec{Name: strings.Join(words[:len(words)-1], " "), Arity: arity})
	}
	return r
}

// reads, writes and grows make rows with one key, unless keys says otherwise.
func reads(list string) rows { return named(list).flags(Read).keys(oneKey) }

func writes(list string, e effect) rows {
	return named(list).flags(Write).keys(oneKey).each(func(s *Spec) { s.effect = e })
}

func grows(list string, e effect) rows { return writes(list, e).flags(Grows) }

// inserts makes rows that add the elements that their arguments spell out.
func inserts(list string, v valueSpec) rows { return grows(list, addsValues).values(v) }

// stores makes rows that put a result, taken from their other keys, under their first.
func stores(list string) rows { return grows(list, storesResult).flags(Stores) }

// readsAll makes rows that read the whole of a hash or a set.
func readsAll(list, instead string, p Paging) rows {
	return reads(list).cost(whole(instead, p.Take)).paged(p)
}

func admin(list string) rows { return named(list).flags(Admin) }

// container makes a command, its subcommands and its HELP.
func container(name string, arity int, subs ...rows) rows {
	prefixed := join(subs...).each(func(s *Spec) { s.Name = name + " " + s.Name })
	return join(rows{{Name: name, Arity: arity, Flags: Admin}}, prefixed, admin(name+" HELP 2"))
}

func join(groups ...rows) (all rows) {
	for _, g := range groups {
		all = append(all, g...)
	}
	return all
}

func ofType(t Type, groups ...rows) rows { return join(groups...).each(func(s *Spec) { s.Type = t }) }

func (r rows) each(set func(*Spec)) rows {
	for _, s := range r {
		set(s)
	}
	return r
}

func (r rows) flags(f Flags) rows          { return r.each(func(s *Spec) { s.Flags |= f }) }
func (r rows) keys(k keySpec) rows         { return r.each(func(s *Spec) { s.keys = k }) }
func (r rows) role(role Role) rows         { return r.each(func(s *Spec) { s.Role = role }) }
func (r rows) spread(spread Spread) rows   { return r.each(func(s *Spec) { s.Spread = spread }) }
func (r rows) values(v valueSpec) rows     { return r.each(func(s *Spec) { s.values = v }) }
func (r rows) cost(c Cost) rows            { return r.each(func(s *Spec) { s.Cost = &c }) }
func (r rows) paged(p Paging) rows         { return r.each(func(s *Spec) { s.Paging = p }) }
func (r rows) operands(o operandSpec) rows { return r.each(func(s *Spec) { s.operands = o }) }
func (r rows) script(f ScriptForm) rows    { return r.each(func(s *Spec) { s.script = f }) }
func (r rows) exclusive() rows             { return r.role(RoleExclusive) }
func (r rows) everywhere() rows            { return r.spread(SpreadAllSame) }
func (r rows) notOnCluster() rows          { return r.spread(SpreadUnsupported) }
func (r rows) whileSubscribed() rows       { return r.each(func(s *Spec) { s.subscribed = true }) }

func (r rows) localOnly(setting string) rows { return r.each(func(s *Spec) { s.localOnly = setting }) }

func (r rows) blocking(repeat repeater) rows {
	return r.role(RoleBlocking).each(func(s *Spec) { s.repeat = repeat })
}

func (r rows) subscription(role Role, kind ChannelKind) rows {
	return r.role(role).whileSubscribed().each(func(s *Spec) { s.channels = kind })
}
