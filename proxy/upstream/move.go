package upstream

// MoveTo records that a command on a dedicated link has given it the identity of
// another group, to which it is therefore returned.
func (l *Link) MoveTo(g *Group) {
	l.group.links--
	l.group = g
	g.links++
}
